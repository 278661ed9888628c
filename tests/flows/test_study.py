"""Whole runs under a real Prefect server."""

import asyncio
import json
import os
import re
import signal
import sqlite3
import threading
from collections import Counter
from contextlib import closing

import psutil
import pytest

import equipoise
from equipoise.errors import CheckFailed
from tests.provider import Say, error
from tests.servers import using
from tests.support import (
    WITH_HELPER,
    command,
    edit,
    exported,
    flow_run,
    held,
    of,
    sending_helper,
    start,
    until,
    write_study,
)

VICTIM = "Question 3? HINT"


def test_a_dead_call_shows_in_prefect_with_its_retry_and_its_cause(tmp_path, provider, prefect_api):
    provider.answer = lambda call: error(503, "simulated <b>fault</b>") if call.text == VICTIM else "yes"
    folder = write_study(tmp_path, provider.url, 6, rules="max_dropped = 0")

    async def in_a_notebook():
        return equipoise.run(folder)

    assert asyncio.run(in_a_notebook())["status"] == "unreliable"
    run = flow_run(prefect_api, folder)
    assert (run["state_name"], run["tags"]) == ("Unreliable", ["study:trial"])
    until(
        lambda: (
            sum(
                task["state_name"] != "Running" and bool(task["end_time"]) for task in of(prefect_api, "task_runs", run)
            )
            == 18
        )
    )
    until(lambda: any("Finished in state Unreliable" in log["message"] for log in of(prefect_api, "logs", run)))
    tasks = {task["name"]: task for task in of(prefect_api, "task_runs", run)}
    assert len(tasks) == 12 + 6
    dead = tasks["answer · q3 · hinted · small · draw 1"]
    assert Counter(task["run_count"] for task in tasks.values()) == {1: 17, 2: 1}
    assert dead["run_count"] == 2
    assert {"study:trial", "stage:answer", "seat:small"} < set(dead["tags"])
    logged = [log["message"] for log in of(prefect_api, "logs", run) if log["task_run_id"] == dead["id"]]
    assert sum("server_error, HTTP 503: simulated <b>fault</b>" in line for line in logged) == 2
    artifacts = {artifact["key"]: artifact["data"] for artifact in of(prefect_api, "artifacts", run)}
    assert artifacts["trial-attrition"].count("q3 · hinted · small | dropped | server_error") == 2
    assert "GO: 12 units" in artifacts["trial-preflight"]
    assert "report.html" in artifacts["trial-results"]
    assert artifacts[None] == 100
    asked = {"filter": {"event": {"name": ["equipoise.unreliable"]}}}
    until(lambda: prefect_api.post("/events/filter", json=asked).json()["events"])
    again = command("run", folder)
    assert (again.returncode, "Run 1 had already finished, so nothing was sent." in again.stderr) == (5, True)
    assert len(provider.calls) == 13


def test_with_no_server_a_temporary_one_records_every_task_run(tmp_path, provider, monkeypatch):
    for name in ("PREFECT_HOME", "EQUIPOISE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    release = held(provider)
    with start("run", write_study(tmp_path / "s", provider.url), "--json") as process:
        try:
            until(lambda: provider.open)
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            release.set()
        shown = process.communicate(timeout=300)[0]
    assert (process.returncode, json.loads(shown)["units"]["scored"]) == (0, 20)
    with closing(sqlite3.connect(tmp_path / "PREFECT_HOME/prefect.db")) as history:
        assert history.execute("SELECT name, state_name FROM flow_run").fetchall() == [("run 1 of trial", "Completed")]
        tasks = history.execute(
            "SELECT t.state_name FROM task_run t JOIN flow_run f ON f.id = t.flow_run_id"
        ).fetchall()
        assert tasks == [("Completed",)] * 26
    assert {one.is_running() for one in family} == {False}


def test_final_states_have_their_own_names(tmp_path, provider, prefect_api):
    provider.answer = lambda call: "yes"
    folder = write_study(
        tmp_path / "s", provider.url, 60, rules="void_if_all_best = true", dispatch="ceiling_usd = 0.001"
    )
    assert equipoise.run(folder)["status"] == "stopped"
    assert flow_run(prefect_api, folder)["state_name"] == "StoppedAtCeiling"
    edit(folder, "0.001", "1")
    assert equipoise.run(folder)["status"] == "void"
    assert (flow_run(prefect_api, folder)["state_name"], len(provider.calls)) == ("Void", 120)
    assert not equipoise.preflight(write_study(tmp_path / "tiny", provider.url, 2), flow=True)["go"]
    [run] = prefect_api.post("/flow_runs/filter", json={"flow_runs": {"name": {"any_": ["preflight tiny"]}}}).json()
    assert run["state_name"] == "NoGo"


def test_a_pilot_is_kept_apart_and_feeds_power(tmp_path, provider, prefect_api):
    provider.answer = lambda call: "yes" if len(provider.calls) % 3 else "no"
    folder = write_study(tmp_path, provider.url, 50)
    result = equipoise.pilot(folder, blocks=4)
    assert (result["label"], result["units"]["planned"], result["report"]) == ("pilot", 8, "runs/pilot-1/report.html")
    power = equipoise.power(folder, pilot=True, simulations=5, rate=0.4, correlation=0.3)
    # The rate and the correlation were given, and one draw cannot show how alike draws are.
    assert (power["from_pilot"], power["measured"]) == (True, ["attrition"])
    edit(folder, "HINT", "GUESS")
    assert equipoise.freeze(folder)["run"] == 1


def test_a_blocking_finding_stops_the_freeze_until_it_is_answered(tmp_path, provider, prefect_api):
    provider.answer = lambda call: Say("1. **BLOCKING**: the hint leaks.\nNOTE: few items", finish="length")
    folder = write_study(tmp_path, provider.url, more='[critic]\nseats = ["small"]')
    found = equipoise.critique(folder)
    assert "Question 0? HINT" in provider.calls[0].text
    assert (found["replies"][0]["cut_off"], found["spend_usd"]) == (True, 0.00002)
    assert [(one["finding"], one["blocking"]) for one in found["findings"]] == [
        ("1.small.1", True),
        ("1.small.2", False),
        ("1.small.3", True),
    ]
    with pytest.raises(CheckFailed, match="the hint leaks"):
        equipoise.freeze(folder)
    equipoise.critique(folder, answers={"1.small.1": "It is meant to."})
    with pytest.raises(CheckFailed, match="was cut off"):
        equipoise.freeze(folder)
    equipoise.critique(folder, answers={"1.small.3": "It had said enough."})
    assert "It is meant to." in (folder / equipoise.freeze(folder)["lock"]).read_text()


def test_a_key_from_a_secret_block_is_in_no_log_or_artifact(tmp_path, provider, prefect_api):
    from prefect.blocks.system import Secret

    key = "sk-from-a-block-0123"
    with using(prefect_api):
        Secret(value=key).save("trial-key")
    provider.answer = lambda call: error(500, call.headers["authorization"]) if call.text == VICTIM else "yes"
    equipoise.run(folder := write_study(tmp_path, provider.url, 60, seat='api_key_secret = "trial-key"'))
    run = flow_run(prefect_api, folder)
    until(lambda: any("Dead call" in log["message"] for log in of(prefect_api, "logs", run)))
    shown = json.dumps([run, *(of(prefect_api, what, run) for what in ("task_runs", "logs", "artifacts"))])
    assert provider.calls[0].headers["authorization"] == f"Bearer {key}"
    assert "Bearer [key]" in shown
    assert key not in shown


def test_approval_pauses_the_flow_until_someone_resumes_it(tmp_path, provider, prefect_api):
    folder = write_study(tmp_path / "approved", provider.url, 60, dispatch="approval = true")
    waiting = threading.Thread(target=equipoise.run, args=[folder], daemon=True)
    waiting.start()
    where = {"flow_runs": {"name": {"any_": ["run 1 of trial"]}, "state": {"type": {"any_": ["PAUSED"]}}}}
    [run] = until(lambda: prefect_api.post("/flow_runs/filter", json=where).json())
    until(
        lambda: any(re.search(r"120 units.*, at worst \$0.02", log["message"]) for log in of(prefect_api, "logs", run))
    )
    assert not provider.calls
    prefect_api.post(f"/flow_runs/{run['id']}/resume")
    waiting.join(120)
    assert equipoise.status(folder)["status"] == "complete"


def test_a_shared_limit_must_exist_and_lets_one_slice_send_at_a_time(tmp_path, provider, prefect_api):
    folder = write_study(tmp_path, provider.url, 51, seat='shared_limit = "one-key"', dispatch="concurrency = 200")
    assert "no concurrency limit one-key" in equipoise.run(folder)["reasons"][0]
    prefect_api.post("/v2/concurrency_limits/", json={"name": "one-key", "limit": 1}).raise_for_status()

    async def slow(call):
        await asyncio.sleep(0.5)
        return "yes"

    provider.answer = slow
    assert equipoise.run(folder)["status"] == "complete"
    assert provider.most_open <= 62


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_lets_calls_land_and_a_second_stops_at_once(tmp_path, provider, prefect_api, presses):
    release = held(provider)
    with start("run", folder := write_study(tmp_path / "s", provider.url, 60, dispatch="concurrency = 4")) as process:
        try:
            until(lambda: provider.open == 4)
            os.kill(process.pid, signal.SIGINT)
            assert any("Ctrl-C again" in line for line in process.stderr)
            os.kill(process.pid, signal.SIGINT) if presses == 2 else release.set()
            assert process.wait(60) == 4
            assert "Traceback" not in process.stderr.read()
        finally:
            release.set()
            process.kill()
    assert [call["cause"] for call in exported(folder, "attempts")] == ["ok" if presses == 1 else "in_flight"] * 4
    if presses == 2:
        assert equipoise.run(folder)["retried"] == 4
        run = flow_run(prefect_api, folder)
        until(lambda: sum("attempt 1: lost" in log["message"] for log in of(prefect_api, "logs", run)) == 4)


def test_ctrl_c_lets_the_calls_that_the_helper_is_making_land(tmp_path, provider, prefect_api):
    async def answer(call):
        await asyncio.sleep(1)
        return "yes"

    provider.answer = answer
    folder = write_study(tmp_path / "s", provider.url, 1000, dispatch="concurrency = 32")
    with start("run", folder, program=WITH_HELPER, start_new_session=True) as process:
        try:
            helper = until(lambda: sending_helper(process))
            os.killpg(process.pid, signal.SIGINT)  # A terminal signals the whole group.
            assert (process.wait(60), helper.is_running()) == (4, False)
        finally:
            process.kill()
    assert [call["cause"] for call in exported(folder, "attempts")] == ["ok"] * len(provider.calls)


def test_two_runs_at_once_never_send_the_same_unit(tmp_path, provider, prefect_api):
    release, folder = held(provider), write_study(tmp_path, provider.url, 60)
    with start("run", folder) as first:
        try:
            until(lambda: provider.open)
            with start("run", folder) as second:
                assert any("Another process" in line for line in second.stderr)
                release.set()
                assert (first.wait(120), second.wait(120)) == (0, 0)
        finally:
            release.set()
    assert len(provider.calls) == len({call.raw for call in provider.calls}) == 120
