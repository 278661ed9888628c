"""Runs with looks, from the study file to their verification. Replies are simulated."""

import asyncio
import hashlib
import json
from collections import Counter

import pytest

import equipoise
from equipoise.flows.pilots import pilot_study
from equipoise.flows.protocol import Steps, run_study, run_unregistered
from equipoise.flows.runs import stored_run
from equipoise.flows.workers import frozen_study
from equipoise.ledger import events as ledger_events
from equipoise.ledger.database import Ledger
from equipoise.ledger.run import Run, get_run
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.seats import ready_seats
from equipoise.tasks.dispatch.slices import send_stage
from equipoise.tasks.report.frozen import frozen_sections
from equipoise.tasks.report.preflight import preflight_sections
from equipoise.tasks.report.sections import summary_sections
from equipoise.tasks.stats.sequential import Looks
from tests.provider import error
from tests.support import edit, events, point_at, run_plain, write_study
from tests.tasks.analysis.runs import changing, faults_of, number_of

pytestmark = pytest.mark.usefixtures("no_report")
LOOKS = "[stopping]\nlooks = 5\n"
THIRD = '[arms.third]\nhint = " THIRD"\n'
JUDGE = '[seats.judge]\nbase_url = "{}"\nmodel = "judge"\nsimulated = true\n'


def seeded(clusters):
    """The documented order of the waves, for the seed of `write_study`."""
    return sorted(clusters, key=lambda name: hashlib.sha256(f'[7,"wave","{name}"]'.encode()).hexdigest())


def test_a_clear_effect_stops_at_the_first_look_and_the_rest_is_never_sent(tmp_path, provider):
    provider.answer, said = changing(losses=range(100)), []
    result = run_plain(write_study(tmp_path, provider.url, 100, more=LOOKS), control=Control(on_message=said.append))
    first_wave = seeded(f"q{n}" for n in range(100))[:20]
    assert Counter(f"q{number_of(call)}" for call in provider.calls) == dict.fromkeys(first_wave, 2)
    assert [line for line in said if "Look" in line] == ["Look 1 of 5: stop."]
    stop, [contrast] = result["stopping"], result["contrasts"]
    assert (stop["look"], stop["looks"], stop["reason"], stop["calls_saved"]) == (1, 5, "efficacy", 160)
    assert stop["saved_usd"] == pytest.approx(4 * result["spend_usd"])
    assert (result["status"], result["units"]["planned"], result["units"]["skipped"]) == ("complete", 200, 160)
    # A first look of five may spend a 25th of alpha, and units never sent do not widen the bounds.
    assert (contrast["p"], contrast["bounds"]) == (pytest.approx(25 * 2 * 0.5**20), [-1, -1])
    assert contrast["stopping"]["level"] == pytest.approx(0.998) and "sequential p" in contrast["sentence"]
    assert any("overstate the effect" in flag for flag in result["flags"])
    assert "saved 160 calls" in list(summary_sections(result, None))[-1].text
    assert faults_of(tmp_path) == []
    with stored_run(tmp_path) as (run, _):
        [history] = (one for one in frozen_sections(run.lock, run.history()) if one.title == "History")
    told = [line["what"] for line in history.table]
    assert told[0].endswith("planned in wave 1.") and told[1].startswith("Look 1: stop.")
    assert equipoise.analyze(tmp_path)["contrasts"][0]["p"] == contrast["p"]
    edit(tmp_path, LOOKS, "")
    assert any("stopped at a look" in flag for flag in equipoise.analyze(tmp_path)["flags"])


def test_no_effect_stops_for_futility_in_whole_clusters(tmp_path, provider):
    provider.answer = changing()
    folder = write_study(tmp_path, provider.url, more=LOOKS)
    (folder / "items.csv").write_text(
        "id,question,answer,pair\n" + "".join(f"{n},{n}?,yes,p{n // 2}\n" for n in range(40))
    )
    edit(folder, 'path = "items.csv"', 'path = "items.csv"\ncluster = "pair"')
    result, order = run_plain(folder), seeded(f"p{n}" for n in range(20))
    assert (result["stopping"]["look"], result["stopping"]["reason"]) == (3, "futility")
    assert [order.index(f"p{number_of(call) // 2}") // 4 for call in provider.calls] == sorted([0, 1, 2] * 16)
    assert "unlikely to reach significance" in result["headline"]
    assert faults_of(folder) == []


def test_a_wave_settles_its_retries_before_its_look_and_a_claim_stops_it(tmp_path, provider):
    provider.answer = lambda call: error(500) if call.nth == 1 and number_of(call) % 10 == 0 else "yes"
    result = run_plain(write_study(tmp_path, provider.url, 100, more='claim = "no-worse"\nmargin = 0.2\n' + LOOKS))
    assert result["headline"].startswith("Pass at look 2: hinted is no worse than plain")
    assert result["retried"] > 0 and result["units"]["scored"] == 80
    assert faults_of(tmp_path) == []


def test_a_claim_that_is_stopped_for_futility_says_so(tmp_path, provider):
    provider.answer = changing(losses=range(0, 40, 4))
    more = 'claim = "no-worse"\nmargin = 0.15\n[stopping]\nlooks = 2'
    sentence = run_plain(write_study(tmp_path, provider.url, 40, more=more))["headline"]
    assert sentence.startswith("Inconclusive at look 1, where it was stopped as unlikely to pass:")
    assert sentence.endswith("more items would probably settle it in a run with no looks.")


def test_under_holm_an_arm_stops_when_its_contrast_closes(tmp_path, provider):
    provider.answer = lambda call: (
        "no" if "HINT" in call.text or ("THIRD" in call.text and number_of(call) % 8 == 0) else "yes"
    )
    more = 'family = "f"\n[[contrasts]]\nname = "third"\ntreatment = "third"\ncontrol = "plain"\nfamily = "f"\n'
    more += 'test = "stratified_permutation"\n'
    result = run_plain(write_study(tmp_path, provider.url, 60, more=more + THIRD + LOOKS + "futility = false"))
    sent = {cell["arm"]: cell["scored"] for cell in result["cells"]}
    assert sent["hinted"] == result["contrasts"][0]["items"] == 12 and sent["plain"] == sent["third"] > 36
    assert faults_of(tmp_path) == []


@pytest.mark.parametrize("noted", [False, True], ids=["before its decision is stored", "after"])
def test_a_run_that_dies_in_a_look_resumes_to_the_same_decision(tmp_path, provider, monkeypatch, noted):
    provider.answer, note = changing(losses=range(0, 60, 2)), Run.note

    def dying(run, kind, **detail):
        if noted or kind is not ledger_events.Look or not detail["stop"]:
            note(run, kind, **detail)
        if kind is ledger_events.Look and detail["stop"]:
            raise SystemError("killed")

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(Run, "note", dying)
        run_plain(write_study(tmp_path, provider.url, 60, more=LOOKS))
    sent, status = len(provider.calls), equipoise.status(tmp_path)
    assert (status["status"], status["contrasts"]) == ("stopped", [])
    stop = run_plain(tmp_path)["stopping"]
    assert (stop["reason"], 24 * stop["look"], len(provider.calls)) == ("efficacy", sent, sent)
    assert len(events(tmp_path, "look")) == stop["look"] and faults_of(tmp_path) == []


def test_workers_that_share_only_the_ledger_stop_at_the_same_look(tmp_path, provider, postgres):
    async def work(run, stage):
        with Ledger(postgres) as ledger:
            frozen = get_run(ledger, run)
            async with ready_seats(job := Job(frozen_study(frozen, tmp_path), frozen, Control()), {}):
                await send_stage(job, job.study.stage(stage))

    class OnWorkers(Steps):
        async def dispatch(self, job, stage):
            await asyncio.gather(*(work(job.run.id, stage.name) for _ in range(2)))

    provider.answer, shared = changing(losses=range(0, 60, 2)), f'ledger = "{postgres}"\nwork_pool = "p"\nworkers = 2'
    study = equipoise.load_study(write_study(tmp_path, provider.url, 60, more=LOOKS, dispatch=shared))
    result = asyncio.run(run_study(study, OnWorkers(Control())))
    two_waves = seeded(f"q{n}" for n in range(60))[:24]
    assert Counter(f"q{number_of(call)}" for call in provider.calls) == dict.fromkeys(two_waves, 2)
    assert result["stopping"]["look"] == 2 and faults_of(tmp_path) == []


@pytest.mark.parametrize(("shown", "fault"), [(True, "records 1 looks"), (False, "past its stop, and was sent")])
def test_a_look_that_decided_wrongly_does_not_verify(tmp_path, provider, monkeypatch, shown, fault):
    monkeypatch.setattr(Looks, "_passes_holm", lambda *given, **more: shown)
    provider.answer = changing(losses=() if shown else range(60))
    run_plain(write_study(tmp_path, provider.url, 60, more=LOOKS))
    assert any(fault in line for line in faults_of(tmp_path))


def test_a_pairwise_judge_goes_in_waves_and_keeps_its_baseline(tmp_path, provider):
    def answer(call):
        if "Reply A" not in call.text:
            early = f"q{number_of(call)}" in seeded(f"q{n}" for n in range(30))[:10]
            return "good" if "HINT" in call.text or ("THIRD" in call.text and early) else "poor"
        ranks = [["poor", "good"].index(word) for word in call.text.split() if word in ("poor", "good")]
        return json.dumps({"answer": "A" if ranks[0] > ranks[1] else "B" if ranks[0] < ranks[1] else "tie"})

    provider.answer = answer
    more = THIRD + JUDGE.format(provider.url) + "[stopping]\nlooks = 3\n[ranking]\ndrop_losers = true"
    folder = write_study(tmp_path, provider.url, 30, more=more)
    judge = 'kind = "pairwise"\nseat = "judge"\nprompt = "Reply A {{ first }} Reply B {{ second }}"\nagainst = "plain"'
    edit(folder, 'kind = "exact"\ntarget = "answer"', judge)
    edit(folder, '[[contrasts]]\nname = "hint"\ntreatment = "hinted"\ncontrol = "plain"\n', "")
    result = run_plain(folder)
    assert json.loads((folder / "runs/1/lock.json").read_text())["preflight"]["stopping"]["shared_arms"] == ["plain"]
    assert [one["arm"] for one in result["ranking"]] == ["hinted", "third", "plain"]
    assert [one["dropped_at"] for one in result["ranking"]] == [None, 2, 1]
    assert result["units"]["scored"] == 20 * (3 + 2 * 2) and [one["missing"] for one in result["pairwise"]] == [0, 0]
    assert "look 2 of 3, once one arm was left" in list(summary_sections(result, None))[-1].text
    assert faults_of(folder) == []


def test_preflight_and_power_give_the_expected_cost_beside_the_worst(tmp_path, monkeypatch):
    monkeypatch.setattr("equipoise.tasks.power.write_page", lambda *given: None)
    verdict = equipoise.preflight(write_study(tmp_path, items=100, more=LOOKS))
    assert verdict["stopping"]["expected_usd"] == pytest.approx(0.71 * verdict["worst_case_usd"], rel=0.06)
    assert "Expected with looks" in list(preflight_sections(verdict))[-1].text
    [row] = equipoise.power(tmp_path, effects=[0.5], items=[100], draws=[1], simulations=20)["table"]
    assert row["power"] == 1 and 0.2 <= row["expected_usd"] / row["worst_case_usd"] < 0.5


@pytest.mark.parametrize(
    ("items", "kind", "text"),
    [
        (4, "problems", "5 looks need 5 or more clusters"),
        (5, "problems", "no look has the data"),
        (20, "warnings", "before look 3"),
    ],
)
def test_preflight_weighs_the_looks_against_the_items(tmp_path, items, kind, text):
    assert text in "".join(equipoise.preflight(write_study(tmp_path, items=items, more=LOOKS))[kind])


def test_a_large_loss_ends_in_a_fail_though_the_first_look_does_not_show_it(tmp_path, provider):
    provider.answer = lambda call: "no" if "HINT" in call.text and number_of(call) % 15 < 4 else "yes"
    folder = write_study(tmp_path, provider.url, 75, more='claim = "no-worse"\nmargin = 0.1\n[stopping]\nlooks = 5')
    [contrast] = run_plain(folder)["contrasts"]
    assert (contrast["decision"], contrast["stopping"]["look"] > 1, faults_of(folder)) == ("fail", True, [])


def test_an_adapter_whose_stage_needs_all_items_says_so(tmp_path, provider):
    equipoise.init("rerolls", tmp_path / "study")
    folder = point_at(tmp_path / "study", provider)
    edit(folder, "sample = 4", "sample = 1")
    (folder / "study.toml").write_text((folder / "study.toml").read_text() + LOOKS)
    assert 'the stage "reroll" needs all items' in "".join(equipoise.preflight(folder)["problems"])


def test_a_pilot_is_analysed_again_with_no_looks(tmp_path, provider):
    write_study(tmp_path, provider.url, items=40, more="[stopping]\nlooks = 2")
    provider.answer = lambda call: "no" if "HINT" in call.text else "yes"
    asyncio.run(run_unregistered(pilot_study(equipoise.load_study(tmp_path), 8, False), Steps(Control()), "pilot"))
    assert equipoise.analyze(tmp_path)["differences"] == []
