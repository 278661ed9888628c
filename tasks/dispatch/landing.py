"""What becomes of a unit, given what came back."""

import json
from collections.abc import Mapping
from typing import Any

from equipoise.adapter import Stage
from equipoise.files import sha256
from equipoise.ledger.journal import MOST_ATTEMPTS, Claim, OutcomeRow, Owed, ReplyRow
from equipoise.tasks.render.units import mismatch
from equipoise.tasks.score.reading import harness_error, read_reply
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.replies import ParsedReply
from equipoise.units import Outcome

EXCERPT = 300


def excerpt(text: str) -> str:
    """One printable line, safe for a terminal and a log."""
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in " ".join(text.split())[:EXCERPT])


def landing_of(
    stage: Stage,
    owed: Owed,
    claim: Claim,
    response: ParsedReply,
    *,
    kind: Kind,
    cost: int | None,
    retry_model_failures: bool,
    expected: Mapping[str, Any],
) -> ReplyRow:
    """`expected` holds the request's fields that the unit's arm defines."""
    detail: dict[str, Any] = dict(response.served or {})
    if response.usage:
        detail["usage"] = response.usage
    if response.latency_s is not None:
        detail["latency_s"] = response.latency_s
    counts = kind in (Kind.ANSWERED, Kind.PROVIDER, Kind.UNSERVABLE)
    charged = cost if cost is not None else claim.reserved if counts else 0
    cause, message, ending = response.cause, response.message, None
    dead = counts and response.reply is None
    route = {"route": detail["route"]} if "route" in detail else {}
    if response.reply is not None:
        # Proof of treatment: the settings are read back from the bytes that went out.
        fault = mismatch(expected, json.loads(owed.body)) if expected else None
        fault = fault or (None if sha256(owed.body) == claim.request else "its request is not the one that was frozen")
        reading = (
            harness_error(f"not made as its arm says: {fault}")
            if fault
            else read_reply(stage, owed.unit, response.reply)
        )
        cause = reading.cause
        if reading.outcome is Outcome.FAILED and retry_model_failures:
            dead, message = True, f"{reading.record['reason']}: {response.reply.text}"
        else:
            ending = OutcomeRow(owed.id, reading.outcome, claim.number, reading.score, reading.record | route)
    if dead or not counts:
        detail["excerpt"] = excerpt(message)
    if dead and (kind is Kind.UNSERVABLE or claim.attempt == MOST_ATTEMPTS):
        ending = OutcomeRow(
            owed.id,
            Outcome.DROPPED,
            claim.number,
            record={"reason": f"{cause}: {detail['excerpt']}", **route},
        )
    return ReplyRow(claim, cause, counts, dead, charged, response.status, response.body, detail, ending)
