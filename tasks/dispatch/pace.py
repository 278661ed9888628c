"""A seat's limiter: its registered rates, the rate that it learns from throttling, and its pause in an outage."""

import asyncio
import math
from collections import deque
from collections.abc import Mapping
from time import monotonic

from equipoise.ledger.journal import Owed
from equipoise.ledger.run import Run
from equipoise.spec import Dispatch, Seat
from equipoise.tasks.dispatch.landing import excerpt
from equipoise.tasks.dispatch.signals import Signals
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.replies import ParsedReply

STREAK = 5
# Under this many calls a second, each throttled call's own backoff does the slowing down.
SLOWEST_LEARNED = 5.0
# From this many calls a second, the wait for a commit would be a large part of a call's time.
TORRENT = 500


def shares(total: int, limits: Mapping[str, int | None]) -> dict[str, int]:
    """Divide the calls at once among the seats, so that a slow seat cannot come to hold them all."""
    divided = {}
    for at, seat in enumerate(sorted(limits, key=lambda seat: limits[seat] or total)):
        divided[seat] = max(1, min(limits[seat] or total, math.ceil(total / (len(limits) - at))))
        total -= divided[seat]
    return divided


class Pace:
    def __init__(self, name: str, seat: Seat, rules: Dispatch, run: Run, signals: Signals) -> None:
        self._name, self._seat, self._rules, self._run, self._signals = name, seat, rules, run, signals
        self.share = 1
        self.busy = 0
        self.fresh = 0
        """Above 0 while first attempts are under way or still to come."""
        self._turn = asyncio.Lock()
        self._paused_until = self._next_at = self._slowed_at = 0.0
        self._quick = 0
        self._rate: float | None = None
        self._answers: deque[float] = deque(maxlen=2000)
        self._throttled_since: float | None = None
        self._streak = 0
        self._revived = 0
        """Retries that were answered, less those that died."""
        # These times are when calls left: a late answer tells nothing of the seat as it is now.
        self._failing_since = 0.0
        self._up_at = -math.inf
        self._died_at: dict[str, float] = {}
        self._paused_for = 0.0
        self._probe: Owed | None = None
        self._tokens_per_bound: float | None = None

    @property
    def ahead(self) -> int:
        """How many calls may be claimed before their place is free. A crash costs these an attempt too."""
        limited = self._rate or self._streak or self._seat.requests_per_minute or self._seat.tokens_per_minute
        alone = self.share == self._rules.concurrency >= 32
        return self.share if alone and not limited and self._quick >= self.share / 2 else 0

    def may_retry(self, owed: Owed) -> bool:
        """A retry is kept for a seat that is answering, so that an outage does not use it up."""
        if self._was_up_after(owed):
            return self.busy < self.share and not (self._streak and self.fresh)
        return not (self.fresh or self.busy)

    def _was_up_after(self, owed: Owed) -> bool:
        return self._up_at > self._died_at.get(owed.id, 0)

    async def turn(self, owed: Owed, prompt_tokens: int) -> float:
        """Wait until a request may leave, and give the time."""
        signals = self._signals
        async with self._turn:
            while not signals.halted:
                if (wait := max(self._paused_until, self._next_at) - monotonic()) > 0 or self._probe:
                    await signals.changed(wait if wait > 0 else None)
                    continue
                if seconds := self._booked_seconds(owed, prompt_tokens):
                    await self._keep_to_timetable(seconds)
                if self._paused_until <= monotonic():
                    break
            if self._streak >= STREAK:
                self._probe = owed
            if self._rate:
                self._next_at = max(self._next_at, monotonic() - 0.5 / self._rate) + 1 / self._rate
        return monotonic()

    async def _keep_to_timetable(self, seconds: float) -> None:
        """It is in the ledger, so the rates hold across workers and resumes. Other rates start another."""
        seat, ledger = self._seat, self._run.ledger
        timetable = f"pace {self._run.id} {self._name} {seat.requests_per_minute} {seat.tokens_per_minute}"
        await self._signals.sleep(ledger.book(timetable, seconds))
        if self._signals.halted:
            ledger.book(timetable, -seconds)

    def _booked_seconds(self, owed: Owed, prompt_tokens: int) -> float:
        seat = self._seat
        if self._tokens_per_bound is not None:
            prompt_tokens = math.ceil(owed.prompt_bound * self._tokens_per_bound)
        tokens = prompt_tokens + (owed.output_cap or 0)
        return 60 * max(1 / (seat.requests_per_minute or math.inf), tokens / (seat.tokens_per_minute or math.inf))

    def unsent(self, owed: Owed) -> None:
        if self._probe is owed:
            self._probe = None
            self._signals.notify()

    def observe(self, owed: Owed, response: ParsedReply, kind: Kind, sent_at: float) -> None:
        now, probed = monotonic(), self._probe is owed
        self.unsent(owed)
        if kind in (Kind.ANSWERED, Kind.UNSERVABLE):
            self._answered(now, owed, response, sent_at)
        elif kind is Kind.THROTTLED:
            self._throttled(now, response.wait_s, sent_at)
        elif kind is not Kind.FATAL:
            died_again = kind is Kind.PROVIDER and owed.attempts > 0
            # Where retries seldom succeed, a unit that dies again while others are answered has itself to blame.
            own_fault = died_again and self._revived <= 0 and self._was_up_after(owed)
            overtaken = sent_at < self._up_at and not response.wait_s
            self._revived -= died_again
            self._died_at[owed.id] = sent_at
            if probed or not (own_fault or overtaken):
                # A resume may have only retries to send, and each that fails costs a unit.
                at_once = died_again and not self._answers and self._streak < STREAK
                pause = at_once or self._streak == STREAK - 1 or (probed and self._streak >= STREAK)
                self._failed(now, response, sent_at, pause=pause)

    def _answered(self, now: float, owed: Owed, response: ParsedReply, sent_at: float) -> None:
        self._answers.append(now)
        self._revived += owed.attempts
        self._up_at = max(self._up_at, sent_at)
        # Claiming ahead lengthens each call, so only a far slower one counts against it.
        if (slowness := (now - sent_at) * TORRENT / self.share) < 1:
            self._quick = min(self._quick + 1, self.share)
        elif slowness > 4:
            self._quick = max(self._quick - 1, 0)
        if self._streak >= STREAK and sent_at < self._failing_since:
            return
        if self._streak >= STREAK:
            self._paused_until = 0
        self._streak, self._paused_for, self._throttled_since = 0, 0, None
        if self._rate:
            self._rate = min(self._rate + max(0.25, self._rate / 100), 1e6)
        if response.usage and self._seat.tokens_per_minute:
            self._tokens_per_bound = max(self._tokens_per_bound or 0, response.usage.prompt / owed.prompt_bound)

    def _throttled(self, now: float, wait: float | None, sent_at: float) -> None:
        self._throttled_since = self._throttled_since or now
        if now + (wait or 0) - self._throttled_since > (bound := self._rules.max_throttle_s):
            self._signals.halt(f"The seat {self._name} is throttled for longer than max_throttle_s ({bound:g} s).")
        self._paused_until = max(self._paused_until, now + (wait or 0))
        # The calls that left before the last slowing tell nothing new.
        if sent_at > self._slowed_at:
            recent = sum(at > now - 1 for at in self._answers)
            # A spent window throttles call after call, so the rate is kept near what the last second allowed.
            rate = max(recent, self.share) if self._rate is None else min(self._rate, max(2 * recent, self.share))
            self._rate, self._slowed_at = max(rate * 0.9, recent * 0.9, SLOWEST_LEARNED), now

    def _failed(self, now: float, response: ParsedReply, sent_at: float, *, pause: bool) -> None:
        if not self._streak:
            self._failing_since = sent_at
        self._streak += 1
        if response.wait_s:
            self._paused_until = max(self._paused_until, now + min(response.wait_s, self._rules.max_outage_s))
        if pause:
            self._streak = max(self._streak, STREAK)
            seconds = min(self._paused_for + 1, self._rules.max_outage_s - self._paused_for)
            if seconds <= 0:
                cause = f"{response.cause}: {excerpt(response.message)}"
                cure = "Check that its endpoint is up."
                if not self.fresh:
                    cure += " If it is, the prompts that are left are at fault, and each run drops a few of them."
                self._signals.halt(f"The seat {self._name} keeps failing ({cause}). {cure}")
            self._paused_for += seconds
            self._paused_until = max(self._paused_until, now + seconds)
