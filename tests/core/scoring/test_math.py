import pytest

import equipoise
from equipoise.scoring.scorers import Math, math
from tests.support import edit, run_plain, write_study


@pytest.mark.parametrize(
    ("reply", "target", "score"),
    [
        (r"So it is \boxed{0.5}.", r"\frac{1}{2}", 1),
        (r"The answer is $\sqrt{8}$.", r"2\sqrt{2}", 1),
        ("The answer is 2.", r"2\sqrt{2}", 0),
        (r"2\sqrt{2}", "2", 0),
        ("We expand.\nAnswer: x^2+2x+1", "(x+1)^2", 1),
        (r"\boxed{(1,2)}", "1<x<2", 1),
        (r"\boxed{[1,2]}", "(1,2)", 0),
        (r"\boxed{0.0000002}", "0.0000001", 0),
        (r"\boxed{0.0000001}", "1e-07", 1),
        (r"\boxed{3}", r"Add $1$ and $2$ to get $\boxed{3}$.", 1),
        (r"I first got \boxed{2}. That was a slip. It is \boxed{3}.", "3", 1),
        ("I cannot tell.", "3", None),
    ],
)
def test_an_answer_is_compared_as_mathematics(reply, target, score):
    assert Math(target="answer").read(reply, {"targets": [target]}).score == score


def test_a_run_scores_and_verifies_and_an_unreadable_target_is_refused(tmp_path, provider):
    folder = write_study(tmp_path / "study", provider.url, items=6)
    edit(folder, '"exact"', '"math"')
    edit(folder / "items.csv", "yes", r"\frac{1}{")
    assert "is not mathematics" in equipoise.preflight(folder)["problems"][0]
    edit(folder / "items.csv", r"\frac{1}{", r"\frac{1}{4}")
    provider.answer = lambda call: r"\boxed{0.4}" if "HINT" in call.text else r"\boxed{2^{-2}}"
    assert run_plain(folder)["contrasts"][0]["estimate"] == -1
    assert equipoise.verify(folder)["verified"]


def test_an_answer_that_never_works_out_is_a_model_failure(monkeypatch):
    monkeypatch.setattr(math._child(), "timeout_s", 0.5)
    assert "worked out" in Math(target="answer").read(r"\boxed{(10^{7})! + 1}", {"targets": ["3"]}).failure
