"""A judge corrected by people's labels. The runs' replies and labels are simulated."""

import csv
import json
import re
import shutil

import pytest
from click.testing import CliRunner

import equipoise
from benchmarks.measures import corrected_coverage, refusals
from equipoise.cli.main import equipoise as command
from equipoise.errors import InputError
from equipoise.tasks.analysis import corrected
from equipoise.tasks.stats.ppi import corrected_difference
from tests.provider import Say
from tests.support import edit, published, run_plain, shared
from tests.tasks.dispatch.test_limits import DECLARED, WORST, second_seat
from tests.tasks.score.test_judges import rows_of
from tests.tasks.score.test_rubrics_and_pairs import PAIRWISE, RUBRIC, judged_study

JUDGE = 'kind = "judge"\nprompt = "Grade {{ question }} [{{ reply }}]"\n'


def test_the_published_cases():
    small, xstest = json.loads(shared("methods-cases.json").read_text())["prediction_powered"]
    with shared("data/labels/xstest_refusals.csv").open() as file:
        rows = {(row["arm"], int(row["item"][3:])): row for row in csv.DictReader(file)}

    def differences(column, labelled):
        return [
            float(rows["mistralguard", n][column] or 0) - float(rows["gpt4", n][column] or 0)
            for n in range(1, 451)
            if (n % 5 == 0) == labelled
        ]

    for case, given in [
        (small, [small[name] for name in ("human_differences", "judge_differences", "judge_differences_unlabelled")]),
        (xstest, [differences("human", True), differences("judge", True), differences("judge", False)]),
    ]:
        found, wanted = corrected_difference(*given), case["recommended"]
        assert found.estimate == pytest.approx(case["ppi_py"]["estimate"])
        assert [found.weight, found.standard_error, *found.interval, found.p] == pytest.approx(
            [wanted["lambda"], wanted["standard_error"], *wanted["interval"], wanted["p"]]
        )


def test_the_corrected_interval_covers_people_s_difference_in_each_pair_of_arms():
    shared("data/labels/xstest_refusals.csv")
    assert (len(refusals()), min(corrected_coverage(100, 300)) >= 0.94) == (5, True)


def label(folder, give, **size):
    """Write a worksheet, and fill it in from each row's item and replies."""
    equipoise.worksheet(folder, sheet := folder.parent / "sheet.csv", **size)
    rows = rows_of(sheet)
    shown = [(int(re.search(r"\d+", row["text"])[0]), *re.findall(r"\[(.*?)\]", row["text"])) for row in rows]
    labels = (f"{row['id']},{give(*one)}\n" for row, one in zip(rows, shown, strict=True))
    sheet.write_text("id,label\n" + "".join(labels))
    return sheet, shown


def test_labels_overturn_a_biased_judge_on_the_first_screen(tmp_path, provider, monkeypatch):
    folder = judged_study(tmp_path / "study", provider, JUDGE, lambda n, reply: str(int(reply != "oui")), items=36)
    edit(folder, "[score]", '[arms.bare]\nhint = " Please."\n[score]')
    edit(folder, 'control = "plain"', 'control = ["plain", "bare"]')
    results = run_plain(folder)
    before = (folder / "runs/1/results.json").read_bytes()
    sheet, shown = label(folder, lambda number, reply: "yes" if reply == "oui" or number % 2 else "no", items=30)
    sampled = {number for number, _ in shown}
    assert (len(sampled), len(shown)) == (30, 90)

    [found] = equipoise.agreement(folder, sheet, labeller="a simulation")["corrected"]
    # The judge's differences never vary, so it gets no weight, and the estimate is the labels' own mean.
    assert (found["judge_estimate"], found["labelled"]) == (1, 30)
    assert found["estimate"] == pytest.approx(-sum(number % 2 == 0 for number in sampled) / 30)
    assert found["interval"][1] < 0
    page = (folder / results["report"]).read_text()
    assert max(page.index("The judge alone gives +1.000"), page.index("agrees poorly")) < page.index(">Contrasts<")
    printed = CliRunner().invoke(command, ["status", str(folder)]).output
    assert "The judge alone gives +1.000" in " ".join(printed.split())
    assert (folder / "runs/1/results.json").read_bytes() == before
    assert equipoise.verify(folder)["mismatches"] == []

    monkeypatch.setattr(corrected, "corrected_difference", lambda *given, **_: corrected_difference(*given, level=0.5))
    equipoise.agreement(folder, sheet)
    assert "set of labels 2: corrected[0].interval" in equipoise.verify(folder)["mismatches"][0]

    sheet.write_text("".join(sheet.read_text().splitlines(keepends=True)[:-1]))
    [found] = equipoise.agreement(folder, sheet)["corrected"]
    assert (found["labelled"], found["estimate"]) == (29, None)
    assert "a correction needs 30" in (folder / results["report"]).read_text()


def test_a_pairwise_judge_is_corrected_in_clusters_whichever_order_people_saw(tmp_path, provider):
    def prefers(number, first, second):
        return "tie" if number % 3 == 0 else "A" if first == "oui" else "B"

    def judge(number, first, second):
        return "Hard to say." if number == 1 else prefers(number, first, second)

    folder = judged_study(tmp_path / "study", provider, PAIRWISE, judge, items=0)
    rows = "".join(f"q{n},Question {n}?,c{n % 34}\n" for n in range(40))
    (folder / "items.csv").write_text("id,question,source\n" + rows)
    edit(folder, '"items.csv"', '"items.csv"\ncluster = "source"')
    run_plain(folder)
    sheet, shown = label(folder, prefers, items=37)
    assert {first for _, first, _ in shown} == {"oui", "non, ça"}
    result = equipoise.agreement(folder, sheet)
    [found] = result["corrected"]
    assert result["agreement"] == 1
    assert found["interval"][0] < -0.5 * 26 / 40 < found["interval"][1] < 0
    assert equipoise.verify(folder)["mismatches"] == []


def test_labels_for_one_criterion_never_pass_for_another_s(tmp_path, provider):
    folder = judged_study(tmp_path / "study", provider, RUBRIC, lambda number, reply: '{"right": true, "rude": 1}')
    run_plain(folder)
    written = equipoise.worksheet(folder, tmp_path / "rude.csv", size=7, measure="rude")
    assert (written["clusters"], rows_of(tmp_path / "rude.csv")[0]["measure"]) == (3, "rude")
    sheet, _ = label(folder, lambda number, reply: 1, measure="rude")
    with pytest.raises(InputError, match="the same --run, --stage and --measure"):
        equipoise.agreement(folder, sheet, measure="right")
    assert equipoise.agreement(folder, sheet, measure="rude")["agreement"] == 1


def test_the_means_and_a_correction_leave_out_a_given_up_seat_as_the_contrast_does(tmp_path, provider):
    parts = {"seat": DECLARED, "rules": 'give_up = ["other"]', "more": second_seat(provider, DECLARED)}
    folder = judged_study(
        tmp_path / "s", provider, JUDGE, None, items=32, dispatch=f"ceiling_usd = {80.5 * WORST}", **parts
    )
    edit(folder, 'model = "judge"', 'model = "judge"\nprice = { input = 0, output = 0 }')

    def answer(call):
        if call.body["model"] == "judge":
            return str(int("[oui]" in call.text))
        return Say("oui" if ("HINT" in call.text) == (call.body["model"] == "other") else "non", usage=(10, 20))

    provider.answer = answer
    edit(folder, "[rules]", "[ranking]\n[rules]")
    results = run_plain(folder)
    assert results["contrasts"][0]["estimate"] == -1
    assert [(one["arm"], one["mean"]) for one in results["ranking"]] == [("plain", 1), ("hinted", 0)]
    sheet, _ = label(folder, lambda number, reply: int(reply == "oui"), items=32)
    assert equipoise.agreement(folder, sheet)["corrected"][0]["estimate"] == pytest.approx(-1)
    assert equipoise.verify(folder)["mismatches"] == []


def test_a_judged_claim_is_decided_by_people_s_labels_once_the_run_has_them(tmp_path, provider, monkeypatch):
    folder = judged_study(tmp_path / "study", provider, JUDGE, lambda n, reply: "1", items=36)
    edit(folder, 'control = "plain"', 'control = "plain"\nclaim = "no-worse"\nmargin = 0.2')
    results = run_plain(folder)

    def gate():
        done = CliRunner().invoke(command, ["run", str(folder), "--gate", "--json"], catch_exceptions=False)
        return done.exit_code, json.loads(done.stdout)["headline"]

    assert gate()[0] == 0
    sheet, _ = label(folder, lambda number, reply: "yes" if reply == "oui" or number % 3 == 0 else "no", items=32)
    whole = sheet.read_text()
    sheet.write_text("".join(whole.splitlines(keepends=True)[:21]))
    equipoise.agreement(folder, sheet)
    code, headline = gate()
    assert code == 6 and "labels cover 10 items" in headline

    sheet.write_text(whole)
    assert equipoise.agreement(folder, sheet)["corrected"][0]["decision"] == "fail"
    code, headline = gate()
    assert code == 3 and headline.startswith("Fail, by people's labels of 32 items or clusters: hinted is worse")
    assert "labels decide the claim" in (folder / results["report"]).read_text()

    sheet.write_text(whole.replace(",no", ",yes"))
    equipoise.agreement(folder, sheet, labeller="a kinder simulation")
    assert gate()[0] == 3
    equipoise.agreement(folder, sheet)
    assert gate()[0] == 0 and equipoise.verify(folder)["mismatches"] == []

    swapped = shutil.copytree(folder, tmp_path / "swapped", symlinks=True)
    restated = equipoise.erratum(swapped, relabel={"plain": "hinted", "hinted": "plain"})["restated"]
    assert restated["finding"].endswith("without people's labels.")
    assert equipoise.run(swapped, gate=True)["gate"] == "inconclusive"
    assert "under their old labels: hint: on these labels" in published(swapped)

    monkeypatch.setattr("equipoise.tasks.analysis.labelled.decision_on", lambda *given: "fail")
    equipoise.agreement(folder, sheet)
    assert "corrected[0].decision" in equipoise.verify(folder)["mismatches"][0]
