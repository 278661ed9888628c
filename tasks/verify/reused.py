"""Holds each reused reply against the one that an earlier run paid for."""

from hashlib import sha256
from typing import Any

from equipoise.tasks.verify.queries import Queries, Sending
from equipoise.tasks.verify.stored import Row
from equipoise.tasks.verify.tally import Tally


class Reused:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._copies: dict[tuple[int, str], tuple[Row, tuple[Any, ...]]] = {}
        """By the run and the unit of its origin: a copy's unit, and what its origin must have."""

    def __len__(self) -> int:
        return len(self._copies)

    def add(self, row: Row, sending: Sending, origin: dict[str, Any], worth: int | None) -> None:
        facts = origin["number"], sending.request, row.draw, origin["at"], sha256(sending.body).digest()
        if self._copies.setdefault((origin["run_id"], origin["unit"]), (row, facts))[0] is not row:
            self._tally.mismatch(row, "its reused reply stands for another unit too")
        if origin["worth"] != worth:
            self._tally.mismatch(row, f"its reused reply is worth {worth} picodollars, and not {origin['worth']}")

    def check(self, queries: Queries) -> None:
        unmatched = dict(self._copies)
        for run in {run for run, _ in self._copies if run < queries.run}:
            for unit, *facts, body in queries.paid_replies(run):
                if (copy := unmatched.get((run, unit))) and copy[1] == (*facts, sha256(body).digest()):
                    del unmatched[run, unit]
        self._tally.checked += len(self._copies)
        for row, _ in unmatched.values():
            self._tally.mismatch(row, "its reused reply is not what its earlier run got for that request and draw")
