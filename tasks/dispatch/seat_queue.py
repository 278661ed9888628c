"""Where a seat's calls wait: for a place, for the seat to be up, and for its rate."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from time import monotonic

from equipoise.ledger.calls import Call
from equipoise.tasks.dispatch.health import Health
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.limiter import Limiter
from equipoise.tasks.dispatch.signals import PaidWork, Signals
from equipoise.tasks.dispatch.sources.source import Source
from equipoise.tasks.dispatch.stops import Patience
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.replies import ParsedReply

Probe = Callable[[], Awaitable[ParsedReply | None]]


class SeatQueue:
    """Lets one seat's calls leave as its concurrency, its rate limit and its health allow."""

    def __init__(self, job: Job, name: str, signals: Signals, source: Source, probe: Probe) -> None:
        self.source = source
        self.places = 1
        """Its share of the study's calls at once."""
        self.probing: PaidWork | None = None
        self._job, self._name, self._seat = job, name, job.study.spec.seats[name]
        self._signals, self._probe = signals, probe
        self._health, self._limiter, self._patience = Health(monotonic()), Limiter(), Patience(job, name, signals)
        self._first_attempts: set[str] = set()
        self._retries: set[str] = set()
        self._in_flight: dict[str, float] = {}
        """When each call left, by its id."""
        self._in_order = asyncio.Lock()
        self._tokens_per_byte: float | None = None

    @property
    def ahead(self) -> int:
        """How many calls to claim ahead: none, unless the seat has every place and nothing slows it."""
        seat = self._seat
        slowed = self._limiter.rate or self._health.failures or seat.requests_per_minute or seat.tokens_per_minute
        return 0 if slowed or self.places < self._job.study.spec.dispatch.concurrency else self.source.ahead

    async def take_place(self, call: Call) -> None:
        """Wait until the call may be among the seat's calls at once, unless it already is."""
        if call.id in self._first_attempts or call.id in self._retries:
            return
        while not self._signals.halted:
            if call.attempts and not self._may_leave(call):
                await self._wait_for_health()
            elif self._has_place(call):
                break
            else:
                await self._signals.changed()
        (self._retries if call.attempts else self._first_attempts).add(call.id)

    def free_place(self, call: Call) -> None:
        """Give up a call's place, so that a waiting call can take it."""
        self._first_attempts.discard(call.id)
        self._retries.discard(call.id)
        self._in_flight.pop(call.id, None)
        self._signals.notify()

    async def turn(self, call: Call, prompt_tokens: int) -> None:
        """Wait until the request may leave."""
        if self._tokens_per_byte is not None:
            prompt_tokens = math.ceil(call.prompt_bound * self._tokens_per_byte)
        while not self._signals.halted:
            if not self._may_leave(call):
                await self._wait_for_health()
                continue
            async with self._in_order:
                if self._may_leave(call):
                    await self._keep_to_rate(prompt_tokens + (call.output_cap or 0))
                if self._may_leave(call):
                    break
        self._health.sent()
        self._in_flight[call.id] = monotonic()

    def observe(self, call: Call, reply: ParsedReply, kind: Kind) -> None:
        """Update the seat's health, rate limit and backoff from the result of an attempt."""
        now, sent_at, retry = monotonic(), self._in_flight.pop(call.id), call.attempts > 0
        if kind in (Kind.ANSWERED, Kind.UNSERVABLE):
            self._health.answered(now, sent_at, retry=retry)
            self._limiter.answered(now)
            self._patience.answered(up=not self._health.down)
            if reply.usage and self._seat.tokens_per_minute:
                self._tokens_per_byte = max(self._tokens_per_byte or 0, reply.usage.prompt / call.prompt_bound)
        elif kind is Kind.PROVIDER:
            self._health.failed(now, sent_at, call.id, retry=retry)
        elif kind is Kind.NOT_CONNECTED:
            self._health.unreachable(now, sent_at)
        if kind in (Kind.PROVIDER, Kind.NOT_CONNECTED, Kind.THROTTLED):
            self._back_off(now, sent_at, reply)

    async def was_up_during(self, sent_at: float, died_at: float) -> bool:
        """Wait to learn whether the seat outlived a dead call. Return False if it went down, or the run stops."""
        while not self._health.outage_since(sent_at):
            if self._health.up_since(died_at):
                return True
            if self._signals.halted:
                break
            await self._wait_for_health()
        return False

    def _has_place(self, call: Call) -> bool:
        if call.attempts and len(self._retries) >= min(self._health.retries_at_once, math.ceil(self.places / 4)):
            return False
        # A retry is never claimed ahead: the seat may go down while it waits.
        return len(self._first_attempts) + len(self._retries) < self.places + (0 if call.attempts else self.ahead)

    def _may_leave(self, call: Call) -> bool:
        """Return whether the seat's health lets this call be sent now."""
        if call.attempts:
            return self._health.may_retry(call.id, first_attempts_wait=bool(self._first_attempts))
        return self._health.may_send()

    def _back_off(self, now: float, sent_at: float, reply: ParsedReply) -> None:
        """Slow the seat after a throttled or failed call, and stop the run if that has lasted too long."""
        limiter, health = self._limiter, self._health
        limiter.pause(now + min(reply.wait_s or 0, self._patience.longest_s(reply.kind)))
        if reply.kind is Kind.THROTTLED:
            limiter.throttled(now, sent_at, self.places)
            self._patience.throttled(now - (limiter.throttled_since or now), reply)
        elif health.down:
            self._patience.failing(now - health.failing_since, reply)

    async def _wait_for_health(self) -> None:
        """Wait for a change, and start a probe when one is due and no other call would tell as much."""
        others_will_tell = not self._health.down and (self._first_attempts or self._in_flight)
        if self.probing or others_will_tell:
            await self._signals.changed()
        elif (wait := self._health.probe_at - monotonic()) > 0:
            await self._signals.changed(wait)
        else:
            self.probing = PaidWork(self._send_probe())

    async def _send_probe(self) -> None:
        try:
            self._health.probing()
            async with self._in_order:
                await self._keep_to_rate(0)
            sent_at = monotonic()
            if (reply := await self._probe()) is None:
                return
            now = monotonic()
            if reply.kind in (Kind.PROVIDER, Kind.NOT_CONNECTED, Kind.THROTTLED):
                self._health.unreachable(now, sent_at)
                self._back_off(now, sent_at, reply)
            else:  # Even a refusal of the probe shows that the server is up.
                self._health.probe_answered(now, sent_at)
        finally:
            self.probing = None
            self._signals.notify()

    async def _keep_to_rate(self, tokens: int) -> None:
        seat, limiter, signals = self._seat, self._limiter, self._signals
        gap = 60 * max(1 / (seat.requests_per_minute or math.inf), tokens / (seat.tokens_per_minute or math.inf))
        while not signals.halted:
            if (wait := limiter.free_at - monotonic()) > 0:
                await signals.sleep(wait)
                continue
            if gap:
                await self._keep_to_timetable(gap)
            if limiter.paused_until <= monotonic():
                break
        limiter.sent(monotonic())

    async def _keep_to_timetable(self, seconds: float) -> None:
        """Book a slot in the seat's rate limit, shared through the ledger, and wait for it.

        It is in the ledger, so the registered rates hold across workers and resumes. Other rates start another.
        """
        seat, run = self._seat, self._job.run
        timetable = f"pace {run.id} {self._name} {seat.requests_per_minute} {seat.tokens_per_minute}"
        await self._signals.sleep(run.ledger.book(timetable, seconds))
        if self._signals.halted:
            run.ledger.book(timetable, -seconds)
