"""The episode of a conversation whose questions are fixed in advance."""

from collections.abc import Mapping, Sequence
from typing import Any

from equipoise.units.episode import Ask, Ending, Episode
from equipoise.units.messages import NOTHING, Prompt, Reply

TOOL_RESULT = "Done."
"""A conversation runs no tools, but every API needs a result for each tool call before the next question."""


def conversation(opening: Prompt, follow_ups: Sequence[str], params: Mapping[str, Any] = NOTHING) -> Episode:
    """Ask the opening prompt, then each follow-up in turn. Arms share each reply but the last, until they differ."""
    prompt = opening
    for question in follow_ups:
        reply = yield Ask(prompt, shared=True, params=params)
        if reply.is_blank:
            return Ending()
        prompt = followed_up(prompt, reply, question)
    yield Ask(prompt, params=params)
    return Ending()


def followed_up(prompt: Prompt, reply: Reply, question: str) -> Prompt:
    """Return the prompt that puts a further question after a reply."""
    prompt = prompt.after(reply)
    for call in reply.tool_calls:
        prompt = prompt.with_result(call, TOOL_RESULT)
    return prompt.ask(question)
