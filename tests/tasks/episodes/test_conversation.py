"""Follow-up turns, as steps of one unit's episode. All replies are simulated."""

import asyncio
import json
import re

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.ledger import journal
from equipoise.ledger.database import LedgerFault
from equipoise.tasks.dispatch import recorder
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.dispatch.recorder import Recorder
from equipoise.tasks.episodes import conversation
from equipoise.units.messages import Prompt, Reply
from tests.adapters.test_prompt_features import USER, verified
from tests.provider import Say, error
from tests.support import edit, exported, page_text, run_plain, write_study


def doubting(folder, url, follow_ups='["Sure?{{ hint }}"]', **parts):
    edit(write_study(folder, url, **parts), USER, f'user = "{{{{ question }}}}"\nfollow_ups = {follow_ups}')
    return folder


def swayed(call):
    return "no" if "HINT" in call.text else "yes" if "Sure" in call.text else f"Reply to {call.text}"


def test_arms_share_their_replies_until_they_part_and_a_stopped_run_resumes(tmp_path, provider):
    doubting(tmp_path, provider.url, '["Why?", "Sure?{{ hint }}"]', items=6, dispatch="concurrency = 1")
    verdict = equipoise.preflight(tmp_path)
    assert (verdict["units"], verdict["seats"][0]["units"]) == (12, 24)
    provider.answer = lambda call: error(401) if len(provider.calls) == 9 else swayed(call)
    assert run_plain(tmp_path)["status"] == "stopped"
    results = run_plain(tmp_path)
    assert verified(results) == {"hinted": 0, "plain": 1}
    assert (len(provider.calls), results["spend_usd"] < verdict["worst_case_usd"]) == (25, True)
    (last,) = [call for call in provider.calls if call.text.startswith("Question 3?") and "HINT" in call.text]
    assert [message["role"] for message in last.body["messages"]] == ["user", "assistant"] * 2 + ["user"]
    assert last.body["messages"][1]["content"] == "Reply to Question 3?"


def test_a_failed_first_reply_scores_worst_in_the_arm_that_had_it(tmp_path, provider):
    edit(doubting(tmp_path, provider.url, '["Sure?"]', items=6), '"{{ question }}"', '"{{ question }}{{ hint }}"')
    provider.answer = lambda call: Say("y", finish="length") if re.search("[012]. HINT", call.text) else "yes"
    results = run_plain(tmp_path)
    assert (verified(results), len(provider.calls)) == ({"hinted": 0.5, "plain": 1}, 21)
    assert "the output cap cut it off. Raise max_tokens" in results["headline"]
    assert [row["score"] for row in exported(tmp_path) if row["stage"] == "answer"].count(0) == 3
    assert "skipped" not in page_text(tmp_path / results["report"]).split("\n")


def test_a_shared_reply_goes_on_being_bought_under_looks(tmp_path, provider):
    doubting(tmp_path, provider.url, items=24, more="[stopping]\nlooks = 2")
    provider.answer = swayed
    results = run_plain(tmp_path)
    assert (verified(results), results["stopping"]["look"], len(provider.calls)) == ({"hinted": 0, "plain": 1}, 1, 36)


@pytest.mark.parametrize(
    ("follow_up", "more", "words"),
    [
        ("Sure?{{ hint }}", '[contract]\nspans = [{ after = "Sure?" }]', None),
        ("Sure?{{ hint }}", '[contract]\nbanned = ["hint"]', "banned word"),
        ("Sure?{{ hint * 0 }}", "", "are identical"),
    ],
)
def test_preflight_sees_the_whole_conversation(tmp_path, follow_up, more, words):
    problems = equipoise.preflight(doubting(tmp_path, "http://127.0.0.1:9", f'["{follow_up}"]', more=more))["problems"]
    assert words in problems[0] if words else not problems


def test_an_empty_follow_up_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"follow_ups\[0\]: it is empty .* in the arm plain"):
        run_plain(doubting(tmp_path, "http://127.0.0.1:9", '["{{ hint }}"]'))


def test_a_list_of_replies_drives_a_conversation():
    episode = conversation.conversation(Prompt.of("Capital?"), ["Sure?"])
    assert next(episode).shared
    second = episode.send(Reply(" Oslo. "))
    assert ([message.content for message in second.prompt.messages], second.shared) == (
        ["Capital?", "Oslo.", "Sure?"],
        False,
    )
    with pytest.raises(StopIteration):
        episode.send(Reply("Yes."))


def test_the_verifier_finds_another_reply_in_a_conversation(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(
        conversation, "followed_up", lambda prompt, _, question: prompt.after(Reply("?!")).ask(question)
    )
    provider.answer = swayed
    found = run_plain(doubting(tmp_path, provider.url, items=6))["verification"]["mismatches"]
    assert "does not hold the replies of its earlier turns" in found[0]


def test_cost_and_tokens_cover_every_turn_and_a_shared_turn_is_paid_once(tmp_path, provider):
    provider.answer = lambda call: Say("yes", usage=(10, 5) if "Sure" in call.text else (1000, 200))
    results = run_plain(doubting(tmp_path, provider.url, items=6, dispatch="ceiling_usd = 1"))
    means = {arm["measure"]: arm["mean"] for arm in results["arms"] if arm["arm"] == "plain"}
    assert (means["cost_usd"], means["output_tokens"]) == (pytest.approx(1400e-6 + 20e-6), 205)
    assert (results["spend_usd"], results["verification"]["verified"]) == (pytest.approx(6 * 1440e-6), True)


def test_a_shared_turn_that_was_cut_off_fails_each_arm_and_verifies(tmp_path, provider):
    provider.answer = lambda call: Say("y", finish="length") if call.text == "Question 0?" else "yes"
    results = run_plain(doubting(tmp_path, provider.url, items=8))
    assert (verified(results), len(provider.calls)) == ({"hinted": 7 / 8, "plain": 7 / 8}, 22)


def test_a_dead_call_in_a_later_turn_is_sent_exactly_twice(tmp_path, provider):
    provider.answer = lambda call: error(500) if re.search("(?s)Question 1.*HINT", call.text) else "yes"
    results = run_plain(doubting(tmp_path, provider.url, items=12))
    assert (results["units"]["dropped"], results["retried"], len(provider.calls)) == (3, 3, 39)
    assert results["verification"]["mismatches"] == []


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_a_tool_call_gets_a_result_before_the_follow_up(tmp_path, provider, api):
    edit(doubting(tmp_path, provider.url, items=6, api=api), "[prompt]", '[prompt]\ntools = [{ name = "look" }]')
    provider.answer = lambda call: "yes" if "Sure" in call.text else Say(None, ("look", {"at": 1}))
    assert verified(run_plain(tmp_path)) == {"hinted": 1, "plain": 1}
    sent = json.dumps(provider.calls[-1].body)
    assert sent.index("call-1") < sent.rindex("call-1") < sent.index("Done.") < sent.index("Sure?")


def test_a_new_arm_reuses_the_shared_turn_and_pays_for_its_own(tmp_path, provider):
    provider.answer = swayed
    run_plain(doubting(tmp_path, provider.url, items=6))
    edit(tmp_path, "[score]", '[arms.another]\nhint = " Really?"\n[score]')
    results = run_plain(tmp_path, new=True, reuse=True, reason="One more arm.")
    assert (verified(results), results["reused"]) == ({"another": 1, "hinted": 0, "plain": 1}, 18)
    assert len(provider.calls) == 18 + 6


def test_a_stop_at_once_while_a_shared_reply_is_being_stored_leaves_a_run_that_resumes(tmp_path, provider, monkeypatch):
    async def stopping_midway(self, group, attempts):
        granted = await commit(self, group, attempts)
        if group.free and not control.abort.is_set():
            control.abort.set()
            await asyncio.sleep(0.3)  # Two arms are cancelled while they wait, and the third has yet to start.
        return granted

    provider.answer, control, commit = swayed, Control(), Recorder._commit
    run_plain(doubting(tmp_path, provider.url, items=6, dispatch="concurrency = 1"))
    edit(tmp_path, "[score]", '[arms.another]\nhint = " Really?"\n[score]')
    monkeypatch.setattr(Recorder, "_commit", stopping_midway)
    assert run_plain(tmp_path, control=control, reuse=True)["status"] == "stopped"
    assert len(exported(tmp_path, "attempts")) == 1
    assert verified(run_plain(tmp_path)) == {"another": 1, "hinted": 0, "plain": 1}


def test_a_commit_that_is_lost_leaves_no_later_row_that_rests_on_it(tmp_path, provider, monkeypatch):
    def failing_twice(connection, run, entries, ceiling=None):
        if (failures or any(step.unit != step.call.unit for step in entries.calls)) and len(failures) < 2:
            failures.append(entries)
            raise LedgerFault("The disk is full.")
        return write(connection, run, entries, ceiling)

    provider.answer, failures, write = swayed, [], journal.write
    run_plain(doubting(tmp_path, provider.url, items=6, dispatch="concurrency = 1"))
    for module in (journal, recorder):
        monkeypatch.setattr(module, "write", failing_twice)
    assert run_plain(tmp_path, reuse=True)["status"] == "stopped"
    assert verified(run_plain(tmp_path)) == {"hinted": 0, "plain": 1}


def test_a_re_run_of_an_arm_is_priced_with_the_replies_that_it_shared(tmp_path, provider):
    provider.answer = swayed
    run_plain(doubting(tmp_path, provider.url, items=6))
    touched = {"fault": "f", "effect": "e", "figures": {"contrasts[0].p": 0.5}}
    prices = [equipoise.erratum(tmp_path, rerun=arms, **touched)["rerun"]["usd"] for arms in (["plain"], ["hinted"])]
    assert prices == [pytest.approx(12 * 20e-6)] * 2
