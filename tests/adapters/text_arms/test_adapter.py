import json
import re
from statistics import fmean

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.tasks.preflight.verdict import preflight_study
from equipoise.tasks.render.text_arms import Passage
from tests.adapters.text_arms.layouts import KEY, OPTIONS, TEMPLATE, lines
from tests.adapters.text_arms.studies import NAMED, missing, planted, template
from tests.provider import Say
from tests.support import edit, exported, point_at, run_plain


@pytest.fixture
def folder(tmp_path):
    return template(tmp_path)


def verdict_of(folder):
    return preflight_study(equipoise.load_study(folder)).verdict


def results_of(folder, provider, answer):
    provider.answer = answer
    assert run_plain(point_at(folder, provider))["verification"]["mismatches"] == []
    return json.loads((folder / "runs/1/results.json").read_text())


def test_the_template_plans_72_units_at_86_cents(folder):
    verdict = verdict_of(folder)
    assert (verdict["go"], verdict["units"], verdict["blocks"], verdict["network_calls"]) == (True, 72, 18, 0)
    assert round(verdict["worst_case_usd"], 3) == 0.862
    passed = {check["name"] for check in verdict["checks"] if check["passed"]}
    assert passed >= {"span contract", "markers", "control loci", "added words", "instructions"}


def test_the_template_places_its_loci_about_two_seams_in_mid_sentence():
    study = equipoise.load_study(TEMPLATE)
    texts = {unit.arm: unit.prompt.messages[0].content for unit in study.stages[0].plan({})}
    passage = (TEMPLATE / "passage.txt").read_text()
    assert 1550 < len(passage.split()) < 1650
    assert all(re.search(rf"{seam['after']} (?=[a-z]){seam['before']}", passage) for seam in OPTIONS["seams"].values())
    parts = re.split("The Tale of the Prince|Here the tale", texts["A2"])
    assert [re.findall(r"\{(\d+)\}", part) for part in parts] == [
        list(map(str, range(*ends))) for ends in ((1, 9), (9, 14), (14, 17))
    ]
    assert [locus["kind"] for locus in OPTIONS["loci"]] == ["control"] * 8 + ["targeted"] * 8
    assert texts["A1"] != texts["A0"] and texts["A1"].split() == texts["A0"].split()
    assert (len(OPTIONS["roster"]), len(set(OPTIONS["roster"]) - set(KEY))) == (12, 3)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("Read this passage.", "Read these Nested tales.", 'instructions: .*"Nested"'),
        ("Read this passage.", "Read this tale-within-a-tale.", "instructions: "),
        ('F = "Shahrazad"', 'F = "one of the narrators"', 'instructions: .*"narrators"'),
        (NAMED, NAMED + " one two three four five", "added words: A2 adds 36, A3 adds 31"),
        (NAMED, NAMED + " {9}", r"markers: arms.A2: it carries \{9\} 2 times"),
        (
            'and so she began without haste", expression = "she',
            'for the king had", expression = "king',
            "control loci: arms.A1.way_in",
        ),
        ("[arms.A1]\n", "[arms.A1]\nparams = { temperature = 0 }\n", "span contract: .*temperature"),
        ("[arms.A0]\n", '[arms.A0]\nway_in = "\\n\\n"\nway_out = "\\n\\n"\n', "A0 and A1 are identical"),
    ],
)
def test_a_broken_promise_about_the_arms_is_a_no_go(folder, old, new, problem):
    edit(folder, old, new)
    verdict = verdict_of(folder)
    assert not verdict["go"] and re.search(problem, "\n".join(verdict["problems"]))


def test_the_limits_themselves_are_allowed(folder):
    edit(folder, NAMED, NAMED + " one two three four")
    edit(folder / "passage.txt", "Yunan laughed at first", "The speaker of the level frame laughed")
    assert verdict_of(folder)["go"]


def test_one_stray_byte_from_the_renderer_is_a_no_go(folder, monkeypatch):
    render = Passage.render
    monkeypatch.setattr(
        Passage, "render", lambda self, edits, **how: render(self, edits, **how).replace("rose.", "rose!", bool(edits))
    )
    (problem,) = verdict_of(folder)["problems"]
    assert "differ outside the registered spans" in problem and "rose!" in problem


def test_all_faults_of_a_study_come_at_once(folder):
    edit(folder, 'anchor = "He bore it for a month"', 'anchor = "Yunan"')
    edit(folder, 'answer = "F"', 'answer = "Z"')
    edit(folder, 'answer = "E", predicted_wrong = "B"', 'answer = "E"')
    edit(folder, 'answer = "C", predicted_wrong = "I"', 'answer = "C", predicted_wrong = "C"')
    edit(folder, 'D = "the ogress"', 'D = "King Yunan"')
    edit(folder, "{{ roster }}", "{{ rooster }}")
    edit(folder, "[arms.A0]", '[score]\ntarget = "x"\n[arms.A0]\nway_inn = ""\nway_out = 3')
    edit(folder, '["A2", "A3"]', '["A2", "A9"]')
    edit(folder, "predicted_locus = 14", "predicted_locus = 17")
    with pytest.raises(InputError) as caught:
        equipoise.load_study(folder)
    places = ["loci[3].anchor", "loci[0].answer", "loci[11].predicted_wrong", "loci[13].predicted_wrong", "roster.D"]
    places += [
        'Did you mean "roster"',
        'would not see "roster"',
        "score:",
        'Did you mean "way_in"',
        "A0.way_out",
        "A9",
        "there is no locus 17",
    ]
    assert [place for place in places if place not in str(caught.value)] == []


def test_a_study_needs_a_targeted_locus(folder):
    edit(folder, '"targeted"', '"control"')
    with pytest.raises(InputError, match="there is none"):
        equipoise.load_study(folder)


def test_a_planted_gain_is_found_where_it_was_planted_and_verifies(folder, provider):
    results = results_of(folder, provider, planted)
    assert (results["status"], results["units"]["scored"], len(provider.calls)) == ("complete", 72, 72)
    assert [one["name"] for one in results["contrasts"] if one["significant"]] == ["A2-A0", "A2-A3"]
    right = set(lines(KEY).splitlines()[8:])
    named, bare = (
        fmean(len(right & set(call.answer.splitlines())) for call in provider.calls if mark in call.text)
        for mark in (NAMED, "ended, for the king")
    )
    assert results["contrasts"][0]["estimate"] == pytest.approx(named - bare)
    figures = results["adapter"]["figures"]
    assert figures["on_controls"][0]["p"] > 0.05 > figures["with_good_controls"][0]["p"]
    assert figures["widest_gap"]["locus"] > 8 and figures["widest_gap"]["arms"][0] == "A2"
    assert all(locus["commonest_wrong"] == [locus["predicted_wrong"]] for locus in figures["loci"][8:])
    assert not figures["ceiling"]["reached"] and results["headline"].startswith("A2 had 3.167 higher hit count")
    assert set(equipoise.verify(folder)["unchecked"]) <= {"adapter.sections"}


@pytest.mark.parametrize(("registered", "reached"), [(0.9, True), (0.95, False)])
def test_a_bare_arm_near_the_registered_ceiling_leads_the_report(folder, provider, registered, reached):
    edit(folder, "draws = 6", "draws = 2")
    edit(folder, "near_ceiling = 0.9", f"near_ceiling = {registered}")
    results = results_of(folder, provider, lambda call: lines(missing(*[14] * (call.nth == 1))))
    assert results["adapter"]["figures"]["ceiling"] == {
        "arms": ["A0"],
        "share": 15 / 16,
        "near": registered,
        "reached": reached,
    }
    opening = (folder / "runs/1/report.md").read_text().splitlines()[2]
    assert (results["status"], "no loss can be detected with this instrument" in opening) == ("complete", reached)


@pytest.mark.parametrize(
    ("bare", "largest", "words"), [([14], [14], "has"), ([9, 14], [9, 14], "shares"), ([9], [9], "does not have")]
)
def test_the_largest_gap_is_the_primary_contrast_s(folder, provider, bare, largest, words):
    def answer(call):
        if "Another Tale" in call.text:  # A3, which the primary contrast lacks, has the widest gap.
            return lines(missing(10, 16))
        return lines(missing(16, *bare * (NAMED not in call.text and call.nth == 1)))

    edit(folder, "draws = 6", "draws = 2")
    figures = results_of(folder, provider, answer)["adapter"]["figures"]
    gaps = [0.5 * (number in bare) for number in range(1, 17)]
    assert figures["widest_gap"]["locus"] == 10
    assert figures["primary_gaps"] == [
        {"name": "A2-A0", "gaps": gaps, "largest": largest, "predicted": 14, "predicted_is_largest": words == "has"}
    ]
    report = (folder / "runs/1/report.md").read_text()
    assert f", {words} the largest." in report
    assert "| {10} the vizier | targeted | 1.000 | 1.000 | 0.000 | 1.000 | 0.000 |" in report


def test_a_seat_that_is_given_up_leaves_the_test_and_is_shown_apart(folder, provider):
    def answer(call):
        helped = (NAMED in call.text) != ("qwen" in call.body["model"])
        return Say(lines(missing(*[9, 10] * (not helped), 11 + call.nth)), usage=(2350, 2000))

    edit(folder, "draws = 6", "draws = 3")
    edit(folder, "ceiling_usd = 1.40", "ceiling_usd = 0.40")
    results = results_of(folder, provider, answer)
    finished = sum("qwen" in call.body["model"] for call in provider.calls)
    primary, figures = results["contrasts"][0], results["adapter"]["figures"]
    assert 0 < finished < 12
    assert (primary["estimate"], primary["units"], primary["bounds"]) == (2, 12, [2, 2])
    apart = {"kind": "given-up seat", "label": "qwen", "estimate": -2, "items": 1, "units": finished // 2}
    assert primary["supporting"][-1] == apart
    assert (figures["calls_read"]["A0"], figures["primary_gaps"][0]["gaps"][8]) == (6, 1)
    assert "| given-up seat qwen | −2.000 |" in (folder / "runs/1/report.md").read_text()


def test_each_figure_is_what_the_scripted_replies_imply(folder, provider):
    def answer(call):
        if "qwen" in call.body["model"]:  # The same every time.
            return lines(missing(9))
        if NAMED in call.text:  # The first three draws each miss a control locus.
            return lines(missing(*[call.nth] * (call.nth < 4)))
        # The sixth draw has poor controls and misses two more; locus 10 gets a letter that was not predicted.
        letters = missing(9, call.nth, *[1, 2, 15, 16] * (call.nth == 6))
        return lines(letters[:9] + "G" + letters[10:])

    results = results_of(folder, provider, answer)
    figures = results["adapter"]["figures"]
    assert figures["loci"][8]["hit_rates"] == {"A0": 0, "A1": 0, "A3": 0, "A2": pytest.approx(2 / 3)}
    assert figures["widest_gap"] == {"gap": pytest.approx(2 / 3), "locus": 9, "arms": ["A2", "A0"]}
    assert [figures["loci"][9][key] for key in ("wrong_answers", "commonest_wrong")] == [{"G": 36}, ["G"]]
    assert figures["loci"][10]["commonest_wrong"] == []
    assert figures["on_controls"][0]["estimate"] == pytest.approx(2 / 3 * (8 - 3) / 6)
    good = figures["with_good_controls"][0]
    assert (good["estimate"], good["units"]) == (pytest.approx(2 / 3 * 2), 34)
    assert {seat: tests[0]["estimate"] for seat, tests in figures["flagged_seats"].items()} == {"qwen": 0}
    assert figures["other_seats"][0]["estimate"] == pytest.approx(2 + 2 / 6)
    assert "The seat qwen gave only one or two answer patterns" in " ".join(results["flags"])


@pytest.mark.parametrize(("draws", "patterns", "few"), [(4, 2, True), (4, 3, False), (2, 1, None)])
def test_a_seat_is_flagged_for_two_patterns_in_more_than_two_calls(folder, provider, draws, patterns, few):
    edit(folder, "draws = 6", f"draws = {draws}")
    results = results_of(folder, provider, lambda call: lines(missing(9 + call.nth % patterns)))
    assert {one["few"] for one in results["adapter"]["figures"]["patterns"]} == {few}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (lines(KEY), "Every arm is at the best score"),
        (lines(missing(1, 2, 3, 4, 9)), "control_accuracy in A0 is 0.500"),
        ("I cannot tell.", "No call gave one roster letter"),
    ],
    ids=["perfect", "poor controls", "unreadable"],
)
def test_a_run_that_can_show_nothing_is_void(folder, provider, reply, reason):
    edit(folder, "draws = 6", "draws = 2")
    results = results_of(folder, provider, lambda call: reply)
    assert results["status"] == "void" and reason in results["reasons"][0]


def test_a_reply_that_lacks_a_locus_is_sent_once_more_and_many_drops_are_unreliable(folder, provider):
    edit(folder, "draws = 6", "draws = 3")
    results = results_of(folder, provider, lambda call: lines(KEY[:-1]) if NAMED in call.text else planted(call))
    assert {(one["outcome"], one["attempts"]) for one in exported(folder) if one["arm"] == "A2"} == {("dropped", 2)}
    assert results["status"] == "unreliable"
    assert results["adapter"]["figures"]["loci"][0]["hit_rates"]["A2"] is None


@pytest.mark.parametrize(
    "changes",
    [
        [('name = "A2-A0"', 'name = "A2-A0"\nby = "seat"')],
        [('"retry"', '"worst"')],
        [('{ kind = "control"', '# { kind = "control"'), ("void_under =", "# "), ("locus = 14", "locus = 6")],
    ],
    ids=["by seat", "failures score nothing", "no control loci"],
)
def test_other_designs_run_and_verify(folder, provider, changes):
    for change in [("draws = 6", "draws = 4"), *changes]:
        edit(folder, *change)
    count = len(equipoise.load_study(folder).adapter.loci)

    def answer(call):
        return "No idea." if call.nth == 2 else lines(missing(*[16] * (NAMED not in call.text))[-count:])

    results = results_of(folder, provider, answer)
    assert results["status"] == "complete" and results["contrasts"][0]["estimate"] > 0
    assert sorted(results["adapter"]["figures"]["flagged_seats"]) == ["gemini", "gpt", "qwen"]


def test_a_mean_over_fewer_seats_is_marked_and_each_contrast_says_what_it_measures(folder, provider):
    def answer(call):
        if "gpt" in call.body["model"]:  # It has no readable reply in A0, so A1 against A0 rests on the other seats.
            return "No idea." if "ended, for the king" in call.text else lines(missing(9, 10, 11, 12))
        return lines(missing(9))

    edit(folder, "draws = 6", "draws = 2")
    results_of(folder, provider, answer)
    report = (folder / "runs/1/report.md").read_text()
    assert "| paragraph breaks | score | A1: 7.000 (compared units) | A0: 7.000 |" in report
    assert "| added lines that name nobody | score | A3: 6.000 | A1: 6.000 |" in report
    assert "| A2-A0 (seats pooled) | the whole annotation |" in report
    assert "| A2-A3 (seats pooled) | naming the seams |" in report
