"""An episode's transcript as the item browser shows it: the opening, each step with its cost, and the end."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from equipoise.results.wording import money
from equipoise.units.messages import Message, Transcript


class Line(NamedTuple):
    """One line of a transcript, as the report shows it."""

    kind: Literal["said", "call", "result", "error"]
    label: str
    text: str


PackedLines = list[tuple[str, int, int]]
"""Each line's kind, and the numbers of its label and its text."""


class PackedEpisode(NamedTuple):
    """An episode in the form that episodes.js reads."""

    opening: PackedLines
    steps: list[PackedLines]
    """Each is one of the model's replies, with the results and the user's message that followed it."""
    costs: list[str]
    end: PackedLines


def pack_episode(transcript: Transcript, number_of: Callable[[str], int]) -> PackedEpisode:
    """Return the transcript in steps, with each text replaced by its number."""

    def packed(lines: Sequence[Line]) -> PackedLines:
        return [(kind, number_of(label), number_of(text)) for kind, label, text in lines]

    parts: list[list[Line]] = [[]]
    for at, message in enumerate(transcript.messages):
        if message.role == "assistant" and at >= transcript.start:
            parts.append([])
        parts[-1] += _lines(message)
    opening, *steps = parts
    costs = transcript.costs_usd if len(transcript.costs_usd) == len(steps) else [None] * len(steps)
    return PackedEpisode(packed(opening), list(map(packed, steps)), list(map(_cost, costs)), packed(_end(transcript)))


def _lines(message: Message) -> Iterator[Line]:
    """Yield a message's lines: what was said, each tool call, or a tool's result."""
    if message.role == "tool":
        name = next((call.name for call in message.tool_calls), "") or "a tool"
        yield Line(
            "error" if message.is_error else "result",
            f"{name} {'failed' if message.is_error else 'gave'}",
            message.content,
        )
        return
    if message.content or not message.tool_calls:
        yield Line("said", message.role, message.content)
    for call in message.tool_calls:
        arguments = "(The arguments are not a JSON object.)" if call.arguments is None else _json(call.arguments)
        yield Line("call", f"calls {call.name}", arguments)


def _end(transcript: Transcript) -> list[Line]:
    """Return the lines that close a transcript: why it stopped early, and the tools' final state."""
    if transcript.broke_off:
        return [Line("error", "stopped", "The episode broke off here, and was not scored.")]
    stopped = [Line("error", "stopped", "It reached max_steps.")] if transcript.out_of_steps else []
    return stopped if transcript.state is None else [*stopped, Line("result", "end state", _json(transcript.state))]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _cost(usd: float | None) -> str:
    """Return a step's cost, with the digits that a small one needs."""
    if usd is None:
        return "cost unknown"
    return f"${usd:.6f}" if 1e-6 <= usd < 0.01 else money(usd)
