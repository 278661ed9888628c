"""Holds each reused reply against the one that an earlier run paid for."""

from hashlib import sha256
from typing import Any

from equipoise.tasks.verify.queries import Queries, Sending
from equipoise.tasks.verify.stored import Row
from equipoise.tasks.verify.tally import Tally


class Reused:
    """Checks that each reused reply is a true copy of a reply that another run paid for."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._copies: dict[tuple[int, str], tuple[Row, tuple[Any, ...]]] = {}
        """By the run and the call of its origin: a copy's unit, and what its origin must have."""

    def __len__(self) -> int:
        return len(self._copies)

    def add(self, row: Row, sending: Sending, request: bytes, origin: dict[str, Any], worth: int | None) -> None:
        # An earlier release did not end its requests with "store", which cannot alter an answer.
        earlier_form = sha256(request.removesuffix(b',"store":false}') + b"}").hexdigest()
        facts = (sending.request, earlier_form), origin["number"], row.draw, origin["at"], sha256(sending.body).digest()
        if (origin["run_id"], origin["call"]) in self._copies:
            self._tally.mismatch(row, "its reused reply stands for another unit too")
        self._copies[origin["run_id"], origin["call"]] = row, facts
        if origin["worth"] != worth:
            self._tally.mismatch(row, f"its reused reply is worth {worth} picodollars, and not {origin['worth']}")

    def check(self, queries: Queries) -> None:
        unmatched = dict(self._copies)
        for run in {run for run, _ in self._copies if run < queries.run}:
            for call, number, request, draw, at, body in queries.paid_replies(run):
                if (run, call) in unmatched:
                    requests, *facts = unmatched[run, call][1]
                    if request in requests and facts == [number, draw, at, sha256(body).digest()]:
                        del unmatched[run, call]
        self._tally.checked += len(self._copies)
        for row, _ in unmatched.values():
            self._tally.mismatch(row, "its reused reply is not what its earlier run got for that request and draw")
