"""Hands a stage's slices out in order, lane by lane. A lane is the seats that share blocks."""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext, suppress
from functools import partial
from itertools import groupby

from equipoise.design.adapter import Stage
from equipoise.ledger.calls import MOST_ATTEMPTS, Call, OwedUnit, ReplyRow, UnitEnd
from equipoise.ledger.journal import Entries, commit
from equipoise.ledger.owed import OnDead, open_slices, owed_units, rest_of_block
from equipoise.tasks.dispatch.batches.driver import send_in_batches
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.sender import Sender
from equipoise.tasks.dispatch.signals import Halted
from equipoise.tasks.episodes.reading import cause_of
from equipoise.tasks.score.reading import compute

Guard = Callable[[], AbstractAsyncContextManager[object]]
Episodes = Sequence[asyncio.Task[None]]
Waiting = Sequence[tuple[OwedUnit, Call]]
"""Units, each with the paid call that it waits for."""


class DeadCalls(Exception):
    """Raised by a slice so that Prefect's retry sends its dead calls."""


class Slice:
    """One Prefect task's worth of units."""

    def __init__(self, lane: "Lane", number: int, after: asyncio.Event | None) -> None:
        self.lane, self.number, self.seats = lane, number, lane.seats
        self.handed_out = asyncio.Event()
        self._after = after
        self._lost: list[tuple[OwedUnit, Call, ReplyRow]] = []
        self._owed: list[OwedUnit] | None = (owed := self._load())
        self.size = len(owed) or len(self._lost)
        self.only = owed[0] if len(owed) == 1 else None

    def _load(self) -> list[OwedUnit]:
        sender = self.lane.sender
        owed = owed_units(sender.job.run, sender.stage.name, self.number, lambda *lost: self._lost.append(lost))
        beside_batches = sender.has_batches(self.seats)
        return [unit for unit in owed if sender.may_start(unit, beside_batches=beside_batches)]

    async def send(self, on_dead: OnDead, guard: Guard = nullcontext) -> None:
        """Send what the slice owes. Raise if a unit's first call came back dead and has, or has used, its retry."""
        sender, owed = self.lane.sender, self._load() if self._owed is None else self._owed
        self._owed, deaths = None, list[str]()
        while self._lost:
            on_dead(*self._lost.pop())

        def died(unit: OwedUnit, call: Call, reply: ReplyRow) -> None:
            on_dead(unit, call, reply)
            if call.step == 1 and not reply.excused and (call.is_owed or reply.attempt.attempt > 1):
                deaths.append(reply.cause)

        waiting = [(unit, sender.call_to_buy(unit)) for unit in owed]
        first_attempts = [(unit, call) for unit, call in waiting if call and not call.attempts]
        retries = [(unit, call) for unit, call in waiting if call and call.attempts]
        try:
            await _finish([await sender.start(unit, None, died) for unit, call in waiting if call is None])
            if first_attempts:
                if self._after:
                    await self._after.wait()
                async with guard():
                    episodes = await self._hand_out(first_attempts, died)
                    self.handed_out.set()
                    await _finish(episodes)
        finally:
            self.handed_out.set()
        if retries:
            async with guard():
                await _finish(await self._retry(retries, died))
        if deaths:
            raise DeadCalls(f"{len(deaths)} dead: {', '.join(sorted(set(deaths)))}")

    async def _hand_out(self, waiting: Waiting, on_dead: OnDead) -> Episodes:
        """Start the episodes of each block that the budget admits, and return them."""
        sender, episodes = self.lane.sender, []
        for block, group in groupby(waiting, lambda pair: pair[0].block):
            members = list(group)
            calls = [call for _, call in members]
            needs_money = sender.recorder.room and not sender.budget.has_earmark(block)
            if self.only and needs_money and not (sender.job.study.spec.dispatch.work_pool or sender.stage.episodes):
                rest = rest_of_block(sender.job.run, sender.stage.name, block, self.number)
                calls += [call for call in rest if not sender.calls.source_of(call).is_free]
            if self.lane.closed or not await sender.budget.admit(block, calls):
                self.lane.closed = True
                break
            episodes += [await sender.start(unit, block, on_dead) for unit, _ in members]
        return episodes

    async def _retry(self, waiting: Waiting, on_dead: OnDead) -> Episodes:
        sender, episodes = self.lane.sender, []
        for unit, call in waiting:
            if not await sender.budget.admit(unit.id, [call]):
                break
            episodes.append(await sender.start(unit, unit.id, on_dead))
        return episodes


async def _finish(episodes: Episodes) -> None:
    """Wait for all of the episodes, and raise any error that one of them met."""
    # Unlike gather, wait leaves the episodes to end when this task is cancelled.
    for episode in (await asyncio.wait(episodes))[0] if episodes else ():
        if not episode.cancelled():
            episode.result()


RunSlice = Callable[[Slice], Awaitable[None]]


class Lane:
    """The slices of a stage that use the same seats, which are sent in order."""

    def __init__(self, sender: Sender, seats: tuple[str, ...], numbers: list[int]) -> None:
        self.sender, self.seats = sender, seats
        self.closed = False
        """Its next block did not fit under the ceiling."""
        self._numbers = numbers

    async def work(self, run_slice: RunSlice) -> None:
        """Send the lane's slices until none is owed or the lane closes."""
        async with asyncio.TaskGroup() as tasks:
            while self._numbers and self._open:
                self._numbers = await self._take_slices(run_slice, tasks)
                if self._numbers:  # Other workers hold these. If one of them dies, its slices come free.
                    await self.sender.signals.sleep(0.3)
                    owing = {piece.number for piece in open_slices(self.sender.job.run, self.sender.stage.name)}
                    self._numbers = [number for number in self._numbers if number in owing]

    @property
    def _open(self) -> bool:
        return not (self.closed or self.sender.signals.halted)

    async def _take_slices(self, run_slice: RunSlice, tasks: asyncio.TaskGroup) -> list[int]:
        """Start each slice that is free, and give the numbers of the others."""
        run, stage = self.sender.job.run, self.sender.stage.name
        # The next slices' tasks start early, to hide Prefect's latency, unless another worker could use them.
        rules, ahead = self.sender.job.study.spec.dispatch, 0
        started: deque[asyncio.Event] = deque()
        held = []
        for number in self._numbers:
            while len(started) > ahead:
                await started.popleft().wait()
            if not self._open:
                break
            with ExitStack() as lock:
                if run.ledger.path is None and not lock.enter_context(
                    run.ledger.hold(f"slice {run.id} {stage} {number}")
                ):
                    held.append(number)
                # In a thread, since a large slice takes longer to load than the calls in flight take to end.
                elif (piece := await asyncio.to_thread(Slice, self, number, started[-1] if started else None)).size:
                    started.append(piece.handed_out)
                    ahead = 0 if rules.work_pool else min(math.ceil(rules.concurrency / piece.size), 16)
                    tasks.create_task(_holding(lock.pop_all(), piece, run_slice))
        for handed_out in started:
            await handed_out.wait()
        return held


async def _holding(lock: ExitStack, piece: Slice, run_slice: RunSlice) -> None:
    """Run a slice, and keep its lock until its calls have ended."""
    with lock:
        try:
            await run_slice(piece)
        except asyncio.CancelledError:
            # The slice stays locked until its calls have ended, or another worker would count them as lost.
            await piece.lane.sender.drain()
            raise
        finally:
            piece.handed_out.set()


async def _send_twice(piece: Slice) -> None:
    for _ in range(MOST_ATTEMPTS):
        with suppress(DeadCalls):
            await piece.send(lambda owed, call, reply: None)
            return


async def send_stage(job: Job, stage: Stage, run_slice: RunSlice = _send_twice) -> None:
    """Send all that a stage owes, or raise why it stopped."""
    async with Sender(job, stage) as sender:
        send_slices = partial(_send_owed, sender, run_slice)
        batches = any(sender.has_batches(piece.seats) for piece in open_slices(job.run, stage.name))
        await (send_in_batches(sender, send_slices) if batches else send_slices())
        if open_slices(job.run, stage.name):
            stop = sender.signals.halted or sender.budget.exhausted or sender.rejections.last
            raise stop or Halted("Some units are still owed.")


async def _send_owed(sender: Sender, run_slice: RunSlice) -> None:
    numbers: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for piece in open_slices(sender.job.run, sender.stage.name):
        numbers[tuple(seat for seat in piece.seats if seat in sender.queues)].append(piece.number)
    lanes = [Lane(sender, seats, found) for seats, found in numbers.items()]

    async def work(lane: Lane) -> None:
        await lane.work(run_slice)
        lanes.remove(lane)
        sender.divide({seat for other in lanes for seat in other.seats})

    sender.divide({seat for lane in lanes for seat in lane.seats})
    try:
        async with asyncio.TaskGroup() as tasks:
            for lane in lanes:
                tasks.create_task(work(lane))
    except ExceptionGroup as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error from None
    if sender.rejections.were_odd_prompts():
        await _send_owed(sender, run_slice)


def compute_stage(job: Job, stage: Stage) -> None:
    """Do a stage whose units are checks in code, side by side."""
    with ThreadPoolExecutor(job.study.spec.dispatch.concurrency) as pool:
        for piece in open_slices(job.run, stage.name):
            if job.control.stop.is_set():
                raise Halted("Stopped on request.")
            owed = owed_units(job.run, stage.name, piece.number)
            readings = pool.map(lambda unit: compute(stage, unit.unit), owed)
            ends = [
                UnitEnd(unit.id, reading.outcome, cause_of(reading), reading.score, reading.record)
                for unit, reading in zip(owed, readings, strict=True)
            ]
            commit(job.run, Entries(ends=ends))
