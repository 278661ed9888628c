"""A user's application as a seat."""

import json
import re
from datetime import date
from decimal import Decimal

import numpy as np
import pytest

import equipoise
from equipoise.errors import CheckFailed, InputError
from equipoise.processes.programs import answered
from tests.provider import HANG_UP, Raw, error
from tests.support import command, edit, exported, run_plain, start, until, write_study

APP = """
import asyncio, os, time
from lib import state

def answer(messages, params):
    from lib.late import WORD
    with open("calls.log", "a") as log:
        print(messages[-1]["content"], file=log)
    state.seen.add(params["k"])
    {fault}
    return {{"text": WORD, "cost_usd": 0.01 * params["k"], "fields": {{"seen": len(state.seen), "k": params["k"]}}}}

async def unpriced(messages, params):
    await asyncio.sleep(0)
    return "yes"
"""


def as_application(folder, keys, arm="params = { k = 2 }"):
    text = (folder / "study.toml").read_text()
    seat = f"[seats.small]\n{keys}\nparams = {{ k = 1 }}\n[rules]"
    (folder / "study.toml").write_text(re.sub(r"(?s)\[seats\.small\].*\[rules\]", seat, text))
    edit(folder, 'hint = " HINT"', f'hint = " HINT"\n{arm}')
    return folder


def python_study(folder, fault="", function="answer", keys="max_cost_usd = 0.02", items=6, dispatch="", **parts):
    write_study(folder, items=items, dispatch=f"concurrency = 1\n{dispatch}", **parts)
    (folder / "lib").mkdir()
    (folder / "lib/state.py").write_text("seen = set()\n")
    (folder / "lib/late.py").write_text('WORD = "yes"\n')
    (folder / "app.py").write_text(APP.format(fault=fault))
    return as_application(folder, f'api = "python"\nfunction = "app.py:{function}"\n{keys}')


def means(result, measure):
    return {one["arm"]: one["mean"] for one in result["arms"] if one["measure"] == measure}


def test_arms_share_no_process_and_report_their_cost_and_fields(tmp_path):
    field = '[[contrasts]]\nname = "k"\ntreatment = "hinted"\ncontrol = "plain"\nmeasure = "k"'
    folder = python_study(tmp_path / "s", more=f'{field}\n[contract]\nparams = ["k"]\nspans = [{{ after = "?" }}]')
    result = run_plain(folder)
    assert (result["units"]["scored"], result["verification"]["verified"]) == (12, True)
    assert (result["spend_usd"], result["assumed_usd"]) == (pytest.approx(0.18), 0)
    assert means(result, "cost_usd") == {"plain": 0.01, "hinted": 0.02}
    assert result["contrasts"][1]["estimate"] == 1
    for call in exported(folder, "attempts"):
        request, reply = json.loads(call["request"]), json.loads(call["reply"])
        assert request.keys() == {"messages", "params"}
        assert "yes" not in call["request"]
        assert (reply["fields"]["seen"], reply["ran_under"]["params"]) == (1, request["params"])
    edit(folder / "lib/late.py", "yes", "no")
    with pytest.raises(CheckFailed, match=r"lib/late\.py: the code has changed"):
        run_plain(folder)


def test_each_way_of_failing_lowers_its_own_arm_alone(tmp_path):
    ways = "[lambda: 1 / 0, lambda: os._exit(1), lambda: time.sleep(99), lambda: None, lambda: 'yes', lambda: 'yes']"
    fault = f'if params["k"] == 2: return {ways}[int(messages[-1]["content"][9])]()'
    result = run_plain(folder := python_study(tmp_path / "s", fault, dispatch="timeout_s = 1.5"))
    assert means(result, "score") == {"plain": 1, "hinted": pytest.approx(2 / 6)}
    assert (result["retried"], result["verification"]["verified"]) == (0, True)
    reasons = " ".join(unit["reason"] or "" for unit in exported(folder))
    for said in ("division by zero (app.py, line 10)", "ended its process", "no answer in 1.5 s", "gave no text"):
        assert said in reasons


def test_spend_is_unknown_where_no_cost_is_reported_and_a_ceiling_needs_a_reservation(tmp_path):
    folder = python_study(tmp_path / "s", function="unpriced", keys="", dispatch="ceiling_usd = 1")
    with pytest.raises(InputError, match="max_cost_usd"):
        run_plain(folder)
    edit(folder, "ceiling_usd = 1", "")
    result = run_plain(folder)
    assert (result["units"]["scored"], result["spend_usd"], result["verification"]["verified"]) == (12, None, True)


def test_the_ceiling_holds_on_the_reported_cost(tmp_path):
    result = run_plain(python_study(tmp_path / "s", dispatch="ceiling_usd = 0.08"))
    assert (result["status"], result["spend_usd"]) == ("stopped", pytest.approx(0.06))


def test_preflight_says_no_to_a_function_that_cannot_be_loaded(tmp_path):
    verdict = equipoise.preflight(python_study(tmp_path / "s", function="anser"))
    assert 'Did you mean "answer"?' in verdict["problems"][0]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('api = "python"', 'needs the key "function"'),
        ('api = "http"\nurl = "ftp://here"', "give a URL"),
        ('model = "m"\nmax_cost_usd = 1', '"max_cost_usd" needs api = "python"'),
        ('api = "python"\nfunction = "app.py:f"\nprice = { input = 1, output = 1 }', '"price" is for a model'),
        ('api = "python"\nfunction = "gone.py:f"', "gone.py"),
        ('api = "http"\nurl = "http://127.0.0.1:9"\nfiles = ["docs/*"]', "nothing matches"),
        ('api = "python"\nfunction = "app.py:f"\nuses = ["big"]', 'seat "big"'),
    ],
)
def test_a_faulty_seat_is_named(tmp_path, keys, said):
    with pytest.raises(InputError, match=said):
        equipoise.load_study(as_application(write_study(tmp_path), keys))


def test_after_a_kill_no_finished_unit_is_run_again(tmp_path, prefect_api):
    stall = 'time.sleep(99 * (len(open("calls.log").readlines()) == 5))'
    log = (folder := python_study(tmp_path / "s", stall)) / "calls.log"
    with start("run", folder) as process:
        try:
            until(lambda: process.poll() or (log.exists() and len(log.read_text().splitlines()) == 5))
        finally:
            process.kill()
    assert command("run", folder).returncode == 0
    calls = log.read_text().splitlines()
    assert (len(calls), len(set(calls)), calls.count(calls[4])) == (13, 12, 2)


def test_a_service_is_read_at_its_path_and_its_errors_count_against_it(tmp_path, provider):
    faults = {"0": error(500), "1": HANG_UP, "2": Raw(200, {"other": 1}), "3": error(429)}

    def answer(call):
        if call.body["params"] == {"k": 2} and call.nth == 1 and call.text[9] in faults:
            return faults[call.text[9]]
        return Raw(200, {"out": [{"said": "yes"}], "cost_usd": 0.001})

    provider.answer = answer
    keys = f'api = "http"\nurl = "{provider.url}/ask"\ntext_path = "out.0.said"\nmax_cost_usd = 0.001'
    result = run_plain(as_application(write_study(tmp_path, items=6), keys))
    assert {call.path for call in provider.calls} == {"/v1/ask"}
    assert (means(result, "score"), len(provider.calls)) == ({"plain": 1, "hinted": 0.5}, 13)
    assert (result["spend_usd"], result["assumed_usd"]) == (0.012, 0.003)
    assert result["verification"]["verified"]


def test_a_service_that_is_not_up_costs_nothing(tmp_path):
    folder = write_study(tmp_path, dispatch="max_outage_s = 0.3")
    result = run_plain(as_application(folder, 'api = "http"\nurl = "http://127.0.0.1:9/ask"'))
    assert (result["units"]["pending"], "cannot connect" in result["reasons"][0]) == (20, True)


@pytest.mark.parametrize("cost", [Decimal("0.001"), np.float64(0.001), np.float32(0.001), "0.001"])
def test_a_reply_is_not_failed_for_the_types_of_its_cost_and_fields(cost):
    fields = {"near": np.float32(0.5), "ids": np.arange(2), "on": date(2026, 1, 2), "gap": float("nan")}
    assert json.loads(answered("yes", cost, fields)) == {
        "text": "yes",
        "usage": {"cost": 0.001},
        "fields": {"near": 0.5, "ids": [0, 1], "on": "2026-01-02", "gap": None},
    }


@pytest.mark.parametrize("cost", [True, "free", "nan", -1, [1]])
def test_a_cost_that_is_no_amount_is_the_application_s_failure(cost):
    assert "no amount of USD" in json.loads(answered("yes", cost, None))["failure"]


def test_preflight_says_no_to_a_function_with_the_wrong_arguments(tmp_path):
    edit(python_study(tmp_path) / "app.py", "def answer(messages, params)", "def answer(question)")
    assert "Write answer(messages, params)." in equipoise.preflight(tmp_path)["problems"][0]
