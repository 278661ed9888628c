"""How fast a seat may be called, as learned from its throttling. It is given the time, and never waits."""

import math
from collections import deque
from collections.abc import Mapping

# Under this many calls a second, each throttled call's own backoff does the slowing down.
SLOWEST = 5.0


def shares(total: int, limits: Mapping[str, int | None]) -> dict[str, int]:
    """Divide the calls at once among the seats, so that a slow seat cannot come to hold them all."""
    divided = {}
    for at, seat in enumerate(sorted(limits, key=lambda seat: limits[seat] or total)):
        divided[seat] = max(1, min(limits[seat] or total, math.ceil(total / (len(limits) - at))))
        total -= divided[seat]
    return divided


class Limiter:
    """Adapts a seat's rate of calls to its throttling."""

    def __init__(self) -> None:
        self.rate: float | None = None
        """Calls a second. There is no limit until the seat has throttled."""
        self.paused_until = 0.0
        self.throttled_since: float | None = None
        self._next_at = self._slowed_at = 0.0
        self._answers: deque[float] = deque(maxlen=2000)

    @property
    def free_at(self) -> float:
        """When the next call may leave."""
        return max(self.paused_until, self._next_at)

    def pause(self, until: float) -> None:
        """Hold back every call until this time."""
        self.paused_until = max(self.paused_until, until)

    def sent(self, now: float) -> None:
        """Record that a call has left, which sets when the next may."""
        if self.rate:
            self._next_at = max(self._next_at, now - 0.5 / self.rate) + 1 / self.rate

    def answered(self, now: float) -> None:
        """Record an answer, and raise the rate a little."""
        self._answers.append(now)
        self.throttled_since = None
        if self.rate:
            self.rate = min(self.rate + max(0.25, self.rate / 100), 1e6)

    def throttled(self, now: float, sent_at: float, places: int) -> None:
        """Record a throttled call, and lower the rate."""
        if self.throttled_since is None:
            self.throttled_since = now
        # A call that left before the last slowing says nothing of the present rate.
        if sent_at > self._slowed_at:
            recent = sum(at > now - 1 for at in self._answers)
            # A spent window throttles call after call, so the rate is kept near what the last second allowed.
            rate = max(recent, places) if self.rate is None else min(self.rate, max(2 * recent, places))
            self.rate, self._slowed_at = max(rate * 0.9, recent * 0.9, SLOWEST), now
