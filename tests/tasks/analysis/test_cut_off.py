"""Replies that the output cap cut off are counted, and named when they could explain a result. All are simulated."""

import pytest

from equipoise.tasks.analysis import arms
from equipoise.tasks.report.markdown import markdown_of
from equipoise.tasks.report.sections import summary_sections
from tests.provider import Say
from tests.support import edit, run_plain, write_study
from tests.tasks.analysis.runs import number_of
from tests.tasks.score.test_rubrics_and_pairs import PAIRWISE, judged_study, prefers_the_longer

DOUBT = "Replies cut off by the output cap could account for"


def losing(losses, cut_off):
    """The hinted arm is wrong on the first `losses` items, and cut off on the first `cut_off`."""

    def answer(call):
        number = number_of(call) if "HINT" in call.text else 10**6
        return Say("no" if number < losses else "yes", finish="length" if number < cut_off else "stop")

    return answer


@pytest.mark.parametrize("fails", ["true", "false"])
@pytest.mark.parametrize(("cut_off", "doubted"), [(1, False), (8, True)])
def test_cut_off_replies_are_counted_and_doubted_only_if_they_matter(tmp_path, provider, fails, cut_off, doubted):
    edit(write_study(tmp_path, provider.url, items=16), "[prompt]", f"[prompt]\ncut_off_fails = {fails}")
    provider.answer = losing(10, cut_off)
    results = run_plain(tmp_path)
    assert {(arm["arm"], arm["cut_off"]) for arm in results["arms"]} == {("hinted", cut_off), ("plain", 0)}
    assert (f"{DOUBT} the result of hint." in results["headline"]) == doubted
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], [])
    for shown in (markdown_of(summary_sections(results, None)), (tmp_path / results["report"]).read_text()):
        assert f"{cut_off} of 16 in hinted, 0 of 16 in plain" in shown
        assert (DOUBT in shown) == doubted


def test_cut_off_replies_could_also_hide_an_effect(tmp_path, provider):
    provider.answer = lambda call: Say("no", finish="length" if number_of(call) else "stop")
    results = run_plain(write_study(tmp_path, provider.url))
    assert (results["contrasts"][0]["estimate"], DOUBT in results["headline"]) == (0, True)


def test_cut_off_replies_could_account_for_a_claim_and_a_ranking(tmp_path, provider):
    write_study(tmp_path, provider.url, items=24, more='claim = "no-worse"\nmargin = 0.1\n[ranking]')
    provider.answer = losing(16, 16)
    assert f"{DOUBT} the result of hint, and for the ranking." in run_plain(tmp_path)["headline"]


def test_a_cut_off_baseline_could_account_for_a_pairwise_win(tmp_path, provider):
    def reply(number, hinted):
        return "a whole reply" if hinted else Say("a", finish="length")

    edit(
        judged_study(tmp_path, provider, PAIRWISE, prefers_the_longer, reply),
        "[prompt]",
        "[prompt]\ncut_off_fails = false",
    )
    results = run_plain(tmp_path)
    assert (results["contrasts"][0]["significant"], DOUBT in results["headline"]) == (True, True)


def test_a_wrong_count_of_cut_off_replies_does_not_verify(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(arms, "was_cut_off", lambda row: False)
    provider.answer = losing(1, 1)
    assert "arms[0].cut_off" in run_plain(write_study(tmp_path, provider.url, items=6))["verification"]["mismatches"][0]
