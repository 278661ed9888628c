"""The sign-flip test of pass^k or pass@k."""

from dataclasses import replace
from typing import TypeVar

import polars as pl

from equipoise.tasks.analysis.frames import SAME_TASK
from equipoise.tasks.analysis.significance.sign_flip import SignFlip
from equipoise.tasks.stats import Estimate, TestResult
from equipoise.tasks.stats.sample import Sample
from equipoise.units.measure import Range

Found = TypeVar("Found", bound=Estimate)


class OverDraws(SignFlip):
    """Takes a row for each draw, scored 1 for a pass, and tests whether all or any of an item's draws passed.

    The draws are joined last, so a worst case fills in only those that are missing, and keeps the others.
    """

    splits_draws = False

    def run(self, frame: pl.DataFrame, *, with_interval: bool = True) -> TestResult:
        return self._counting_draws(super().run(self._joined(frame), with_interval=with_interval))

    def estimate(self, frame: pl.DataFrame) -> Estimate:
        return self._counting_draws(super().estimate(self._joined(frame)))

    def estimate_of_part(self, frame: pl.DataFrame) -> Estimate:
        return self.estimate(frame)

    def sample(self, frame: pl.DataFrame, score_range: Range) -> Sample | None:
        sample = super().sample(self._joined(frame), score_range)
        return sample and replace(sample, found=self._counting_draws(sample.found))

    def _joined(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return one score for each item's draws, which is missing if a draw is.

        A failed draw would settle pass^k without the rest, but to keep only such items would bias the rate.
        """
        scores = pl.col("score").fill_nan(None)
        joined = scores.min() if self.contrast.over_draws == "all" else scores.max()
        return frame.group_by(SAME_TASK, maintain_order=True).agg(
            score=pl.when(scores.count() == self.comparison.draws).then(joined)
        )

    def _counting_draws(self, found: Found) -> Found:
        """Return the estimate with each draw counted as a unit."""
        return replace(found, units=found.units * self.comparison.draws)
