"""Reuse of earlier runs' replies, judged by the provider's own log."""

import csv
import itertools
import sqlite3

import pytest

import equipoise
from equipoise.errors import CheckFailed
from equipoise.flows.api.review import export_run
from equipoise.flows.protocol import Steps
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.dispatch.sources.earlier_runs import EarlierRuns
from tests.provider import Provider, Say, error
from tests.support import edit, exported, run_plain, write_study
from tests.tasks.dispatch.sources.test_application import python_study
from tests.tasks.score import test_rubrics_and_pairs as pairs
from tests.tasks.score.test_judges import judged_study, rows_of

EACH_CALL_USD = (10 * 1 + 5 * 2) / 1e6


def reusing(folder, provider=None):
    """The results of a new run with reuse, and the calls that it sent."""
    before = len(provider.calls) if provider else 0
    results = run_plain(folder, new=True, reuse=True, reason="more")
    assert results["verification"]["mismatches"] == []
    return results, provider and provider.calls[before:]


def add_arm(folder, name, hint=None):
    edit(folder, "[score]", f'[arms.{name}]\nhint = "{f" {name}" if hint is None else hint}"\n[score]')


def add_items(folder, numbers):
    with (folder / "items.csv").open("a") as file:
        file.writelines(f"q{n},Question {n}?,yes\n" for n in numbers)


def number_the_replies(provider):
    numbers = itertools.count()
    provider.answer = lambda call: f"reply {next(numbers)}"


def texts(folder, **options):
    return {(unit["item"], unit["arm"], unit["draw"]): unit["text"] for unit in exported(folder, **options)}


def test_a_seventh_arm_and_then_more_items_cost_only_their_own_calls(tmp_path, provider):
    folder = write_study(tmp_path / "s", provider.url, items=100, dispatch="concurrency = 32")
    for name in "cdef":
        add_arm(folder, name)
    run_plain(folder)
    add_arm(folder, "seventh")
    with pytest.raises(CheckFailed, match="run --reuse"):
        run_plain(folder)
    whole, rest = (equipoise.preflight(folder, reuse=reuse) for reuse in (False, True))
    assert rest["reuse"] == {"runs": [1], "reused": 600, "to_send": 100}
    assert rest["worst_case_usd"] == pytest.approx(whole["worst_case_usd"] / 7, rel=0.05)

    results, sent = reusing(folder, provider)
    assert (len(sent), results["reused"], results["spend_usd"]) == (100, 600, pytest.approx(100 * EACH_CALL_USD))
    assert all("seventh" in call.text for call in sent)
    costs = [one["mean"] for one in results["arms"] if one["measure"] == "cost_usd"]
    assert costs == [pytest.approx(EACH_CALL_USD)] * 7
    for name in ("report.md", "report.html"):
        assert "600 replies were reused from run 1, made on 20" in (folder / "runs/2" / name).read_text()

    add_items(folder, range(100, 200))
    results, sent = reusing(folder, provider)
    assert (len(sent), results["reused"]) == (700, 700)
    assert "700 replies were reused from runs 1 and 2" in " ".join(results["flags"])


def test_a_changed_judge_costs_only_its_own_calls_and_meets_the_old_labels(tmp_path, provider):
    run_plain(folder := judged_study(tmp_path / "s", provider))
    equipoise.worksheet(folder, output=(sheet := tmp_path / "sheet.csv"))
    with sheet.with_name("labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("id", "label"), *((row["id"], int("oui" in row["text"])) for row in rows_of(sheet))]
        )
    assert equipoise.agreement(folder, file.name)["agreement"] == 1

    edit(folder, "=Grade", "Mark")
    edit(folder / "items.csv", "Question 0?", "Question 00?")
    provider.answer = lambda call: "1" if call.body["model"] == "judge" else "oui"
    results, sent = reusing(folder, provider)
    assert sorted(call.body["model"] for call in sent) == ["judge"] * 20 + ["simulated"] * 2
    held = equipoise.agreement(folder, file.name)
    assert (held["run"], held["labelled"], held["agreement"], results["reused"]) == (2, 18, 0.5, 18)
    assert equipoise.verify(folder)["verified"]


def test_one_reply_never_stands_for_two_units_and_the_earliest_is_taken(tmp_path, provider):
    number_the_replies(provider)
    run_plain(
        folder := write_study(
            tmp_path / "s", provider.url, top="draws = 1", more='[contract]\naa_test = true\nspans = [{ after = "?" }]'
        )
    )
    run_plain(folder, new=True)
    first = texts(folder, run=1)
    edit(folder, "draws = 1", "draws = 2")
    add_arm(folder, "a_twin", "")
    add_arm(folder, "b_twin", "")
    results, sent = reusing(folder, provider)
    now = texts(folder)
    assert first.items() <= now.items()
    assert (len(set(now.values())), results["reused"], len(sent)) == (80, 30, 50)


@pytest.mark.parametrize(("rule", "resent"), [("worst", {"1"}), ("retry", {"1", "2"})])
def test_a_failure_is_reused_as_it_fell_and_a_dropped_unit_is_sent_afresh(tmp_path, provider, rule, resent):
    def answer(call):
        cut = call.text[9] == "2" or (call.text[9] == "3" and call.nth == 1)
        return error(500) if call.text[9] == "1" else Say("yes", finish="length" if cut else "stop")

    provider.answer = answer
    run_plain(folder := write_study(tmp_path / "s", provider.url, rules=f'on_model_failure = "{rule}"'))
    provider.answer = lambda call: "yes"
    results, sent = reusing(folder, provider)
    assert {call.text[9] for call in sent} == resent
    assert (results["units"]["failed"], results["units"]["dropped"]) == (4 * (rule == "worst"), 0)


def test_another_endpoint_reuses_nothing_but_another_name_or_price_does(tmp_path, provider, monkeypatch):
    folder = write_study(tmp_path / "s", provider.url)
    edit(folder, f'base_url = "{provider.url}"', 'base_url_env = "TEST_ADDRESS"')
    monkeypatch.setenv("TEST_ADDRESS", provider.url)
    run_plain(folder)
    edit(folder, "[seats.small]", "[seats.renamed]")
    edit(folder, "input = 1.0", "input = 3.0")
    assert reusing(folder)[0]["reused"] == 20
    edit(folder, "[rules]", 'headers = { x-version = "2" }\n[rules]')
    assert reusing(folder)[0]["reused"] == 0
    other = Provider()
    monkeypatch.setenv("TEST_ADDRESS", other.url)
    try:
        assert len(reusing(folder, other)[1]) == 20
    finally:
        other.close()


def test_an_application_is_reused_only_while_its_code_is_unchanged(tmp_path):
    run_plain(folder := python_study(tmp_path / "s"))
    assert equipoise.preflight(folder, reuse=True)["reuse"]["reused"] == 12
    edit(folder / "lib/late.py", "yes", "no")
    assert equipoise.preflight(folder, reuse=True)["reuse"]["reused"] == 0


def test_a_changed_fingerprint_and_reused_latencies_are_flagged(tmp_path, provider):
    speed = '[[contrasts]]\nname = "speed"\ntreatment = "hinted"\ncontrol = "plain"\nmeasure = "latency_s"'
    provider.answer = lambda call: Say("yes", extra={"system_fingerprint": "then"})
    run_plain(folder := write_study(tmp_path / "s", provider.url, more=speed))
    add_items(folder, [10])
    assert "fingerprint" not in " ".join(reusing(folder)[0]["flags"])
    provider.answer = lambda call: Say("yes", extra={"system_fingerprint": "now"})
    add_items(folder, [11])
    flags = " ".join(reusing(folder)[0]["flags"])
    assert "simulated then made the reused replies, and simulated now the new ones" in flags
    assert "speed rests on reused latencies" in flags


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE replies SET body = CAST('{}' AS BLOB) WHERE run = 1",
        "UPDATE units SET draw = 5 WHERE run = 1",
        "DELETE FROM replies WHERE run = 1",
    ],
)
def test_an_exported_run_verifies_until_an_origin_is_altered(tmp_path, provider, change):
    run_plain(folder := write_study(tmp_path / "s", provider.url))
    reusing(folder)
    export_run(folder, copy := tmp_path / "copy")
    assert equipoise.verify(copy)["verified"]
    with sqlite3.connect(copy / "runs/ledger.sqlite") as ledger:
        ledger.execute(change)
    assert "its reused reply is not what its earlier run got" in equipoise.verify(copy)["mismatches"][0]


def test_the_verifier_catches_a_reply_that_stands_for_two_units(tmp_path, provider, monkeypatch):
    def always_the_first(source, call, cost, provenance=EarlierRuns.provenance, first=[]):  # noqa: B006
        first.append(provenance(source, call, cost))
        return first[0]

    run_plain(folder := write_study(tmp_path / "s", provider.url))
    monkeypatch.setattr(EarlierRuns, "provenance", always_the_first)
    results = run_plain(folder, new=True, reuse=True)
    assert "stands for another unit too" in " ".join(results["verification"]["mismatches"])


def test_a_resume_goes_on_reusing_and_a_scheduled_run_never_does(tmp_path, provider, monkeypatch):
    run_plain(folder := write_study(tmp_path / "s", provider.url, dispatch="approval = false"))
    edit(folder, "approval = false", "approval = true")
    approving = Control(approve=lambda verdict: True)
    assert run_plain(folder, new=True, reuse=True)["status"] == "stopped"
    assert (run_plain(folder, control=approving)["reused"], len(provider.calls)) == (20, 20)
    assert run_plain(folder, new=True, reuse=True)["status"] == "stopped"
    monkeypatch.setattr(Steps, "is_scheduled", True)
    assert (run_plain(folder, new=True, reuse=True, control=approving)["reused"], len(provider.calls)) == (0, 40)


def test_reuse_works_in_waves_and_beside_batches_on_postgresql(tmp_path, postgres):
    from tests.batch_provider import BatchProvider

    provider = BatchProvider()
    try:
        provider.answer = lambda call: "yes" if int(call.text[9:].split("?")[0]) % 2 == ("HINT" in call.text) else "no"
        dispatch = f'ledger = "{postgres}"\npoll_s = 0.01'
        run_plain(folder := write_study(tmp_path / "s", provider.url, items=30, dispatch=dispatch))
        add_items(folder, range(30, 60))
        edit(folder, "[rules]", "batch = true\n[stopping]\nlooks = 2\nfutility = false\n[rules]")
        results, _ = reusing(folder)
        assert (results["reused"], len(provider.batches)) == (60, 2)
        assert sum(len(batch.calls) for batch in provider.batches) == 60
    finally:
        provider.close()


def test_reused_replies_keep_their_model_in_the_history_and_their_price_in_an_erratum(tmp_path, provider):
    run_plain(folder := write_study(tmp_path / "s", provider.url))
    reusing(folder)
    assert [run["served_changed"] for run in equipoise.history(folder)["runs"]] == [False, False]
    entry = equipoise.erratum(folder, fault="f", effect="e", figures={"contrasts[0].p": 0.5}, rerun=["hinted"])
    assert entry["rerun"]["usd"] == pytest.approx(10 * EACH_CALL_USD)


def test_labels_of_a_pair_carry_over_only_if_the_baseline_s_reply_does_too(tmp_path, provider):
    folder = pairs.judged_study(tmp_path / "s", provider, pairs.PAIRWISE, lambda *shown: "tie")
    run_plain(folder)
    equipoise.worksheet(folder, sheet := tmp_path / "sheet.csv")
    sheet.write_text("id,label\n" + "".join(f"{row['id']},tie\n" for row in rows_of(sheet)))
    edit(folder, 'hint = ""', "hint = \"{{ '!' if id == 'q0' else '' }}\"")
    reusing(folder)
    assert equipoise.agreement(folder, sheet)["labelled"] == 9


def test_a_prompt_that_is_always_refused_does_not_stop_a_run_that_reuses_the_rest(tmp_path, provider):
    provider.answer = lambda call: error(400, "against our policy") if "Question 3?" in call.text else "yes"
    before = run_plain(folder := write_study(tmp_path / "s", provider.url))
    results, sent = reusing(folder, provider)
    assert (results["status"], results["units"], len(sent)) == ("complete", before["units"], 4)
