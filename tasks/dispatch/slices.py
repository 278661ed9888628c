"""Hands a stage's slices out in order, lane by lane. A lane is the seats that share blocks."""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext, suppress
from functools import partial
from itertools import groupby

from equipoise.adapter import Stage
from equipoise.ledger.journal import (
    MOST_ATTEMPTS,
    OnDead,
    OutcomeRow,
    Owed,
    ReplyRow,
    commit,
    open_slices,
    owed_units,
    rest_of_block,
)
from equipoise.tasks.dispatch.batch.driver import send_in_batches
from equipoise.tasks.dispatch.sender import Sender
from equipoise.tasks.dispatch.signals import Halted
from equipoise.tasks.job import Job
from equipoise.tasks.score.reading import compute

Guard = Callable[[], AbstractAsyncContextManager[object]]
Calls = Sequence[asyncio.Task[None] | None]


class DeadCalls(Exception):
    """Raised by a slice so that Prefect's retry sends its dead calls."""


class Slice:
    """One Prefect task's worth of units."""

    def __init__(self, lane: "Lane", number: int, after: asyncio.Event | None) -> None:
        self.lane, self.number, self.seats = lane, number, lane.seats
        self.handed_out = asyncio.Event()
        self._after = after
        self._lost: list[tuple[Owed, ReplyRow]] = []
        self._owed: list[Owed] | None = (owed := self._load())
        self.size = len(owed) or len(self._lost)
        self.only = owed[0] if len(owed) == 1 else None

    def _load(self) -> list[Owed]:
        sender = self.lane.sender
        owed = owed_units(sender.job.run, sender.stage.name, self.number, lambda *lost: self._lost.append(lost))
        beside_batches = sender.has_batches(self.seats)
        return [one for one in owed if sender.may_start(one, beside_batches=beside_batches)]

    async def send(self, on_dead: OnDead, guard: Guard = nullcontext) -> None:
        """Do whatever is still owed, and raise if a call came back dead and has, or has used, its retry."""
        owed = self._load() if self._owed is None else self._owed
        self._owed, deaths = None, list[str]()
        while self._lost:
            on_dead(*self._lost.pop())

        def died(unit: Owed, reply: ReplyRow) -> None:
            on_dead(unit, reply)
            if reply.ending is None or reply.claim.attempt > 1:
                deaths.append(reply.cause)

        try:
            await _finish([await self.lane.sender.start(one, one.id, died) for one in owed if one.stored])
            if first_attempts := [one for one in owed if not one.attempts]:
                if self._after:
                    await self._after.wait()
                async with guard():
                    calls = await self._hand_out(first_attempts, died)
                    self.handed_out.set()
                    await _finish(calls)
        finally:
            self.handed_out.set()
        if retries := [one for one in owed if one.attempts and not one.stored]:
            async with guard():
                await _finish(await self._retry(retries, died))
        if deaths:
            raise DeadCalls(f"{len(deaths)} dead: {', '.join(sorted(set(deaths)))}")

    async def _hand_out(self, owed: list[Owed], on_dead: OnDead) -> Calls:
        sender, calls = self.lane.sender, []
        for block, group in groupby(owed, lambda one: one.block):
            members = list(group)
            needs = [(one.unit.seat, one.prompt_bound, one.output_cap) for one in members]
            needs_money = sender.recorder.room and not sender.budget.has_earmark(block)
            if self.only and needs_money and not sender.job.study.spec.dispatch.work_pool:
                needs += rest_of_block(sender.job.run, sender.stage.name, self.only, self.number)
            if self.lane.closed or not await sender.budget.admit(block, needs):
                self.lane.closed = True
                break
            calls += [await sender.start(one, block, on_dead) for one in members]
        return calls

    async def _retry(self, owed: list[Owed], on_dead: OnDead) -> Calls:
        sender, calls = self.lane.sender, []
        for one in owed:
            if not await sender.budget.admit(one.id, [(one.unit.seat, one.prompt_bound, one.output_cap)]):
                break
            calls.append(await sender.start(one, one.id, on_dead))
        return calls


async def _finish(calls: Calls) -> None:
    # Unlike gather, wait leaves the calls to end when this task is cancelled.
    started = [call for call in calls if call]
    for call in (await asyncio.wait(started))[0] if started else ():
        if not call.cancelled():
            call.result()


RunSlice = Callable[[Slice], Awaitable[None]]


class Lane:
    def __init__(self, sender: Sender, seats: tuple[str, ...], numbers: list[int]) -> None:
        self.sender, self.seats = sender, seats
        self.closed = False
        """Its next block did not fit under the ceiling."""
        self._numbers = numbers

    async def work(self, run_slice: RunSlice) -> None:
        async with asyncio.TaskGroup() as tasks:
            while self._numbers and self._open:
                self._numbers = await self._take_slices(run_slice, tasks)
                if self._numbers:  # Other workers hold these. If one of them dies, its slices come free.
                    await self.sender.signals.sleep(0.3)
                    owing = {one.number for one in open_slices(self.sender.job.run, self.sender.stage.name)}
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
            await piece.send(lambda owed, reply: None)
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
            readings = pool.map(lambda one: compute(stage, one.unit), owed)
            endings = [
                OutcomeRow(one.id, read.outcome, 0, read.score, read.record)
                for one, read in zip(owed, readings, strict=True)
            ]
            commit(job.run, endings=endings)
