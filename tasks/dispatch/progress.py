"""Counts how far a stage has come, for the terminal and for Prefect."""

from collections.abc import Mapping, Sequence
from typing import Any

from equipoise.ledger.calls import ReplyRow, UnitEnd
from equipoise.ledger.database import usd
from equipoise.ledger.run import Run
from equipoise.tasks.dispatch.control import Progress, Waiting
from equipoise.tasks.dispatch.recorder import Recorder
from equipoise.units.rows import Outcome


class StageProgress:
    """Keeps the counts of a stage's progress."""

    def __init__(self, run: Run, stage: str, cells: Sequence[Mapping[str, Any]], recorder: Recorder) -> None:
        self._stage, self._recorder = stage, recorder
        self._planned, self._pending, self._dropped = (
            sum(cell[name] for cell in cells) for name in ("planned", "pending", "dropped")
        )
        totals = run.totals()
        self._retried, self._priced = totals["retried"] or 0, totals["spend_usd"] is not None
        self.waiting: Waiting | None = None
        """The batches that are open."""

    def count_reply(self, row: ReplyRow) -> None:
        self._priced &= row.charged is not None
        self._retried += row.counts and row.attempt.attempt == 2

    def count_end(self, end: UnitEnd) -> None:
        self._pending -= 1
        self._dropped += end.outcome is Outcome.DROPPED

    def now(self) -> Progress:
        """Return the stage's progress and spend at this moment."""
        reserved = self._recorder.flying + (self.waiting.reserved if self.waiting else 0)
        spend = usd(self._recorder.committed - reserved) if self._priced else None
        done = self._planned - self._pending
        return Progress(self._stage, done, self._planned, self._retried, self._dropped, spend, self.waiting)
