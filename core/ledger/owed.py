"""What a stage still owes: its units with no outcome, and the calls that they have made so far."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from equipoise.ledger.calls import Attempt, Call, CallOfUnit, OwedUnit, ReplyRow
from equipoise.ledger.journal import Entries, commit
from equipoise.ledger.run import ATTEMPT_REPLY, CALL_ATTEMPT, UNIT_CALL, UNIT_OUTCOME, Run
from equipoise.ledger.schema import attempts, blobs, calls, outcomes, replies, units
from equipoise.units.rows import Unit

OnDead = Callable[[OwedUnit, Call, ReplyRow], None]


@dataclass(frozen=True)
class OpenSlice:
    """A slice that still has units with no outcome."""

    number: int
    seats: tuple[str, ...]
    owed: int


def _pending(run: object, stage: object, *columns: Any) -> sa.Select[Any]:
    """Return the query for a stage's units that have no outcome yet."""
    query = sa.select(*columns).select_from(units.outerjoin(outcomes, UNIT_OUTCOME))
    return query.where(units.c.run == run, units.c.stage == stage, outcomes.c.unit.is_(None))


# Built once, since a small stage asks these for each of its calls.
_RUN, _STAGE, _SLICE, _BLOCK = (
    sa.bindparam(name, type_=units.c[name].type) for name in ("run", "stage", "slice", "block")
)
_OWED = (
    _pending(_RUN, _STAGE, *units.c["unit", "item", "condition", "seat", "draw", "variant", "stratum", "data"])
    .add_columns(*units.c["block", "request", "prompt_bound", "output_cap", "position"], blobs.c.content)
    .outerjoin(blobs, blobs.c.digest == units.c.request)
)
_OWED_BY_SLICE = _OWED.where(units.c.slice == _SLICE)
_REST_OF_BLOCK = _OWED.outerjoin(calls, UNIT_CALL).where(
    units.c.block == _BLOCK, units.c.slice > _SLICE, calls.c.call.is_(None)
)
_CALLS_OF_SLICE = (
    sa.select(calls, units.c.condition, *attempts.c["number", "attempt", "reserved", "source"])
    .add_columns(*replies.c["cause", "counts", "dead", "charged", "http_status", "detail"])
    .select_from(units.join(calls, UNIT_CALL).outerjoin(attempts, CALL_ATTEMPT).outerjoin(replies, ATTEMPT_REPLY))
    .where(units.c.run == _RUN, units.c.stage == _STAGE, units.c.slice == _SLICE)
)
_REPLY_BODY = sa.select(replies.c.body).where(
    *(replies.c[name] == sa.bindparam(name) for name in ("run", "call", "number"))
)
_EXCHANGES = (
    sa.select(attempts.c.call, attempts.c.number, blobs.c.content, replies.c.body)
    .select_from(attempts.join(replies, ATTEMPT_REPLY).join(blobs, blobs.c.digest == attempts.c.request))
    .where(attempts.c.run == _RUN, attempts.c.call.in_(sa.bindparam("calls", expanding=True)))
)
EXCHANGES_AT_ONCE = 25


def open_slices(run: Run, stage: str) -> list[OpenSlice]:
    """Return the slices that still owe units, each with the seats that its blocks use."""
    query = _pending(run.id, stage, units.c.slice, sa.func.count()).group_by(units.c.slice).order_by(units.c.slice)
    blocks = sa.select(units.c.slice, units.c.stratum, units.c.seat).where(
        units.c.run == run.id, units.c.stage == stage
    )
    places = list(run.ledger.rows(blocks.distinct()))
    seats: dict[str, set[str]] = defaultdict(set)
    for _, stratum, seat in places:
        seats[stratum].add(seat)
    lanes = {number: tuple(sorted(seats[stratum])) for number, stratum, _ in places}
    return [OpenSlice(number, lanes[number], count) for number, count in run.ledger.rows(query)]


def pending_by_seat(run: Run, stage: str) -> dict[str, tuple[int, int, int | None]]:
    """Return for each seat the units owed, and the largest prompt bound and output cap among them."""
    most = (sa.func.max(units.c.prompt_bound), sa.func.max(units.c.output_cap))
    query = _pending(run.id, stage, units.c.seat, sa.func.count(), *most).group_by(units.c.seat)
    return {seat: (count, prompt or 0, cap) for seat, count, prompt, cap in run.ledger.rows(query)}


def rest_of_block(run: Run, stage: str, block: int, after_slice: int) -> list[Call]:
    """Return the opening call of each unstarted unit of a block that later slices hold."""
    rows = run.ledger.rows(_REST_OF_BLOCK, run=run.id, stage=stage, block=block, slice=after_slice)
    return [_owed_unit(run, row, judge=False).opening for row in rows]


def reply_body(run: Run, attempt: Attempt) -> bytes:
    [(body,)] = run.ledger.rows(_REPLY_BODY, run=run.id, call=attempt.call, number=attempt.number)
    return bytes(body)


def exchanges(run: Run, answered: Sequence[Attempt]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the request and the reply of each attempt. Few are held at once, since an agent's requests grow long."""
    for start in range(0, len(answered), EXCHANGES_AT_ONCE):
        some = answered[start : start + EXCHANGES_AT_ONCE]
        rows = run.ledger.rows(_EXCHANGES, run=run.id, calls=[attempt.call for attempt in some])
        found = {(call, number): (bytes(request), bytes(reply)) for call, number, request, reply in rows}
        yield from (found[attempt.call, attempt.number] for attempt in some)


def owed_units(run: Run, stage: str, number: int, on_lost: OnDead = lambda owed, call, reply: None) -> list[OwedUnit]:
    """Return what a slice still owes, in order. The caller holds the slice, so an attempt still open was lost.

    An open attempt in a batch is with the provider, though, and each unit that waits for it is left out.
    """
    where = {"run": run.id, "stage": stage, "slice": number}
    frozen = next(frozen for frozen in run.lock["stages"] if frozen["name"] == stage)
    history = sorted(run.ledger.rows(_CALLS_OF_SLICE, **where), key=lambda row: (row.step, row.shared, row.number or 0))
    # Sorted here, since SQLite would copy the requests to sort them.
    rows = sorted(run.ledger.rows(_OWED_BY_SLICE, **where), key=attrgetter("position"))
    owed = {row.unit: _owed_unit(run, row, judge=frozen["judge"]) for row in rows}
    known: dict[str, Call] = {}
    open_attempts: dict[str, tuple[str, Attempt]] = {}
    for row in history:
        call = known.get(row.call) or known.setdefault(row.call, _stored_call(run, row))
        if row.unit in owed and (row.number or 1) == 1:
            owed[row.unit].steps.append(CallOfUnit(row.unit, row.step, call))
        if row.number is not None and row.number > call.sendings:
            attempt = Attempt(call.id, row.number, row.attempt, call.request, row.reserved, row.source)
            if row.cause is None:
                open_attempts[call.id] = row.unit, attempt
            else:
                facts = row.cause, row.counts, row.dead, row.charged, row.http_status
                call.note(ReplyRow(attempt, *facts, detail=json.loads(row.detail)))
    in_batches = {id for id, (_, attempt) in open_attempts.items() if attempt.source == "batch"}
    lost = [
        (unit, _lost(attempt, excused=_has_several_calls(run, known[id], frozen.get("episodes", False))))
        for id, (unit, attempt) in open_attempts.items()
        if id not in in_batches
    ]
    if lost:
        commit(run, Entries(replies=[reply for _, reply in lost]))
    for unit, reply in lost:
        known[reply.attempt.call].note(reply)
        if unit in owed:
            on_lost(owed[unit], known[reply.attempt.call], reply)
    for id, pending in owed.items():
        pending.calls_of_slice = known
        if id in known and known[id].request == pending.opening.request:
            known[id].body, pending.opening = pending.opening.body, known[id]
    return [unit for unit in owed.values() if in_batches.isdisjoint(step.call.id for step in unit.steps)]


def _owed_unit(run: Run, row: Any, *, judge: bool) -> OwedUnit:
    id, item, condition, seat, draw, variant, stratum, data, block, request, prompt_bound, output_cap, _, body = row
    arm = run.key[condition]
    unit = Unit(item, arm, seat, draw, variant, data=json.loads(data), stratum=stratum)
    opening = Call(id, id, 1, "judge" if judge else "turn", seat, request, prompt_bound, output_cap, body, arm)
    return OwedUnit(id, unit, block, opening)


def _stored_call(run: Run, row: Any) -> Call:
    """Rebuild a call from its ledger row, without its request body or its attempts."""
    payer = "" if row.shared else row.unit
    request = row.request, row.prompt_bound, row.output_cap
    return Call(
        row.call,
        payer,
        row.step,
        row.purpose,
        row.seat,
        *request,
        arm=run.key[row.condition],
        is_recorded=True,
        api=row.api,
    )


def _has_several_calls(run: Run, call: Call, in_episodes: bool) -> bool:
    return in_episodes or call.purpose == "inner" or bool(run.lock["design"]["seats"][call.seat].get("uses"))


def _lost(attempt: Attempt, *, excused: bool) -> ReplyRow:
    """Return the dead reply, charged at its reservation, for an attempt that a crash left in flight.

    A crash never drops a unit of several calls, since that would waste all of those that it has paid for.
    """
    detail = {"excerpt": "the process ended while the call was in flight"}
    return ReplyRow(attempt, "lost", not excused, True, attempt.reserved, detail=detail)
