"""Outages and overload, judged by the provider's own log."""

import asyncio
import random
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest

import equipoise
from equipoise.tasks.dispatch import calls, health, stops
from equipoise.tasks.dispatch.control import Control
from tests.provider import HANG_UP, Raw, error
from tests.support import edit, exported, run_plain, write_study

DOWN = Raw(502, b"<html>Bad gateway</html>")
ROOMY = "ceiling_usd = 1"  # A call that fails stands at its reservation, and would use up the default ceiling.


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(health, "FIRST_WAIT_S", 0.02)
    monkeypatch.setattr(health, "LONGEST_WAIT_S", 0.05)


def outage(provider, after, probes=4, fault=DOWN):
    """Down from one call on, until so many probes have failed."""
    return lambda call: fault if len(provider.calls) > after and len(provider.probes) <= probes else "yes"


@pytest.mark.parametrize(("after", "fault"), [(0, DOWN), (60, HANG_UP), (113, DOWN), (119, HANG_UP)])
def test_no_unit_is_dropped_for_an_outage_wherever_it_falls(tmp_path, provider, after, fault):
    provider.answer, said = outage(provider, after, fault=fault), []
    result = run_plain(write_study(tmp_path, provider.url, 60), control=Control(on_message=said.append))
    assert (result["units"]["scored"], result["verification"]["verified"]) == (120, True)
    assert max(Counter(call.raw for call in provider.calls).values()) == 2
    assert len(provider.calls) <= 120 + 12
    assert result["probes"] == len(provider.probes) >= 5
    assert {call.body["max_tokens"] for call in provider.probes} == {16}
    answered = sum(call.answer == "yes" for call in provider.calls + provider.probes)
    assert result["spend_usd"] - result["assumed_usd"] == pytest.approx(answered * 20 / 1e6)
    assert "small is not answering" in said[0]
    assert said[-1] == "The seat small answers again."


@pytest.mark.parametrize(("after", "status"), [(0, "stopped"), (10, "complete")])
def test_only_a_seat_that_has_answered_is_waited_for(tmp_path, provider, monkeypatch, after, status):
    monkeypatch.setattr(stops, "UNPROVEN_OUTAGE_S", 0.2)
    provider.answer, said = outage(provider, after, probes=15), []
    result = run_plain(write_study(tmp_path, provider.url, 20), control=Control(on_message=said.append))
    assert (result["status"], result["units"]["dropped"]) == (status, 0)
    assert ("up to 30 min more" in said[0]) == (status == "complete")


def test_a_replication_waits_for_a_seat_that_answered_in_an_earlier_run(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(stops, "UNPROVEN_OUTAGE_S", 0.2)
    provider.answer = outage(provider, 20, probes=15)
    folder = write_study(tmp_path, provider.url, dispatch=ROOMY)
    assert [run_plain(folder, new=True)["units"]["scored"] for _ in range(2)] == [20, 20]


def test_a_long_outage_stops_the_run_and_resuming_in_it_drops_nothing(tmp_path, provider):
    provider.answer = outage(provider, 16, probes=10**6)
    folder = write_study(tmp_path, provider.url, dispatch=f"max_outage_s = 0.2\n{ROOMY}")
    for _ in range(3):
        result = run_plain(folder)
        assert (result["units"]["dropped"], len(provider.calls)) == (0, 20)
        assert "keeps failing (server_error" in result["reasons"][0]
    provider.answer = lambda call: "yes"
    assert run_plain(folder)["units"]["scored"] == 20


def test_late_answers_do_not_hide_an_outage(tmp_path, provider):
    async def answer(call):
        if call.probe or (order := provider.calls.index(call)) >= 64:
            return error(500, "moderation is down \x1b[31m \ud83d")
        await asyncio.sleep(0.1 + order % 32 * 0.03)
        return "yes"

    provider.answer = answer
    result = run_plain(write_study(tmp_path, provider.url, 200, dispatch="concurrency = 30\nmax_outage_s = 1"))
    assert (result["status"], result["units"]["scored"], result["units"]["dropped"]) == ("stopped", 64, 0)
    assert len(provider.calls) < 200
    assert result["reasons"][0].isprintable()


def test_a_server_that_answers_only_probes_is_still_down(tmp_path, provider):
    provider.answer = lambda call: "yes" if call.probe or len(provider.calls) <= 10 else DOWN
    result = run_plain(write_study(tmp_path, provider.url, 200, dispatch="max_outage_s = 0.5"))
    assert (result["status"], result["units"]["dropped"]) == ("stopped", 0)
    assert len(provider.calls) < 50


def test_retries_leave_slowly_so_that_a_second_outage_meets_one(tmp_path, provider):
    async def answer(call):
        if call.probe:
            return "yes" if len(provider.probes) == 2 else DOWN
        while len(provider.calls) < 32:
            await asyncio.sleep(0.01)
        return DOWN

    provider.answer = answer
    result = run_plain(write_study(tmp_path, provider.url, 16, dispatch=f"concurrency = 32\nmax_outage_s = 1\n{ROOMY}"))
    assert (result["status"], result["units"]["dropped"]) == ("stopped", 0)
    assert len(provider.calls) == 33


VICTIM = "Question 3? HINT"


def outages_begin_at_retries(provider, times, fault=DOWN, probes=2):
    """The victim's first attempt dies alone. Each of its next sendings brings the seat down for so many probes."""
    down_until = 0

    def answer(call):
        nonlocal down_until
        if call.text == VICTIM and call.nth <= times + 1:
            down_until = len(provider.probes) + probes if call.nth > 1 else 0
            return fault
        return fault if len(provider.probes) + (not call.probe) <= down_until else "yes"

    return answer


@pytest.mark.parametrize(("times", "fault"), [(1, DOWN), (2, HANG_UP)])
def test_a_retry_in_flight_when_an_outage_begins_waits_and_goes_again(tmp_path, provider, times, fault):
    provider.answer = outages_begin_at_retries(provider, times, fault)
    result = run_plain(write_study(tmp_path, provider.url))
    assert (result["units"]["scored"], result["verification"]["verified"]) == (20, True)
    assert [call.answer for call in provider.calls if call.text == VICTIM] == [fault] * (times + 1) + ["yes"]
    deaths = [call for call in exported(tmp_path, "attempts") if VICTIM in call["request"] and call["cause"] != "ok"]
    assert [call["attempt"] for call in deaths] == [1] + [2] * times
    assert {call["cost_usd"] for call in deaths} == {deaths[0]["cost_usd"]} != {0}  # Each may have been billed.


def test_a_retry_that_met_an_outage_is_still_owed_after_a_stop(tmp_path, provider):
    provider.answer = outages_begin_at_retries(provider, 1, probes=10**6)
    result = run_plain(folder := write_study(tmp_path, provider.url, dispatch="max_outage_s = 0.2"))
    assert (result["status"], result["units"]["dropped"]) == ("stopped", 0)
    provider.answer = lambda call: "yes"
    result = run_plain(folder)
    assert (result["units"]["scored"], result["verification"]["verified"]) == (20, True)
    assert sum(call.text == VICTIM for call in provider.calls) == 3


def test_a_prompt_that_always_brings_its_server_down_is_dropped_at_last(tmp_path, provider):
    provider.answer = outages_begin_at_retries(provider, 100)
    result = run_plain(write_study(tmp_path, provider.url))
    assert (result["units"]["dropped"], result["verification"]["verified"]) == (1, True)
    assert sum(call.text == VICTIM for call in provider.calls) == 4


def test_verification_allows_no_more_excused_retries_than_the_rule(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(calls, "MOST_EXCUSED", 3)
    provider.answer = outages_begin_at_retries(provider, 3)
    result = run_plain(write_study(tmp_path, provider.url))
    assert "more retries were excused" in " ".join(result["verification"]["mismatches"])


def test_failures_that_later_answers_have_overtaken_are_no_outage(tmp_path, provider):
    async def answer(call):
        if call.raw not in [one.raw for one in provider.calls[:12]]:
            return "yes"
        while len(provider.calls) < 120:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        return error(504)

    provider.answer = answer
    result = run_plain(write_study(tmp_path, provider.url, 60, dispatch="concurrency = 16\nmax_outage_s = 1"))
    assert (result["units"]["scored"], result["units"]["dropped"]) == (108, 12)


def test_many_prompts_that_always_die_are_no_outage(tmp_path, provider):
    def answer(call):
        prompts = list(dict.fromkeys(sent.raw for sent in provider.calls))
        return error(500) if call.raw in prompts[1::4] else "yes"

    provider.answer = answer
    result = run_plain(write_study(tmp_path, provider.url, 40, dispatch="concurrency = 1\nmax_outage_s = 0.3"))
    assert (result["units"]["pending"], result["units"]["dropped"]) == (0, 20)


def test_probes_stay_under_the_ceiling(tmp_path, provider):
    provider.answer = outage(provider, 3, probes=10**6, fault=HANG_UP)
    rules = {"seat": "prompt_tokens = 10", "dispatch": "ceiling_usd = 0.002"}
    result = run_plain(write_study(tmp_path, provider.url, **rules))
    assert "more than is left under ceiling_usd" in result["reasons"][0]
    assert 0.0017 < result["spend_usd"] <= 0.002
    assert result["probes"] == len(provider.probes)


def test_a_probe_that_is_altered_or_removed_fails_verification(tmp_path, provider):
    provider.answer = outage(provider, 5)
    run_plain(folder := write_study(tmp_path, provider.url))
    for change, named in [("UPDATE replies SET charged = 7", "altered"), ("DELETE FROM replies", "seal")]:
        with closing(sqlite3.connect(folder / "runs/ledger.sqlite")) as ledger, ledger:
            ledger.execute(f"{change} WHERE call LIKE 'probe%'")
        assert named in " ".join(equipoise.verify(folder)["mismatches"])


def test_a_storm_of_overload_drops_nothing_and_costs_nothing(tmp_path, provider):
    luck = random.Random(1)
    provider.answer = lambda call: error(529, "Overloaded", type="overloaded_error") if luck.random() < 0.25 else "yes"
    result = run_plain(write_study(tmp_path, provider.url, dispatch="concurrency = 30"))
    assert len(provider.calls) > 22
    assert (result["units"]["scored"], result["retried"], result["spend_usd"]) == (20, 0, pytest.approx(20 * 20 / 1e6))


def test_replies_that_arrived_while_the_machine_slept_are_kept(tmp_path, provider):
    async def answer(call):
        await asyncio.sleep(0.3)
        return "yes"

    def sleep_once(progress):
        if provider.open == 6 and not slept:
            slept.append(time.sleep(1.5))  # It stops the event loop, as a sleeping machine does.

    provider.answer, slept = answer, []
    folder = write_study(tmp_path, provider.url, 6)
    edit(folder, "[dispatch]", "[dispatch]\ntimeout_s = 1")
    result = run_plain(folder, control=Control(on_progress=sleep_once))
    assert (len(slept), result["units"]["scored"], len(provider.calls)) == (1, 12, 12)
