"""A reply is stored first, and nothing that a scorer does can lose it."""

import threading

import pytest

import equipoise
from equipoise.tasks.dispatch.control import Control
from tests.provider import Say
from tests.support import edit, exported, run_plain, until, write_study


def scored_by(folder, expression):
    edit(folder, 'kind = "exact"', 'kind = "python"\nfunction = "mine.py:score"')
    imports = "import asyncio, os, sqlite3, sys, time"
    (folder / "mine.py").write_text(f"{imports}\ndef score(text, fields):\n    return {expression}\n")
    return folder


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero (mine.py, line 3)"),
        ("sys.exit(3)", "SystemExit: 3 (mine.py, line 3)"),
        ("os._exit(1)", "the scorer mine.py:score ended its process"),
        ("time.sleep(600)", "the scorer mine.py:score gave no answer in 1 s"),
    ],
)
def test_a_reply_that_breaks_the_scorer_gets_the_worst_score(tmp_path, provider, fault, named):
    provider.answer = lambda call: "odd" if call.text == "Question 3?" else "yes"
    folder = write_study(tmp_path / "s", provider.url, dispatch="score_timeout_s = 1")
    result = run_plain(scored_by(folder, f"text != 'odd' or {fault}"))
    assert (result["units"]["failed"], result["units"]["scored"], len(provider.calls)) == (1, 19, 20)
    assert [unit["score"] for unit in exported(folder) if unit["outcome"] == "failed"] == [0]
    assert named in " ".join(result["flags"])
    assert result["verification"]["verified"]
    assert len([call for call in exported(folder, "attempts") if "choices" in call["reply"]]) == 20


def test_a_pattern_that_backtracks_without_end_hangs_neither_the_run_nor_a_later_analysis(tmp_path, provider):
    provider.answer = lambda call: "a" * 60 + "!" if call.text == "Question 3?" else "yes"
    folder = write_study(tmp_path, provider.url, dispatch="score_timeout_s = 0.5")
    edit(folder, 'kind = "exact"\ntarget = "answer"', "kind = 'regex'\npattern = '^(\\w+\\s?)+$'")
    for result in (run_plain(folder), equipoise.analyze(folder)):
        assert (result["units"]["harness_error"], result["units"]["scored"]) == (1, 19)
        assert "the scorer's pattern ^(" in " ".join(result["flags"])


def test_a_reply_is_durable_before_its_scorer_sees_it_and_a_scorer_may_call_asyncio_run(tmp_path, provider):
    provider.answer = lambda call: f"reply to {call.text}."
    query = "SELECT count(*) FROM replies WHERE instr(CAST(body AS TEXT), ?)"
    stored = f"sqlite3.connect({str(tmp_path / 'runs/ledger.sqlite')!r}).execute({query!r}, [text]).fetchone()[0]"
    folder = scored_by(
        write_study(tmp_path, provider.url), f"asyncio.run(asyncio.sleep(0, 'reply to' in text and {stored}))"
    )
    result = run_plain(folder)
    assert [cell["mean"] for cell in result["cells"]] == [1, 1]
    assert result["verification"]["verified"]


def test_a_stop_at_once_ends_a_hung_scorer_and_the_resume_scores_the_stored_replies(tmp_path, provider):
    def abort():
        until(lambda: len(provider.calls) == 20 and len(exported(folder, "attempts", unblind=True)) == 20)
        until(lambda: "in_flight" not in [call["cause"] for call in exported(folder, "attempts", unblind=True)])
        control.abort.set()

    provider.answer = lambda call: Say("yes", finish="length") if call.text == "Question 3?" else "hang"
    control, hang = Control(), tmp_path / "hang"
    folder = scored_by(
        write_study(tmp_path / "s", provider.url),
        f"time.sleep(600 * (text == 'hang') * os.path.exists({str(hang)!r})) or 1",
    )
    hang.touch()
    (aborting := threading.Thread(target=abort)).start()
    assert run_plain(folder, control=control)["units"]["pending"] >= 19
    aborting.join()
    hang.unlink()
    result = run_plain(folder)
    assert (result["units"]["scored"], result["units"]["failed"], len(provider.calls)) == (19, 1, 20)
    assert result["verification"]["verified"]


@pytest.mark.parametrize("rule", ["worst", "retry"])
def test_twenty_replies_that_fail_in_one_way_stop_the_run_once(tmp_path, provider, rule):
    provider.answer = lambda call: Say("Let me", finish="length")
    folder = write_study(tmp_path, provider.url, 50, rules=f'on_model_failure = "{rule}"')
    result = run_plain(folder)
    assert (result["status"], len(provider.calls) < 40) == ("stopped", True)
    assert "all failed in one way (cut_off" in result["reasons"][0]
    assert "Raise max_tokens" in result["reasons"][0]
    assert run_plain(folder)["units"]["pending"] == 0


def test_failures_of_two_kinds_or_after_an_answer_do_not_stop_the_run(tmp_path, provider):
    for name, first in [("a", Say("", finish="content_filter")), ("b", "yes")]:
        provider.calls.clear()
        provider.answer = lambda call, first=first: first if call is provider.calls[0] else Say("Let", finish="length")
        assert run_plain(write_study(tmp_path / name, provider.url, 30))["units"]["pending"] == 0
