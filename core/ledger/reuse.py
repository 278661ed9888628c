"""Reused replies in the ledger. Each is a copy that cost nothing, whose detail names its origin under "reused"."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from equipoise.ledger.database import Ledger
from equipoise.ledger.run import (
    ATTEMPT_REPLY,
    ATTEMPTS_OF_UNITS,
    CALL_ATTEMPT,
    REUSED,
    UNIT_CALL,
    UNIT_OUTCOME,
    Run,
    list_runs,
)
from equipoise.ledger.schema import attempts, blobs, calls, outcomes, replies, units
from equipoise.units.rows import ANSWERED_CAUSES


class UnitRequest(NamedTuple):
    """A unit, and a request that it makes."""

    unit: str
    seat: str
    draw: int
    request: str


class Origin(NamedTuple):
    """A reply that a run paid for. `run` is the run's id."""

    run: int
    call: str
    number: int
    unit: str
    item: str
    opening: str | None
    """The digest of its unit's first request."""


class Place(NamedTuple):
    """What reuse must know of a unit that is still owed."""

    item: str
    draw: int
    opening: str | None


class PaidAnswer(NamedTuple):
    """A reply that an earlier run paid for, and the request that it answers."""

    asked: UnitRequest
    origin: Origin
    dead: bool
    http_status: int | None
    body: bytes
    request_body: bytes
    api: str | None


class OpeningRequests(NamedTuple):
    """What a stage asks first, and what its run has reused so far."""

    places: dict[str, Place]
    unsent: list[UnitRequest]
    taken: set[tuple[int, str]]
    """The run's id and the call of each origin that already serves."""


_REPLY = sa.select(*replies.c["http_status", "body", "detail", "ended_at"]).where(
    *(replies.c[name] == sa.bindparam(name) for name in ("run", "call", "number"))
)


def reusable_runs(ledger: Ledger, study: str) -> list[Run]:
    """Return a study's runs and baselines that made calls, in the order of storing. Pilots are not among them."""
    runs = [*list_runs(ledger, study), *list_runs(ledger, study, "baseline")]
    return sorted((run for run in runs if run.has_calls), key=lambda run: run.id)


def paid_answers(run: Run) -> Iterator[PaidAnswer]:
    """Yield the run's answers and model failures, but for those that it reused, in the order of sending."""
    query = sa.select(units.c.unit, calls.c.seat, units.c.draw, calls.c.request, calls.c.call, attempts.c.number)
    query = query.add_columns(units.c.item, *replies.c["dead", "http_status", "body"], blobs.c.content, calls.c.api)
    query = query.add_columns(units.c.request.label("opening"))
    query = query.select_from(ATTEMPTS_OF_UNITS.join(blobs, blobs.c.digest == calls.c.request))
    query = query.where(calls.c.run == run.id, ~calls.c.shared, replies.c.cause.in_(ANSWERED_CAUSES), ~REUSED)
    for row in run.ledger.rows(query.order_by(calls.c.unit, calls.c.call, attempts.c.number)):
        origin = Origin(run.id, row.call, row.number, row.unit, row.item, row.opening)
        yield PaidAnswer(UnitRequest(*row[:4]), origin, row.dead, row.http_status, row.body, row.content, row.api)


def reply_of(ledger: Ledger, origin: Origin) -> tuple[int | None, bytes, float | None, float]:
    """Return a paid reply's HTTP status, its body, its latency, and when it arrived."""
    [(status, body, detail, ended_at)] = ledger.rows(_REPLY, run=origin.run, call=origin.call, number=origin.number)
    return status, bytes(body), json.loads(detail).get("latency_s"), ended_at


def opening_requests(run: Run, stage: str) -> OpeningRequests:
    """Return a stage's first requests in one query, so that workers that read at different times still agree."""
    tables = units.outerjoin(outcomes, UNIT_OUTCOME).outerjoin(calls, UNIT_CALL)
    tables = tables.outerjoin(attempts, CALL_ATTEMPT).outerjoin(replies, ATTEMPT_REPLY)
    query = sa.select(*units.c["unit", "seat", "draw", "request", "item", "stage"], outcomes.c.outcome)
    query = query.add_columns(attempts.c.source, replies.c.detail).select_from(tables)
    found = OpeningRequests({}, [], set())
    for row in run.ledger.rows(query.where(units.c.run == run.id)):
        if row.source == "reused":
            origin = json.loads(row.detail)["reused"]
            found.taken.add((origin["run_id"], origin_call(origin)))
        if row.stage == stage and row.outcome is None:
            found.places[row.unit] = Place(row.item, row.draw, row.request)
            if row.request and row.source is None:
                found.unsent.append(UnitRequest(*row[:4]))
    return found


def origin_call(origin: Mapping[str, Any]) -> str:
    """Return the call that a stored origin names. Ledger format 1 named the unit alone, which was its one call."""
    return str(origin.get("call", origin["unit"]))


def reused_replies(run: Run) -> Iterator[dict[str, Any]]:
    """Yield the detail of each reused reply, with its call's stage, seat and arm."""
    query = sa.select(units.c.stage, calls.c.seat, units.c.condition, replies.c.detail).select_from(ATTEMPTS_OF_UNITS)
    for stage, seat, code, detail in run.ledger.rows(query.where(calls.c.run == run.id, ~calls.c.shared, REUSED)):
        yield {"stage": stage, "seat": seat, "arm": run.key[code], **json.loads(detail)}


def reused_units(run: Run) -> set[str]:
    """Return the units of which any reply was reused."""
    query = sa.select(calls.c.unit).join(attempts, CALL_ATTEMPT).where(calls.c.run == run.id, REUSED)
    return {unit for (unit,) in run.ledger.rows(query)}
