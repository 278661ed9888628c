"""Whatever Prefect's server does, a run that has begun ends as it would have."""

import os
import sys
import threading
import time

import psutil
import pytest
from prefect import flow, task
from prefect.settings import PREFECT_API_URL, PREFECT_CLOUD_API_URL, temporary_settings

import equipoise
from equipoise.flows.runtime import outbox
from equipoise.flows.runtime.capture import run_settings
from equipoise.flows.runtime.server import Server
from equipoise.processes.children import free_port
from equipoise.tasks.dispatch.control import Control
from tests.provider import error
from tests.servers import using
from tests.support import flow_run, held, of, start, until, write_study
from tests.unsteady import UnsteadyPrefect


def run_at(url, folder):
    said = []
    with temporary_settings({PREFECT_API_URL: url}):
        return equipoise.run(folder, control=Control(on_message=said.append)), " ".join(said)


def test_a_busy_server_gets_the_whole_history_in_the_end(tmp_path, provider, prefect_api):
    with UnsteadyPrefect(prefect_api, busy=0.4) as front:
        result, said = run_at(front.url, folder := write_study(tmp_path, provider.url, 6))
    assert (result["status"], "incomplete" in said, front.refused > 3) == ("complete", False, True)
    run = flow_run(prefect_api, folder)
    assert (run["state_name"], run["name"]) == ("Completed", "run 1 of trial")
    until(lambda: [task["state_name"] for task in of(prefect_api, "task_runs", run)] == ["Completed"] * 18)
    assert len(of(prefect_api, "artifacts", run)) == 4
    assert len([path for path in front.asked if run["id"] not in path]) - front.refused < 25  # Not one for each task.


@pytest.mark.parametrize("trouble", ["silent", "busy"])
def test_no_step_waits_for_a_server_that_never_answers(tmp_path, provider, prefect_api, monkeypatch, trouble):
    monkeypatch.setattr(outbox, "PATIENCE_S", 0.3)
    monkeypatch.setattr(outbox, "EVERY_S", 0.1)
    folder = write_study(tmp_path, provider.url, 6, seat='shared_limit = "one-key"' * (trouble == "busy"))
    with UnsteadyPrefect(prefect_api) as front:
        setattr(front, trouble, True)
        result, said = run_at(front.url, folder)
    assert (result["units"]["scored"], result["verification"]["verified"]) == (12, True)
    assert "Prefect's history of this run is incomplete" in said
    assert ("goes on without one-key" in said) == (trouble == "busy")


def test_a_wrong_address_is_bad_input_and_nothing_is_sent(tmp_path, provider):
    with pytest.raises(equipoise.InputError, match=r"cannot be used \(ConnectError\)"):
        run_at(f"http://127.0.0.1:{free_port()}/api", write_study(tmp_path, provider.url, 6))
    assert not provider.calls


def test_killing_the_temporary_server_ends_nothing(tmp_path, provider, monkeypatch):
    for name in ("PREFECT_HOME", "EQUIPOISE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    release, folder = held(provider), write_study(tmp_path / "s", provider.url, 40)
    # A script, since Prefect's own senders would hold the interpreter as it exits.
    script = [sys.executable, "-P", "-c", "import sys, equipoise.cli.main as cli; cli.equipoise(sys.argv[1:])"]
    with start("run", folder, program=script) as process:
        try:
            until(lambda: provider.open)
            family = psutil.Process(process.pid).children(recursive=True)
            [server] = [one for one in family if one.cmdline()[1:3] == ["-P", "-m"] and "temporary" in one.cmdline()]
            server.kill()
            release.set()
            said = process.communicate(timeout=60)[1]
        finally:
            release.set()
            process.kill()
    assert (process.returncode, "Traceback" in said) == (0, False)
    assert "history of this run is incomplete (ConnectError). Its log is" in said
    assert equipoise.status(folder)["units"]["scored"] == 80


def test_our_own_server_is_not_asked_through_a_proxy(tmp_path, provider, prefect_api, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "intranet")
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    assert equipoise.run(write_study(tmp_path, provider.url, 6))["status"] == "complete"
    assert flow_run(prefect_api, tmp_path)["state_name"] == "Completed"
    assert os.environ["NO_PROXY"] == f"intranet,127.0.0.1:{prefect_api.base_url.port}"


def test_a_run_inside_the_user_s_own_flow_leaves_its_tasks_to_it(tmp_path, provider, prefect_api):
    @flow
    def theirs():
        return task(lambda: equipoise.run(write_study(tmp_path, provider.url, 6))["status"], name="their task")()

    with using(prefect_api):
        state = theirs(return_state=True)
        assert state.result() == "complete"
    outer = {"id": str(state.state_details.flow_run_id)}
    until(lambda: [one["state_name"] for one in of(prefect_api, "task_runs", outer)] == ["Completed"])
    until(lambda: len(of(prefect_api, "task_runs", flow_run(prefect_api, tmp_path))) == 18)


def sent_logs(front, lines, *, meanwhile=lambda: None):
    """Send log lines through an outbox of their own. Returns the flow run, and the outbox's fault."""
    server = Server(front.url)
    with run_settings(server):
        box = outbox.Outbox(server)
        flow_id = box.ask("POST", "/flows/", {"name": "logs"})["id"]
        run = box.ask("POST", "/flow_runs/", {"flow_id": flow_id})
        for line in lines:
            box.log(line)
        meanwhile()
        box.open("logs", lambda: run)
        box.close(lambda: None, 60)
    return run, box.fault


def test_a_log_is_cut_and_made_printable_and_retry_after_is_obeyed(prefect_api):
    def throttle_for_a_second():
        front.busy, front.retry_after = 1, "2"
        threading.Timer(1, setattr, [front, "busy", 0]).start()

    with UnsteadyPrefect(prefect_api) as front:
        run, fault = sent_logs(front, ["x" * 30_000, "\x1b[2J\x00\ud800"], meanwhile=throttle_for_a_second)
    assert (fault, front.refused) == (None, 1)
    assert {log["message"] for log in of(prefect_api, "logs", run)} == {"x" * 24_999 + "…", r"\x1b[2J\x00\ud800"}


def test_logs_are_paced_for_prefect_cloud(prefect_api, monkeypatch):
    monkeypatch.setattr(outbox, "CLOUD_ENTRIES_A_SECOND", 80)
    with (
        UnsteadyPrefect(prefect_api) as front,
        temporary_settings({PREFECT_API_URL: front.url, PREFECT_CLOUD_API_URL: front.url}),
    ):
        began = time.monotonic()
        run, _ = sent_logs(front, ["a line"] * 120)
    assert (front.asked.count("/api/logs/"), len(of(prefect_api, "logs", run))) == (3, 120)
    assert time.monotonic() - began > 1


@pytest.mark.parametrize("switch", ["on", "off"])
def test_the_privacy_switch_keeps_prompts_and_errors_out_of_prefect(
    tmp_path, provider, prefect_api, monkeypatch, switch
):
    monkeypatch.setenv("EQUIPOISE_PREFECT_TEXT", switch)
    provider.answer = lambda call: error(500, "a private cause") if call.text == "Question 3? HINT" else "yes"
    with UnsteadyPrefect(prefect_api) as front:
        run_at(front.url, write_study(tmp_path, provider.url, 6))
    sent = b" ".join(front.bodies).decode()
    assert [text in sent for text in ("Question ", "HINT", "a private cause")] == [switch == "on"] * 3
    assert "server_error" in sent and "12 units planned" in sent
