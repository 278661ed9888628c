"""The daily cap, which all of a user's studies share."""

import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

from equipoise.ledger.calls import Attempt
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.journal import affordable
from equipoise.tasks.wire.prices import pico


class Day:
    """The user's spend today, over all studies. It is kept in PostgreSQL if the run is, and else in the home folder."""

    def __init__(self, ledger: Ledger, cap_usd: float | None) -> None:
        self.cap = None if cap_usd is None else pico(cap_usd)
        self.total = 0
        self._ledger = ledger
        self._changes: Counter[str] = Counter()
        self._day_of: dict[str, str] = {}
        self._written_at = 0.0
        if self.cap is not None:
            self.reserve([])

    def settle(self, attempt: Attempt, charged: int | None) -> None:
        if change := (charged or 0) - (attempt.reserved or 0):
            self._changes[self._day_of[attempt.call]] += change
        self._day_of.pop(attempt.call, None)

    def correct(self, reserved_at: str, change: int) -> None:
        """Settle a batch, which another process may have reserved, and on another day."""
        self._changes[f"day {datetime.fromisoformat(reserved_at).date()}"] += change
        self.catch_up(now=True)

    def catch_up(self, *, now: bool = False) -> None:
        """Write what `reserve` has put off."""
        if any(self._changes.values()):
            with suppress(LedgerFault):
                self.reserve([], now=now)

    def reserve(self, attempts: list[Attempt], *, now: bool = False) -> int:
        """Return how many of the attempts fit under the cap. With no cap, the total is written only once a second."""
        today, granted = f"day {datetime.now(UTC).date()}", len(attempts)
        if self.cap is None:
            self._changes[today] += sum(attempt.reserved or 0 for attempt in attempts)
        if self.cap is not None or (any(self._changes.values()) and (now or time.monotonic() > self._written_at + 1)):
            with self._ledger.begin() as connection:
                for day in sorted({*self._changes, today}):
                    self.total = self._ledger.add(connection, day, self._changes[day])
                if self.cap is not None:
                    granted = affordable(attempts, self.cap - self.total)
                    self.total = self._ledger.add(
                        connection, today, sum(attempt.reserved or 0 for attempt in attempts[:granted])
                    )
            self._changes.clear()
            self._written_at = time.monotonic()
        self._day_of.update((attempt.call, today) for attempt in attempts[:granted])
        return granted
