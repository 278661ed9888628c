"""Gathers a stage's owed calls into batches, block by block, and claims them before any is created."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from equipoise.ledger.batches import Batch, ClaimedCall, batches_of, claim_batches
from equipoise.ledger.journal import Claim, Owed, open_slices, owed_units
from equipoise.tasks.dispatch.sender import Sender

# Within the limits of OpenAI, Azure, Groq and Anthropic, and few enough to hold the results in memory.
MOST_CALLS, MOST_BYTES = 10_000, 100_000_000
LINE_BYTES = 200
"""More than a line adds to its request."""


async def claim_due(sender: Sender) -> None:
    """Claim what the ceiling and the providers' queues allow. No ordinary call may be in flight."""
    run, stage = sender.job.run, sender.stage.name
    lanes: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for piece in open_slices(run, stage):
        if sender.has_batches(piece.seats):
            lanes[piece.seats].append(piece.number)
    for numbers in lanes.values():
        owed = (one for number in numbers for one in owed_units(run, stage, number) if not one.stored)
        await _Lane(sender).claim(list(members) for _, members in groupby(owed, lambda one: one.block))


def queue_limit(batches: Sequence[Batch], seat: str) -> int | None:
    """The calls that a seat may have in batches at once, if its provider's queue has ever been full."""
    most = None
    for batch in batches:
        if batch.seat == seat and batch.ending == "queue_full":
            most = min(batch.calls, most or batch.calls) // 2 or 1
        elif batch.seat == seat and batch.ending == "completed" and most:
            most += most // 2 or 1
    return most


class _Lane:
    def __init__(self, sender: Sender) -> None:
        self._sender, self._budget, self._seats = sender, sender.budget, sender.job.study.spec.seats
        batches = batches_of(sender.job.run)
        self._queued = {batch.seat for batch in batches if batch.ending is None}
        self._limits = {seat: queue_limit(batches, seat) for seat in self._seats}
        self._calls: dict[str, list[ClaimedCall]] = defaultdict(list)
        self._bytes: dict[str, int] = defaultdict(int)

    async def claim(self, blocks: Iterator[list[Owed]]) -> None:
        """A block's ordinary calls get their money now too, and the slices send them."""
        budget = self._budget
        for block in blocks:
            # An ordinary call's retry is let in by its slice.
            members = [one for one in block if self._seats[one.unit.seat].batch or not one.attempts]
            if not members:
                continue
            batched = [one for one in members if self._is_batched(one)]
            if self._queue_is_full(batched) or (self._overflows(batched) and not self._flush()):
                break
            needs = [(one.unit.seat, one.prompt_bound, one.output_cap) for one in members]
            reserved = {one.id: budget.reservation(*need) for one, need in zip(members, needs, strict=True)}
            if not await budget.admit(block[0].block, needs):
                break
            for one in filter(self._is_batched, batched):  # Its seat may have just been given up.
                claim = Claim(one.id, one.sendings + 1, one.attempts + 1, one.request, reserved[one.id])
                self._calls[one.unit.seat].append((one, claim))
                self._bytes[one.unit.seat] += len(one.body) + LINE_BYTES
                budget.batched += 1
        self._flush()

    def _is_batched(self, owed: Owed) -> bool:
        return self._seats[owed.unit.seat].batch and owed.unit.seat not in self._budget.given_up

    def _queue_is_full(self, block: list[Owed]) -> bool:
        """A seat with a limit has one batch at a time, which holds at least one block."""
        return any(
            seat in self._queued or (self._calls[seat] and len(self._calls[seat]) + len(more) > most)
            for seat, more in _by_seat(block).items()
            if (most := self._limits[seat])
        )

    def _overflows(self, block: list[Owed]) -> bool:
        return any(
            len(self._calls[seat]) + len(more) > MOST_CALLS
            or self._bytes[seat] + sum(len(one.body) + LINE_BYTES for one in more) > MOST_BYTES
            for seat, more in _by_seat(block).items()
        )

    def _flush(self) -> bool:
        """Claim a batch for each seat, all at once, since a block may lie in several."""
        batches, budget = [calls for calls in self._calls.values() if calls], self._budget
        calls = [call for batch in batches for call in batch]
        self._calls.clear()
        self._bytes.clear()
        if not calls:
            return True
        sender, needed = self._sender, sum(claim.reserved or 0 for _, claim in calls)
        if granted := not sender.signals.halted and sender.recorder.reserve_for_batches(needed):
            sender.recorder.committed = claim_batches(sender.job.run, sender.stage.name, batches)
            self._queued |= {owed.unit.seat for owed, _ in calls}
        else:
            budget.batched -= len(calls)
            budget.run_out(needed)
        for owed, _ in calls:
            budget.release(owed.block)
            while not granted and budget.has_earmark(owed.block):
                budget.release(owed.block)
        return granted


def _by_seat(block: list[Owed]) -> dict[str, list[Owed]]:
    return {seat: [one for one in block if one.unit.seat == seat] for seat in {one.unit.seat for one in block}}
