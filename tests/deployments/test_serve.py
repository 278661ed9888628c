"""`equipoise serve`, stopped at awkward moments."""

import asyncio
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from prefect import get_client

import equipoise
from equipoise.deployments.studies import end_abandoned_runs
from equipoise.processes.children import free_port
from tests.servers import kill_with_children, using
from tests.support import edit, final_state, held, of, start, until, write_study

SERVE = """
import contextlib, signal, sys
from prefect import get_client
from prefect.runner._state_proposer import StateProposer
from equipoise.deployments.serve import serve

def ctrl_c(*_):
    with contextlib.suppress(BaseException):  # As a finaliser would, if the signal came while it ran.
        signal.raise_signal(signal.SIGINT)

def ask_for_a_run(served):
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(f"equipoise-run/{served.studies[0]}")
        print(client.create_flow_run_from_deployment(deployment.id).id)

async def submit(*given, submit=StateProposer.propose_submitting):
    ctrl_c()
    return await submit(*given)

StateProposer.propose_submitting = submit
serve([sys.argv[1]], host="127.0.0.1", port=0, on_ready=ctrl_c if sys.argv[2] == "ready" else ask_for_a_run)
"""


@pytest.mark.parametrize("moment", ["ready", "submitting"])
def test_ctrl_c_at_an_awkward_moment_stops_serving_and_pays_for_nothing(tmp_path, provider, prefect_api, moment):
    folder = write_study(tmp_path / "trial", provider.url, 6)
    edit(folder, '"trial"', f'"stopped-{moment}"')
    with subprocess.Popen([sys.executable, "-P", "-c", SERVE, folder, moment], stdout=subprocess.PIPE) as process:
        try:
            runs = process.communicate(timeout=90)[0].decode().split()
        finally:
            kill_with_children(process)
    assert (process.returncode, provider.calls) == (0, [])
    assert [final_state(prefect_api, run) for run in runs] == ["Cancelled"] * (moment == "submitting")


def test_runs_that_a_killed_serve_left_under_way_are_ended_and_a_paused_one_is_kept(tmp_path, prefect_api):
    async def restart():
        async with get_client() as client:
            await end_abandoned_runs(equipoise.load_study(tmp_path), client)

    edit(write_study(tmp_path), '"trial"', '"abandoned"')
    flow_id = prefect_api.post("/flows/", json={"name": "equipoise-run"}).json()["id"]
    deployment = prefect_api.post("/deployments/", json={"name": "abandoned", "flow_id": flow_id}).json()["id"]
    runs = []
    for kind in ("RUNNING", "CANCELLING", "PAUSED"):
        run = prefect_api.post(f"/deployments/{deployment}/create_flow_run", json={"state": {"type": "RUNNING"}}).json()
        state = {"type": kind, "state_details": {"pause_reschedule": kind == "PAUSED"}}
        prefect_api.post(f"/flow_runs/{run['id']}/set_state", json={"state": state, "force": True})
        runs.append(run["id"])
    with using(prefect_api):
        asyncio.run(restart())
    ended = [prefect_api.get(f"/flow_runs/{run}").json()["state_type"] for run in runs]
    assert ended == ["CRASHED", "CANCELLED", "PAUSED"]


def test_a_run_stops_when_serve_is_killed_and_keeps_its_calls_in_flight(tmp_path, provider, prefect_api):
    folder, release = write_study(tmp_path, provider.url, 50, dispatch="concurrency = 3"), held(provider)
    edit(folder, '"trial"', '"orphaned"')
    with start("serve", folder, "--port", free_port()) as process:
        family = []
        try:
            assert "#" not in next(line for line in process.stdout if line.startswith("Open"))  # No ticket for a log.
            deployment = prefect_api.get("/deployments/name/equipoise-run/orphaned").json()["id"]
            run = prefect_api.post(f"/deployments/{deployment}/create_flow_run", json={}).json()
            until(lambda: provider.open == 3)
            family = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            until(lambda: any("has gone" in log["message"] for log in of(prefect_api, "logs", run)), 30, 0.3)
            release.set()
            assert final_state(prefect_api, run["id"]) == "Stopped"
        finally:
            release.set()
            kill_with_children(process)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
    assert equipoise.status(folder)["units"]["scored"] == len(provider.calls) == 3
