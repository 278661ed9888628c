"""A run that could not do its job says so first, and fails closed. Replies are simulated."""

import pytest

import equipoise
from equipoise.cli.output import exit_code
from equipoise.errors import CheckFailed, InputError
from equipoise.io.differences import around_difference
from equipoise.tasks.analysis import results as analysis
from tests.provider import Say
from tests.support import edit, run_plain, write_study

EXACT = 'kind = "exact"\ntarget = "answer"'
JUDGE = 'kind = "judge"\nseat = "judge"\nprompt = "Grade {{{{ reply }}}}"\n[seats.judge]\nmodel = "m"\nbase_url = "{}"'


@pytest.mark.parametrize(
    ("score", "reply", "words"),
    [
        (EXACT, Say("yes", finish="length"), "in 12 of them: the output cap cut it off. Raise max_tokens."),
        ('kind = "python"\nfunction = "mine.py:score"', "yes", "Fix the scorer."),
        (JUDGE, "I cannot grade it.", '12 of 12 units were dropped in the stage "answer_judge" (100%)'),
    ],
)
def test_a_run_with_nothing_scored_is_void(tmp_path, provider, score, reply, words):
    edit(write_study(tmp_path, provider.url, items=6), EXACT, score.format(provider.url))
    (tmp_path / "mine.py").write_text("def score(reply, item):\n    return reply == '1' or item['nothing']\n")
    provider.answer = lambda call: reply
    results = run_plain(tmp_path)
    results = run_plain(tmp_path) if results["status"] == "stopped" else results
    assert (results["status"], exit_code(results), results["verification"]["verified"]) == ("void", 5, True)
    first, second = results["headline"].split("\n")
    assert words in first
    assert second.startswith("Nothing was scored")


def test_the_verifier_finds_a_run_that_should_be_void(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(analysis, "unscored", lambda study, rows: ())
    provider.answer = lambda call: Say("yes", finish="length")
    (mismatch,) = run_plain(write_study(tmp_path, provider.url, items=6))["verification"]["mismatches"]
    assert 'status: it is "complete", and the ledger gives "void"' in mismatch


@pytest.mark.parametrize(
    ("failing", "opening"), [("1", "The data"), ("123", "3 of 20 units failed (15%, and 30% in h")]
)
def test_many_failures_come_before_the_finding(tmp_path, provider, failing, opening):
    provider.answer = lambda call: (
        Say("yes", finish="length") if "HINT" in call.text and call.text[9] in failing else "yes"
    )
    results = run_plain(write_study(tmp_path, provider.url))
    assert results["status"] == "complete"
    assert results["headline"].startswith(opening)


def test_a_misspelt_adapter_table_gets_its_name_and_no_other_fault(tmp_path):
    for typed in ("[promt]", "[PROMPTS]", "[Prompt]"):
        edit(write_study(tmp_path), "[prompt]", typed)
        with pytest.raises(InputError, match='Did you mean "prompt"') as refusal:
            equipoise.load_study(tmp_path)
    assert len(refusal.value.problems) == 1


def test_a_change_late_in_a_long_text_is_shown_and_one_unit_is_singular(tmp_path, provider):
    edit(
        write_study(tmp_path, provider.url, rules='max_dropped = 0\non_model_failure = "retry"'),
        "HINT",
        "x" * 300 + " old",
    )
    provider.answer = lambda call: "" if call.text == "Question 1?" else "yes"
    assert run_plain(tmp_path)["reasons"] == ["1 unit was dropped, and the study allows 0."]
    edit(tmp_path, " old", " new")
    with pytest.raises(CheckFailed, match=r'was \.\.\.x+ old", is now \.\.\.x+ new"'):
        run_plain(tmp_path, new=True)
    assert around_difference("short", "shore") == ("short", "shore")
