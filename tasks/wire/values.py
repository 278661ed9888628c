"""Values from a provider's JSON, which may hold anything."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from equipoise.units.messages import NOTHING, Message, Reply, ToolCall

TOP_LOGPROBS = 20
"""The most alternatives for a token that OpenAI and vLLM give."""
CACHE_READ_NAMES = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens")
"""Providers' other names, in the usage or its details, for the prompt's tokens that were read from the cache."""
CACHE_WRITE_NAMES = ("cache_creation_input_tokens", "cache_creation_tokens")
COST_FIELDS = {"cost_in_usd_ticks": 100}
"""Other fields that state a call's cost, each with the picodollars of its unit."""
CACHE_WRITE_PERCENT = 125
"""What a write to the cache costs, beside fresh input, where the seat has no price for it."""
HOUR_CACHE_WRITE_PERCENT = 200
"""The least that a write to the cache costs if it is kept for an hour."""
STANDARD_TIER, AUTO_TIER = "standard", "auto"
"""The usual service tier, and what a request asks for if it leaves the choice to the provider."""
_STANDARD_TIER_NAMES = ("default", "standard_only", "on_demand")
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
        """All of the prompt's tokens, cached or not."""
        return self.input + self.cache_read + self.cache_write


def loads(text: str) -> Any:
    """Return the value of JSON text, or None if it is not JSON."""
    try:
        return _loads(text)
    except (ValueError, RecursionError):
        return None


def table(value: Any) -> Mapping[str, Any]:
    """Return the value if it is a JSON object, and otherwise an empty one."""
    return value if isinstance(value, dict) else NOTHING


def count(usage: Mapping[str, Any], name: str) -> int | None:
    """Return a token count from a usage, or None if it is missing or absurd."""
    value = usage.get(name)
    return value if type(value) is int and 0 <= value < 10**9 else None


def service_tier(fields: Mapping[str, Any]) -> str | None:
    """Return the service tier that a request, a reply or its usage names. Anthropic's fast mode counts as one."""
    tier = "fast" if fields.get("speed") == "fast" else fields.get("service_tier")
    if not isinstance(tier, str):
        return None
    return STANDARD_TIER if tier in _STANDARD_TIER_NAMES else tier


def tool_call(name: Any, arguments: Any, id: Any) -> ToolCall:
    """Return a tool call, whose arguments are None unless they are a JSON object."""
    arguments = loads(arguments) if isinstance(arguments, str) else arguments
    return ToolCall(str(name), arguments if isinstance(arguments, dict) else None, str(id or ""))


def finished(
    text: str,
    calls: Sequence[ToolCall],
    finish: str,
    *,
    refused: bool = False,
    logprobs: Any = None,
    native: Any = None,
) -> Reply | str:
    """Return the model's reply, or `finish` itself if that is the cause of a provider's failure."""
    if finish not in ("ok", "cut_off", "refusal", "malformed"):
        return finish
    ending = finish == "cut_off", refused or finish == "refusal", finish == "malformed"
    return Reply(
        "" + text, calls, *ending, logprobs=logprobs if logprobs and isinstance(logprobs, list) else (), native=native
    )


def text_of(content: Any) -> str:
    """Return the text of a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if isinstance(table(part).get("text"), str))
    return content if isinstance(content, str) else ""


def spoken(role: Any, content: Any) -> Message:
    """Return a message that calls no tool. A developer's message is the system's."""
    return Message(role if role in ("user", "assistant") else "system", text_of(content))
