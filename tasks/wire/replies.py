"""Reads the bytes of a reply. The body says more than the status, so it is read first."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from equipoise.scoring.reading.reasoning import visible
from equipoise.tasks.wire.causes import error_cause, is_unbilled
from equipoise.tasks.wire.failures import KINDS, Kind, retry_after
from equipoise.tasks.wire.format import WireFormat
from equipoise.tasks.wire.values import Usage, finished, loads, service_tier, table
from equipoise.units.messages import NOTHING, Reply


class RawReply(NamedTuple):
    """An HTTP reply, or as much of it as arrived."""

    status: int | None
    headers: Mapping[str, str]
    body: bytes
    fault: tuple[str, str] | None = None
    """If the reply did not arrive whole: the cause's code, and a message."""
    latency_s: float | None = None


class ParsedReply(NamedTuple):
    """What a reply says: the model's answer or the cause of a failure, and what the call used."""

    cause: str
    status: int | None = None
    body: bytes = b""
    reply: Reply | None = None
    usage: Usage | None = None
    billed: Mapping[str, Any] = NOTHING
    """The provider's own table of usage."""
    served: Mapping[str, str] = NOTHING
    """The model, route and fingerprint, as far as the reply gives them."""
    wait_s: float | None = None
    message: str = ""
    unbilled: bool = False
    """The provider refused the request before a model ran, and gave no usage."""
    latency_s: float | None = None
    tier: str | None = None
    """The service tier that served the call, if the reply names it."""

    @property
    def kind(self) -> Kind:
        """The class of the cause, which decides whether the call is retried."""
        return KINDS[self.cause]


def parse(wire: WireFormat, raw: RawReply) -> ParsedReply:
    """Read a reply in a wire format. No bytes make it raise."""
    status, headers, body, fault, latency_s = raw
    if fault:
        return ParsedReply(fault[0], status, body, message=fault[1])
    data = loads(body.removeprefix(BOM_UTF8).decode("utf-8", "replace"))
    data = data[0] if isinstance(data, list) and data else data  # Gemini wraps its errors in a list.
    known = data if isinstance(data, dict) else {}
    error, wait, reply_or_cause = _error(known), None, None
    if error is not None or not 200 <= (status or 0) < 300:
        error = data if error is None else error
        wait = retry_after(headers, error)
        cause = error_cause(error, status or 0, wait is not None)
        reply_or_cause = finished("", (), cause)
    elif headers.get("x-openrouter-cache-status", "").upper() == "HIT":
        reply_or_cause = "cached_reply"
    try:
        reply_or_cause = reply_or_cause or wire.parse(known)
    except (AttributeError, LookupError, TypeError):
        reply_or_cause = "bad_body" if body.strip() else "blank_body"
    billed = table(known.get("usage"))
    bill = wire.bill(billed), billed, _served(known)
    tier = service_tier(billed) or service_tier(known)
    if isinstance(reply_or_cause, str):
        message = table(error).get("message") or body[:2000].decode("utf-8", "replace")
        if "location" in headers and 300 <= (status or 0) < 400:
            message = f"it redirects to {headers['location'].partition('?')[0]}"  # A query may hold a key.
        unbilled = not billed and is_unbilled(error, status or 0)
        return ParsedReply(reply_or_cause, status, body, None, *bill, wait, str(message), unbilled, tier=tier)
    text = visible(reply_or_cause.text)
    reply = reply_or_cause if text == reply_or_cause.text else replace(reply_or_cause, text=text)
    return ParsedReply("ok", status, body, reply, *bill, latency_s=latency_s, tier=tier)


def _error(data: Mapping[str, Any]) -> Any:
    """Return the error that a reply's JSON holds, wherever its provider puts it, or None."""
    choices = data.get("choices")
    choice = table(choices[0]) if isinstance(choices, list) and choices else NOTHING
    if error := data.get("error") or choice.get("error"):
        return error
    if data.get("object") == "error" or data.get("status") in ("failed", "cancelled"):
        return {key: data.get(key) for key in ("message", "type", "code")}
    return {"message": "the reply ended in an error"} if choice.get("finish_reason") == "error" else None


def _served(data: Mapping[str, Any]) -> dict[str, str]:
    """Return the model, route and fingerprint that a reply names."""
    endpoints = table(table(data.get("openrouter_metadata")).get("endpoints")).get("available")
    chosen = [entry for entry in endpoints if table(entry).get("selected")] if isinstance(endpoints, list) else []
    route = data.get("provider") or (chosen[0].get("provider") if chosen else None)
    served = {"model": data.get("model"), "route": route, "fingerprint": data.get("system_fingerprint")}
    return {name: value[:200] for name, value in served.items() if isinstance(value, str)}
