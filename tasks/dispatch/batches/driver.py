"""Does a stage that has batch seats: collect what has ended, score it, claim and create what is due, and wait."""

from collections.abc import Awaitable, Callable

from equipoise.ledger import events
from equipoise.ledger.batches import Batch, open_batches
from equipoise.ledger.owed import open_slices
from equipoise.tasks.dispatch.batches.gather import claim_due
from equipoise.tasks.dispatch.batches.seat import BatchSeat
from equipoise.tasks.dispatch.control import Waiting
from equipoise.tasks.dispatch.sender import Sender
from equipoise.tasks.dispatch.signals import Halted
from equipoise.tasks.dispatch.sources.transport import Transport

CANCELLED = "The batches were cancelled, and the replies that had finished are kept. Run again to go on."
WHAT_NEXT = "`equipoise run` collects the replies, and `equipoise cancel` stops the rest."


async def send_in_batches(sender: Sender, send_slices: Callable[[], Awaitable[None]]) -> None:
    """Send a stage that has batch seats. `send_slices` scores stored replies, and calls the other seats."""
    async with Transport() as transport:
        await _Driver(sender, send_slices, transport).drive()


class _Driver:
    """Runs one stage that has batch seats, from its first batch to its last reply."""

    def __init__(self, sender: Sender, send_slices: Callable[[], Awaitable[None]], transport: Transport) -> None:
        self._sender, self._send_slices, self._run = sender, send_slices, sender.job.run
        seats = sender.job.study.spec.seats
        self._seats = {name: BatchSeat(sender, name, transport) for name, seat in seats.items() if seat.batch}
        self._stop: Halted | None = None
        """Why nothing more is to be bought. What has arrived is still stored and scored."""
        batches = open_batches(self._run)
        sender.budget.batched = sum(batch.calls for batch in batches)
        self._was_cancelled = any(batch.cancelled for batch in batches)
        self._earlier_cancels = len(self._run.events(events.BatchCancelled))

    async def drive(self) -> None:
        """Poll, score and create batches until none is left, the run stops, or the user detaches."""
        sender, changed = self._sender, True
        while not sender.signals.halted:
            changed |= await self._poll()
            if changed:
                await self._score()
                sender.budget.refused = None
                if self._may_buy:
                    await claim_due(sender)
            refused = await self._create()
            changed = (changed and self._may_buy and await self._send_ordinary_calls()) or refused
            batches = self._open()
            if self._stop or not (batches or changed):
                break
            if batches and sender.job.control.detach and not changed and all(batch.asked_at for batch in batches):
                self._stop = Halted("The batches that are due have been sent.")
                break
            if not changed:
                await sender.signals.sleep(sender.job.study.spec.dispatch.poll_s)
        await self._leave()

    @property
    def _cancelled(self) -> bool:
        """Whether a cancel has been recorded, which another process may do at any time."""
        return self._was_cancelled or len(self._run.events(events.BatchCancelled)) > self._earlier_cancels

    @property
    def _may_buy(self) -> bool:
        """Whether a new call may be paid for: nothing has stopped or cancelled the run."""
        return not (self._stop or self._sender.signals.halted or self._cancelled)

    def _open(self) -> list[Batch]:
        """Return the run's open batches, and update the progress display with their totals."""
        batches = open_batches(self._run)
        finished = sum(self._seats[batch.seat].finished.get(batch.token, 0) for batch in batches)
        calls, reserved = sum(batch.calls for batch in batches), sum(batch.reserved for batch in batches)
        self._sender.progress.waiting = Waiting(len(batches), calls, finished, reserved) if batches else None
        return batches

    async def _poll(self) -> bool:
        """Poll or withdraw each open batch, and return whether any has ended."""
        batches, room = self._open(), self._sender.recorder.room
        for batch in batches:
            seat = self._seats[batch.seat]
            if batch.asked_at:
                await self._step(seat.poll, batch)
            elif batch.cancelled or (room and room[0] < 0):  # The limit may have been lowered since its claim.
                await seat.withdraw(batch)
            self._open()
        return any(batch.ending for batch in batches)

    async def _create(self) -> bool:
        """Create the batches that are claimed, and return whether a full queue has ended any."""
        failing, batches = set(), self._open()
        for batch in batches:
            if batch.asked_at is None and batch.seat not in failing and self._may_buy:
                await self._step(self._seats[batch.seat].create, batch)
                if batch.asked_at is None and batch.ending is None:
                    failing.add(batch.seat)
        return any(batch.ending for batch in batches)

    async def _step(self, step: Callable[[Batch], Awaitable[None]], batch: Batch) -> None:
        """Take one step on a batch, and keep any stop for later, so that the other batches are still collected."""
        try:
            if not self._sender.signals.halted:
                await step(batch)
        except Halted as stop:
            self._stop = self._stop or stop

    async def _score(self) -> None:
        """Score the stored replies, so that the next batch takes the model failures that are to be retried."""
        self._sender.only_scoring = True
        await self._send_slices()
        self._sender.only_scoring = False

    async def _send_ordinary_calls(self) -> bool:
        """Send the calls of the seats that take no batches, and return whether any unit ended."""
        owing = open_slices(self._run, self._sender.stage.name)
        await self._send_slices()
        return open_slices(self._run, self._sender.stage.name) != owing

    async def _leave(self) -> None:
        """Withdraw the batches that were never asked for, and raise why the stage stopped, if it did."""
        for batch in open_batches(self._run):
            if batch.asked_at is None:
                await self._seats[batch.seat].withdraw(batch)
        stop = self._stop or self._sender.signals.halted or (Halted(CANCELLED) if self._cancelled else None)
        if any(batch.id for batch in self._open()) and stop:
            raise Halted(f"{stop}\nStill open: {self._sender.progress.waiting}. {WHAT_NEXT}", stop.state)
        if stop:
            raise stop
