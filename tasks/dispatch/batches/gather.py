"""Gathers a stage's owed calls into batches, block by block, and claims them before any is created."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from equipoise.ledger.batches import Batch, BatchedCall, batches_of, claim_batches
from equipoise.ledger.calls import Call
from equipoise.ledger.owed import open_slices, owed_units
from equipoise.tasks.dispatch.sender import Sender
from equipoise.tasks.wire.images import sent_bytes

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
        await _Gatherer(sender).claim_blocks(_blocks(sender, numbers))


def _blocks(sender: Sender, slices: Sequence[int]) -> Iterator[tuple[int, list[Call]]]:
    """Yield each block's number, and the paid calls that its units wait for. A shared call stands once."""
    run = sender.job.run
    owed = (unit for number in slices for unit in owed_units(run, sender.stage.name, number))
    for block, members in groupby(owed, attrgetter("block")):
        calls = {call.id: call for call in map(sender.call_to_buy, members) if call}
        for call in calls.values():
            call.body = call.body or run.ledger.blob(call.request)
        yield block, list(calls.values())


def queue_limit(batches: Sequence[Batch], seat: str) -> int | None:
    """Return how many calls a seat may have in batches at once, if its provider's queue has ever been full."""
    most = None
    for _, members in groupby((batch for batch in batches if batch.seat == seat), lambda batch: batch.round):
        together = list(members)
        endings, largest = {batch.ending for batch in together}, max(batch.calls for batch in together)
        if "queue_full" in endings:  # Batches that went out together met the same queue, so they halve it once.
            most = min(largest, most or largest) // 2 or 1
        elif "completed" in endings and most:
            most += most // 2 or 1
    return most


class _Gatherer:
    """Gathers owed calls into a batch for each seat, within the ceiling and the providers' limits."""

    def __init__(self, sender: Sender) -> None:
        self._sender, self._budget, self._seats = sender, sender.budget, sender.job.study.spec.seats
        batches = batches_of(sender.job.run)
        self._queued = {batch.seat for batch in batches if batch.ending is None}
        self._limits = {seat: queue_limit(batches, seat) for seat in self._seats}
        self._calls: dict[str, list[BatchedCall]] = defaultdict(list)
        self._bytes: dict[str, int] = defaultdict(int)

    async def claim_blocks(self, blocks: Iterator[tuple[int, list[Call]]]) -> None:
        """Reserve money block by block, and claim the batch seats' calls as batches.

        A block's ordinary calls get their money now too, and the slices send them.
        """
        budget = self._budget
        for block, calls in blocks:
            # An ordinary call's retry is let in by its slice.
            members = [call for call in calls if self._seats[call.seat].batch or not call.attempts]
            if not members:
                continue
            batched = [call for call in members if self._is_batched(call)]
            if self._queue_is_full(batched) or (self._overflows(batched) and not self._flush()):
                break
            reserved = {call.id: budget.reservation(call) for call in members}
            if not await budget.admit(block, members):
                break
            for call in filter(self._is_batched, batched):  # Its seat may have just been given up.
                self._calls[call.seat].append(BatchedCall(call, call.next_attempt(reserved[call.id], "batch"), block))
                self._bytes[call.seat] += sent_bytes(call.body) + LINE_BYTES
                budget.batched += 1
        self._flush()

    def _is_batched(self, call: Call) -> bool:
        return self._seats[call.seat].batch and call.seat not in self._budget.given_up

    def _queue_is_full(self, block: list[Call]) -> bool:
        """Say whether a block's calls would exceed a seat's limit on queued batch calls.

        A seat with a limit has one batch at a time, which holds at least one block.
        """
        return any(
            seat in self._queued or (self._calls[seat] and len(self._calls[seat]) + len(more) > most)
            for seat, more in _by_seat(block).items()
            if (most := self._limits[seat])
        )

    def _overflows(self, block: list[Call]) -> bool:
        """Return whether a block would take some seat's batch over the limit on calls or bytes."""
        return any(
            len(self._calls[seat]) + len(more) > MOST_CALLS
            or self._bytes[seat] + sum(sent_bytes(call.body) + LINE_BYTES for call in more) > MOST_BYTES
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
        sender, needed = self._sender, sum(line.attempt.reserved or 0 for line in calls)
        if granted := not sender.signals.halted and sender.recorder.reserve_for_batches(needed):
            sender.recorder.committed = claim_batches(sender.job.run, sender.stage.name, batches)
            self._queued |= {line.call.seat for line in calls}
        else:
            budget.batched -= len(calls)
            budget.run_out(needed)
        for line in calls:
            budget.release(line.block)
            while not granted and budget.has_earmark(line.block):
                budget.release(line.block)
        return granted


def _by_seat(block: list[Call]) -> dict[str, list[Call]]:
    return {seat: [call for call in block if call.seat == seat] for seat in {call.seat for call in block}}
