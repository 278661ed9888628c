"""Every kind of failure at once, with kills and resumes, judged by the provider's own log."""

import asyncio
import random
from collections import Counter

import pytest

import equipoise
from tests.provider import HANG_UP, TRICKLE, Raw, Say, error
from tests.support import COMMAND, WITH_HELPER, command, edit, exported, sending_helper, start, until, write_study

FREE = [
    error(429, headers={"Retry-After": "0.05"}),
    Raw(429, [{"error": {"status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "0.02s"}]}}]),
    error(402, headers={"Retry-After": "0"}),
]
NO_CREDIT = [error(429, type="insufficient_quota"), error(400, "Your credit balance is too low")]
BILLED = [
    Raw(503, b"<html>down</html>"),
    Raw(200, {"error": {"code": 502}}),
    Raw(200, b""),
    Say(None),
    Say("x" * 9000),
    HANG_UP,
    TRICKLE,
    error(400, code="context_length_exceeded"),
    Say("", finish="length"),
    Say("yes", usage=None),
]
WORST, USUAL = 10 * 1.0 + 20 * 2.0, 10 * 1.0 + 5 * 2.0


@pytest.mark.parametrize(("concurrency", "items", "through_helper"), [(12, 300, False), (32, 900, True)])
def test_nothing_is_lost_doubled_or_overspent(tmp_path, provider, prefect_api, concurrency, items, through_helper):
    async def answer(call):
        if awaiting_helper:
            await asyncio.sleep(1)  # So that it has work left when it is up.
            return "yes"
        luck = random.Random(f"7 {call.text} {call.nth}")
        await asyncio.sleep(luck.random() * 0.06)
        if refusals:
            return refusals.pop()
        chance = luck.random()
        return luck.choice(FREE) if chance < 0.04 else luck.choice(BILLED) if chance < 0.25 else f"yes{' ' * call.nth}"

    def counted():
        return [call for call in provider.calls if not any(call.answer is free for free in FREE + NO_CREDIT)]

    def bill():
        return (
            sum(
                USUAL if isinstance(call.answer, str) or getattr(call.answer, "usage", None) else WORST
                for call in counted()
            )
            / 1e6
        )

    provider.answer, refusals, stored, awaiting_helper, ceiling = answer, [], {}, False, items / 20_000
    rules = f"concurrency = {concurrency}\ntimeout_s = 2\nmax_reply_bytes = 5000\nceiling_usd = {ceiling}"
    folder = write_study(tmp_path / "s", provider.url, items, seat="prompt_tokens = 10", dispatch=rules)

    def check_stored():
        calls = exported(folder, "attempts", unblind=True)
        landed = {
            (call["unit"], call["sent_at"]): (call["cause"], call["reply"])
            for call in calls
            if call["cause"] != "in_flight"
        }
        assert stored.items() <= landed.items()
        stored.update(landed)
        for cell in equipoise.status(folder)["cells"]:
            assert cell["planned"] == items == sum(cell[outcome] for outcome in equipoise.Outcome)

    for more in (20, 110, 120) if through_helper else (20, 110, 120, 130):
        awaiting_helper = through_helper
        with start("run", folder, program=WITH_HELPER if through_helper else COMMAND) as process:
            try:
                helper = through_helper and until(lambda process=process: sending_helper(process))
                awaiting_helper, calls = False, len(provider.calls) + more
                until(lambda calls=calls, process=process: len(provider.calls) >= calls or process.poll() is not None)
            finally:
                process.kill()
        until(lambda helper=helper: not (helper and helper.is_running() and helper.status() != "zombie"))
        check_stored()
    reasons = []
    refusals += NO_CREDIT
    while "ceiling_usd" not in "".join(reasons):
        reasons += (result := equipoise.run(folder))["reasons"]
        assert result["status"] == "stopped"
        assert len(reasons) in (1, 2, 3)
    assert "no_credit" in reasons[0]
    assert bill() <= equipoise.status(folder)["spend_usd"] + 1e-9 <= ceiling + 2e-9

    edit(folder, f"= {ceiling}", f"= {2 * ceiling}")
    assert command("run", folder).returncode == 0
    check_stored()
    result = equipoise.status(folder)
    assert max(Counter(call.text for call in counted()).values()) == 2
    assert bill() <= result["spend_usd"] + 1e-9 <= 2 * ceiling
    assert (result["units"]["pending"], result["verification"]["verified"]) == (0, True)
    assert {"lost", "deadline", "too_large", "too_long", "broken_connection"} <= {
        call["cause"] for call in result["attrition"]
    }
