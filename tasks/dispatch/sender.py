"""Holds what the units of one stage share, starts each unit's episode, and waits for them all."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import Self

from equipoise.design.adapter import Stage
from equipoise.errors import InputError
from equipoise.ledger.calls import Call, OwedUnit
from equipoise.ledger.database import LedgerFault
from equipoise.ledger.owed import OnDead
from equipoise.tasks.dispatch.budget import Budget
from equipoise.tasks.dispatch.calls import Caller, Calls
from equipoise.tasks.dispatch.episodes import EpisodeRun
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.limiter import shares
from equipoise.tasks.dispatch.progress import StageProgress
from equipoise.tasks.dispatch.proxy.inner_calls import InnerCalls
from equipoise.tasks.dispatch.proxy.program import Program
from equipoise.tasks.dispatch.recorder import Recorder
from equipoise.tasks.dispatch.seats import open_sources
from equipoise.tasks.dispatch.signals import Halted, PaidWork, Signals
from equipoise.tasks.dispatch.stops import FirstReplies, Rejections
from equipoise.tasks.render.units import treatment
from equipoise.tasks.score.reader import Reader
from equipoise.units.rows import Unit


class Sender:
    """Runs the episodes of one stage, and holds what they share: the budget, the recorder and the calls."""

    def __init__(self, job: Job, stage: Stage) -> None:
        self.job, self.stage = job, stage
        self.signals = Signals(job.control.stop)
        self.only_scoring = False
        """Whether to start only the units that can go on without a new call."""
        self._rules = job.study.spec.dispatch
        self._episodes: set[asyncio.Task[None]] = set()
        self._episodes_on_seat: Counter[str] = Counter()
        self._treated: dict[tuple[str, str], bool] = {}

    async def __aenter__(self) -> Self:
        job, stage, signals = self.job, self.stage, self.signals
        cells = [cell for cell in job.run.cells() if cell["stage"] == stage.name]
        self.first_replies = FirstReplies(job, stage.name, cells, signals)
        self.rejections = Rejections(job, stage.name, cells, signals)
        async with AsyncExitStack() as stack:
            recorder = Recorder(job.run, self._rules, signals, has_proxy=job.study.needs_proxy(stage))
            self.recorder = await stack.enter_async_context(recorder)
            self.progress = StageProgress(job.run, stage.name, cells, self.recorder)
            self.budget = Budget(job, stage.name, self.recorder, signals)
            self.reader = stack.enter_context(Reader(job.study, stage))
            program = Program(
                job, lambda call, stalls: InnerCalls(job.run, self.calls, self.calls.callers[call.id], stalls)
            )
            sources = open_sources(job, stage, program, stack)
            if stage.episodes and stage.episodes.toolboxes:
                stack.callback(stage.episodes.toolboxes.close)
            self.calls = Calls(job, sources, self.budget, self.recorder, signals, self.rejections, self.progress)
            self.queues = self.calls.queues
            stack.callback(asyncio.create_task(self._follow_control()).cancel)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._stack:
            try:
                await self.drain()
            finally:
                for episode in self._episodes:
                    episode.cancel()
                self.job.tell(self.progress.now())

    async def drain(self) -> None:
        """Wait for each reply that is on its way, however the stage ends."""
        self.signals.halt("The run was cancelled.")
        if waiting := self._episodes | {queue.probing for queue in self.queues.values() if queue.probing}:
            await asyncio.wait(waiting)

    def divide(self, seats: set[str]) -> None:
        """Share the calls at once among the seats that still have work."""
        spec, limits = self.job.study.spec, {name: self._limit_of(name) for name in sorted(seats)}
        for name, places in shares(self._rules.concurrency, limits).items():
            self.queues[name].places = places
        # A simulated user or a program's model is asked only while a unit waits for it, so it takes no share.
        others = self.stage.episodes.other_seats if self.stage.episodes else ()
        for name in {*others, *(used for seat in seats for used in spec.seats[seat].uses)} - seats:
            self.queues[name].places = self._limit_of(name) or self._rules.concurrency
        self.signals.notify()

    def _limit_of(self, name: str) -> int | None:
        """Return this process's part of a seat's own limit on calls at once."""
        seat = self.job.study.spec.seats[name]
        limit = seat.concurrency or seat.wire.concurrency
        return limit and max(limit // (self._rules.workers if self._rules.work_pool else 1), 1)

    def is_treated(self, unit: Unit) -> bool:
        """Say whether the unit's arm sets anything in its request but the prompt."""
        cell = unit.arm, unit.seat
        if cell not in self._treated:
            self._treated[cell] = bool(treatment(self.job.study, self.stage, *cell))
        return self._treated[cell]

    def has_batches(self, seats: Iterable[str]) -> bool:
        return any(seat.batch for name in seats if (seat := self.job.study.spec.seats.get(name)))

    def call_to_buy(self, owed: OwedUnit) -> Call | None:
        """Return the paid call that a unit waits for, or None if its episode can take a step for nothing."""
        call = owed.next_call if owed.steps else owed.opening
        if call is None or self.calls.source_of(call).is_free:
            return None
        # Only a started episode can name the call that its batch is to hold.
        return None if self.stage.episodes and not owed.steps and self.has_batches([call.seat]) else call

    def may_start(self, owed: OwedUnit, *, beside_batches: bool) -> bool:
        """Say whether a unit may start now, or must wait for a batch or for its block's money.

        A batch seat's calls never go one by one. The others of their block go once it has been let in whole.
        """
        call = self.call_to_buy(owed)
        if call is None or self.only_scoring:
            return call is None
        if not beside_batches or call.seat in self.budget.given_up:
            return True
        let_in = call.attempts > 0 or self.recorder.room is None or self.budget.has_earmark(owed.block)
        return let_in and not self.has_batches([call.seat])

    async def start(self, owed: OwedUnit, earmark: object, on_dead: OnDead) -> "asyncio.Task[None]":
        """Start a unit's episode once there is room. `earmark` is the key under which the budget let its call in."""
        call = owed.next_call or owed.opening
        caller = Caller(owed, None if call.seat in self.budget.given_up else earmark, on_dead)
        self.budget.active += caller.earmark is not None
        if self.job.study.spec.seats[call.seat].uses:  # A running program may need the money, in order to end.
            self.calls.release(caller)
        while self._is_full(owed.unit.seat) and not self.signals.halted:
            if self.stage.episodes:  # A running episode may need the money, in order to end.
                self.calls.release(caller)
            await self.signals.changed(0.1)
        if caller.earmark is not None and not self.stage.episodes:
            await self.queues[call.seat].take_place(call)
        self._episodes_on_seat[owed.unit.seat] += 1
        episode = PaidWork(self._run_episode(caller))
        self._episodes.add(episode)
        return episode

    def _is_full(self, seat: str) -> bool:
        """Say whether so many episodes are running that another on this seat must wait.

        Calls must not run far ahead of a slow scorer, and an episode of several calls holds much memory.
        """
        if self.stage.episodes:
            return self._episodes_on_seat[seat] >= 2 * self.queues[seat].places
        return len(self._episodes) >= 4 * self._rules.concurrency + len(self.queues)

    async def _run_episode(self, caller: Caller) -> None:
        seat = caller.owed.unit.seat
        try:
            # After an abort, a cancelled episode may have stored a shared reply that its Call does not know of.
            if not self.job.control.abort.is_set() and (end := await EpisodeRun(self, caller).finish()):
                self.progress.count_end(end)
                self.budget.count_ended(seat)
        except (LedgerFault, Halted, InputError) as fault:
            self.signals.halt(str(fault))
        finally:
            self._episodes.discard(asyncio.current_task())
            self._episodes_on_seat[seat] -= 1
            self.calls.release(caller)
            self.signals.notify()

    async def _follow_control(self) -> None:
        """Report progress and watch for a stop. On an abort, cancel every episode."""
        while not self.job.control.abort.is_set():
            self.signals.heed_stop()
            self.job.tell(self.progress.now())
            self.recorder.day.catch_up()
            await asyncio.sleep(0.1)
        self.signals.halt("Stopped at once, on request. The calls in flight count as attempts.")
        for episode in self._episodes:
            episode.cancel()
