"""One transcript from the requests of a program, however that keeps its history."""

import pytest

from equipoise.tasks.episodes.transcripts import transcript_of_calls
from equipoise.units.messages import Message, Reply, ToolCall

TASK = Message("user", "The task.")


def result(id, text, *, is_error=False):
    return Message("tool", text, (ToolCall("", None, id),), is_error)


HISTORIES = {
    "whole": lambda step, results: [Message("system", "Work."), TASK, *results],
    "a system prompt that changes": lambda step, results: [Message("system", f"Step {step}."), TASK, *results],
    "the last two results": lambda step, results: [TASK, *results[-2:]],
    "old results shortened": lambda step, results: [
        TASK,
        *(result(old.tool_calls[0].id, "(left out)", is_error=old.is_error) for old in results[:-1]),
        *results[-1:],
    ],
}


@pytest.mark.parametrize("history", HISTORIES)
@pytest.mark.parametrize("id_of", [str, lambda step: "same"], ids=["distinct ids", "one id"])
@pytest.mark.parametrize("asides", [False, True], ids=["alone", "between other calls"])
def test_each_result_and_each_error_stands_once(history, id_of, asides):
    exchanges, results = [], []
    for step in range(5):
        exchanges.append((HISTORIES[history](step, results), Reply("", [ToolCall("look", {}, id_of(step))])))
        exchanges += [([Message("user", "Is that safe?")], Reply("It is."))] * asides
        results = [*results, result(id_of(step), f"result {step}", is_error=step == 0)]
    transcript = transcript_of_calls(exchanges)
    assert (transcript.steps, len(transcript.tool_calls), transcript.tool_errors) == (5 * (1 + asides), 5, 1)
    assert [one.content for one in transcript.messages if one.role == "tool"] == [f"result {n}" for n in range(4)]


def test_words_that_a_user_repeats_stand_each_time_and_examples_are_not_steps():
    first = [Message("user", "Example."), Message("assistant", "Answer."), Message("user", "Go on.")]
    second = [*first, Message("assistant", "One."), Message("user", "Go on.")]
    transcript = transcript_of_calls([(first, Reply("One.")), (second, Reply("Two."))])
    assert [one.content for one in transcript.messages] == ["Example.", "Answer.", "Go on.", "One.", "Go on.", "Two."]
    assert transcript.steps == 2
