"""A run's batches, as its events tell of them. Each step is noted before the next is taken:

claimed → asked for → created → ended

One that was asked for, with no word of what came of that, is in doubt: it may exist, so it is never asked for again.
"""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import sqlalchemy as sa

from equipoise.files import sha256
from equipoise.ledger import events, schema
from equipoise.ledger.journal import Claim, Owed, ReplyRow, write
from equipoise.ledger.run import ATTEMPT_REPLY, ATTEMPT_UNIT, Run
from equipoise.ledger.schema import attempts, blobs, replies, units
from equipoise.units import Unit

ClaimedCall = tuple[Owed, Claim]


@dataclass
class Batch:
    token: str
    """Our own name for it, which each of its lines carries."""
    stage: str
    seat: str
    calls: int
    blocks: int
    units: str
    """The digest of the blob that lists them."""
    reserved: int
    claimed_at: str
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
        return self.id or self.token

    @property
    def in_doubt(self) -> bool:
        return self.asked_at is not None and self.id is None

    def custom_id(self, unit: str) -> str:
        return f"{self.token}-{unit}"


def batches_of(run: Run) -> list[Batch]:
    """All of the run's batches, oldest first."""
    found: dict[str, Batch] = {}
    for event in run.history(schema.events.c.kind.startswith("batch_")):
        if event["event"] == "batch_claimed":
            facts = (event[name] for name in ("token", "stage", "seat", "calls", "blocks", "units", "reserved", "at"))
            found[event["token"]] = Batch(*facts)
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
    return list(found.values())


def open_batches(run: Run) -> list[Batch]:
    return [batch for batch in batches_of(run) if batch.ending is None]


def claim_batches(run: Run, stage: str, batches: Sequence[Sequence[ClaimedCall]]) -> int:
    """Claim all of their calls, or none. Gives the total that the run has now committed."""
    lists = [" ".join(owed.id for owed, _ in calls).encode() for calls in batches]
    run.ledger.store({sha256(listed): listed for listed in lists})
    with run.ledger.begin() as connection:
        _, total = write(connection, run, (), (), [claim for calls in batches for _, claim in calls], None)
        for calls, listed in zip(batches, lists, strict=True):
            intent = events.BatchClaimed(
                token=secrets.token_hex(8),
                stage=stage,
                seat=calls[0][0].unit.seat,
                calls=len(calls),
                blocks=len({owed.block for owed, _ in calls}),
                units=sha256(listed),
                reserved=sum(claim.reserved or 0 for _, claim in calls),
            )
            run.note_in(connection, events.BatchClaimed, intent)
    return total


def end_batch(run: Run, batch: Batch, ending: str, rows: Sequence[ReplyRow]) -> int:
    """Store what came of all of its calls, or of none. Gives the total that the run has now committed."""
    with run.ledger.begin() as connection:
        run.note_in(connection, events.BatchEnded, events.BatchEnded(token=batch.token, ending=ending))
        return write(connection, run, rows, (), (), None)[1]


def calls_in(run: Run, batch: Batch) -> list[ClaimedCall]:
    """The calls of an open batch, in the order of dispatch."""
    query = (
        sa.select(units, attempts.c.number, attempts.c.attempt, attempts.c.reserved, blobs.c.content)
        .select_from(attempts.outerjoin(replies, ATTEMPT_REPLY).join(units, ATTEMPT_UNIT))
        .join(blobs, blobs.c.digest == attempts.c.request)
        .where(attempts.c.run == run.id, replies.c.unit.is_(None))
        .where(attempts.c.unit.in_(run.ledger.blob(batch.units).decode().split()))
    )
    key, calls = run.key, []
    for row in sorted(run.ledger.rows(query), key=attrgetter("position")):
        place = row.item, key[row.condition], row.seat, row.draw, row.variant
        unit = Unit(*place, data=json.loads(row.data), stratum=row.stratum)
        sending = row.block, row.request, bytes(row.content), row.prompt_bound, row.output_cap
        owed = Owed(row.unit, unit, *sending, sendings=row.number, attempts=row.attempt - 1)
        calls.append((owed, Claim(row.unit, row.number, row.attempt, row.request, row.reserved)))
    return calls


def cancel_batches(run: Run) -> None:
    """Whoever is running the study, or runs it next, carries this out."""
    for batch in open_batches(run):
        if not batch.cancelled:
            run.note(events.BatchCancelled, token=batch.token)
