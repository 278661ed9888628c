"""Preflight's checks of a seat's parameters against what its endpoint is known to refuse or to drop."""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from equipoise.adapter import Check
from equipoise.spec import Seat
from equipoise.tasks.wire.requests import CAP_NAMES, output_cap

SAMPLING = ("temperature", "top_p", "top_k")
PENALTIES = ("frequency_penalty", "presence_penalty")
_USUAL = {*SAMPLING, *CAP_NAMES, "reasoning_tokens", "reasoning_effort", *PENALTIES}
_USUAL |= {"seed", "stop", "min_p", "min_tokens", "logprobs", "top_logprobs", "repetition_penalty", "repeat_penalty"}


def quirks(name: str, seat: Seat, params: Mapping[str, Any], *, requires_tool: bool, tools: int) -> Iterator[Check]:
    """A refused parameter is a NO-GO, and a dropped one a warning."""
    wire = seat.wire
    refusals = [*wire.refusals(seat, params), *_refusals(seat, params)]
    if requires_tool and not wire.can_require_tool(seat, tools):
        refusals.append(
            "this endpoint does not honour a required tool. Use a JSON schema, a single tool or another seat."
        )
    for text in refusals:
        yield Check("parameters", False, f"seats.{name}: {text}")
    for text in (*_drops(seat, params), *wire.warnings(seat, params)):
        yield Check("parameters", False, f"seats.{name}: {text}", warning=True)


def refuses(seat: Seat, params: Mapping[str, Any], keys: Iterable[str]) -> Iterator[str]:
    for key in sorted(params.keys() & keys):
        yield f'{seat.wire.server(seat).name} is known to refuse "{key}" for {seat.model}. Take it out.'


def gpt_5_refusals(seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
    if re.match(r"gpt-5(-|$|\.[124])", seat.model) and params.get("reasoning_effort") != "none":
        yield from refuses(seat, params, ["top_p", "logprobs", *["temperature"] * (params.get("temperature") != 1)])


def _refusals(seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
    server, cap, budget = seat.wire.server(seat), output_cap(params), params.get("reasoning_tokens")
    yield from refuses(seat, params, server.refused)
    if cap is None and params.keys() & CAP_NAMES:
        yield '"max_tokens" must be set to a whole number above 0.'
    if isinstance(budget, int) and budget >= (cap or 2**31):
        yield '"reasoning_tokens" must be under "max_tokens".'
    if server.one_reasoning_setting and budget is not None and "reasoning_effort" in params:
        yield f'{server.name} takes "reasoning_tokens" or "reasoning_effort", not both. Take one out.'
    highest, temperature = server.highest_temperature, params.get("temperature", 0)
    if highest and not (isinstance(temperature, int | float) and 0 <= temperature <= highest):
        yield f'{server.name} takes a "temperature" from 0 to {highest}.'


def _drops(seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
    for key in sorted(params.keys() - _USUAL):
        for near in get_close_matches(key, _USUAL, n=1, cutoff=0.85):
            yield f'"{key}" goes out as it is, and some servers ignore what they do not know. Did you mean "{near}"?'
    server = seat.wire.server(seat)
    for key in params.keys() & server.dropped:
        yield f'{server.name} silently drops "{key}".'
