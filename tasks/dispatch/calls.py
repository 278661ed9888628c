"""The one way to make a call: reserve its money, commit the attempt, exchange it with a source, and store the reply.

This knows seats and sources, and nothing of episodes or scores.
"""

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

from tenacity import AsyncRetrying, retry_if_result, wait_random_exponential

from equipoise.io.files import sha256
from equipoise.ledger.calls import MOST_ATTEMPTS, MOST_EXCUSED, Attempt, Call, CallOfUnit, OwedUnit, ReplyRow
from equipoise.ledger.owed import OnDead, reply_body
from equipoise.tasks.dispatch.budget import Budget
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.progress import StageProgress
from equipoise.tasks.dispatch.recorder import Recorder
from equipoise.tasks.dispatch.seat_queue import SeatQueue
from equipoise.tasks.dispatch.signals import Halted, Signals
from equipoise.tasks.dispatch.sources.source import Source, Suspended
from equipoise.tasks.dispatch.stops import Rejections, excerpt, rejection
from equipoise.tasks.wire import FORMATS
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.format import WireFormat
from equipoise.tasks.wire.prices import prompt_bound
from equipoise.tasks.wire.replies import ParsedReply, RawReply, parse
from equipoise.tasks.wire.requests import build_body
from equipoise.units.messages import Prompt, Reply

PROBE_TOKENS, PROBE_S = 16, 60
_Result = tuple[ReplyRow, Reply | None]


class SeatGivenUp(Exception):
    """The call's seat was given up, as the study allows, when the ceiling neared."""


class CallDropped(Exception):
    """The call died, and gets no further attempt."""

    def __init__(self, cause: str, excerpt: str) -> None:
        self.cause, self.excerpt = cause, excerpt


@dataclass(slots=True)
class Caller:
    """The unit that wants a call made."""

    owed: OwedUnit
    earmark: object
    """The key under which the budget holds money for its next call, or None."""
    on_dead: OnDead
    on_answer: Callable[[ReplyRow], None] = lambda row: None
    """Is given a live answer as soon as that is queued for the ledger, so before any later call can be claimed."""
    inner: dict[str, Call] = field(default_factory=dict)
    """By id, the calls that a user's program made in the unit's earlier turns. No later turn replays them."""


class Calls:
    """Makes each call of a stage: reserves its cost, claims its attempt, asks a source and stores the reply."""

    def __init__(
        self,
        job: Job,
        sources: Mapping[str, Sequence[Source]],
        budget: Budget,
        recorder: Recorder,
        signals: Signals,
        rejections: Rejections,
        progress: StageProgress,
    ) -> None:
        """`sources` has each seat's sources, in the order in which they are asked. The last is the seat's own."""
        self._job, self._seats, self._rules = job, job.study.spec.seats, job.study.spec.dispatch
        self._sources, self._budget, self._recorder, self._signals = sources, budget, recorder, signals
        self._rejections, self._progress = rejections, progress
        self._connections = asyncio.Semaphore(self._rules.concurrency)
        self.callers: dict[str, Caller] = {}
        """The unit that wants each call that is being made."""
        self.queues = {
            seat: SeatQueue(job, seat, signals, of_seat[-1], partial(self._probe, seat))
            for seat, of_seat in sources.items()
        }

    def source_of(self, call: Call) -> Source:
        """Return the first of the seat's sources that can answer a call."""
        return next(source for source in self._sources[call.seat] if source.has(call))

    def wire_of(self, call: Call) -> WireFormat:
        """Return the request format of a call, which a program's call may choose for itself."""
        return FORMATS[call.api] if call.api else self._seats[call.seat].wire

    def record(self, step: CallOfUnit, *, is_frozen: bool) -> None:
        """Put a new call in the ledger. `is_frozen` says that its request is there already."""
        self._recorder.add_call(step, is_frozen=is_frozen)

    @property
    def why_stopped(self) -> Halted:
        """The reason that no further call can be made."""
        return self._signals.halted or self._budget.exhausted or Halted("A call could not be made.")

    def stop_run(self, reason: str | None = None) -> None:
        """Start no more calls, since one that cannot wait could not be made."""
        stop = Halted(reason) if reason else self.why_stopped
        self._signals.halt(str(stop), stop.state)

    async def reply_to(self, caller: Caller, call: Call) -> Reply:
        """Return the reply that the ledger has for a call, or else make the call."""
        while call.id in self.callers:  # By another unit, which shares it.
            self.release(caller)
            await self._signals.changed()
        reply = None
        self.callers[call.id] = caller
        try:
            while call.is_owed:
                reply = await self._make(caller, call)
        finally:
            del self.callers[call.id]
            self.queues[call.seat].free_place(call)
        assert call.last is not None
        if call.last.dead:
            raise CallDropped(call.last.cause, call.last.detail["excerpt"])
        return reply or self.stored_reply(call, reply_body(self._job.run, call.last.attempt))

    def release(self, caller: Caller) -> None:
        """Give back the money that is set aside for a unit's next call."""
        if caller.earmark is not None:
            self._budget.release(caller.earmark)
            self._budget.active -= 1
            caller.earmark = None
            self._signals.notify()

    async def file_as_failure(self, caller: Caller, call: Call, cause: str, retry_because: str | None) -> None:
        """Give a reply that proved to be a model failure its true cause. With a reason to retry, it is a dead call."""
        assert call.last is not None
        row = call.last._replace(cause=cause, body=reply_body(self._job.run, call.last.attempt))
        if retry_because is None:
            self._recorder.correct(row)  # It is committed with the unit's outcome.
            return
        row = row._replace(dead=True, detail={**row.detail, "excerpt": retry_because})
        call.note(row)
        if not await self._recorder.correct(row):
            raise Suspended
        self._died(caller, call, row)

    def classify_and_bill(self, call: Call, attempt: Attempt, parsed: ParsedReply) -> tuple[ReplyRow, Kind]:
        """Classify and price a paid reply, update the budget, and return its ledger row and its kind."""
        kind = self._rejections.kind_of(call, parsed)
        cost = self._budget.prices[call.seat].tariff(call.body).cost(parsed)
        self._budget.learn(call, parsed, cost)
        return reply_row(attempt, parsed, kind, cost), kind

    async def _make(self, caller: Caller, call: Call) -> Reply | None:
        """Make one attempt that reaches a model. Return its reply, or None if it died."""
        source = self.source_of(call)
        if source.is_free:
            result = await self._copy(call, source)
        elif call.seat in self._budget.given_up:
            raise SeatGivenUp
        elif source.name == "batch":
            raise Suspended
        else:
            result = await self._buy(caller, call)
        if result is None or not (result[0].counts or result[0].dead):
            raise Suspended
        row, reply = result
        call.note(row)
        self._progress.count_reply(row)
        if row.dead:
            self._died(caller, call, row)
        return reply

    def _died(self, caller: Caller, call: Call, row: ReplyRow) -> None:
        """Report a dead attempt, and suspend the unit if its first call must wait for the slice's retry."""
        caller.on_dead(caller.owed, call, row)
        # A later call is retried at once, since its episode may hold tools whose state would have to be rebuilt.
        if call.step == 1 and call.is_owed and not row.excused:
            raise Suspended

    async def _copy(self, call: Call, source: Source) -> _Result | None:
        """Take a call's reply from a free source, such as an earlier run, and store it at no charge."""
        parsed = parse(self.wire_of(call), await source.exchange(call))
        row = reply_row(call.next_attempt(0, source.name), parsed, self._rejections.kind_of(call, parsed), 0)
        worth = self._budget.prices[call.seat].tariff(call.body).cost(parsed)
        row = row._replace(detail={**row.detail, **source.provenance(call, worth)})
        return (row, parsed.reply) if await self._recorder.store_free(row) else None

    async def _buy(self, caller: Caller, call: Call) -> _Result | None:
        """Send until a request reaches the model. One that is throttled or cannot connect uses up no attempt."""

        def must_wait(result: _Result | None) -> bool:
            if result is None or self._signals.halted:
                return False
            return not (result[0].counts or result[0].dead or result[0].cause == "bad_request")

        if caller.earmark is None:
            if not await self._budget.admit(call.id, [call]):
                return None
            if call.seat in self._budget.given_up:
                self._budget.release(call.id)
                raise SeatGivenUp
            caller.earmark = call.id
            self._budget.active += 1
        try:
            if self._seats[call.seat].uses:  # The program's own calls must not wait for it to end.
                self.release(caller)
            await self.queues[call.seat].take_place(call)
            result = await self._exchange(call)
            if not must_wait(result):
                return result
            backoff = wait_random_exponential(0.05, max=min(30, (self._rules.max_throttle_s or 120) / 4))
            again = AsyncRetrying(retry=retry_if_result(must_wait), wait=backoff, sleep=self._signals.sleep)
            return await again(self._exchange, call)
        finally:
            self.release(caller)

    async def _exchange(self, call: Call) -> _Result | None:
        """Send a request once. Return None if nothing left, or if its reply could not be stored."""
        budget, queue = self._budget, self.queues[call.seat]
        await queue.turn(call, budget.prompt_tokens(call.seat, call.prompt_bound))
        # A source that takes calls ahead keeps the limit on calls at once itself.
        async with nullcontext() if queue.ahead or call.purpose == "inner" else self._connections:
            attempt = call.next_attempt(budget.worst(call))
            if not await budget.claim_attempt(attempt):
                return None
            call.sendings += 1
            sent_at = monotonic()
            with budget.parking(attempt) if self._seats[call.seat].uses else nullcontext():
                raw = await queue.source.exchange(call)
        parsed = parse(self.wire_of(call), raw)
        row, kind = self.classify_and_bill(call, attempt, parsed)
        # A dead retry is stored as excused until the seat shows that it is up, so that no stop or crash drops its unit.
        may_excuse = kind is Kind.PROVIDER and attempt.attempt == MOST_ATTEMPTS and call.excused < MOST_EXCUSED
        filed = row._replace(counts=False) if may_excuse else row
        stored = self._recorder.store(filed)
        if parsed.reply and row.counts:
            self.callers[call.id].on_answer(row)
        queue.observe(call, parsed, kind)
        ended_at = monotonic()
        if row.counts:
            queue.free_place(call)  # Now, so that the next call's attempt shares this reply's commit.
        if not await stored:
            return None
        if may_excuse and await queue.was_up_during(sent_at, ended_at):
            return (row, None) if await self._recorder.correct(row) else None
        return filed, parsed.reply

    def stored_reply(self, call: Call, body: bytes) -> Reply:
        """Return an answered call's reply, parsed from the bytes that the ledger holds."""
        assert call.last is not None
        parsed = parse(self.wire_of(call), RawReply(call.last.http_status, {}, body))
        if parsed.reply:
            return parsed.reply
        if self._job.run.is_older:  # Its release took a provider's failure for an answer.
            raise CallDropped(parsed.cause, excerpt(parsed.message))
        raise Halted(f"The stored reply of the call {call.id} can no longer be read. Restore the ledger from a copy.")

    async def _probe(self, name: str) -> ParsedReply | None:
        """Ask a seat for a few tokens, to learn whether it is up. It is claimed, stored and paid for like any call."""
        seat, budget, signals = self._seats[name], self._budget, self._signals
        if seat.wire.application:
            return ParsedReply("ok")  # It has no cheap request, and a call that cannot connect costs it nothing.
        body = build_body(seat, Prompt.of("Say OK."), {"max_tokens": PROBE_TOKENS})
        bound, tariff = prompt_bound(body, tools=False), budget.prices[name].tariff(body)
        call = Call(f"probe-{secrets.token_hex(8)}", "", 1, "probe", name, sha256(body), bound, PROBE_TOKENS, body)
        self._recorder.add_call(CallOfUnit("", 1, call), is_frozen=False)
        attempt = call.next_attempt(tariff.worst(bound, PROBE_TOKENS))
        if not await budget.claim_attempt(attempt):
            self.stop_run()
            return None
        raw = await signals.unless_halted(self.queues[name].source.exchange(call), PROBE_S)
        raw = raw or RawReply(None, {}, b"", ("deadline", f"a probe had no reply within {PROBE_S} s"))
        parsed = parse(seat.wire, raw)
        await self._recorder.store(reply_row(attempt, parsed, parsed.kind, tariff.cost(parsed))._replace(dead=False))
        if parsed.kind is Kind.FATAL and parsed.cause != "bad_request":
            signals.halt(rejection(name, parsed))
        return parsed


def reply_row(attempt: Attempt, parsed: ParsedReply, kind: Kind, cost: int | None) -> ReplyRow:
    """Return what is known of an attempt before any scorer has seen its reply."""
    detail: dict[str, Any] = dict(parsed.served)
    if parsed.usage:
        detail["usage"] = parsed.usage
    elif cost is not None and parsed.billed:
        detail["billed"] = True  # It gave a cost, and no tokens.
    if parsed.latency_s is not None:
        detail["latency_s"] = parsed.latency_s
    if parsed.reply is None:
        detail["excerpt"] = excerpt(parsed.message)
    counts = kind in (Kind.ANSWERED, Kind.PROVIDER, Kind.UNSERVABLE)
    charged = cost if cost is not None else attempt.reserved if counts else 0
    dead = counts and parsed.reply is None
    return ReplyRow(attempt, parsed.cause, counts, dead, charged, parsed.status, parsed.body, detail)
