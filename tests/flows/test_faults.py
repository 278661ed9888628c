"""Every kind of failure at once, with kills and resumes, judged by the provider's own log."""

import asyncio
import json
import os
import random
from collections import Counter

import pytest

import equipoise
from equipoise.units.rows import ANSWERED_CAUSES
from tests.provider import HANG_UP, TRICKLE, Raw, Say, error
from tests.support import (
    COMMAND,
    WITH_HELPER,
    command,
    edit,
    events,
    exported,
    flow_run,
    of,
    sending_helper,
    start,
    until,
    write_study,
)
from tests.unsteady import UnsteadyPrefect

OVERLOADED = [error(529, "Overloaded", type="overloaded_error"), error(503, "The model is overloaded.")]
FREE = [
    *OVERLOADED,
    error(429, headers={"Retry-After": "0.05"}),
    Raw(429, [{"error": {"status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "0.02s"}]}}]),
    error(402, headers={"Retry-After": "0"}),
]
DOWN = [Raw(502, b"<html>Bad gateway</html>"), Raw(503, b"<html>down</html>"), error(500), HANG_UP]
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


@pytest.mark.parametrize(("concurrency", "items", "through_helper"), [(12, 300, False), (32, 600, True)])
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
        # A reply that a kill left unscored is "ok", and gets its final cause when the resume scores it.
        landed = {
            (call["unit"], call["sent_at"]): (call["cause"] in ANSWERED_CAUSES or call["cause"], call["reply"])
            for call in calls
            if call["cause"] != "in_flight"
        }
        assert stored.items() <= landed.items()
        stored.update(landed)
        for cell in equipoise.status(folder)["cells"]:
            assert cell["planned"] == items == sum(cell[outcome] for outcome in equipoise.Outcome)

    for more in (20, 230) if through_helper else (20, 170, 190):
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
    # A retry that dies beside a failed probe, or just before a stop, is sent again.
    excused = [times - 2 for times in Counter(call.text for call in counted()).values() if times > 2]
    assert set(excused) <= {1, 2} and len(excused) < result["retried"] / 4
    assert bill() <= result["spend_usd"] + 1e-9 <= 2 * ceiling
    assert (result["units"]["pending"], result["verification"]["verified"]) == (0, True)
    assert {"lost", "deadline", "too_large", "too_long", "broken_connection"} <= {
        call["cause"] for call in result["attrition"]
    }


class BadNight:
    """What a provider does to one stage, by how many of its units have come so far."""

    def __init__(self, units, seed):
        self.seed, self.units, self.come = seed, units, 0
        self.outages_at = [1, units // 2, units - 3]
        self.storm = range(units // 8, units // 4)
        self.hangs_the_scorer = {f"Question {n}? HINT" for n in random.Random(seed).sample(range(units // 2), 2)}
        self.last_outage_may_end = False
        self.retries_in_outages = Counter()
        self._attempted, self._probes_to_fail = set(), 0

    async def answer(self, call):
        luck = random.Random(f"{self.seed} {call.text} {call.nth}")
        retry = call.text in self._attempted and not call.probe
        self.come += call.nth == 1 and not call.probe
        if self.outages_at and self.come == self.outages_at[0]:
            self.outages_at.pop(0)
            self._probes_to_fail = 2
        if self._probes_to_fail:
            self._probes_to_fail -= call.probe and (bool(self.outages_at) or self.last_outage_may_end)
            self._attempted.add(call.text)
            self.retries_in_outages[call.text] += retry
            return luck.choice(DOWN)
        await asyncio.sleep(luck.random() * 0.02)
        if luck.random() < (0.3 if self.come in self.storm else 0.02):
            return luck.choice(FREE if self.come not in self.storm else OVERLOADED)
        if not (retry or call.probe) and luck.random() < 0.04:
            self._attempted.add(call.text)
            return luck.choice(DOWN)
        return "a" * 60 + "!" if call.text in self.hangs_the_scorer else "yes"


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_SEEDS", "1"))))
def test_with_default_settings_a_run_outlasts_a_bad_night(tmp_path, provider, prefect_api, seed):
    night = BadNight(240, seed)
    provider.answer = night.answer
    folder = write_study(tmp_path / "s", provider.url, 120)
    edit(folder, 'kind = "exact"\ntarget = "answer"', "kind = 'regex'\npattern = '^(\\w+\\s?)+$'")

    def logged():
        return " ".join(log["message"] for log in of(prefect_api, "logs", flow_run(prefect_api, folder)))

    with (
        UnsteadyPrefect(prefect_api, busy=0.3, seed=seed) as front,
        start("run", folder, "--json", env=os.environ | {"PREFECT_API_URL": front.url}) as process,
    ):
        try:
            until(lambda: not night.outages_at or process.poll() is not None)
            until(lambda: events(folder, "flow_run") and "The seat small answers again" in logged(), every=0.3)
            front.die()
            night.last_outage_may_end = True
            shown, said = process.communicate(timeout=200)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in said) == (0, False), said
    assert "The seat small is not answering" in logged()
    assert "Prefect's history of this run is incomplete" in said
    assert front.refused

    result = json.loads(shown)
    assert [result["units"][name] for name in ("scored", "harness_error", "dropped")] == [238, 2, 0]
    assert result["verification"]["verified"]
    answered = Counter(call.text for call in provider.calls if isinstance(call.answer, str) and call.answer != HANG_UP)
    assert (len(answered), set(answered.values())) == (240, {1})
    sent = Counter(call.text for call in provider.calls if call.answer not in FREE)
    assert max((sent - night.retries_in_outages).values()) == 2
    assert sum(call.answer in OVERLOADED for call in provider.calls) > 5
    assert sum("a" * 60 in (call["reply"] or "") for call in exported(folder, "attempts")) == 2
    billed = 240 + sum(call.answer == "yes" for call in provider.probes)
    assert result["spend_usd"] - result["assumed_usd"] == pytest.approx(billed * USUAL / 1e6)
