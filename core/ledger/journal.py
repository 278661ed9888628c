"""What dispatch writes to the ledger: calls, attempts before they leave, replies and outcomes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from equipoise.io.files import canonical, sha256
from equipoise.ledger.calls import Attempt, CallOfUnit, ReplyRow, UnitEnd
from equipoise.ledger.run import ATTEMPT_REPLY, Run
from equipoise.ledger.schema import accounts, attempts, blobs, calls, outcomes, replies


@dataclass
class Entries:
    """The rows of one transaction."""

    blobs: dict[str, bytes] = field(default_factory=dict)
    calls: list[CallOfUnit] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    replies: list[ReplyRow] = field(default_factory=list)
    corrected: list[ReplyRow] = field(default_factory=list)
    """Replies that were stored before all was known: a model failure, or a dead retry that met no outage."""
    ends: list[UnitEnd] = field(default_factory=list)


def spent(run: Run) -> int:
    """Return the picodollars that the run has settled or reserved."""
    return int(run.ledger.scalar(sa.select(accounts.c.amount).where(accounts.c.name == f"run {run.id}")) or 0)


def in_flight(run: Run, within_s: float) -> int:
    """Count the open attempts that are young enough still to be answered."""
    query = sa.select(sa.func.count()).select_from(attempts.outerjoin(replies, ATTEMPT_REPLY))
    query = query.where(attempts.c.sent_at > time.time() - within_s)
    return int(run.ledger.scalar(query.where(attempts.c.run == run.id, replies.c.call.is_(None))))


def affordable(wanted: Sequence[Attempt], room: int | None) -> int:
    """Count the attempts, from the first, whose reservations fit in the room."""
    if room is None:
        return len(wanted)
    for count, attempt in enumerate(wanted):
        room -= attempt.reserved or 0
        if attempt.reserved and room < 0:
            return count
    return len(wanted)


def commit(run: Run, entries: Entries, ceiling: int | None = None) -> tuple[int, int]:
    """Store the entries durably. Return how many attempts fit under the ceiling, and the run's total."""
    with run.ledger.begin() as connection:
        return write(connection, run, entries, ceiling)


def write(connection: sa.Connection, run: Run, entries: Entries, ceiling: int | None = None) -> tuple[int, int]:
    """Store the entries as `commit` does, in a transaction that the caller ends."""
    ledger, account, now = run.ledger, f"run {run.id}", time.time()
    asked = sum(attempt.reserved or 0 for attempt in entries.attempts)
    settled = sum((reply.charged or 0) - (reply.attempt.reserved or 0) for reply in entries.replies)
    total = ledger.add(connection, account, settled + asked)
    granted = affordable(entries.attempts, None if ceiling is None else ceiling - total + asked)
    if refused := sum(attempt.reserved or 0 for attempt in entries.attempts[granted:]):
        total = ledger.add(connection, account, -refused)
    ledger.insert(connection, blobs, sorted(entries.blobs.items()), "ON CONFLICT DO NOTHING")
    ledger.insert(connection, calls, [_call_row(run, step) for step in entries.calls])
    ledger.insert(connection, replies, [_reply_row(run, reply, now) for reply in entries.replies])
    ledger.insert(connection, outcomes, [_outcome_row(run, end) for end in entries.ends])
    ledger.insert(connection, attempts, [_attempt_row(run, attempt, now) for attempt in entries.attempts[:granted]])
    for reply in entries.corrected:
        _correct(connection, run, reply)
    return granted, total


def _correct(connection: sa.Connection, run: Run, reply: ReplyRow) -> None:
    """Overwrite how a stored reply is classified: its cause, and whether it counts and is dead."""
    row = dict(zip(replies.columns.keys(), _reply_row(run, reply, 0), strict=True))
    key = (replies.c[name] == row[name] for name in ("run", "call", "number"))
    changed = {name: row[name] for name in ("cause", "counts", "dead", "detail", "digest")}
    connection.execute(replies.update().where(*key).values(changed))


def _call_row(run: Run, step: CallOfUnit) -> tuple[object, ...]:
    """Return a step of an episode as a row of the table `calls`."""
    call = step.call
    request = call.request, call.prompt_bound, call.output_cap, call.api
    return run.id, step.unit, call.id, step.step, call.purpose, call.seat, *request, step.unit != call.unit


def _attempt_row(run: Run, attempt: Attempt, now: float) -> tuple[object, ...]:
    return run.id, attempt.call, attempt.number, attempt.attempt, attempt.request, now, attempt.reserved, attempt.source


def _reply_row(run: Run, reply: ReplyRow, now: float) -> tuple[object, ...]:
    """Return a reply as a row of the table `replies`, with the digest that seals it."""
    attempt, detail = reply.attempt, canonical(dict(reply.detail))
    sent = attempt.call, attempt.number, attempt.attempt, attempt.request, attempt.reserved
    facts = reply.cause, reply.counts, reply.dead, reply.http_status
    digest = sha256(canonical((*sent, *facts, reply.charged, detail, sha256(reply.body))))
    return run.id, attempt.call, attempt.number, now, *facts, reply.body, reply.charged, detail, digest


def _outcome_row(run: Run, end: UnitEnd) -> tuple[object, ...]:
    measured = end.cost, end.latency_s, end.output_tokens
    return (
        run.id,
        end.unit,
        end.outcome.value,
        end.score,
        end.sendings,
        canonical(dict(end.record)),
        end.cause,
        *measured,
    )
