"""Claims, from a study file or `compare` to a decision and an exit code. Replies are simulated."""

import json

import pytest
from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from equipoise.tasks.stats.claims import Claim
from tests.provider import Say, error
from tests.support import run_plain, write_study
from tests.tasks.analysis.runs import changing, faults_of, number_of

pytestmark = pytest.mark.usefixtures("no_report")
NO_WORSE = 'claim = "no-worse"\nmargin = 0.1\n'
AGAIN = '[[contrasts]]\nname = "{}"\ntreatment = "hinted"\ncontrol = "plain"\n'


def invoke(*words):
    return CliRunner().invoke(group, [*map(str, words), "--json"], catch_exceptions=False)


def test_each_claim_gets_its_decision_its_sentence_and_its_check(tmp_path, provider):
    provider.answer = changing(losses=range(12))
    more = 'claim = "no-worse"\nmargin = 0.4\n' + AGAIN.format("gain") + 'claim = "better"\n'
    more += AGAIN.format("same") + 'claim = "equivalent"\nmargin = 0.25\nsubsets.few = { id = ["q1", "q20", "q21"] }\n'
    more += AGAIN.format("calls") + NO_WORSE + 'test = "stratified_permutation"\n' + AGAIN.format("plain")
    result = run_plain(write_study(tmp_path, provider.url, 60, more=more))
    assert [one["decision"] for one in result["contrasts"]] == ["pass", "fail", "inconclusive", "fail", None]
    passed, failed, undecided, _ = result["headline"].split("\n")
    assert passed.startswith(
        "Pass: hinted is no worse than plain in score, within a margin of 0.4; the difference is −0.200 (90%"
    )
    assert failed.startswith("Fail: hinted is worse than plain in score;") and "one-sided p = 0.0002" in failed
    assert "more items would settle it" in undecided and 300 < result["contrasts"][2]["more_items"] < 600
    assert faults_of(tmp_path) == []
    assert invoke("run", tmp_path, "--gate").exit_code == 3


def test_a_claim_can_be_on_any_measure_and_takes_its_direction(tmp_path, provider):
    provider.answer = lambda call: Say("yes", usage=(10, 3 if "HINT" in call.text else 8 + number_of(call) % 3))
    more = 'claim = "better"\nmeasure = "output_tokens"\nmargin = 2\n'
    more += AGAIN.format("form") + NO_WORSE + 'measure = "valid"\n[measures.valid]\nkind = "regex"\npattern = "^y"'
    folder = write_study(tmp_path, provider.url, 40, top='breakdown = ["answer"]', more=more)
    shorter, form = run_plain(folder)["contrasts"]
    assert shorter["sentence"].startswith("Pass: hinted is better than plain on output_tokens by more than 2;")
    assert (shorter["alternative"], form["decision"]) == ("less", "pass") and faults_of(folder) == []


@pytest.mark.parametrize(
    ("fault", "rules", "why"),
    [
        (lambda call: error(400, code="context_length_exceeded") if number_of(call) < 7 else "yes", "", "anywhere"),
        (lambda call: Say("yes", finish="length") if number_of(call) % 5 == 4 else "yes", "", "anywhere"),
        (
            lambda call: error(400, code="context_length_exceeded") if number_of(call) < 1 else "yes",
            "max_dropped = 0",
            "run is unreliable",
        ),
        (lambda call: "yes", "void_if_all_best = true", "run is void"),
    ],
)
def test_missing_units_shared_failures_and_broken_rules_pass_nothing(tmp_path, provider, fault, rules, why):
    provider.answer = fault
    [contrast] = run_plain(write_study(tmp_path, provider.url, 50, more=NO_WORSE, rules=rules))["contrasts"]
    assert (contrast["significant"], contrast["decision"]) == (True, "inconclusive")
    assert why in contrast["sentence"] and faults_of(tmp_path) == []


def test_a_pass_that_ignored_its_bounds_fails_verification(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(Claim, "holds_for", lambda *given: True)
    provider.answer = lambda call: error(400, code="context_length_exceeded") if number_of(call) < 7 else "yes"
    assert run_plain(write_study(tmp_path, provider.url, 50, more=NO_WORSE))["contrasts"][0]["decision"] == "pass"
    assert "contrasts[0].decision" in equipoise.verify(tmp_path)["mismatches"][0]


@pytest.mark.parametrize(
    ("losses", "better", "code"), [(0, "higher", 0), (5, "higher", 6), (20, "higher", 3), (20, "lower", 0)]
)
def test_compare_turns_a_claim_into_an_exit_code(tmp_path, monkeypatch, losses, better, code):
    monkeypatch.setattr("equipoise.flows.api.compare.write_report", lambda *given: None)
    rows = "".join(f"{n},old,1\n{n},new,{int(n >= losses)}\n" for n in range(100))
    (table := tmp_path / "scores.csv").write_text("item,arm,score\n" + rows)
    words = ["compare", table, "--claim", "no-worse", "--better", better, "--output", tmp_path / "out"]
    gated, plain = (invoke(*words, "--margin", 0.05, *gate) for gate in (["--gate"], []))
    assert (gated.exit_code, plain.exit_code) == (code, 0)
    assert json.loads(plain.stdout)["worse"] == ["new"] * (code == 3)
    assert [invoke(*words, *margin).exit_code for margin in ([], ["--margin", 2], ["--margin", "nan"])] == [2, 2, 2]


def test_a_gate_with_no_claim_is_refused_before_anything_is_sent(tmp_path, provider):
    done = invoke("run", write_study(tmp_path, provider.url), "--gate")
    assert (done.exit_code, provider.calls) == (2, [])
    assert "--gate needs a claim" in done.stderr


@pytest.mark.parametrize("keys", ["margin = 0.1", 'claim = "no-worse"', NO_WORSE + 'interval = "bootstrap"'])
def test_a_claim_and_a_margin_that_do_not_fit_are_refused(tmp_path, keys):
    with pytest.raises(equipoise.InputError, match=r"contrasts\[0\].*margin"):
        equipoise.load_study(write_study(tmp_path, more=keys))


def test_a_claim_that_would_pass_by_chance_half_the_time_is_refused(tmp_path):
    with pytest.raises(equipoise.InputError, match="chance of a false pass"):
        equipoise.load_study(write_study(tmp_path, more=NO_WORSE + "alpha = 0.95"))


@pytest.mark.parametrize(
    ("keys", "kind", "text"),
    [
        ('claim = "no-worse"\nmargin = 0.02', "warnings", "100 clusters can hardly meet a margin of 0.02"),
        ('claim = "no-worse"\nmargin = 2', "problems", "two points of accuracy are 0.02"),
        (NO_WORSE + 'alternative = "less"', "problems", "not the direction of its claim"),
        (NO_WORSE, "warnings", None),
    ],
)
def test_preflight_weighs_a_margin(tmp_path, keys, kind, text):
    found = equipoise.preflight(write_study(tmp_path, items=100, more=keys))[kind]
    about_claims = [line for line in found if "hint:" in line]
    assert text in about_claims[0] if text else about_claims == []


def test_power_plans_for_a_claim(tmp_path, monkeypatch):
    monkeypatch.setattr("equipoise.tasks.power.write_page", lambda *given: None)
    table = equipoise.power(write_study(tmp_path, more=NO_WORSE), items=[400], draws=[1], simulations=12)["table"]
    assert [row["effect"] for row in table] == [-0.1, -0.05, 0, 0.05]
    assert table[0]["power"] <= 0.1 and table[2]["power"] > 0.75
