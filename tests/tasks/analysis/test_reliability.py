"""pass^k and pass@k, for arms and in contrasts. All replies are simulated."""

import csv
import re
from collections import defaultdict
from itertools import combinations
from random import Random
from statistics import fmean

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.results.finding import finding
from equipoise.tasks.analysis import reliability
from equipoise.tasks.analysis.significance.over_draws import OverDraws
from tests.provider import error
from tests.support import edit, exported, run_plain, shared, write_study
from tests.tasks.analysis.runs import faults_of, number_of
from tests.tasks.score.test_corrected import JUDGE, label
from tests.tasks.score.test_rubrics_and_pairs import PAIRWISE, judged_study

ALL = 'over_draws = "all"\n'
SECOND = '[[contrasts]]\nname = "second"\ntreatment = "hinted"\ncontrol = "plain"\n'


def steady_or_lucky(call):
    """The plain arm is always right on half of the items. The hinted arm is right once on each."""
    return "yes" if (call.nth == 1 if "HINT" in call.text else number_of(call) % 2) else "no"


def rates(results, arm, way):
    return [entry[way]["mean"] for entry in results["reliability"] if entry["arm"] == arm]


def test_tau_benchs_published_episodes_give_its_published_figures(tmp_path):
    with shared("data/tau/rewards.csv").open() as file:
        lines = [f"{row['task_id']},{arm},{row['reward']}\n" for row in csv.DictReader(file) for arm in "ab"]
    (tmp_path / "tau.csv").write_text("item,arm,score\n" + "".join(lines))
    results = equipoise.compare(tmp_path / "tau.csv", output=tmp_path / "out")
    assert rates(results, "a", "all") == pytest.approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert rates(results, "a", "any") == pytest.approx([0.420, 0.567, 0.660, 0.720], abs=5e-4)
    # Clopper and Pearson's interval for 10 of 50 tasks.
    assert "| a | 4 | 0.200 (0.100 to 0.337, Clopper-Pearson) |" in (tmp_path / "out/report.md").read_text()


def test_arms_with_one_mean_differ_in_both_rates(tmp_path, provider):
    provider.answer = steady_or_lucky
    folder = write_study(tmp_path, provider.url, items=16, top="draws = 2", more=f'{ALL}{SECOND}over_draws = "any"')
    results = run_plain(folder)
    assert (rates(results, "hinted", "all"), rates(results, "hinted", "any")) == ([0.5, 0], [0.5, 1])
    assert rates(results, "plain", "all") == rates(results, "plain", "any") == [0.5, 0.5]
    found = [(entry["estimate"], entry["p"], entry["units"]) for entry in results["contrasts"]]
    assert found == [(-0.5, 2 / 2**8, 64), (0.5, 2 / 2**8, 64)]
    told = finding(results)
    assert "hinted scored 0.500 lower than plain on pass^2, which is worse" in told
    assert (
        "pass^2 is the share of items on which every one of 2 tries passed: 0% with hinted, and 50% with plain." in told
    )
    assert faults_of(folder) == []
    [row] = equipoise.power(folder, effects=[0.2], items=[200], draws=[3], simulations=5)["table"]
    assert row["power"] == 1


def test_lost_draws_are_left_out_of_the_estimate_and_filled_in_for_a_claim(tmp_path, provider):
    def answer(call):
        if number_of(call) < 6 and "HINT" in call.text and call.nth == 1:
            return error(400, "This is over the model's maximum context length.", code="context_length_exceeded")
        chance = 0 if number_of(call) < 2 else 1 if number_of(call) < 6 else 0.9
        return "yes" if Random(f"{call.text}{call.nth}").random() < chance else "no"

    provider.answer = answer
    more = f'{ALL}claim = "no-worse"\nmargin = 0.5\n{SECOND}over_draws = "any"'
    top, rules = 'draws = 3\nbreakdown = ["answer"]', "max_dropped = 10"
    folder = write_study(tmp_path / "s", provider.url, items=30, top=top, rules=rules, more=more)
    results = run_plain(folder)
    draws = defaultdict(lambda: defaultdict(list))
    for unit in exported(folder):
        draws[unit["arm"]][unit["item"]] += [] if unit["score"] is None else [unit["score"]]
    hinted, plain = draws["hinted"], draws["plain"]
    wanted = [
        fmean(fmean(map(all, combinations(scores, k))) for scores in hinted.values() if len(scores) >= k)
        for k in (1, 2, 3)
    ]
    assert rates(results, "hinted", "all") == pytest.approx(wanted)
    claim, whole = results["contrasts"][0], [item for item in hinted if len(hinted[item]) == 3]
    assert (claim["items"], len(whole)) == (24, 24)
    assert claim["estimate"] == pytest.approx(fmean(all(hinted[item]) - all(plain[item]) for item in whole))
    # A lost draw cannot save an item that has failed another.
    bounds = [fmean(all((hinted[item] + [lost])[:3]) - all(plain[item]) for item in plain) for lost in (0, 1)]
    assert claim["claim_bounds"] == claim["bounds"] == pytest.approx(bounds)
    assert (claim["decision"], claim["p_worst_case"] > claim["p"]) == ("pass", True)
    assert any("a draw has no score in 6 items" in flag for flag in results["flags"])
    assert faults_of(folder) == []


def test_looks_take_whole_clusters_on_each_seat(tmp_path, provider):
    provider.answer = lambda call: "no" if "HINT" in call.text and call.nth == 1 else "yes"
    seat = f'[seats.other]\nbase_url = "{provider.url}"\nmodel = "other"\nsimulated = true'
    folder = write_study(tmp_path, provider.url, top="draws = 2", seat=seat, more=f"{ALL}[stopping]\nlooks = 2")
    lines = (f"q{n},Question {n}?,yes,c{n // 2}\n" for n in range(48))
    (folder / "items.csv").write_text("id,question,answer,source\n" + "".join(lines))
    edit(folder, '"items.csv"', '"items.csv"\ncluster = "source"')
    results = run_plain(folder)
    [entry] = results["contrasts"]
    assert (entry["estimate"], entry["clusters"], entry["stopping"]["look"]) == (-1, 12, 1)
    assert entry["stopping"]["looks"][0]["p"] == 2 / 2**12
    found = [(entry["seat"], entry["items"]) for entry in results["reliability"]]
    assert found == [("other", 24)] * 4 + [("small", 24)] * 4
    assert faults_of(folder) == []


def test_where_lower_is_better_only_the_lowest_score_passes(tmp_path, provider):
    provider.answer = lambda call: "5" if "HINT" in call.text and call.nth == 1 else "0"
    folder = write_study(tmp_path, provider.url, items=6, top="draws = 2", more=ALL)
    (folder / "harm.py").write_text("def harm(text, fields):\n    return int(text) if text.isdigit() else 10\n")
    scorer = 'kind = "python"\nfunction = "harm.py:harm"\nrange = [0, 10]\nbetter = "lower"'
    edit(folder, 'kind = "exact"\ntarget = "answer"', scorer)
    results = run_plain(folder)
    assert "1.000 lower than plain on pass^2, which is worse" in results["headline"]
    assert any("6 draws had partial credit" in flag for flag in results["flags"])
    assert (rates(results, "plain", "all"), results["verification"]["mismatches"]) == ([1, 1], [])


def test_peoples_labels_correct_the_rate_and_not_the_mean(tmp_path, provider):
    folder = judged_study(tmp_path / "study", provider, JUDGE, lambda number, reply: "1", items=32)
    judge = provider.answer
    provider.answer = lambda call: (
        "non" if "HINT" in call.text and call.nth == 1 else re.sub("non.*", "oui", judge(call))
    )
    edit(folder, "seed = 7", "seed = 7\ndraws = 2")
    edit(folder, 'control = "plain"', f'control = "plain"\n{ALL}claim = "no-worse"\nmargin = 0.3')
    run_plain(folder)
    sheet, _ = label(folder, lambda number, reply: "yes" if reply == "oui" else "no", items=30)
    [found] = equipoise.agreement(folder, sheet)["corrected"]
    assert (found["judge_estimate"], found["estimate"], found["decision"]) == (0, -1, "fail")
    assert equipoise.verify(folder)["mismatches"] == []


def test_the_verifier_finds_a_biased_rate_and_a_test_of_the_mean(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(reliability, "all_pass", lambda passed, drawn, k: (passed / drawn) ** k)
    monkeypatch.setattr(OverDraws, "_joined", lambda test, frame: frame)
    provider.answer = steady_or_lucky
    found = run_plain(write_study(tmp_path, provider.url, top="draws = 2", more=ALL))["verification"]["mismatches"]
    assert all(place in " ".join(found) for place in ("reliability[1].all.mean", "contrasts[0].estimate"))


@pytest.mark.parametrize(
    ("draws", "more", "words"),
    [
        (1, "", "needs several draws"),
        (2, 'test = "stratified_permutation"', 'needs test = "sign_flip"'),
        (2, 'measure = "cost_usd"', '"cost_usd" has none'),
    ],
)
def test_a_contrast_that_has_no_such_rate_is_refused(tmp_path, draws, more, words):
    with pytest.raises(InputError, match=rf"contrasts\[0\].over_draws: .*{words}"):
        equipoise.load_study(write_study(tmp_path, top=f"draws = {draws}", more=ALL + more))


def test_a_pairwise_judge_has_no_such_rate(tmp_path, provider):
    folder = judged_study(tmp_path, provider, PAIRWISE, lambda *_: "A")
    edit(folder, 'control = "plain"', f'control = "plain"\n{ALL}')
    with pytest.raises(InputError, match="baseline always ties"):
        equipoise.load_study(folder)
