"""Builds the bytes of a request."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlencode

from equipoise.results.records import Json
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.format import Server, WireFormat
from equipoise.units.messages import Prompt, Tool

CAP_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
PROMPT_FIELDS = ("messages", "system", "input")
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=dict).encode


class Request(NamedTuple):
    """An HTTP request, without its key."""

    url: str
    headers: Mapping[str, str]
    body: bytes
    method: str | None = None
    """By default it is POST with a body, and GET without."""


def output_cap(params: Mapping[str, Any]) -> int | None:
    """Return the most output tokens that a call can be billed for: its largest cap, for each of its `n` replies."""
    caps, replies = [params[name] for name in CAP_NAMES if name in params], params.get("n", 1)
    for count in (*caps, replies):
        if type(count) is not int or count <= 0:
            return None
    most = int(max(caps, default=0) * replies)
    return most if 0 < most < 2**31 else None


def addressed(seat: Seat, body: bytes) -> Request:
    """Return the request that posts a body to the seat."""
    wire = seat.wire
    headers = {"content-type": "application/json", **wire.headers, **seat.headers}
    return Request(with_query(wire.base_url(seat) + wire.path, seat), headers, body)


def with_query(url: str, seat: Seat) -> str:
    """Return an address with the seat's query added."""
    return f"{url}?{urlencode(seat.query)}" if seat.query else url


def build_body(seat: Seat, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    """Return the bytes of the request for a prompt."""
    model = {} if seat.wire.application else {"model": seat.model}
    body = {**model, **merge(seat.wire.build(seat, prompt), settings(seat, params))}
    for name, value in seat.wire.implied_fields(seat, params).items():
        body.setdefault(name, value)
    return encode_body(body)


def encode_body(body: object) -> bytes:
    """Return the bytes of a request's fields."""
    # A lone surrogate, which an earlier reply can hold, becomes its JSON escape.
    return _dumps(body).encode("utf-8", "backslashreplace")


def with_storing_off(seat: Seat, body: bytes) -> bytes:
    """Return a stored request as it is built today, if it lacks only `store`, which cannot alter an answer."""
    if "store" not in seat.wire.implied_fields(seat, {}) or "store" in json.loads(body):
        return body
    return body.removesuffix(b"}") + b',"store":false}'


def merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Return one table laid over another, with the tables inside them merged too."""
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def settings(seat: Seat, params: Mapping[str, Any]) -> Json:
    """Return a study's parameters under the names that the seat's endpoint knows."""
    return _translated(seat.wire, seat.wire.server(seat), _dumps(params))


@lru_cache(maxsize=1024)
def _translated(wire: WireFormat, server: Server, spelled: str) -> Json:
    """Return a study's parameters, given as JSON, under the names that the server uses."""
    params = json.loads(spelled)
    fields: Json = {}
    for name, value in sorted(params.items()):
        if name in CAP_NAMES and (server.cap or name == "max_output_tokens"):
            name = server.cap or "max_tokens"
        for step in reversed(server.renamed[name].split(".") if name in server.renamed else [name]):
            value = {step: value}
        fields = merge(fields, value)
    return wire.translate(fields, params)


def messages_of(prompt: Prompt) -> list[Json]:
    """Return a prompt's messages as JSON."""
    return [{"role": message.role, "content": message.content} for message in prompt.messages]


def function_of(tool: Tool, schema_key: str = "parameters") -> Json:
    """Return a tool's definition as JSON."""
    return {"name": tool.name, "description": tool.description, schema_key: tool.parameters}


def forced_tool(body: Mapping[str, Any]) -> str | None:
    """Return the one tool that a request in any of the formats obliges the model to call."""
    choice = body.get("tool_choice")
    if choice in ("required", {"type": "any"}) and len(body.get("tools", ())) == 1:
        choice = body["tools"][0]
    return choice.get("function", choice).get("name") if isinstance(choice, dict) else None
