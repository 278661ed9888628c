"""What dispatch reads from the ledger and writes to it: what is owed, claims before sending, replies and outcomes."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from equipoise.files import canonical, sha256
from equipoise.ledger.run import ATTEMPT_REPLY, UNIT_ATTEMPT, UNIT_OUTCOME, Run
from equipoise.ledger.schema import accounts, attempts, blobs, outcomes, replies, units
from equipoise.units import NOTHING, Outcome, Unit

MOST_ATTEMPTS = 2


@dataclass(slots=True)
class Owed:
    """A unit with no outcome yet."""

    id: str
    unit: Unit
    block: int
    request: str
    body: bytes
    prompt_bound: int
    output_cap: int | None
    sendings: int = 0
    attempts: int = 0
    stored: "ReplyRow | None" = None
    """A reply that is in the ledger, and has yet to be scored."""


class Claim(NamedTuple):
    """The intent to send, with the money that it reserves."""

    unit: str
    number: int
    attempt: int
    request: str
    reserved: int | None


class OutcomeRow(NamedTuple):
    unit: str
    outcome: Outcome
    sendings: int = 0
    score: float | None = None
    record: Mapping[str, Any] = NOTHING


class ReplyRow(NamedTuple):
    """What came of a claim."""

    claim: Claim
    cause: str
    counts: bool
    dead: bool
    charged: int | None
    http_status: int | None = None
    body: bytes = b""
    detail: Mapping[str, Any] = NOTHING
    ending: OutcomeRow | None = None


OnDead = Callable[[Owed, ReplyRow], None]


@dataclass(frozen=True)
class OpenSlice:
    number: int
    seats: tuple[str, ...]
    owed: int


def _pending(run: object, stage: object, *columns: Any) -> sa.Select[Any]:
    query = sa.select(*columns).select_from(units.outerjoin(outcomes, UNIT_OUTCOME))
    return query.where(units.c.run == run, units.c.stage == stage, outcomes.c.unit.is_(None))


# Built once, since a small stage asks these for each of its calls.
_RUN, _STAGE, _SLICE, _BLOCK = (
    sa.bindparam(name, type_=units.c[name].type) for name in ("run", "stage", "slice", "block")
)
_REST_OF_BLOCK = _pending(_RUN, _STAGE, units.c.seat, units.c.prompt_bound, units.c.output_cap).where(
    units.c.block == _BLOCK, units.c.slice > _SLICE
)
_ATTEMPTS_OF_SLICE = (
    sa.select(attempts, replies.c.counts, replies.c.dead, units.c.seat)
    .select_from(units.join(attempts, UNIT_ATTEMPT).outerjoin(replies, ATTEMPT_REPLY))
    .where(units.c.run == _RUN, units.c.stage == _STAGE, units.c.slice == _SLICE)
)
_OWED_BY_SLICE = (
    _pending(_RUN, _STAGE, *units.c["unit", "item", "condition", "seat", "draw", "variant", "stratum", "data"])
    .add_columns(*units.c["block", "request"], blobs.c.content, *units.c["prompt_bound", "output_cap", "position"])
    .outerjoin(blobs, blobs.c.digest == units.c.request)
    .where(units.c.slice == _SLICE)
)


def open_slices(run: Run, stage: str) -> list[OpenSlice]:
    """The slices that still owe units, each with the seats that its blocks use."""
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
    """For each seat: the units owed, and the largest prompt bound and output cap among them."""
    most = (sa.func.max(units.c.prompt_bound), sa.func.max(units.c.output_cap))
    query = _pending(run.id, stage, units.c.seat, sa.func.count(), *most).group_by(units.c.seat)
    return {seat: (count, prompt or 0, cap) for seat, count, prompt, cap in run.ledger.rows(query)}


def rest_of_block(run: Run, stage: str, owed: Owed, number: int) -> list[tuple[str, int, int | None]]:
    """The seat, prompt bound and output cap of each unit of the block that later slices hold."""
    found = run.ledger.rows(_REST_OF_BLOCK, run=run.id, stage=stage, block=owed.block, slice=number)
    return [tuple(row) for row in found]


def owed_units(run: Run, stage: str, number: int, on_lost: OnDead = lambda owed, reply: None) -> list[Owed]:
    """What a slice still owes, in order. The caller holds the slice, so an attempt still open was lost.

    But on a batch seat it is with the provider, and its unit is left out.
    """
    history = list(run.ledger.rows(_ATTEMPTS_OF_SLICE, run=run.id, stage=stage, slice=number))
    # Sorted here, since SQLite would copy the requests to sort them.
    found = sorted(run.ledger.rows(_OWED_BY_SLICE, run=run.id, stage=stage, slice=number), key=itemgetter(-1))
    key, owed = run.key, {}
    for id, item, code, seat, draw, variant, stratum, data, *sending, _ in found:
        unit = Unit(item, key[code], seat, draw, variant, data=json.loads(data), stratum=stratum)
        owed[id] = Owed(id, unit, *sending)
    for row in history:
        if row.unit in owed:
            owed[row.unit].sendings += 1
            owed[row.unit].attempts += row.counts is not False
            if row.counts and not row.dead:
                owed[row.unit].stored = _stored(run, row)
    batched = {name for name, seat in run.lock["design"]["seats"].items() if seat.get("batch")}
    for row in history:
        if row.counts is None and row.seat in batched:
            del owed[row.unit]
    if lost := [_lost(row) for row in history if row.counts is None and row.seat not in batched]:
        commit(run, lost)
    for reply in lost:
        if (id := reply.claim.unit) in owed:
            on_lost(owed[id], reply)
            if reply.ending:
                del owed[id]
    return list(owed.values())


def _claim(attempt: sa.Row[Any]) -> Claim:
    return Claim(attempt.unit, attempt.number, attempt.attempt, attempt.request, attempt.reserved)


def _reply_to(run: Run, claim: Claim) -> sa.ColumnElement[bool]:
    return sa.and_(replies.c.run == run.id, replies.c.unit == claim.unit, replies.c.number == claim.number)


def _stored(run: Run, attempt: sa.Row[Any]) -> ReplyRow:
    [row] = run.ledger.rows(sa.select(replies).where(_reply_to(run, claim := _claim(attempt))))
    return ReplyRow(
        claim, row.cause, True, False, row.charged, row.http_status, bytes(row.body), json.loads(row.detail)
    )


def _lost(attempt: sa.Row[Any]) -> ReplyRow:
    claim = _claim(attempt)
    why = "the process ended while the call was in flight"
    last = claim.attempt == MOST_ATTEMPTS
    ending = OutcomeRow(claim.unit, Outcome.DROPPED, claim.number, record={"reason": f"lost: {why}"}) if last else None
    return ReplyRow(claim, "lost", True, True, claim.reserved, detail={"excerpt": why}, ending=ending)


def spent(run: Run) -> int:
    """Picodollars settled or reserved."""
    return int(run.ledger.scalar(sa.select(accounts.c.amount).where(accounts.c.name == f"run {run.id}")) or 0)


def in_flight(run: Run, within_s: float) -> int:
    """Open attempts that are young enough still to be answered."""
    query = sa.select(sa.func.count()).select_from(attempts.outerjoin(replies, ATTEMPT_REPLY))
    query = query.where(attempts.c.sent_at > time.time() - within_s)
    return int(run.ledger.scalar(query.where(attempts.c.run == run.id, replies.c.unit.is_(None))))


def affordable(claims: Sequence[Claim], room: int | None) -> int:
    """How many of the claims, from the first, fit in the room."""
    for count, claim in enumerate(claims):
        if room is not None and claim.reserved and (room := room - claim.reserved) < 0:
            return count
    return len(claims)


def commit(
    run: Run,
    arrived: Sequence[ReplyRow] = (),
    endings: Sequence[OutcomeRow] = (),
    claims: Sequence[Claim] = (),
    ceiling: int | None = None,
    *,
    refiled: Sequence[ReplyRow] = (),
) -> tuple[int, int]:
    """One durable transaction. Gives how many of the claims fit under the ceiling, and the total now committed."""
    with run.ledger.begin() as connection:
        refile(connection, run, refiled)
        return write(connection, run, arrived, endings, claims, ceiling)


def write(
    connection: sa.Connection,
    run: Run,
    arrived: Sequence[ReplyRow],
    endings: Sequence[OutcomeRow],
    claims: Sequence[Claim],
    ceiling: int | None,
) -> tuple[int, int]:
    """As `commit`, in a transaction that the caller ends."""
    ledger, account, at = run.ledger, f"run {run.id}", time.time()
    asked = sum(claim.reserved or 0 for claim in claims)
    settled = sum((reply.charged or 0) - (reply.claim.reserved or 0) for reply in arrived)
    ended = [*endings, *(reply.ending for reply in arrived if reply.ending)]
    total = ledger.add(connection, account, settled + asked)
    granted = affordable(claims, None if ceiling is None else ceiling - total + asked)
    if refused := sum(claim.reserved or 0 for claim in claims[granted:]):
        total = ledger.add(connection, account, -refused)
    ledger.insert(connection, replies, [_reply_row(run, reply, at) for reply in arrived])
    ledger.insert(connection, outcomes, [_outcome_row(run, ending) for ending in ended])
    ledger.insert(connection, attempts, [_attempt_row(run, claim, at) for claim in claims[:granted]])
    return granted, total


def refile(connection: sa.Connection, run: Run, failures: Sequence[ReplyRow]) -> None:
    """A reply is stored as "ok" before it is scored. Give those that proved to be model failures their true cause."""
    for reply in failures:
        row = dict(zip(replies.columns.keys(), _reply_row(run, reply, 0), strict=True))
        changed = {name: row[name] for name in ("cause", "dead", "detail", "digest")}
        connection.execute(replies.update().where(_reply_to(run, reply.claim)).values(changed))


def _attempt_row(run: Run, claim: Claim, at: float) -> tuple[Any, ...]:
    return run.id, claim.unit, claim.number, claim.attempt, claim.request, at, claim.reserved


def _reply_row(run: Run, reply: ReplyRow, at: float) -> tuple[Any, ...]:
    claim, detail = reply.claim, canonical(dict(reply.detail))
    facts = (reply.cause, reply.counts, reply.dead, reply.http_status)
    digest = sha256(canonical((*claim, *facts, reply.charged, detail, sha256(reply.body))))
    return run.id, claim.unit, claim.number, at, *facts, reply.body, reply.charged, detail, digest


def _outcome_row(run: Run, ending: OutcomeRow) -> tuple[Any, ...]:
    return run.id, ending.unit, ending.outcome.value, ending.score, ending.sendings, canonical(dict(ending.record))
