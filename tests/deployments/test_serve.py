"""`equipoise serve`, driven through Prefect's real UI and API."""

import asyncio
import re
import subprocess
import sys
import threading
from itertools import pairwise

import pytest

import equipoise
from tests.servers import kill_with_children, serving
from tests.support import edit, final_state, until, write_study
from tests.ui import Walk, one_dead_call

SERVE = """
import contextlib, signal, sys
from prefect import get_client
from prefect.runner._state_proposer import StateProposer
from equipoise.deployments.serve import serve

def ctrl_c(*_):
    with contextlib.suppress(BaseException):  # As a finaliser would, if the signal came while it ran.
        signal.raise_signal(signal.SIGINT)

def ask_for_a_run(_, names):
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(f"equipoise-run/{names[0]}")
        print(client.create_flow_run_from_deployment(deployment.id).id)

async def submit(*given, submit=StateProposer.propose_submitting):
    ctrl_c()
    return await submit(*given)

StateProposer.propose_submitting = submit
serve([sys.argv[1]], host="127.0.0.1", port=0, on_ready=ctrl_c if sys.argv[2] == "ready" else ask_for_a_run)
"""


def test_a_lab_can_live_in_the_ui(tmp_path, provider, chromium):
    provider.answer = one_dead_call
    folder = write_study(tmp_path / "trial", provider.url, 6, dispatch='schedule = "0 6 29 2 *"')
    with serving(tmp_path, folder) as api:
        walk = Walk(chromium, api)
        walk.open_form()
        run = walk.submit_form()
        assert final_state(api, run) == "Completed"
        shown = walk.open_task_run(run, "answer · q3 · hinted · small · draw 1")
        assert "server_error, HTTP 503: simulated <oom> at $5" in shown
        assert re.search(r"Run Count\s+2", shown)
        assert "server_error" in walk.open_attrition(run)

        walk.add_schedule(seconds=5)
        walk.page.close()
        scheduled = {"flow_runs": {"tags": {"all_": ["auto-scheduled"]}, "state": {"type": {"any_": ["COMPLETED"]}}}}
        until(lambda: len(api.post("/flow_runs/filter", json=scheduled).json()) >= 2, 400, every=1)
        runs = api.post("/flow_runs/filter", json=scheduled | {"sort": "END_TIME_DESC"}).json()
        assert all(later["start_time"] >= earlier["end_time"] for later, earlier in pairwise(runs))
        assert [one["run"] for one in equipoise.history(folder)["runs"]][:3] == [1, 2, 3]
        assert api.get("/artifacts/trial-history/latest").is_success
        api.post(f"/deployments/{walk.deployment}/pause_deployment")

    with serving(tmp_path, folder) as api:
        deployment = api.get(f"/deployments/{walk.deployment}").json()
        kept = [one["schedule"] for one in deployment["schedules"]]
        assert {one.get("cron") or one["interval"] for one in kept} == {"0 6 29 2 *", 5}
        assert deployment["paused"]


def test_a_cancelled_run_resumes_on_retry_and_pays_for_nothing_twice(tmp_path, provider):
    release = threading.Event()

    async def answer(call):
        await asyncio.sleep(0 if release.is_set() else 1)
        return "yes"

    provider.answer = answer
    folder = write_study(tmp_path / "trial", provider.url, 200, dispatch="concurrency = 3")
    with serving(tmp_path, folder) as api:
        deployment = api.get("/deployments/name/equipoise-run/trial").json()["id"]
        run = api.post(f"/deployments/{deployment}/create_flow_run", json={"parameters": {"new": True}}).json()["id"]
        until(lambda: provider.open, 200)
        api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})
        assert final_state(api, run) == "Cancelled"
        assert equipoise.status(folder)["status"] == "stopped"
        release.set()
        api.post(
            f"/flow_runs/{run}/set_state", json={"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}, "force": True}
        )
        assert final_state(api, run) == "Completed"
    result = equipoise.status(folder)
    assert (result["run"], result["units"]["scored"], result["retried"], len(provider.calls)) == (1, 400, 0, 400)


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
