"""Notices when Equipoise's event loop stands still, as when a database hangs. The proxy answers no program then."""

import asyncio
from time import monotonic

TICK_S, STALL_S = 0.1, 1


class Stalls:
    """The spans of over STALL_S in which the running loop did nothing. Close it after use."""

    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []
        self._seen_at = monotonic()
        self._tick()

    def close(self) -> None:
        self._timer.cancel()

    def seconds_since(self, moment: float) -> float:
        """Return how long the loop has stood still since a moment of `monotonic`."""
        self._note_gap()
        return sum(ended - max(began, moment) for began, ended in self._spans if ended > moment)

    def _tick(self) -> None:
        self._note_gap()
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick)

    def _note_gap(self) -> None:
        before, self._seen_at = self._seen_at, monotonic()
        if self._seen_at - before > STALL_S:
            self._spans.append((before, self._seen_at))
