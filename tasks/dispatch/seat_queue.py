"""Where a seat's calls wait: for a place, for the seat to be up, and for its rate."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from time import monotonic

from equipoise.ledger.journal import Owed
from equipoise.tasks.dispatch.channel import Channel
from equipoise.tasks.dispatch.health import Health
from equipoise.tasks.dispatch.limiter import Limiter
from equipoise.tasks.dispatch.signals import PaidWork, Signals
from equipoise.tasks.dispatch.stops import Patience
from equipoise.tasks.job import Job
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.replies import ParsedReply

Probe = Callable[[], Awaitable[ParsedReply | None]]


class SeatQueue:
    def __init__(self, job: Job, name: str, signals: Signals, channel: Channel, probe: Probe) -> None:
        self.channel = channel
        self.places = 1
        """Its share of the study's calls at once."""
        self.probing: PaidWork | None = None
        self._job, self._name, self._seat = job, name, job.study.spec.seats[name]
        self._signals, self._probe = signals, probe
        self._health, self._limiter, self._patience = Health(monotonic()), Limiter(), Patience(job, name, signals)
        self._first_attempts: set[str] = set()
        self._retries: set[str] = set()
        self._in_flight: dict[str, float] = {}
        """When each call left, by its unit."""
        self._in_order = asyncio.Lock()
        self._tokens_per_byte: float | None = None

    @property
    def ahead(self) -> int:
        """Calls are claimed ahead only for a seat that has every place, and that nothing slows."""
        seat = self._seat
        slowed = self._limiter.rate or self._health.failures or seat.requests_per_minute or seat.tokens_per_minute
        return 0 if slowed or self.places < self._job.study.spec.dispatch.concurrency else self.channel.ahead

    async def take_place(self, owed: Owed) -> None:
        while not self._signals.halted:
            if owed.attempts and not self._may_leave(owed):
                await self._wait_for_health()
            elif self._has_place(owed):
                break
            else:
                await self._signals.changed()
        (self._retries if owed.attempts else self._first_attempts).add(owed.id)

    def free_place(self, owed: Owed) -> None:
        self._first_attempts.discard(owed.id)
        self._retries.discard(owed.id)
        self._in_flight.pop(owed.id, None)
        self._signals.notify()

    async def turn(self, owed: Owed, prompt_tokens: int) -> None:
        """Wait until the request may leave."""
        if self._tokens_per_byte is not None:
            prompt_tokens = math.ceil(owed.prompt_bound * self._tokens_per_byte)
        while not self._signals.halted:
            if not self._may_leave(owed):
                await self._wait_for_health()
                continue
            async with self._in_order:
                if self._may_leave(owed):
                    await self._keep_to_rate(prompt_tokens + (owed.output_cap or 0))
                if self._may_leave(owed):
                    break
        self._health.sent()
        self._in_flight[owed.id] = monotonic()

    def observe(self, owed: Owed, reply: ParsedReply, kind: Kind) -> None:
        now, sent_at, retry = monotonic(), self._in_flight.pop(owed.id), owed.attempts > 0
        if kind in (Kind.ANSWERED, Kind.UNSERVABLE):
            self._health.answered(now, sent_at, retry=retry)
            self._limiter.answered(now)
            self._patience.answered(up=not self._health.down)
            if reply.usage and self._seat.tokens_per_minute:
                self._tokens_per_byte = max(self._tokens_per_byte or 0, reply.usage.prompt / owed.prompt_bound)
        elif kind is Kind.PROVIDER:
            self._health.failed(now, sent_at, owed.id, retry=retry)
        elif kind is Kind.NOT_CONNECTED:
            self._health.unreachable(now, sent_at)
        if kind in (Kind.PROVIDER, Kind.NOT_CONNECTED, Kind.THROTTLED):
            self._back_off(now, sent_at, reply)

    def _has_place(self, owed: Owed) -> bool:
        if owed.attempts and len(self._retries) >= min(self._health.retries_at_once, math.ceil(self.places / 4)):
            return False
        # A retry is never claimed ahead: the seat may go down while it waits.
        return len(self._first_attempts) + len(self._retries) < self.places + (0 if owed.attempts else self.ahead)

    def _may_leave(self, owed: Owed) -> bool:
        if owed.attempts:
            return self._health.may_retry(owed.id, first_attempts_wait=bool(self._first_attempts))
        return self._health.may_send()

    def _back_off(self, now: float, sent_at: float, reply: ParsedReply) -> None:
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
        """It is in the ledger, so the registered rates hold across workers and resumes. Other rates start another."""
        seat, run = self._seat, self._job.run
        timetable = f"pace {run.id} {self._name} {seat.requests_per_minute} {seat.tokens_per_minute}"
        await self._signals.sleep(run.ledger.book(timetable, seconds))
        if self._signals.halted:
            run.ledger.book(timetable, -seconds)
