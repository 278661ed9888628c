"""Holds what the calls of one stage share, starts each call, and waits for them all."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from functools import partial
from typing import Self

from tenacity import AsyncRetrying, retry_if_result, wait_random_exponential

from equipoise.adapter import Stage
from equipoise.errors import InputError
from equipoise.ledger.database import LedgerFault, usd
from equipoise.ledger.journal import OnDead, OutcomeRow, Owed, ReplyRow
from equipoise.tasks.dispatch.attempt import attempt, probe, score
from equipoise.tasks.dispatch.budget import Budget
from equipoise.tasks.dispatch.limiter import shares
from equipoise.tasks.dispatch.recorder import Recorder
from equipoise.tasks.dispatch.seat_queue import SeatQueue
from equipoise.tasks.dispatch.seats import open_channels
from equipoise.tasks.dispatch.signals import Halted, PaidWork, Signals
from equipoise.tasks.dispatch.stops import FirstReplies, Rejections
from equipoise.tasks.job import Job, Progress, Waiting
from equipoise.tasks.render.units import treatment
from equipoise.tasks.score.reader import Reader
from equipoise.tasks.wire.replies import RawReply, parse
from equipoise.units import GIVEN_UP, Outcome, Unit


class Sender:
    def __init__(self, job: Job, stage: Stage) -> None:
        self.job, self.stage = job, stage
        self.signals = Signals(job.control.stop)
        self.waiting: Waiting | None = None
        self.only_scoring = False
        self._rules = job.study.spec.dispatch
        self._calls: set[asyncio.Task[None]] = set()
        self._connections = asyncio.Semaphore(self._rules.concurrency)
        self._treated: dict[tuple[str, str], bool] = {}

    async def __aenter__(self) -> Self:
        job, stage, signals = self.job, self.stage, self.signals
        cells, totals = [cell for cell in job.run.cells() if cell["stage"] == stage.name], job.run.totals()
        self._counts = Counter({name: sum(cell[name] for cell in cells) for name in ("planned", "pending", "dropped")})
        self._counts["retried"], self._priced = totals["retried"] or 0, totals["spend_usd"] is not None
        self._first_replies = FirstReplies(job, stage.name, cells, signals)
        self.rejections = Rejections(job, stage.name, cells, signals)
        async with AsyncExitStack() as stack:
            self.recorder = await stack.enter_async_context(Recorder(job.run, self._rules, signals))
            self.budget = Budget(job, stage.name, self.recorder, signals)
            self.reader = stack.enter_context(Reader(job.study, stage))
            self.queues = {
                name: SeatQueue(job, name, signals, channel, partial(probe, self, name))
                for name, channel in open_channels(job, stack).items()
            }
            stack.callback(asyncio.create_task(self._follow_control()).cancel)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._stack:
            try:
                await self.drain()
            finally:
                for call in self._calls:
                    call.cancel()
                self.job.tell(self._progress())

    async def drain(self) -> None:
        """However the stage ends, a reply that is on its way is waited for."""
        self.signals.halt("The run was cancelled.")
        if waiting := self._calls | {queue.probing for queue in self.queues.values() if queue.probing}:
            await asyncio.wait(waiting)

    def divide(self, seats: set[str]) -> None:
        """Share the calls at once among the seats that still have work."""
        spec, limits = self.job.study.spec, {}
        for name in sorted(seats):
            limit = spec.seats[name].concurrency or spec.seats[name].wire.concurrency
            limits[name] = limit and max(limit // (self._rules.workers if self._rules.work_pool else 1), 1)
        for name, places in shares(self._rules.concurrency, limits).items():
            self.queues[name].places = places
        self.signals.notify()

    def connection(self, queue: SeatQueue) -> AbstractAsyncContextManager[object]:
        """The study's limit on calls at once. A channel that takes calls ahead keeps that limit itself."""
        return nullcontext() if queue.ahead else self._connections

    def is_treated(self, unit: Unit) -> bool:
        """Whether the unit's arm sets anything in its request but the prompt."""
        if (cell := (unit.arm, unit.seat)) not in self._treated:
            self._treated[cell] = bool(treatment(self.job.study, self.stage, *cell))
        return self._treated[cell]

    def has_batches(self, seats: Iterable[str]) -> bool:
        return any(seat.batch for name in seats if (seat := self.job.study.spec.seats.get(name)))

    def may_start(self, owed: Owed, *, beside_batches: bool) -> bool:
        """A batch seat's calls never go one by one. The others of their block go once it has been let in whole."""
        if owed.stored or self.only_scoring:
            return owed.stored is not None
        if not beside_batches or owed.unit.seat in self.budget.given_up:
            return True
        let_in = owed.attempts > 0 or self.recorder.room is None or self.budget.has_earmark(owed.block)
        return let_in and not self.has_batches([owed.unit.seat])

    async def start(self, owed: Owed, key: object, on_dead: OnDead) -> "asyncio.Task[None] | None":
        """Start a call that the budget let in under `key`, once its seat has a place free."""
        if owed.unit.seat in self.budget.given_up and not owed.stored:
            self._counts["pending"] -= 1
            reason = {"reason": GIVEN_UP}
            await self.recorder.end([OutcomeRow(owed.id, Outcome.SKIPPED, owed.sendings, record=reason)])
            return None
        self.budget.active += 1
        # Calls must not run far ahead of a slow scorer.
        while len(self._calls) >= 4 * self._rules.concurrency + len(self.queues) and not self.signals.halted:
            await self.signals.changed(0.1)
        if not owed.stored:
            await self.queues[owed.unit.seat].take_place(owed)
        call = PaidWork(self._call(owed, key, on_dead))
        self._calls.add(call)
        return call

    async def _call(self, owed: Owed, key: object, on_dead: OnDead) -> None:
        row = None
        try:
            row = await (self._score_stored(owed, owed.stored) if owed.stored else self._send(owed))
            if row:
                self.count(owed, row, on_dead)
        except (LedgerFault, Halted, InputError) as fault:
            self.signals.halt(str(fault))
        finally:
            self._calls.discard(asyncio.current_task())
            self.budget.active -= 1
            self.budget.release(key, owed.unit.seat if row and row.ending else None)
            self.queues[owed.unit.seat].free_place(owed)

    async def _send(self, owed: Owed) -> ReplyRow | None:
        """Send until a request reaches the model. One that is throttled or cannot connect uses up no attempt."""

        def must_wait(row: ReplyRow | None) -> bool:
            return row is not None and not (row.counts or row.cause == "bad_request" or self.signals.halted)

        if not must_wait(row := await attempt(self, owed)):
            return row
        backoff = wait_random_exponential(0.05, max=min(30, (self._rules.max_throttle_s or 120) / 4))
        again = AsyncRetrying(retry=retry_if_result(must_wait), wait=backoff, sleep=self.signals.sleep)
        return await again(attempt, self, owed)

    async def _score_stored(self, owed: Owed, row: ReplyRow) -> ReplyRow | None:
        study = self.job.study
        raw = RawReply(row.http_status, {}, row.body)
        if (reply := parse(study.spec.seats[owed.unit.seat].wire, raw, study.rulebook).reply) is None:
            raise Halted(
                f"The stored reply of the unit {owed.id} can no longer be read. Restore the ledger from a copy."
            )
        return await score(self, owed, row, reply)

    def count(self, owed: Owed, row: ReplyRow, on_dead: OnDead) -> None:
        self._priced &= row.charged is not None
        self._counts["retried"] += row.counts and row.claim.attempt == 2 and not owed.stored
        if row.ending:
            self._counts["pending"] -= 1
            self._counts["dropped"] += row.ending.outcome is Outcome.DROPPED
        if row.dead:
            on_dead(owed, row)
        if not self.job.study.spec.seats[owed.unit.seat].batch:  # A batch is paid for before its first reply is seen.
            self._first_replies.count(owed.unit.seat, row)

    async def _follow_control(self) -> None:
        while not self.job.control.abort.is_set():
            self.signals.heed_stop()
            self.job.tell(self._progress())
            self.recorder.day.catch_up()
            await asyncio.sleep(0.1)
        self.signals.halt("Stopped at once, on request. The calls in flight count as attempts.")
        for call in self._calls:
            call.cancel()

    def _progress(self) -> Progress:
        counts, recorder = self._counts, self.recorder
        reserved = recorder.flying + (self.waiting.reserved if self.waiting else 0)
        spend = usd(recorder.committed - reserved) if self._priced else None
        done = counts["planned"] - counts["pending"]
        return Progress(
            self.stage.name, done, counts["planned"], counts["retried"], counts["dropped"], spend, self.waiting
        )
