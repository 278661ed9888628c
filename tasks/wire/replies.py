"""Reads the bytes of a reply. The body says more than the status, so it is read first."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from equipoise.rulebooks import Billing, Rulebook
from equipoise.tasks.wire.failures import KINDS, Kind, retry_after
from equipoise.tasks.wire.format import WireFormat
from equipoise.tasks.wire.values import Usage, finished, loads, table
from equipoise.units import NOTHING, Reply


class RawReply(NamedTuple):
    """What arrived, as far as it came."""

    status: int | None
    headers: Mapping[str, str]
    body: bytes
    fault: tuple[str, str] | None = None
    """The cause that cut it short, and a message."""
    latency_s: float | None = None


class ParsedReply(NamedTuple):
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
    billing: Billing = Billing()
    latency_s: float | None = None

    @property
    def kind(self) -> Kind:
        return KINDS[self.cause]


def parse(wire: WireFormat, raw: RawReply, rules: Rulebook) -> ParsedReply:
    status, headers, body, fault, latency_s = raw
    if fault:
        return ParsedReply(fault[0], status, body, message=fault[1])
    data = loads(body.removeprefix(BOM_UTF8).decode("utf-8", "replace"))
    data = data[0] if isinstance(data, list) and data else data  # Gemini wraps its errors in a list.
    known = data if isinstance(data, dict) else {}
    error, wait, said = _error(known), None, None
    if error is not None or not 200 <= (status or 0) < 300:
        error = data if error is None else error
        wait = retry_after(headers, error)
        cause = rules.classify(error, status or 0, wait is not None)
        said = finished("", (), cause)
    elif headers.get("x-openrouter-cache-status", "").upper() == "HIT":
        said = "cached_reply"
    try:
        said = said or wire.parse(known, rules)
    except (AttributeError, LookupError, TypeError):
        said = "bad_body" if body.strip() else "blank_body"
    billed = table(known.get("usage"))
    bill = wire.bill(billed, rules.billing), billed, _served(known)
    if isinstance(said, str):
        message = table(error).get("message") or body[:2000].decode("utf-8", "replace")
        if "location" in headers and 300 <= (status or 0) < 400:
            message = f"it redirects to {headers['location'].partition('?')[0]}"  # A query may hold a key.
        unbilled = not billed and rules.billing.unbilled(error, status or 0)
        return ParsedReply(said, status, body, None, *bill, wait, str(message), unbilled, rules.billing)
    text = rules.visible(said.text)
    reply = said if text == said.text else replace(said, text=text)
    return ParsedReply("ok", status, body, reply, *bill, billing=rules.billing, latency_s=latency_s)


def _error(data: Mapping[str, Any]) -> Any:
    choices = data.get("choices")
    choice = table(choices[0]) if isinstance(choices, list) and choices else NOTHING
    if error := data.get("error") or choice.get("error"):
        return error
    if data.get("object") == "error" or data.get("status") in ("failed", "cancelled"):
        return {key: data.get(key) for key in ("message", "type", "code")}
    return {"message": "the reply ended in an error"} if choice.get("finish_reason") == "error" else None


def _served(data: Mapping[str, Any]) -> dict[str, str]:
    endpoints = table(table(data.get("openrouter_metadata")).get("endpoints")).get("available")
    chosen = [one for one in endpoints if table(one).get("selected")] if isinstance(endpoints, list) else []
    route = data.get("provider") or (chosen[0].get("provider") if chosen else None)
    found = {"model": data.get("model"), "route": route, "fingerprint": data.get("system_fingerprint")}
    return {name: value[:200] for name, value in found.items() if isinstance(value, str)}
