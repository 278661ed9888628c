"""Pace and money."""

import asyncio
import sqlite3
import threading
from collections import Counter
from contextlib import closing

import pytest
import sqlalchemy

from equipoise.errors import InputError
from equipoise.ledger import database
from equipoise.tasks.dispatch import limiter
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.dispatch.sources import http
from tests.provider import Say, error
from tests.support import edit, events, exported, run_plain, write_study

DECLARED = "prompt_tokens = 10"
WORST = (10 * 1.0 + 20 * 2.0) / 1e6


def second_seat(provider, more=""):
    return f"""[seats.other]
base_url = "{provider.url}"
model = "other"
params = {{ max_tokens = 20 }}
price = {{ input = 1.0, output = 2.0 }}
{more}"""


async def dear(call):
    await asyncio.sleep(0.005)
    return Say("yes", usage=(10, 20))


@pytest.mark.parametrize("items", [20, 150])
def test_the_ceiling_holds_under_concurrency_and_leaves_whole_blocks(tmp_path, provider, items):
    provider.answer = dear
    folder = write_study(
        tmp_path / "s", provider.url, items, seat=DECLARED, dispatch=f"concurrency = 16\nceiling_usd = {15.5 * WORST}"
    )
    for _ in range(2):
        result = run_plain(folder)
        assert (result["status"], len(provider.calls)) == ("stopped", 14)
        assert result["spend_usd"] == pytest.approx(14 * WORST)
    assert set(Counter(unit["item"] for unit in exported(folder) if unit["outcome"] == "scored").values()) == {2}
    edit(folder, f"ceiling_usd = {15.5 * WORST}", "ceiling_usd = 1")
    assert run_plain(folder)["status"] == "complete"
    assert len(provider.calls) == 2 * items
    assert "ceiling_usd" in events(folder, "dispatch")[-1]["changes"][0]


def test_a_worst_case_above_the_ceiling_finishes_when_the_bills_are_small(tmp_path, provider):
    folder = write_study(
        tmp_path / "s", provider.url, 50, seat=DECLARED, dispatch=f"concurrency = 32\nceiling_usd = {45 * WORST}"
    )
    assert run_plain(folder)["status"] == "complete"


def test_an_attempt_with_no_usage_keeps_its_reservation(tmp_path, provider):
    provider.answer = lambda call: Say("yes", usage=None)
    assert run_plain(write_study(tmp_path / "s", provider.url, seat=DECLARED))["spend_usd"] == pytest.approx(20 * WORST)


@pytest.mark.parametrize("first_block_s", [0, 0.5])
def test_usage_above_the_declared_prompt_raises_later_reservations(tmp_path, provider, first_block_s):
    async def answer(call):
        await asyncio.sleep(first_block_s if call in provider.calls[:2] else 0)
        return Say("yes", usage=(150, 20))

    provider.answer = answer
    folder = write_study(tmp_path / "s", provider.url, seat=DECLARED, dispatch="concurrency = 16\nceiling_usd = 0.001")
    for _ in range(2):
        assert 4 * 190 / 1e6 <= run_plain(folder)["spend_usd"] <= 0.001
    assert [event["surcharge"] for event in events(folder, "reservation_raised")] == [140 * 10**6]


@pytest.mark.parametrize("params", ["max_tokens = 160", "max_tokens = 20, max_completion_tokens = 160"])
def test_all_the_output_that_an_arm_asks_for_is_reserved(tmp_path, provider, params):
    provider.answer = lambda call: Say("yes", usage=(10, 160 if "HINT" in call.text else 20))
    folder = write_study(tmp_path / "s", provider.url, seat=DECLARED, dispatch=f"ceiling_usd = {5 * WORST}")
    edit(folder, 'hint = " HINT"', f'hint = " HINT"\nparams = {{ {params} }}')
    assert run_plain(folder)["spend_usd"] <= 5 * WORST


def test_a_ceiling_needs_a_price_and_spend_without_one_is_unknown(tmp_path, provider):
    folder = write_study(tmp_path / "s", provider.url, dispatch="ceiling_usd = 1")
    edit(folder, "price = { input = 1.0, output = 2.0 }", "")
    with pytest.raises(InputError, match=r"seats\.small: ceiling_usd needs a price"):
        run_plain(folder)
    assert not provider.calls
    edit(folder, "ceiling_usd = 1", "")
    assert run_plain(folder)["spend_usd"] is None


def test_a_ceiling_added_on_a_resume_needs_a_price_too(tmp_path, provider):
    folder = write_study(tmp_path / "s", provider.url, dispatch="concurrency = 1")
    edit(folder, "price = { input = 1.0, output = 2.0 }", "")
    provider.answer = lambda call: "yes" if len(provider.calls) < 3 else error(401)
    run_plain(folder)
    edit(folder, "concurrency = 1", "ceiling_usd = 1")
    with pytest.raises(InputError, match="needs a price"):
        run_plain(folder)
    assert len(provider.calls) == 3


def test_the_daily_cap_spans_studies_even_those_that_set_none(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("EQUIPOISE_HOME", str(tmp_path / "home"))
    provider.answer = dear
    assert run_plain(write_study(tmp_path / "a", provider.url, seat=DECLARED))["status"] == "complete"
    result = run_plain(
        write_study(tmp_path / "b", provider.url, seat=DECLARED, dispatch=f"daily_cap_usd = {26.5 * WORST}")
    )
    assert "daily cap" in result["reasons"][0]
    assert len(provider.calls) == 26


def test_the_day_s_total_has_calls_that_are_still_in_flight(tmp_path, provider, monkeypatch):
    async def answer(call):
        for _ in range(200):
            with closing(sqlite3.connect(tmp_path / "home/spend.sqlite")) as days:
                if (days.execute("SELECT sum(amount) FROM accounts").fetchone()[0] or 0) >= 3.9 * WORST * 1e12:
                    return Say("yes", usage=(10, 20))
            await asyncio.sleep(0.05)
        return error(401)

    monkeypatch.setenv("EQUIPOISE_HOME", str(tmp_path / "home"))
    provider.answer = answer
    rules = {"seat": f"{DECLARED}\nrequests_per_minute = 1200", "dispatch": "concurrency = 4"}
    assert run_plain(write_study(tmp_path / "s", provider.url, 6, **rules))["status"] == "complete"


@pytest.mark.parametrize("seat", ["small", "other"])
def test_no_seat_is_given_up_for_a_worst_case_that_the_first_bills_refute(tmp_path, provider, seat):
    parts = {"rules": f'give_up = ["{seat}"]', "more": second_seat(provider), "dispatch": "ceiling_usd = 0.004"}
    assert run_plain(write_study(tmp_path / "s", provider.url, **parts))["units"]["scored"] == 40


def test_no_seat_is_given_up_for_the_daily_cap(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("EQUIPOISE_HOME", str(tmp_path / "home"))
    provider.answer, limits = dear, f"ceiling_usd = 1\ndaily_cap_usd = {28.5 * WORST}"
    parts = {"seat": DECLARED, "rules": 'give_up = ["other"]', "more": second_seat(provider, DECLARED)}
    result = run_plain(write_study(tmp_path / "s", provider.url, dispatch=limits, **parts))
    assert (result["status"], result["units"]["skipped"]) == ("stopped", 0)


def test_a_registered_seat_is_given_up_so_that_the_others_finish(tmp_path, provider):
    provider.answer = dear
    parts = {"seat": DECLARED, "rules": 'give_up = ["other"]', "more": second_seat(provider, DECLARED)}
    result = run_plain(write_study(tmp_path / "s", provider.url, dispatch=f"ceiling_usd = {28.5 * WORST}", **parts))
    assert result["status"] == "complete"
    assert Counter(call.body["model"] for call in provider.calls) == {"simulated": 20, "other": 8}
    assert result["units"]["skipped"] == 12
    assert any("other was given up" in flag for flag in result["flags"])
    assert result["verification"]["verified"]


def test_throttling_uses_up_no_retry_and_retry_after_is_honoured(tmp_path, provider):
    provider.answer = lambda call: error(429, headers={"Retry-After": "0.2"}) if len(provider.calls) <= 3 else "yes"
    result = run_plain(write_study(tmp_path / "s", provider.url, 6, dispatch="concurrency = 1"))
    assert (result["units"]["scored"], result["retried"], result["attrition"]) == (12, 0, [])
    assert all(
        after.at - before.ended >= 0.2 for before, after in zip(provider.calls[:3], provider.calls[1:4], strict=True)
    )


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "3600"}])
def test_throttling_past_its_bound_stops_the_run_and_drops_nothing(tmp_path, provider, headers):
    provider.answer = lambda call: error(429, headers=headers)
    result = run_plain(write_study(tmp_path / "s", provider.url, dispatch="max_throttle_s = 0.5"))
    assert (result["status"], result["units"]["pending"]) == ("stopped", 20)
    assert "max_throttle_s" in result["reasons"][0]


@pytest.mark.parametrize("limit", ["requests_per_minute = 1200", f"{DECLARED}\ntokens_per_minute = 36000"])
def test_a_seat_s_rate_is_kept(tmp_path, provider, limit):
    run_plain(folder := write_study(tmp_path / "s", provider.url, seat=limit))
    sent = [call["sent_at"] for call in exported(folder, "attempts")]
    assert sent[-1] - sent[0] > 0.6  # 19 gaps of 50 ms, less any lateness of the first.


def test_retry_after_holds_back_a_call_that_has_booked_its_turn(tmp_path, provider):
    provider.answer = lambda call: error(429 if len(provider.calls) == 1 else 401, headers={"Retry-After": "3"})
    run_plain(write_study(tmp_path / "s", provider.url, seat="requests_per_minute = 30"))
    assert provider.calls[1].at - provider.calls[0].ended >= 3


def test_a_corrected_rate_is_not_held_to_the_old_timetable(tmp_path, provider):
    provider.answer = lambda call: error(401)
    run_plain(folder := write_study(tmp_path / "s", provider.url, seat="tokens_per_minute = 30"))
    edit(folder, "tokens_per_minute = 30", "tokens_per_minute = 3000000")
    provider.answer, control = lambda call: "yes", Control()
    (patience := threading.Timer(20, control.stop.set)).start()
    result = run_plain(folder, control=control)
    patience.cancel()
    assert result["status"] == "complete"


def test_one_quick_reply_does_not_have_calls_claimed_ahead(tmp_path, provider, monkeypatch):
    async def answer(call):
        if call is provider.calls[0]:
            return "yes"
        await asyncio.sleep(0.5)
        control.stop.set()
        await asyncio.sleep(0.3)
        return "yes"

    provider.answer, control = answer, Control()
    monkeypatch.setattr(
        http, "HELPER_FROM_CALLS_A_SECOND", 100
    )  # So that the one reply is quick enough on any machine.
    run_plain(write_study(tmp_path / "s", provider.url, 100, dispatch="concurrency = 32"), control=control)
    assert len(provider.calls) <= 33


def test_calls_at_once_are_limited_for_the_seat_and_for_the_study(tmp_path, provider):
    async def slow(call):
        await asyncio.sleep(0.1)
        return "yes"

    provider.answer = slow
    run_plain(write_study(tmp_path / "a", provider.url, seat="concurrency = 2"))
    assert provider.most_open == 2
    run_plain(write_study(tmp_path / "b", provider.url, dispatch="concurrency = 5", more=second_seat(provider)))
    assert provider.most_open == 5


def test_a_stalled_seat_does_not_hold_up_another(tmp_path, provider):
    async def answer(call):
        for _ in range(1000):
            if call.body["model"] != "other" or sum(one.body["model"] != "other" for one in provider.calls) == 120:
                return "yes"
            await asyncio.sleep(0.02)
        return error(401)

    provider.answer = answer
    folder = write_study(tmp_path / "s", provider.url, 60, dispatch="concurrency = 4", more=second_seat(provider))
    assert run_plain(folder)["units"]["scored"] == 240


def test_a_small_seat_s_unused_share_goes_to_the_others():
    assert limiter.shares(10, {"a": 1, "b": None, "c": None}) == {"a": 1, "b": 5, "c": 4}


def test_a_full_disk_stops_the_run_and_leaves_a_ledger_that_resumes(tmp_path, provider, monkeypatch):
    def cramped(path, roomy=database._sqlite):
        engine = roomy(path)
        sqlalchemy.event.listen(
            engine, "connect", lambda connection, _: connection.execute("PRAGMA max_page_count=120")
        )
        return engine

    provider.answer = lambda call: "yes" + " " * 5000
    folder = write_study(tmp_path / "s", provider.url, 60)
    with monkeypatch.context() as patch:
        patch.setattr(database, "_sqlite", cramped)
        result = run_plain(folder)
    assert result["status"] == "stopped"
    assert "the disk is full" in result["reasons"][0]
    assert 0 < result["units"]["scored"] < 120
    result = run_plain(folder)
    assert result["units"]["scored"] == 120
    assert result["verification"]["verified"]
