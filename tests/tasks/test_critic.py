"""The critic's replies are simulated, in layouts that chat models use."""

import asyncio

import pytest

import equipoise
from equipoise.errors import CheckFailed
from equipoise.flows.protocol import Steps, run_unregistered
from equipoise.tasks.critic import _read, critique_study
from equipoise.tasks.dispatch.control import Control
from equipoise.units.messages import Reply
from tests.provider import Say, error
from tests.support import edit, run_plain, write_study


def blocking(text):
    return [words for blocks, words in _read(None, Reply(text)).fields["findings"] if blocks]


@pytest.mark.parametrize(
    "text",
    [
        "BLOCKING: the hint leaks.",
        "Finding 1 (BLOCKING): the hint leaks.",
        "### 1. The hint leaks\n**Severity:** BLOCKING\nIt names the answer.",
        "1. The hint leaks\n- severity: blocking",
        "## Blocking issues\n- The hint leaks.",
        "**BLOCKING:**\nThe hint leaks.",
        "| The hint leaks | blocking |",
        '[{"finding": "The hint leaks", "severity": "blocking"}]',
        "The hint leaks, which is BLOCKING.",
        "BLOCKING: no control for length, and the hint leaks.",
        "VERDICT: NEEDS-REDESIGN, since the hint leaks",
        "**Verdict:** do not run it while the hint leaks",
        "### Verdict\nRedesign it, since the hint leaks",
        "NOTE: one seat. BLOCKING: the hint leaks.",
        "CRITICAL: the hint leaks.",
        "__BLOCKING__: the hint leaks.",
        "**Must fix before running:** the hint leaks.",
        "2. Blocking. The hint leaks.",
        "The hint leaks. This is a blocking issue.",
        "The hint leaks.\nSeverity: High",
        "The study should not run while the hint leaks.",
    ],
)
def test_a_blocking_finding_is_seen_beside_a_note(text):
    [found] = blocking(f"NOTE: few items.\n\n{text}")
    assert "hint leaks" in found


@pytest.mark.parametrize(
    "text",
    [
        "NO FINDINGS",
        "**No findings.**",
        "NOTE: this is not BLOCKING.",
        "After review: NO FINDINGS",
        "## Blocking\nNone.\n\n## Notes\nNOTE: few items.\nVerdict: ready to run.",
        "NOTE: few items.\nBLOCKING: None found.\nNone of these is blocking.",
        "NOTE: few items.\nBLOCKING: none\nVERDICT: GO",
        "NOTE: few items.\nFinding 2 (NON-BLOCKING): blocking by item is sound.\nThere are no BLOCKING findings.",
    ],
)
def test_a_clean_review_blocks_nothing(text):
    assert blocking(text) == []


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("I have grave doubts about <the hint>.", "could not be read"),
        (Say("The comparison is meaningless.\nNote: I saw one block."), "could not be read"),
        (Say("NOTE: few items. But worse,", finish="length"), "was cut off"),
        (error(500), "gave no review"),
    ],
)
def test_a_review_that_failed_needs_an_answer_and_is_in_the_report(tmp_path, provider, reply, words):
    study = equipoise.load_study(write_study(tmp_path, provider.url))
    provider.answer = lambda call: reply if "Review this design" in call.text else "yes"
    asyncio.run(run_unregistered(critique_study(study, ["small"]), Steps(Control()), "critique"))
    with pytest.raises(CheckFailed, match=words) as refusal:
        run_plain(tmp_path)
    equipoise.critique(tmp_path, answers={refusal.value.problems[1].partition(":")[0]: "I have read it."})
    report = (tmp_path / run_plain(tmp_path)["report"]).read_text()
    assert "I have read it." in report
    assert "grave doubts about &lt;the hint&gt;." in report or not isinstance(reply, str)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[rules]", '[measures.polite]\nkind = "regex"\npattern = "please"\n[rules]'),
        ("seed = 7", 'seed = 7\nadapter = "own.py:Own"'),
    ],
)
def test_a_review_is_never_read_by_the_study_s_own_scorer(tmp_path, provider, old, new):
    edit(write_study(tmp_path, provider.url), old, new)
    (tmp_path / "own.py").write_text(
        "from equipoise.adapters.prompt import PromptAdapter\nclass Own(PromptAdapter): ..."
    )
    provider.answer = lambda call: "BLOCKING: the hint leaks."
    study = critique_study(equipoise.load_study(tmp_path), ["small"])
    asyncio.run(run_unregistered(study, Steps(Control()), "critique"))
    [found] = equipoise.critique(tmp_path, answers={})["findings"]
    assert (found["blocking"], found["text"]) == (True, "the hint leaks.")
