"""Rankings, with and without looks. Replies are simulated."""

import re

import pytest

import equipoise
from equipoise.tasks.analysis.ranking import Contest
from tests.provider import Say
from tests.support import edit, run_plain, write_study
from tests.tasks.analysis.runs import faults_of, number_of

pytestmark = pytest.mark.usefixtures("no_report")


def ranked_study(folder, provider, wrong, ranking="", items=40):
    """Of each twenty items, an arm misses those in its `wrong`. The more it misses, the wordier it is."""

    def answer(call):
        misses = wrong[re.search(r"ARM (\w+)", call.text)[1]]
        return Say("no" if number_of(call) % 20 in misses else "yes", usage=(10, 1 + len(misses)))

    provider.answer = answer
    write_study(folder, provider.url, items, more=f"[ranking]\n{ranking}")
    arms = "".join(f'[arms.{arm}]\nhint = " ARM {arm}"\n' for arm in wrong)
    edit(folder, '[arms.plain]\nhint = ""\n[arms.hinted]\nhint = " HINT"\n', arms)
    edit(folder, '[[contrasts]]\nname = "hint"\ntreatment = "hinted"\ncontrol = "plain"\n', "")
    return folder


def test_a_ranking_rules_out_only_the_arms_that_are_beaten_at_its_error_rate(tmp_path, provider):
    # Against a, the others lose 2, 4 and 6 items. With three rivals each, only 1/64 is under 0.05/3.
    result = run_plain(ranked_study(tmp_path, provider, {"d": range(3), "a": (), "c": range(2), "b": range(1)}))
    found = [(one["arm"], one["mean"], one["could_be_best"], one["dropped_at"]) for one in result["ranking"]]
    assert found == [("a", 1, True, None), ("b", 0.95, True, None), ("c", 0.9, True, None), ("d", 0.85, False, None)]
    assert result["headline"].startswith("a ranks first, with a mean score of 1.000; b and c could still be the best")
    assert result["ranking"][0]["cost_usd"] == pytest.approx(12e-6) and result["ranking"][0]["latency_s"] > 0
    assert result["stopping"] is None and faults_of(tmp_path) == []


def test_a_ranking_takes_its_measure_and_direction(tmp_path, provider):
    capped = 'measure = "output_tokens"\n[measures.output_tokens]\nrange = [0, 4]'
    result = run_plain(ranked_study(tmp_path, provider, {"a": range(3), "b": ()}, capped, 8))
    assert [(one["arm"], one["mean"], one["beaten_by"]) for one in result["ranking"]] == [("b", 1, None), ("a", 4, "b")]
    assert faults_of(tmp_path) == []


def test_losers_are_dropped_at_the_looks_and_the_report_calls_it_screening(tmp_path, provider):
    wrong = {"good": (), "twin": (), "poor": range(20), "fair": range(4)}
    result = run_plain(ranked_study(tmp_path, provider, wrong, "drop_losers = true\n[stopping]\nlooks = 4"))
    good, twin, fair, poor = result["ranking"]
    assert (good["items"], twin["items"], twin["could_be_best"], result["stopping"]["reason"]) == (40, 40, True, "end")
    assert (poor["dropped_at"], poor["items"], poor["could_be_best"]) == (1, 10, False)
    assert fair["items"] == 10 * fair["dropped_at"] and len(provider.calls) == 90 + fair["items"]
    assert any("screening" in flag and "fresh items" in flag for flag in result["flags"])
    assert faults_of(tmp_path) == []


def test_an_arm_that_is_ruled_out_wrongly_does_not_verify(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(Contest, "beaten_by", lambda *given: "a")
    run_plain(ranked_study(tmp_path, provider, {"a": (), "b": range(1)}, items=8))
    assert any("ranking[1].could_be_best" in line for line in faults_of(tmp_path))


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ("drop_losers = true", r"Add \[stopping\]"),
        ("[stopping]", "nothing to decide"),
        ('measure = "cost"', 'Did you mean "cost_usd"'),
        ("[stopping]\nlooks = 0", "stopping.looks"),
    ],
)
def test_tables_that_do_not_fit_are_refused(tmp_path, provider, keys, fault):
    with pytest.raises(equipoise.InputError, match=fault):
        equipoise.load_study(ranked_study(tmp_path, provider, {"a": (), "b": ()}, keys))
