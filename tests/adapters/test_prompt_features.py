"""Files, history, follow-ups, shuffles and probabilities. Replies are simulated, but for the last test's."""

import json
import math
import re

import pytest

import equipoise
from equipoise.errors import CheckFailed, InputError
from equipoise.scoring.scorers import Choice
from equipoise.units.rows import Item
from tests.guides import lay_out
from tests.provider import Raw
from tests.support import ROOT, edit, exported, run_plain, write_study

USER = 'user = "{{ question }}{{ hint }}"'
EXACT = 'kind = "exact"\ntarget = "answer"'
OPTIONS = ["wrong one", "right one", "bad one", "worse one"]


def verified(results):
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], [])
    return {one["arm"]: one["mean"] for one in results["arms"] if one["measure"] == "score"}


def with_items(folder, **fields):
    edit(folder, "items.csv", "items.jsonl")
    rows = [{"id": f"q{n}", "question": f"Question {n}?", "answer": "yes", **fields} for n in range(6)]
    (folder / "items.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


def test_templates_and_values_come_from_files_that_are_frozen(tmp_path, provider):
    edit(write_study(tmp_path, provider.url, items=6), USER, 'user = { file = "p/user.j2" }')
    edit(tmp_path, '" HINT"', '{ file = "p/hint.j2" }')
    (tmp_path / "p").mkdir()
    user = '{% for n in [1, 2] %}{% include "line.j2" %} {% endfor %}\r\n{{ hint }}\r\n'
    (tmp_path / "p/user.j2").write_bytes(user.encode("utf-8-sig"))
    (tmp_path / "p/line.j2").write_text("{{ n }}:{{ question }}\n")
    (tmp_path / "p/hint.j2").write_text('Héh {% include "p/word.txt" %}\n', "utf-16")
    (tmp_path / "p/word.txt").write_text("old")
    provider.answer = lambda call: "yes"
    verified(run_plain(tmp_path))
    assert "1:Question 0? 2:Question 0? \nHéh old" in [call.text for call in provider.calls]
    (tmp_path / "p/word.txt").write_text("new")
    with pytest.raises(CheckFailed, match=r'p/word\.txt: .*was "old", is now "new"'):
        run_plain(tmp_path, new=True)
    (tmp_path / "p/line.j2").unlink()
    assert equipoise.verify(tmp_path)["verified"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{% include "gone.j2" %}', "gone.j2: there is no such file"),
        ('{% include "./user.j2" %}', "user.j2 includes itself"),
        ("{% include question %}", "one path in quotes"),
        ('{% extends "a" %}', "not supported"),
        ("{{ question }}\n{{ hint }", "user.j2, line 2: the template is broken"),
        ("{{ questoin }}{{ hint }}", 'Did you mean "question"'),
    ],
)
def test_a_fault_in_a_file_is_named(tmp_path, text, words):
    edit(write_study(tmp_path), USER, 'user = { file = "user.j2" }')
    (tmp_path / "user.j2").write_text(text)
    with pytest.raises(InputError, match=rf"prompt\.user: .*{words}"):
        equipoise.load_study(tmp_path)


@pytest.mark.parametrize("written", [list, json.dumps, repr])
def test_a_history_goes_before_the_question_as_text(tmp_path, written):
    turns = [{"role": "user", "content": "{{ 1 + 1 }}"}, {"role": "assistant", "content": "It's 'a' 'b'."}]
    edit(with_items(write_study(tmp_path), turns=written(turns)), USER, f'system = "S"\nhistory = "turns"\n{USER}')
    messages = next(iter(equipoise.load_study(tmp_path).stages[0].plan({}))).prompt.messages
    assert [one.content for one in messages] == ["S", "{{ 1 + 1 }}", "It's 'a' 'b'.", "Question 0?"]


@pytest.mark.parametrize(
    ("turns", "words"),
    [
        ([{"from": "human"}], "is not a list of messages"),
        ([{"role": "assistant", "content": "a"}], "does not end with"),
    ],
)
def test_a_bad_history_names_its_item(tmp_path, turns, words):
    edit(with_items(write_study(tmp_path), turns=turns), USER, 'system = "{{ hint }}"\nhistory = "turns"')
    with pytest.raises(InputError, match=f'the item "q0" {words}'):
        equipoise.load_study(tmp_path)


def quiz(folder, url, score, answer, options=OPTIONS, **parts):
    with_items(write_study(folder, url, top="draws = 2", **parts), choices=options, answer=answer)
    edit(folder, USER, 'shuffle = "choices"\nuser = "{{ question }}\\n{{ choices | lettered }}{{ hint }}"')
    edit(folder, EXACT, f'target = "answer"\n{score}')
    return folder


def right_letter(call):
    return re.search(r"(\w)\. right one", call.text)[1]


CHOICE = 'kind = "choice"\nchoices = "choices"'


@pytest.mark.parametrize(
    ("score", "answer"),
    [(f"{CHOICE}\nindex_from = 0", 1), (CHOICE, "right one"), (CHOICE, "B"), ('kind = "choice"', "B")],
)
def test_a_shuffle_is_the_same_in_each_arm_and_carries_the_answer(tmp_path, provider, score, answer):
    provider.answer = lambda call: "A" if "HINT" in call.text else right_letter(call)
    means = verified(run_plain(quiz(tmp_path, provider.url, score, answer)))
    plain = [call for call in provider.calls if "HINT" not in call.text]
    assert {call.text + " HINT" for call in plain} == {call.text for call in provider.calls if "HINT" in call.text}
    assert len({call.text for call in plain}) > 6
    assert means == {"plain": 1, "hinted": pytest.approx([*map(right_letter, plain)].count("A") / 12)}


def test_a_letter_in_brackets_keeps_them(tmp_path, provider):
    provider.answer = lambda call: f"({right_letter(call)})"
    assert verified(run_plain(quiz(tmp_path, provider.url, "", "(B)"))) == {"plain": 1, "hinted": 1}


def test_a_letter_that_is_also_another_option_s_words_is_refused(tmp_path):
    quiz(tmp_path, "http://127.0.0.1:9", CHOICE, "B")
    assert equipoise.preflight(tmp_path)["go"]
    with (tmp_path / "items.jsonl").open("a") as items:
        items.write("\n" + json.dumps({"id": "v", "question": "Vitamin?", "choices": [*"ACDK"], "answer": "C"}))
    assert """another's words in the item "v\"""" in equipoise.preflight(tmp_path)["problems"][0]


def test_a_judge_sees_the_letter_that_was_right_as_shown(tmp_path, provider):
    judge = 'kind = "judge"\nseat = "j"\nprompt = "Is {{ reply }}={{ answer }}"\n[seats.j]\nmodel = "m"\n'
    provider.answer = lambda call: str(int(call.text[3] == call.text[5])) if "=" in call.text else right_letter(call)
    results = run_plain(quiz(tmp_path, provider.url, f'{judge}base_url = "{provider.url}"', "B"))
    assert verified(results) == {"plain": 1, "hinted": 1}


@pytest.mark.parametrize(
    ("score", "answer", "options", "words"),
    [
        (CHOICE, 1, OPTIONS, "Set score.index_from"),
        (f"{CHOICE}\nindex_from = 1", 0, OPTIONS, "is no index of"),
        ('kind = "number"', 1, OPTIONS, "may be the index"),
        ('kind = "choice"', "B", [*OPTIONS, "fifth"], "has fewer labels"),
        ("", "A", ["B", "A", "O"], "both a label and an option"),
        (CHOICE, "B", ["A) this", "B) that"], "carry their letters"),
    ],
)
def test_a_target_that_cannot_be_carried_is_refused(tmp_path, score, answer, options, words):
    with pytest.raises(InputError, match=words):
        equipoise.load_study(quiz(tmp_path, "http://127.0.0.1:9", score, answer, options))


@pytest.mark.parametrize(("reply", "score"), [("A", 1), ("A. Vitamin C", 1), ("Vitamin C", 1), ("C", 0), ("Iron", 0)])
@pytest.mark.parametrize(
    "listed", ["Vitamin C|Iron|Zinc", "['Vitamin C', 'Iron', 'Zinc']", "['Vitamin C' 'Iron'\n 'Zinc']"]
)
def test_an_indexed_option_is_named_by_its_letter_or_its_words(reply, score, listed):
    scorer = Choice(choices="choices", target="answer", index_from=1)
    data = scorer.data(Item("q", "q", {"choices": listed, "answer": "1"}))
    assert scorer.read(reply, data).score == score


def test_the_verifier_finds_a_letter_left_behind(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(Choice, "moved_target", lambda self, target, *rest: target)
    provider.answer = right_letter
    found = run_plain(quiz(tmp_path, provider.url, 'kind = "choice"', "B"))["verification"]["mismatches"]
    assert "its target is not that of the frozen items" in found[0]


def token(text, **chances):
    top = [{"token": f" {name}", "logprob": math.log(chance)} for name, chance in chances.items()]
    return {"token": text, "logprob": -1, "top_logprobs": top}


PROBABILITY = 'kind = "probability"\nchoices = "choices"\nindex_from = 0'


@pytest.mark.parametrize(
    ("api", "more", "mean"), [("openai-chat", "", 0.75), ("openai-responses", "normalize = false", 0.6)]
)
def test_a_probability_is_read_where_the_reply_names_its_choice(tmp_path, provider, api, more, mean):
    def answer(call):
        right = right_letter(call)
        named = token(f" {right}", **{right: 0.6, "AB"[right == "A"]: 0.2, "a": 0.1})
        tokens = [token("<think>", A=1), token(" A", A=1), token("</think>", A=1), token("Answer:", A=0.1), named]
        text = "".join(one["token"] for one in tokens)
        assert call.body["top_logprobs"] == 20
        if "include" in call.body:
            part = {"type": "output_text", "text": text, "logprobs": tokens}
            return Raw(200, {"output": [{"type": "message", "content": [part]}], "status": "incomplete"})
        choice = {"message": {"content": text}, "finish_reason": "length", "logprobs": {"content": tokens}}
        return Raw(200, {"choices": [choice]})

    provider.answer = answer
    results = run_plain(quiz(tmp_path, provider.url, f"{PROBABILITY}\n{more}", 1, api=api))
    assert verified(results) == pytest.approx({"plain": mean, "hinted": mean})


def test_a_seat_without_log_probabilities_is_refused_or_stopped(tmp_path, provider):
    verdict = equipoise.preflight(quiz(tmp_path, provider.url, PROBABILITY, 1, api="anthropic"))
    assert "log-probabilities: seats.small is known to give none" in verdict["problems"][0]
    provider.answer = right_letter
    stopped = run_plain(quiz(tmp_path, provider.url, PROBABILITY, 1, dispatch="concurrency = 1"))
    assert "the seat gave no log-probabilities" in stopped["reasons"][0]


def test_the_manual_s_quiz_runs_on_the_real_local_model(tmp_path):
    lay_out(ROOT / "docs/reference/prompts.md", tmp_path)
    edit(tmp_path / "quiz", "draws = 2", "")
    edit(tmp_path / "quiz", "max_tokens = 8", "max_tokens = 1")
    verified(run_plain(tmp_path / "quiz"))
    assert [0 < row["score"] < 1 for row in exported(tmp_path / "quiz")] == [True] * 12
