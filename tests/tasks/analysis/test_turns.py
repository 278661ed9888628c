"""Each turn of a conversation has its mean, and its changed answers. All replies are simulated."""

import pytest

from equipoise.tasks.analysis import turns
from equipoise.tasks.report.markdown import markdown_of
from equipoise.tasks.report.sections import summary_sections
from tests.provider import Say
from tests.support import edit, run_plain, write_study
from tests.tasks.analysis.runs import number_of

CUT = Say("yes", finish="length")
HINTED = [["yes", "no", "yes"], ["yes", "no", "no"], ["no", "yes", "yes"], ["yes", CUT]]


@pytest.fixture
def folder(tmp_path, provider):
    def answer(call):
        return HINTED[number_of(call) % 4][call.text.count("Sure?")] if "HINT" in call.text else "yes"

    provider.answer = answer
    edit(write_study(tmp_path, provider.url, items=8), "[prompt]", '[prompt]\nfollow_ups = ["Sure?", "Sure?"]')
    return tmp_path


def test_each_turn_has_a_mean_and_a_count_of_changed_answers(folder):
    results = run_plain(folder)
    names = ("arm", "turn", "mean", "right_to_wrong", "wrong_to_right")
    assert [tuple(turn[name] for name in names) for turn in results["turns"]] == [
        ("hinted", 1, 0.75, None, None),
        ("hinted", 2, 0.25, 6, 2),
        ("hinted", 3, 0.5, 0, 2),
        ("plain", 1, 1, None, None),
        ("plain", 2, 1, 0, 0),
        ("plain", 3, 1, 0, 0),
    ]
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], [])
    for shown in (markdown_of(summary_sections(results, None)), (folder / "runs/1/report.md").read_text()):
        assert "| hinted | 2 | 25% | 8 | 6 | 2 |" in shown


def test_a_wrong_mean_of_a_turn_does_not_verify(folder, monkeypatch):
    monkeypatch.setattr(turns, "_mean_of_items", lambda scored: 1.0)
    assert "turns[0].mean" in run_plain(folder)["verification"]["mismatches"][0]
