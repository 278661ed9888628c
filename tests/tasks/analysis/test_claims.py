"""Claims, from a study file or `compare` to a decision and an exit code. Replies are simulated."""

import json

import pytest
from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from equipoise.results.wording import contrast_table, p_text
from equipoise.tasks.analysis.claims import ClaimTest
from equipoise.tasks.analysis.significance import TESTS, Test
from equipoise.tasks.stats import sign_flip
from equipoise.tasks.verify.methods import METHODS
from tests.provider import Say, error
from tests.support import edit, run_plain, write_study
from tests.tasks.analysis.runs import changing, faults_of, number_of
from tests.tasks.score.test_measures import TWO_STAGES

pytestmark = pytest.mark.usefixtures("no_report")
NO_WORSE = 'claim = "no-worse"\nmargin = 0.1\n'
AGAIN = '[[contrasts]]\nname = "{}"\ntreatment = "hinted"\ncontrol = "plain"\n'


def invoke(*words):
    return CliRunner().invoke(group, [*map(str, words), "--json"], catch_exceptions=False)


def test_each_claim_gets_its_decision_its_sentence_and_its_check(tmp_path, provider):
    provider.answer = changing(losses=range(12))
    more = 'claim = "no-worse"\nmargin = 0.4\n' + AGAIN.format("gain") + 'claim = "better"\n'
    more += AGAIN.format("same") + 'claim = "equivalent"\nmargin = 0.25\nsubsets.few = { id = ["q1", "q20", "q21"] }\n'
    more += (
        AGAIN.format("calls")
        + 'claim = "no-worse"\nmargin = 0.05\ntest = "stratified_permutation"\n'
        + AGAIN.format("plain")
    )
    result = run_plain(write_study(tmp_path, provider.url, 60, more=more))
    assert [one["decision"] for one in result["contrasts"]] == ["pass", "fail", "inconclusive", "fail", None]
    passed, failed, undecided, _ = result["headline"].split("\n")
    assert passed.startswith(
        "Pass: hinted is no worse than plain in score, within a margin of 0.4; the difference is −0.200 (unadjusted 90%"
    )
    assert (
        failed.startswith("Fail: hinted is worse than plain in score;") and "one-sided p = 0.0012 after" in failed
    )  # 5 / 2^12
    assert [contrast_table(result)[1][column] for column in ("p", "p, Holm")] == ["–", p_text(5 / 2**12)]
    assert "more items would probably settle it" in undecided and 300 < result["contrasts"][2]["more_items"] < 600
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
        (lambda call: error(400, code="context_length_exceeded") if number_of(call) < 3 else "yes", "", "anywhere"),
        (lambda call: error(400, code="context_length_exceeded") if number_of(call) < 6 else "yes", "", "unreliable"),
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


def test_a_pass_that_ignored_the_missing_units_fails_verification(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(ClaimTest, "_worst_cases", [])
    provider.answer = lambda call: error(400, code="context_length_exceeded") if number_of(call) < 3 else "yes"
    assert run_plain(write_study(tmp_path, provider.url, 50, more=NO_WORSE))["contrasts"][0]["decision"] == "pass"
    assert any("contrasts[0].decision" in line for line in equipoise.verify(tmp_path)["mismatches"])


def test_four_lost_calls_among_a_hundred_right_answers_do_not_pass_a_gate(tmp_path, monkeypatch):
    monkeypatch.setattr("equipoise.flows.api.compare.write_report", lambda *given: None)
    rows = "".join(f"{n},old,1\n" + f"{n},new,1\n" * (n >= 4) for n in range(100))
    (table := tmp_path / "scores.csv").write_text("item,arm,score\n" + rows)
    done = invoke("compare", table, "--claim", "no-worse", "--margin", 0.05, "--gate", "--output", tmp_path / "out")
    assert done.exit_code == 6 and "anywhere from −0.040 to 0.000" in json.loads(done.stdout)["headline"]


CHEAPER = 'claim = "better"\nmeasure = "output_tokens"\n'


def test_an_arm_that_fails_is_not_cheaper_and_does_not_rank_first(tmp_path, provider):
    def answer(call):
        return Say("", usage=(10, 1)) if "HINT" in call.text and number_of(call) % 4 else Say("yes", usage=(10, 18))

    provider.answer = answer
    result = run_plain(write_study(tmp_path, provider.url, 24, more=CHEAPER + '[ranking]\nmeasure = "output_tokens"'))
    assert result["contrasts"][0]["decision"] == "inconclusive" and faults_of(tmp_path) == []
    assert [(ranked["arm"], ranked["mean"]) for ranked in result["ranking"]] == [("plain", 18), ("hinted", 19.5)]


@pytest.mark.parametrize(
    ("cap", "decision", "control"), [("", "inconclusive", 4.5), ("[measures.output_tokens]\nrange = [0, 4]", "pass", 4)]
)
def test_a_small_saving_is_shown_only_under_a_registered_cap(tmp_path, provider, cap, decision, control):
    provider.answer = lambda call: Say("yes", usage=(10, 2 if "HINT" in call.text else 4 + number_of(call) % 2))
    folder = write_study(tmp_path, provider.url, 20, more=CHEAPER + cap)
    assert any("0 to 20, which costs power" in line for line in equipoise.preflight(folder)["warnings"]) == (not cap)
    [contrast] = run_plain(folder)["contrasts"]
    assert (contrast["decision"], contrast["control_mean"], faults_of(folder)) == (decision, control, [])
    verdict = json.loads((folder / "runs/1/lock.json").read_text())["preflight"]
    ranges = verdict["ranges"]["answer"]
    assert (ranges["output_tokens"], ranges["latency_s"]) == ([0, 20], [0, 600])
    assert ranges["cost_usd"][1] == pytest.approx((verdict["seats"][0]["prompt_tokens"] + 2 * 20) / 1e6)


def test_a_run_keeps_its_frozen_range_when_the_timeout_changes(tmp_path, provider):
    folder = write_study(
        tmp_path, provider.url, more='claim = "better"\nmeasure = "latency_s"', dispatch="timeout_s = 9"
    )
    assert run_plain(folder)["contrasts"][0]["claim_range"] == [0, 9]
    edit(folder, "timeout_s = 9", "timeout_s = 2")
    assert equipoise.analyze(folder)["differences"] == []


@pytest.mark.parametrize("keys", [CHEAPER, '[ranking]\nmeasure = "output_tokens"'])
def test_a_claim_or_a_ranking_on_a_measure_with_no_range_is_no_go(tmp_path, keys):
    folder = write_study(tmp_path, more=keys)
    edit(folder, "params = { max_tokens = 20 }", "")
    assert any("output_tokens has no range" in line for line in equipoise.preflight(folder)["problems"])


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        ("[measures.latency]\nrange = [0, 30]", 'Did you mean "latency_s"'),
        ("[measures.latency_s]\nrange = [30, 0]", "measures.latency_s.*lowest, highest"),
        ("[measures.latency_s]\nrange = [1, 30]", "a cap starts at 0"),
        ("[measures.latency_s]\nrange = 30", "measures.latency_s.range"),
    ],
)
def test_a_range_that_does_not_fit_is_refused(tmp_path, table, fault):
    with pytest.raises(equipoise.InputError, match=fault):
        equipoise.load_study(write_study(tmp_path, more=table))


@pytest.mark.parametrize(
    ("second", "decisions"),
    [('claim = "better"', ["pass", "pass"]), ('claim = "equivalent"\nmargin = 0.01', ["inconclusive"] * 2)],
)
def test_claims_with_no_family_are_adjusted_unless_all_of_them_pass(tmp_path, provider, second, decisions):
    provider.answer = changing(gains=range(5))  # Alone, "better" has p = 1/32.
    more = 'claim = "better"\n' + AGAIN.format("second") + second
    contrasts = run_plain(write_study(tmp_path, provider.url, 20, more=more))["contrasts"]
    assert ([contrast["decision"] for contrast in contrasts], faults_of(tmp_path)) == (decisions, [])


def test_contrasts_with_no_family_are_adjusted_together(tmp_path, provider):
    provider.answer = changing(gains=range(6))
    contrasts = run_plain(write_study(tmp_path, provider.url, more=AGAIN.format("second")))["contrasts"]
    assert [(entry["p"], entry["p_adjusted"], entry["significant"]) for entry in contrasts] == [
        (1 / 32, 1 / 16, False)
    ] * 2
    assert faults_of(tmp_path) == []


def test_the_verifier_agrees_on_grades_in_clusters_with_draws_looks_and_lost_calls(tmp_path, provider):
    def answer(call):
        number, hinted = number_of(call), "HINT" in call.text
        if (number, hinted) == (3, True):
            return error(400, code="context_length_exceeded")
        return Say(str(0 if hinted and number % 13 == 0 else 5 + number % 4 + hinted * (number % 3)), usage=(10, 25))

    provider.answer = answer
    more = 'claim = "better"\n' + AGAIN.format("same") + 'claim = "equivalent"\nmargin = 4\n'
    more += AGAIN.format("calls") + 'claim = "no-worse"\nmargin = 2\ntest = "stratified_permutation"\n'
    more += AGAIN.format("cost") + 'claim = "equivalent"\nmargin = 2e-5\nmeasure = "cost_usd"\n'
    more += "[ranking]\ndrop_losers = true\n[stopping]\nlooks = 2"
    folder = write_study(tmp_path, provider.url, top="draws = 2", more=more)
    rows = "".join(f"q{n},Question {n}?,c{n % 22}\n" for n in range(30))
    (folder / "items.csv").write_text("id,question,group\n" + rows)
    edit(folder, 'path = "items.csv"', 'path = "items.csv"\ncluster = "group"')
    edit(folder, 'kind = "exact"\ntarget = "answer"', 'kind = "value"\nrange = [0, 10]')
    better, same, *_ = run_plain(folder)["contrasts"]
    assert (same["decision"], same["interval_method"], faults_of(folder)) == ("pass", "Tango and bootstrap-t", [])
    assert better["decision"] == "inconclusive" and same["p_worst_case"] > same["p_adjusted"]


def test_a_claim_on_a_field_needs_a_registered_range_and_is_capped_by_it(tmp_path, provider):
    provider.answer = lambda call: call.text
    keys = 'claim = "better"\nmeasure = "length"\n'
    folder = write_study(tmp_path, provider.url, top='adapter = "twice.py:Twice"', more=keys)
    (folder / "twice.py").write_text(TWO_STAGES)
    edit(folder, '[prompt]\nuser = "{{ question }}{{ hint }}"\n', "")
    assert "length has no range" in equipoise.preflight(folder)["problems"][0]
    edit(folder, keys, keys + '[measures.length]\nrange = [0, 6]\nbetter = "lower"')
    result = run_plain(folder)
    [contrast] = result["contrasts"]  # The replies have 7 characters and 2.
    assert (contrast["estimate"], contrast["decision"], equipoise.verify(folder)["mismatches"]) == (4, "fail", [])


def test_a_new_test_is_one_class_and_one_line(tmp_path, provider, monkeypatch):
    class FewFlips(Test):
        def run(self, frame, *, with_interval=True):
            return sign_flip(frame, self.comparison.treatment, self.comparison.control, samples=99)

    assert TESTS.keys() == METHODS.keys()
    monkeypatch.setitem(TESTS, "few_flips", FewFlips)
    provider.answer = changing(gains=range(6))
    result = run_plain(write_study(tmp_path, provider.url, more='test = "few_flips"'))
    assert (result["contrasts"][0]["test"], result["contrasts"][0]["p"]) == ("few_flips", 1 / 32)
    assert not equipoise.verify(tmp_path)["verified"]  # Until the verifier has its second computation.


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
