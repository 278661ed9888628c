"""Reused replies in the ledger. Each is a copy that cost nothing, whose detail names its origin under "reused"."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from equipoise.ledger.run import ATTEMPT_REPLY, REUSED, UNIT_ATTEMPT, UNIT_OUTCOME, Run
from equipoise.ledger.schema import attempts, outcomes, replies, units
from equipoise.units import ANSWERED_CAUSES


class UnitRequest(NamedTuple):
    """A unit, and what it asks."""

    unit: str
    seat: str
    draw: int
    request: str


class Origin(NamedTuple):
    """A reply that a run paid for. `run` is the run's id."""

    run: int
    unit: str
    number: int


class PaidAnswer(NamedTuple):
    call: UnitRequest
    origin: Origin
    dead: bool
    http_status: int | None
    body: bytes
    detail: str
    ended_at: float


_CALL = (units.c.unit, units.c.seat, units.c.draw, units.c.request)


def paid_answers(run: Run) -> Iterator[PaidAnswer]:
    """The run's answers and model failures, but for those that it reused. A unit's come in the order of sending."""
    reply = (replies.c[name] for name in ("number", "dead", "http_status", "body", "detail", "ended_at"))
    query = sa.select(*_CALL, *reply).select_from(units.join(attempts, UNIT_ATTEMPT).join(replies, ATTEMPT_REPLY))
    query = query.where(units.c.run == run.id, replies.c.cause.in_(ANSWERED_CAUSES), ~REUSED)
    for unit, seat, draw, request, number, *rest in run.ledger.rows(query.order_by(units.c.unit, attempts.c.number)):
        yield PaidAnswer(UnitRequest(unit, seat, draw, request), Origin(run.id, unit, number), *rest)


def unsent_calls(run: Run, stage: str) -> list[UnitRequest]:
    query = sa.select(*_CALL).select_from(units.outerjoin(outcomes, UNIT_OUTCOME).outerjoin(attempts, UNIT_ATTEMPT))
    query = query.where(units.c.run == run.id, units.c.stage == stage, units.c.request.is_not(None))
    return [
        UnitRequest(*row) for row in run.ledger.rows(query.where(outcomes.c.unit.is_(None), attempts.c.unit.is_(None)))
    ]


def reused_replies(run: Run) -> Iterator[dict[str, Any]]:
    """The detail of each, with its unit's stage, seat and arm."""
    query = sa.select(units.c.stage, units.c.seat, units.c.condition, replies.c.detail)
    query = query.select_from(units.join(attempts, UNIT_ATTEMPT).join(replies, ATTEMPT_REPLY))
    for stage, seat, code, detail in run.ledger.rows(query.where(units.c.run == run.id, REUSED)):
        yield {"stage": stage, "seat": seat, "arm": run.key[code], **json.loads(detail)}
