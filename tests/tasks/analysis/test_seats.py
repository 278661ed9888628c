"""A study with several seats gives each seat its own figures. All replies are simulated."""

from equipoise.tasks.report.markdown import markdown_of
from equipoise.tasks.report.sections import summary_sections
from tests.provider import Say
from tests.support import edit, run_plain, write_study
from tests.tasks.analysis.runs import number_of
from tests.tasks.dispatch.test_limits import DECLARED, WORST, second_seat
from tests.tasks.score.test_rubrics_and_pairs import PAIRWISE, assert_verified, judged_study, prefers_the_longer


def right_on_the_first(counts):
    """`counts` has the number of items that each model gets right, without the hint and with it."""
    return lambda call: "yes" if number_of(call) < counts[call.body["model"]]["HINT" in call.text] else "no"


def scores(arms):
    return {(arm["seat"], arm["arm"]): arm["mean"] for arm in arms if arm["measure"] == "score"}


def test_each_seat_has_its_own_means_ranking_and_breakdown(tmp_path, provider):
    write_study(tmp_path, provider.url, items=20, top='breakdown = ["answer"]', more=second_seat(provider, "[ranking]"))
    provider.answer = right_on_the_first({"simulated": (19, 9), "other": (0, 1)})
    results = run_plain(tmp_path)
    means = {("other", "hinted"): 0.05, ("other", "plain"): 0, ("small", "plain"): 0.95, ("small", "hinted"): 0.45}
    assert scores(results["arms"]) == scores(results["breakdown"][0]["arms"]) == means
    assert list(scores(results["ranking"]).items()) == list(means.items())
    assert "The difference is +0.050 on other and −0.500 on small." in results["headline"]
    assert "On the seat small, plain ranks first, with a mean score of 0.950" in results["headline"]
    assert_verified(results)
    for shown in (markdown_of(summary_sections(results, None)), (tmp_path / "runs/1/report.md").read_text()):
        assert "| small | plain | 95% |" in shown
        assert "+5 points on other and −50 points on small" in shown
        assert "48%" not in shown


def test_a_look_drops_no_arm_that_leads_on_some_seat(tmp_path, provider):
    more = second_seat(provider, "[ranking]\ndrop_losers = true\n[stopping]\nlooks = 2")
    write_study(tmp_path, provider.url, items=40, more=more)
    provider.answer = right_on_the_first({"simulated": (40, 0), "other": (38, 40)})
    results = run_plain(tmp_path)
    assert [ranked["dropped_at"] for ranked in results["ranking"]] == [None] * 4
    assert_verified(results)


def test_an_abandoned_seat_is_not_judged_tallied_or_counted_as_failing(tmp_path, provider):
    parts = {"seat": DECLARED, "rules": 'give_up = ["other"]', "more": second_seat(provider, DECLARED)}
    judged_study(tmp_path, provider, PAIRWISE, None, items=16, dispatch=f"ceiling_usd = {48.5 * WORST}", **parts)
    edit(tmp_path, 'model = "judge"', 'model = "judge"\nprice = { input = 0, output = 0 }')

    def answer(call):
        if call.body["model"] == "judge":
            return prefers_the_longer(2, *(part.partition("]")[0] for part in call.text.split("[")[1:3]))
        if call.body["model"] == "other":
            return Say("abandoned", usage=(10, 20), finish="length" if number_of(call) % 2 else "stop")
        return Say("a longer one" if "HINT" in call.text else "short", usage=(10, 20))

    provider.answer = answer
    results = run_plain(tmp_path)
    assert any(cell["seat"] == "other" and cell["scored"] and cell["skipped"] for cell in results["cells"])
    assert not any("abandoned" in call.text for call in provider.calls)
    assert [(tally["seat"], tally["wins"], tally["ties"], tally["missing"]) for tally in results["pairwise"]] == [
        ("small", 16, 0, 0)
    ]
    assert (results["contrasts"][0]["estimate"], "failed" in results["headline"]) == (0.5, False)
    assert_verified(results)


def test_the_commonest_cause_is_counted_by_its_code_whatever_its_words(tmp_path, provider):
    write_study(tmp_path, provider.url, items=6)
    edit(tmp_path, 'kind = "exact"\ntarget = "answer"', 'kind = "python"\nfunction = "mine.py:score"')
    (tmp_path / "mine.py").write_text(
        "def score(reply, item):\n    return 1 / 0 if reply == 'zero' else {}[reply] if 'key' in reply else 1\n"
    )
    replies = iter(["key 1", "key 2", "zero", *[Say("yes", finish="length")] * 2, *["yes"] * 7])
    provider.answer = lambda call: next(replies) if "Question" in call.text else "OK"
    assert "The commonest cause, in 3 of them: scorer failed, such as" in run_plain(tmp_path)["headline"]
