"""Whether a seat is down, and whether a retry may leave. It is given the time, and never waits.

A unit has one retry, so a retry must not be spent on finding out whether the seat is up. First attempts and probes find
that out. A reply tells of the seat as it was when its call left, so a late one proves little.

A retry leaves only after the seat has answered a call or a probe that left after the first attempt died. Retries start
one at a time, and grow to a quarter of the seat's concurrency. When a retry dies, the next call or probe shows whether
the seat is up. If it is up, the unit is dropped. Otherwise the retry is excused: it is billed, and is sent again.
"""

import math

FAILURES_TO_BE_DOWN = 5
FIRST_WAIT_S, LONGEST_WAIT_S = 0.25, 15.0


class Health:
    """Tracks whether a seat is up, and when to probe or retry it."""

    def __init__(self, now: float) -> None:
        self.failures = 0
        """In a row, since the last answer."""
        self.failing_since = now
        self.retries_at_once = 1
        """It starts low and grows with each retry that is answered, so that a second outage meets few."""
        self.probe_at = now + FIRST_WAIT_S
        self._wait_s = FIRST_WAIT_S
        self._up_at = self._outage_seen_at = self._first_failure_left_at = -math.inf
        self._died_at: dict[str, float] = {}
        self._retry_died_last = False
        self._on_trial = False
        """The seat is down but has answered a probe, so one call may try it."""

    @property
    def down(self) -> bool:
        """Whether so many calls in a row have failed that the seat counts as down."""
        return self.failures >= FAILURES_TO_BE_DOWN

    def may_send(self) -> bool:
        """Return whether a first attempt may be sent: the seat is up, or is due one trial call."""
        return not self.down or self._on_trial

    def may_retry(self, unit: str, *, first_attempts_wait: bool) -> bool:
        """Return whether a dead call may be retried: the seat has answered since, or no first attempt can test it."""
        if self._on_trial:
            return not first_attempts_wait
        return not self.failures and self._up_at > self._died_at.get(unit, -math.inf)

    def outage_since(self, moment: float) -> bool:
        """Return whether the seat has since been found down in a way that no one prompt can explain."""
        return self._outage_seen_at >= moment

    def up_since(self, moment: float) -> bool:
        """Return whether the seat has answered a request that left after that moment."""
        return self._up_at > moment

    def sent(self) -> None:
        """Record that a call has left, which uses up the trial call."""
        self._on_trial = False

    def answered(self, now: float, sent_at: float, *, retry: bool) -> None:
        """Record an answer. It ends an outage, unless its call left before the outage began."""
        self.retries_at_once += retry
        if not (self.down and sent_at < self._first_failure_left_at):
            self._up_at = max(self._up_at, sent_at)
            self.failures, self._on_trial, self._retry_died_last = 0, False, False
            self._wait_s, self.probe_at = FIRST_WAIT_S, now + FIRST_WAIT_S

    def failed(self, now: float, sent_at: float, unit: str, *, retry: bool) -> None:
        """Record a failed call, which counts towards an outage unless it left before the last answered one."""
        self._died_at[unit] = now
        if sent_at >= self._up_at:
            self._count_failure(now, sent_at)
            self._retry_died_last = retry
            if self.down and not retry:
                self.retries_at_once, self._outage_seen_at = 1, now

    def unreachable(self, now: float, sent_at: float) -> None:
        """Mark the seat as down after a failed probe or connection, unless it has been up since.

        A probe failed, or a call could not connect. No prompt can be to blame for that.
        """
        if sent_at >= self._up_at:
            self._count_failure(now, sent_at)
            self.failures = max(self.failures, FAILURES_TO_BE_DOWN)
            self.retries_at_once, self._retry_died_last, self._outage_seen_at = 1, False, now

    def probing(self) -> None:
        """Record that a probe has left, which doubles the wait for the next."""
        self._wait_s = min(2 * self._wait_s, LONGEST_WAIT_S)

    def probe_answered(self, now: float, sent_at: float) -> None:
        """Record an answered probe. A seat that is down then gets one real call as a trial."""
        if self.down and not self._retry_died_last:
            # A failing server may still answer a tiny request, so only a real call ends the outage.
            self._on_trial, self.probe_at = True, now + self._wait_s
        else:
            # A retry that dies between two answers has a prompt that always fails.
            self.answered(now, sent_at, retry=self._retry_died_last)

    def _count_failure(self, now: float, sent_at: float) -> None:
        if not self.failures:
            self.failing_since, self._first_failure_left_at = now, sent_at
        self.failures += 1
        self._on_trial, self.probe_at = False, now + self._wait_s
