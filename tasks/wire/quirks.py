"""Preflight's checks of a seat's parameters against what its endpoint is known to refuse or to drop."""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any

from equipoise.design.adapter import Check
from equipoise.io.files import canonical
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.models import is_openai_reasoner, reasons_by_default
from equipoise.tasks.wire.requests import CAP_NAMES, output_cap
from equipoise.tasks.wire.schemas import schema_faults
from equipoise.tasks.wire.values import table

SAMPLING = ("temperature", "top_p", "top_k")
PENALTIES = ("frequency_penalty", "presence_penalty")
_USUAL = {*SAMPLING, *CAP_NAMES, "reasoning_tokens", "reasoning_effort", *PENALTIES}
_USUAL |= {"seed", "stop", "min_p", "min_tokens", "logprobs", "top_logprobs", "repetition_penalty", "repeat_penalty"}
ROOM_TO_REASON = 1024
_DEEPSEEK_ADDRESS = re.compile(r"https?://api\.deepseek\.com(/|$)")
_DEEPSEEK_THINKING_IGNORES = ("temperature", *PENALTIES)
_DEEPSEEK_EFFORTS = {"minimal": "low", "medium": "high", "xhigh": "high", "ultra": "max"}
_NO_REASONING = re.compile(r'effort":"none"|(thinking|think|enabled)":false|"type":"disabled"|budget":0\b')


def quirks(name: str, seat: Seat, params: Mapping[str, Any], *, requires_tool: bool, tools: int) -> Iterator[Check]:
    """Yield a NO-GO for what the endpoint refuses, and a warning for what it drops or the model may refuse."""
    wire = seat.wire
    seat = seat.model_copy(update={"model": str(params.get("model", seat.model))})
    refusals = [*wire.refusals(seat, params), *_refusals(seat, params)]
    if requires_tool and not wire.can_require_tool(seat, tools):
        refusals.append(
            "this endpoint does not honour a required tool. Use a JSON schema, a single tool or another seat."
        )
    for text in refusals:
        yield Check("parameters", False, f"seats.{name}: {text}")
    if wire.application:  # Its parameters are its own.
        return
    doubts = wire.tool_warnings(seat, required=requires_tool) if tools else ()
    for text in (*_drops(seat, params), *wire.warnings(seat, params), *doubts, *_tiny_cap(seat, params)):
        yield Check("parameters", False, f"seats.{name}: {text}", warning=True)


def heeded(seat: Seat, params: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the parameters as the seat's endpoint is known to read them, without those that it ignores."""
    ignored = seat.wire.server(seat).dropped
    if _DEEPSEEK_ADDRESS.match(seat.wire.base_url(seat)) and _deepseek_thinks(seat, params):
        ignored += _DEEPSEEK_THINKING_IGNORES
        effort = str(params.get("reasoning_effort", "high"))
        params = {**params, "reasoning_effort": _DEEPSEEK_EFFORTS.get(effort, effort)}
    return {name: value for name, value in params.items() if name not in ignored} if ignored else params


def _deepseek_thinks(seat: Seat, params: Mapping[str, Any]) -> bool:
    """Return whether DeepSeek would think about a request, as all but its old chat model do by default."""
    if mode := table(params.get("thinking")).get("type"):
        return bool(mode != "disabled")
    return params.get("reasoning_effort") != "none" and params.get("model", seat.model) != "deepseek-chat"


def schema_checks(name: str, seat: Seat, schema: Mapping[str, Any]) -> Iterator[Check]:
    """Yield a NO-GO where the endpoint is known to refuse a JSON schema, and a warning where it may."""
    rules, enforced = seat.wire.schema_rules(seat)
    verb = "refuses" if enforced else "may refuse"
    for fault in islice(schema_faults(schema, rules), 5):
        yield Check("JSON schema", False, f"seats.{name} {verb} it: {fault}", warning=not enforced)


def may_refuse(seat: Seat, params: Mapping[str, Any], keys: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each of `keys` that is set. Lists of models go stale, so a name justifies no NO-GO."""
    for key in sorted(params.keys() & keys):
        yield f'by its name, {seat.model} may refuse "{key}". Try a pilot, or take it out.'


def openai_doubts(seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
    """Yield a warning for each sampling setting that an OpenAI model may refuse while it reasons."""
    effort = params.get("reasoning_effort", table(params.get("reasoning")).get("effort"))
    if is_openai_reasoner(seat.model) and effort != "none":
        logprobs = "logprobs" if "logprobs" in params else "top_logprobs"
        yield from may_refuse(seat, params, ["top_p", logprobs, *["temperature"] * (params.get("temperature") != 1)])


def llama_cpp_doubts(seat: Seat, fault: str) -> Iterator[str]:
    """Yield a warning of a fault of llama.cpp if it may serve the seat, as it may at any plain HTTP address."""
    plain = seat.wire.base_url(seat).startswith("http://") and not (seat.server or seat.simulated or seat.base_url_env)
    if plain or seat.server == "llama.cpp":
        yield f'in this format, llama.cpp {fault}. If it serves this seat, use api = "openai-chat".'


def _tiny_cap(seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
    """Yield a warning if reasoning is likely to use up the output cap."""
    cap, settings = output_cap(params), canonical(dict(params))
    if cap is None or cap >= ROOM_TO_REASON or "reasoning_tokens" in params or _NO_REASONING.search(settings):
        return
    if params.keys() & {"reasoning_effort", "reasoning", "thinking"} or reasons_by_default(seat.model):
        yield (
            f"{seat.model} seems to reason before it answers, and its reasoning counts against the cap of {cap:,} "
            f'tokens. Its replies may be cut off. Raise "max_tokens" to {ROOM_TO_REASON:,} or more, or try a pilot.'
        )


def _refusals(seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
    """Yield why the seat's server is known to refuse these parameters."""
    server, cap, budget = seat.wire.server(seat), output_cap(params), params.get("reasoning_tokens")
    for key in sorted(params.keys() & server.refused):
        yield f'{server.name} is known to refuse "{key}". Take it out.'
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
    """Yield a warning for each parameter that is probably misspelt, or that the endpoint ignores."""
    for key in sorted(params.keys() - _USUAL):
        for near in get_close_matches(key, _USUAL, n=1, cutoff=0.85):
            yield f'"{key}" goes out as it is, and some servers ignore what they do not know. Did you mean "{near}"?'
    server = seat.wire.server(seat)
    for key in params.keys() & server.dropped:
        yield f'{server.name} silently drops "{key}".'
    is_deepseek = _DEEPSEEK_ADDRESS.match(seat.wire.base_url(seat)) or seat.model.startswith("deepseek-")
    if is_deepseek and _deepseek_thinks(seat, params):
        for key in sorted(params.keys() & _DEEPSEEK_THINKING_IGNORES):
            yield f'DeepSeek ignores "{key}" while it thinks. Set thinking = {{ type = "disabled" }}, or take it out.'
