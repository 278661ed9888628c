"""`equipoise serve`, stopped at awkward moments."""

import subprocess
import sys

import pytest

from tests.servers import kill_with_children
from tests.support import edit, final_state, write_study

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
