"""Checks a request from a user's program, and makes of it the request that goes to a seat."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from equipoise.spec.seats import Seat
from equipoise.tasks.dispatch.proxy.bounds import Unbounded, request_bound
from equipoise.tasks.wire.format import ProxiedFormat
from equipoise.tasks.wire.requests import CAP_NAMES, encode_body, merge, output_cap, settings

MOST_REQUEST_BYTES = 32_000_000


class Refusal(Exception):
    """A request that the proxy does not pass on."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class InnerRequest(NamedTuple):
    """A request that a user's program sent to the proxy."""

    seat: str
    api: str | None
    """The API that it speaks, if that is not the seat's own."""
    body: bytes
    prompt_bound: int
    output_cap: int | None
    asked: Mapping[str, Any]
    """The request as the program sent it."""


def inner_request(content: bytes, wire: ProxiedFormat, seats: Mapping[str, Seat], named: str | None) -> InnerRequest:
    """Return the request to send. `named` is the seat that the address names, if it names one."""
    asked = _json_object(content)
    name = _seat_for(asked.get("model"), wire, seats, named)
    api = None if seats[name].wire.path == wire.path else wire.name
    seat = seats[name].speaking(api)
    if not isinstance(asked.get(wire.prompt_field), list | str):
        raise Refusal(400, f'The request needs "{wire.prompt_field}".')
    given = {key: value for key, value in asked.items() if key not in ("model", "stream", "stream_options")}
    given = {key: value for key, value in given.items() if value is not None or key not in CAP_NAMES}
    has_cap = any(key in given for key in CAP_NAMES)
    defaults = {key: value for key, value in seat.params.items() if not (has_cap and key in CAP_NAMES)}
    fields = {"model": seat.model, **merge(settings(seat, defaults), given)}
    if has_cap and output_cap(fields) is None:
        raise Refusal(400, 'The cap on output tokens, and "n", must be whole numbers above 0.')
    body = encode_body(fields)
    try:
        bound = request_bound(asked, wire, seat.model, body)
    except Unbounded as unbounded:
        if not seat.wire.local:
            raise Refusal(400, str(unbounded)) from None
        bound = len(body)  # A local model costs nothing.
    return InnerRequest(name, api, body, bound, output_cap(fields), asked)


def _json_object(content: bytes) -> dict[str, Any]:
    """Return a request's JSON object, and refuse any other body with HTTP 400."""
    try:
        asked = json.loads(content)
        encode_body(asked)  # JSON has no NaN, though Python reads it.
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The request is not valid JSON ({str(error)[:200]}).") from None
    if not isinstance(asked, dict):
        raise Refusal(400, "The request must be a JSON object.")
    return asked


def _seat_for(model: object, wire: ProxiedFormat, seats: Mapping[str, Seat], named: str | None) -> str:
    """Return the seat that a program's request names by its address or model, or refuse with 404."""
    if named and named in seats and (model in (None, named, seats[named].model) or seats[named].wire.local):
        return named
    fitting = [name for name, seat in seats.items() if model in (seat.model, name) and named is None]
    if not fitting:
        models = ", ".join(sorted({seat.model for seat in seats.values()}))
        raise Refusal(404, f'The model "{str(model)[:100]}" is not among the seats that this program uses: {models}.')
    return min(fitting, key=lambda name: (name != model, seats[name].wire.path != wire.path))
