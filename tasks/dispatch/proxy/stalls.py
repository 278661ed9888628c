"""Notices when Equipoise's event loop stands still, as when a database hangs. The proxy answers no program then."""

import asyncio
from time import monotonic

TICK_S, STALL_S = 0.1, 1


class Stalls:
    """Adds up the spans of over STALL_S in which the running loop did nothing. Close it after use."""

    def __init__(self) -> None:
        self._total_s, self._seen_at = 0.0, monotonic()
        self._tick()

    def close(self) -> None:
        self._timer.cancel()

    def total_s(self) -> float:
        """Return how long the loop has stood still so far, with any stall that is just ending."""
        before, self._seen_at = self._seen_at, monotonic()
        if (gap_s := self._seen_at - before) > STALL_S:
            self._total_s += gap_s
        return self._total_s

    def _tick(self) -> None:
        self.total_s()
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick)
