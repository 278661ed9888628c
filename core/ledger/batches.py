"""A run's batches, as its events tell of them. Each step is noted before the next is taken:

claimed → asked for → created → ended

One that was asked for, with no word of what came of that, is in doubt: it may exist, so it is never asked for again.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from equipoise.io.files import sha256
from equipoise.ledger import events, schema
from equipoise.ledger.calls import Attempt, Call, CallOfUnit, ReplyRow
from equipoise.ledger.journal import Entries, write
from equipoise.ledger.run import ATTEMPTS_OF_UNITS, Run
from equipoise.ledger.schema import attempts, blobs, calls, replies, units


class BatchedCall(NamedTuple):
    """A call in a batch, with its attempt and the number of its block."""

    call: Call
    attempt: Attempt
    block: int


@dataclass
class Batch:
    """A provider's batch of calls, and how far it has come."""

    token: str
    """Our own name for it, which each of its lines carries."""
    stage: str
    seat: str
    calls: int
    blocks: int
    units: str
    """The digest of the blob that lists its calls."""
    reserved: int
    claimed_at: str
    round: int
    """How many of the run's batches had ended when it was claimed. Batches that went out together share this."""
    asked_at: str | None = None
    file: str | None = None
    id: str | None = None
    """The provider's name for it."""
    by_hand: bool = False
    """The user gave the id."""
    cancelled: bool = False
    lost: bool = False
    ending: str | None = None

    @property
    def name(self) -> str:
        """The provider's id for the batch, or our token until there is an id."""
        return self.id or self.token

    @property
    def in_doubt(self) -> bool:
        """Whether the batch was asked for, and we do not know that it was created."""
        return self.asked_at is not None and self.id is None

    def custom_id(self, call: str) -> str:
        """Return the id that marks a call's line in this batch."""
        return f"{self.token}-{call}"


def batches_of(run: Run) -> list[Batch]:
    """Return all of the run's batches, oldest first."""
    found: dict[str, Batch] = {}
    ended = 0
    for event in run.history(schema.events.c.kind.startswith("batch_")):
        if event["event"] == "batch_claimed":
            facts = (event[name] for name in ("token", "stage", "seat", "calls", "blocks", "units", "reserved", "at"))
            found[event["token"]] = Batch(*facts, round=ended)  # type: ignore[misc]
            continue
        batch = found[event["token"]]
        match event["event"]:
            case "batch_asked_for":
                batch.asked_at, batch.file = event["at"], event["file"]
            case "batch_created":
                batch.id, batch.by_hand = event["id"], event["by_hand"]
            case "batch_not_created":
                batch.asked_at = batch.id = None
            case "batch_cancelled":
                batch.cancelled = True
            case "batch_lost":
                batch.lost = True
            case "batch_ended":
                batch.ending = event["ending"]
                ended += 1
    return list(found.values())


def open_batches(run: Run) -> list[Batch]:
    return [batch for batch in batches_of(run) if batch.ending is None]


def claim_batches(run: Run, stage: str, batches: Sequence[Sequence[BatchedCall]]) -> int:
    """Commit the attempts of all the batches at once, and return the run's spent and reserved total."""
    lists = [" ".join(line.call.id for line in lines).encode() for lines in batches]
    every = [line for lines in batches for line in lines]
    entries = Entries(
        blobs={sha256(listed): listed for listed in lists},
        calls=[CallOfUnit(line.call.unit, line.call.step, line.call) for line in every if not line.call.is_recorded],
        attempts=[line.attempt for line in every],
    )
    with run.ledger.begin() as connection:
        _, total = write(connection, run, entries)
        for lines, listed in zip(batches, lists, strict=True):
            intent = events.BatchClaimed(
                token=secrets.token_hex(8),
                stage=stage,
                seat=lines[0].call.seat,
                calls=len(lines),
                blocks=len({line.block for line in lines}),
                units=sha256(listed),
                reserved=sum(line.attempt.reserved or 0 for line in lines),
            )
            run.note_in(connection, events.BatchClaimed, intent)
    return total


def end_batch(run: Run, batch: Batch, ending: str, rows: Sequence[ReplyRow]) -> int:
    """Store the results of all of a batch's calls, or of none. Return the total that the run has now committed."""
    with run.ledger.begin() as connection:
        run.note_in(connection, events.BatchEnded, events.BatchEnded(token=batch.token, ending=ending))
        return write(connection, run, Entries(replies=list(rows)))[1]


def calls_in(run: Run, batch: Batch) -> list[BatchedCall]:
    """Return the calls of an open batch, in the order of dispatch."""
    query = (
        sa.select(calls, *units.c["condition", "block", "position"], *attempts.c["number", "attempt", "reserved"])
        .add_columns(blobs.c.content)
        .select_from(ATTEMPTS_OF_UNITS.join(blobs, blobs.c.digest == calls.c.request))
        .where(calls.c.run == run.id, ~calls.c.shared, replies.c.call.is_(None))
        .where(calls.c.call.in_(run.ledger.blob(batch.units).decode().split()))
    )
    lines = []
    for row in sorted(run.ledger.rows(query), key=attrgetter("position")):
        request = row.request, row.prompt_bound, row.output_cap, bytes(row.content), run.key[row.condition]
        call = Call(row.call, row.unit, row.step, row.purpose, row.seat, *request, True, row.number, row.attempt - 1)
        attempt = Attempt(row.call, row.number, row.attempt, row.request, row.reserved, "batch")
        lines.append(BatchedCall(call, attempt, row.block))
    return lines


def cancel_batches(run: Run) -> None:
    """Record a request to cancel the run's open batches. Whoever runs the study, now or next, carries it out."""
    for batch in open_batches(run):
        if not batch.cancelled:
            run.note(events.BatchCancelled, token=batch.token)
