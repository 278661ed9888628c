"""The stored calls of a run's units, for reading them again."""

import json
from collections.abc import Collection, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from equipoise.ledger.calls import Attempt, ReplyRow
from equipoise.ledger.run import ATTEMPT_REPLY, ATTEMPTS_OF_UNITS, CALL_ATTEMPT, UNIT_CALL, UNIT_OUTCOME, Run
from equipoise.ledger.schema import attempts, calls, outcomes, replies, units


class PastCall(NamedTuple):
    """A call of a unit's episode, with the result of each attempt that counts."""

    step: int
    purpose: str
    seat: str
    request: str
    results: list[ReplyRow]


def calls_by_unit(run: Run, stage: str) -> Iterator[tuple[str, list[PastCall]]]:
    """Yield each unit of a stage that made a call, with the calls of its episode in order."""
    tables = units.join(calls, UNIT_CALL).outerjoin(outcomes, UNIT_OUTCOME)
    tables = tables.outerjoin(attempts, CALL_ATTEMPT).outerjoin(replies, ATTEMPT_REPLY)
    query = sa.select(calls, outcomes.c.record, *attempts.c["number", "attempt", "reserved", "source"])
    query = query.add_columns(*replies.c["cause", "counts", "dead", "charged", "http_status", "body", "detail"])
    query = query.select_from(tables).where(units.c.run == run.id, units.c.stage == stage)
    ordered = run.ledger.rows(query.order_by(units.c.unit, calls.c.call, attempts.c.number))
    for unit, rows in groupby(ordered, attrgetter("unit")):
        made: dict[str, PastCall] = {}
        for row in rows:
            call = made.setdefault(row.call, PastCall(row.step, row.purpose, row.seat, row.request, []))
            if row.counts:
                attempt = Attempt(row.call, row.number, row.attempt, row.request, row.reserved, row.source)
                facts = row.cause, True, row.dead, row.charged, row.http_status, bytes(row.body)
                call.results.append(ReplyRow(attempt, *facts, json.loads(row.detail)))
        used = json.loads(row.record or "{}").get("calls")
        yield unit, [made[id] for id in used] if used else sorted(made.values(), key=attrgetter("step"))


def borrowed_costs(run: Run, arms: Collection[str]) -> Iterator[int | None]:
    """Yield the picodollars of each call that these arms share with another arm, which paid for it."""
    query = sa.select(calls.c.call, calls.c.shared, units.c.condition, replies.c.charged).select_from(ATTEMPTS_OF_UNITS)
    rows = list(run.ledger.rows(query.where(calls.c.run == run.id, replies.c.counts)))
    borrowed = {row.call for row in rows if row.shared and run.key[row.condition] in arms}
    for row in rows:
        if row.call in borrowed and not row.shared and run.key[row.condition] not in arms:
            yield row.charged
