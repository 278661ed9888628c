"""Values from a provider's JSON, which may hold anything."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from equipoise.units import NOTHING, Reply, ToolCall

TOP_LOGPROBS = 20
"""The most that OpenAI and vLLM give."""
_loads = json.JSONDecoder(
    parse_constant=lambda _: None, parse_float=lambda text: number if math.isfinite(number := float(text)) else None
).decode


class Usage(NamedTuple):
    """Tokens, each in exactly one price class."""

    input: int
    cache_read: int
    cache_write: int
    output: int

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


def loads(text: str) -> Any:
    try:
        return _loads(text)
    except (ValueError, RecursionError):
        return None


def table(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else NOTHING


def count(usage: Mapping[str, Any], name: str) -> int | None:
    value = usage.get(name)
    return value if type(value) is int and 0 <= value < 10**9 else None


def tool_call(name: Any, arguments: Any) -> ToolCall:
    arguments = loads(arguments) if isinstance(arguments, str) else arguments
    return ToolCall(str(name), arguments if isinstance(arguments, dict) else None)


def finished(
    text: str, calls: Sequence[ToolCall], finish: str, *, refused: bool = False, logprobs: Any = None
) -> Reply | str:
    """A reply, given what the rulebook makes of its finish reason."""
    if finish not in ("ok", "cut_off", "refusal", "malformed"):
        return finish
    ending = finish == "cut_off", refused or finish == "refusal", finish == "malformed"
    return Reply("" + text, calls, *ending, logprobs=logprobs if logprobs and isinstance(logprobs, list) else ())
