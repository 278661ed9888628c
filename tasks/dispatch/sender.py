"""Makes the calls of one stage. Each goes: turn, claim, send, land."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from typing import Self

from tenacity import AsyncRetrying, retry_if_result, wait_random_exponential

from equipoise.adapter import Stage
from equipoise.ledger.database import LedgerFault, usd
from equipoise.ledger.journal import Claim, OnDead, OutcomeRow, Owed, ReplyRow
from equipoise.tasks.analysis.wording import money
from equipoise.tasks.dispatch.budget import Budget, Call
from equipoise.tasks.dispatch.courier import Courier
from equipoise.tasks.dispatch.landing import excerpt, landing_of
from equipoise.tasks.dispatch.pace import Pace, shares
from equipoise.tasks.dispatch.recorder import Recorder
from equipoise.tasks.dispatch.seats import client_maker
from equipoise.tasks.dispatch.signals import Halted, PaidWork, Signals
from equipoise.tasks.job import Job, Progress
from equipoise.tasks.render.units import treatment
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.replies import parse
from equipoise.tasks.wire.requests import addressed, settings
from equipoise.units import Outcome

CURES = {
    "bad_key": "Check its key.",
    "no_credit": "Add credit, or wait for the quota to renew.",
    "unknown_model": "Check its model and base_url.",
    "bad_request": "Check its params.",
}
# Fewer bad requests than this may be odd prompts, and the others must get their turn.
BAD_REQUESTS = 3
SLOW_READING_S = 0.01


class Sender:
    def __init__(self, job: Job, stage: Stage) -> None:
        self.job, self.stage = job, stage
        self.signals = Signals()
        self.out_of_money: Halted | None = None
        self.turned_away: Halted | None = None
        self._rules = job.study.spec.dispatch
        self._stack = ExitStack()
        self._bad_requests: Counter[tuple[str, str]] = Counter()
        self._calls: set[asyncio.Task[None]] = set()
        self._at_once = asyncio.Semaphore(self._rules.concurrency)
        self._expected: dict[tuple[str, str], dict[str, object]] = {}
        self._retry_model_failures = (stage.on_model_failure or job.study.spec.rules.on_model_failure) == "retry"

    async def __aenter__(self) -> Self:
        job, seats = self.job, self.job.study.spec.seats
        with ExitStack() as stack:
            self.recorder = Recorder(job.run, self._rules, self.signals, stack)
            self.budget = Budget(job, self.stage.name, self.recorder, self.signals)
            cells = [cell for cell in job.run.cells() if cell["stage"] == self.stage.name]
            totals = job.run.totals()
            self._stack = stack.pop_all()
        self._tally = Counter({name: sum(cell[name] for cell in cells) for name in ("planned", "pending", "dropped")})
        self._tally["retried"], self._priced = totals["retried"] or 0, totals["spend_usd"] is not None
        self._answered = {(cell["arm"], cell["seat"]) for cell in cells if cell["scored"] or cell["failed"]}
        self.paces = {name: Pace(name, seat, self._rules, job.run, self.signals) for name, seat in seats.items()}
        self._courier = Courier({name: client_maker(job, name) for name in seats}, self._rules.concurrency)
        self._watch = asyncio.create_task(self._follow_control())
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.drain()
        finally:
            for task in (*self._calls, self._watch):
                task.cancel()
            self.job.tell(self.progress())
            await self._courier.aclose()
            await self.recorder.finish()
            self._stack.close()

    async def drain(self) -> None:
        """However the stage ends, a reply that is on its way is waited for."""
        self.signals.halt("The run was cancelled.")
        if self._calls:
            await asyncio.wait(self._calls)

    async def _follow_control(self) -> None:
        caller = self.job.control
        while not caller.abort.is_set():
            self._heed_stop()
            self.job.tell(self.progress())
            self.recorder.day.catch_up()
            await asyncio.sleep(0.1)
        self.signals.halt("Stopped at once, on request. The calls in flight count as attempts.")
        for call in self._calls:
            call.cancel()

    def _heed_stop(self) -> None:
        if self.job.control.stop.is_set():
            self.signals.halt("Stopped on request.")

    def progress(self) -> Progress:
        tally, spend = (
            self._tally,
            usd(self.recorder.committed - self.recorder.flying) if self._priced else None,
        )
        return Progress(
            self.stage.name,
            tally["planned"] - tally["pending"],
            tally["planned"],
            tally["retried"],
            tally["dropped"],
            spend,
        )

    def divide(self, seats: set[str]) -> None:
        """Share the calls at once among the seats that still have work."""
        spec, limits = self.job.study.spec, {}
        for name in sorted(seats):
            limit = spec.seats[name].concurrency or (1 if spec.seats[name].wire.local else None)
            limits[name] = limit and max(limit // (self._rules.workers if self._rules.work_pool else 1), 1)
        for name, share in shares(self._rules.concurrency, limits).items():
            self.paces[name].share = share
        self.signals.notify()

    def forgive(self) -> bool:
        """Whether the bad requests so far have turned out to be odd prompts, which are then to be sent again."""
        if self.signals.halted or not (self._bad_requests and self._bad_requests.keys() <= self._answered):
            return False
        self._bad_requests.clear()
        self.turned_away = None
        return True

    async def admit(self, key: object, calls: Sequence[Call]) -> bool:
        """Have the budget let calls in, or note that the money ran out."""
        if not (admitted := await self.budget.admit(key, calls)) and not self.signals.halted:
            self._run_out(sum(self.budget.worst(*call) or 0 for call in calls))
        return admitted

    def _run_out(self, needed: int) -> None:
        left, limit = self.recorder.room or (0, "ceiling_usd")
        reason = (
            f"The next calls could cost {money(usd(needed))}, and {money(usd(max(left, 0)))} is left under {limit}. "
            f"This run has spent {money(usd(self.recorder.committed))}. Raise the limit to go on."
        )
        self.out_of_money = self.out_of_money or Halted(reason, "StoppedAtCeiling")

    async def start(self, owed: Owed, key: object, on_dead: OnDead) -> "asyncio.Task[None] | None":
        """Start a call that the budget let in under `key`, once its seat has a place free."""
        seat, pace = owed.unit.seat, self.paces[owed.unit.seat]
        if seat in self.budget.given_up:
            self._tally["pending"] -= 1
            reason = {"reason": "its seat was given up when the ceiling neared"}
            await self.recorder.end([OutcomeRow(owed.id, Outcome.SKIPPED, owed.sendings, record=reason)])
            return None
        self.budget.active += 1
        while pace.busy >= pace.share + pace.ahead and not self.signals.halted:
            await self.signals.changed()
        pace.busy += 1
        pace.fresh += not owed.attempts
        call = PaidWork(self._call(owed, key, on_dead))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return call

    async def _call(self, owed: Owed, key: object, on_dead: OnDead) -> None:
        pace, first, landing = self.paces[owed.unit.seat], not owed.attempts, None
        try:
            try:
                sent = await self._send(owed)
                if self._must_wait(sent):
                    waiting = AsyncRetrying(
                        retry=retry_if_result(self._must_wait),
                        wait=wait_random_exponential(0.05, max=min(30, self._rules.max_throttle_s / 4)),
                        sleep=self.signals.sleep,
                    )
                    sent = await waiting(self._send, owed)
            finally:
                pace.busy -= 1
                pace.unsent(owed)
                self.signals.notify()
            if sent and await sent[1]:
                landing = sent[0]
                self._count(owed, landing, on_dead)
        except (LedgerFault, Halted) as fault:
            self.signals.halt(str(fault))
        finally:
            pace.fresh -= first
            self.budget.active -= 1
            self.budget.release(key, owed.unit.seat if landing and landing.ending else None)
            self.signals.notify()

    def _must_wait(self, sent: "tuple[ReplyRow, asyncio.Future[bool]] | None") -> bool:
        return sent is not None and not (sent[0].counts or sent[0].cause == "bad_request" or self.signals.halted)

    def _count(self, owed: Owed, landing: ReplyRow, on_dead: OnDead) -> None:
        self._priced &= landing.charged is not None
        self._tally["retried"] += landing.counts and landing.claim.attempt == 2
        if landing.ending:
            self._tally["pending"] -= 1
            self._tally["dropped"] += landing.ending.outcome is Outcome.DROPPED
        if landing.dead:
            on_dead(owed, landing)

    async def _send(self, owed: Owed) -> "tuple[ReplyRow, asyncio.Future[bool]] | None":
        """One sending. Gives its landing and the promise that this is durable, or None if nothing left."""
        name, cell = owed.unit.seat, (owed.unit.arm, owed.unit.seat)
        pace, client = self.paces[name], self._courier.clients[name]
        sent_at = await pace.turn(owed, self.budget.prompt_tokens(name, owed.prompt_bound))
        if ahead := pace.ahead:
            self._courier.hurry()
        # Unless it is meant to be ahead, a call is claimed only once it has a place.
        async with nullcontext() if ahead else self._at_once:
            if (claim := await self._claim(owed)) is None:
                return None
            owed.sendings += 1
            arrival = await self._courier.exchange(name, addressed(client.seat, owed.body))
        response = parse(client.seat.wire, arrival, self.job.study.rulebook)
        kind = response.kind
        # A prompt that was turned away before is no news of its seat.
        odd = response.cause == "bad_request" and owed.sendings > owed.attempts + 1
        if response.cause == "bad_request" and cell in self._answered:
            kind = Kind.PROVIDER  # Its parameters have been accepted, so the fault is not the whole seat's.
        elif kind is Kind.ANSWERED:
            self._answered.add(cell)
        elif kind is Kind.FATAL:
            status = f"HTTP {response.status}: {excerpt(response.message)}"
            reason = f"The seat {name} was turned away ({response.cause}, {status}). {CURES[response.cause]}"
            self.turned_away = Halted(reason)
            self._bad_requests[cell] += not odd
            if response.cause != "bad_request" or self._bad_requests[cell] >= BAD_REQUESTS:
                self.signals.halt(reason)
        pace.observe(owed, response, Kind.FATAL if odd else kind, sent_at)
        if cell not in self._expected:
            self._expected[cell] = settings(client.seat, treatment(self.job.study, self.stage, *cell))
        cost = self.budget.tariffs[name].cost(response)
        rules = {"retry_model_failures": self._retry_model_failures, "expected": self._expected[cell]}
        began = time.monotonic()
        landing = landing_of(self.stage, owed, claim, response, kind=kind, cost=cost, **rules)  # type: ignore[arg-type]
        if (stalled := time.monotonic() - began) > SLOW_READING_S:
            for other in self._courier.clients.values():
                other.allow(stalled)
        durable = self.recorder.land(landing)
        self.budget.learn(owed, response, cost)
        return landing, durable

    async def _claim(self, owed: Owed) -> Claim | None:
        since = time.monotonic()
        self._heed_stop()
        while not self.signals.halted:
            reserved = self.budget.worst(owed.unit.seat, owed.prompt_bound, owed.output_cap)
            claim = Claim(owed.id, owed.sendings + 1, owed.attempts + 1, owed.request, reserved)
            if await self.recorder.claim(claim):
                return claim
            if self.recorder.flying:
                await self.signals.sleep(0.05)
            elif not (self.signals.halted or await self.budget.others_may_settle(since)):
                self._run_out(reserved or 0)
                break
        return None
