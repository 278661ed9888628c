"""The test of a difference in a median or a 95th percentile."""

import math
from dataclasses import asdict

import polars as pl

from equipoise.spec.contrasts import QUANTILES
from equipoise.tasks.analysis.significance.base import Test
from equipoise.tasks.stats import Estimate, TestResult
from equipoise.tasks.stats.quantiles import Quantile, QuantileGap
from equipoise.tasks.stats.result import p_value
from equipoise.units.measure import Range


def quantile_of(units: pl.DataFrame, statistic: str, ends: Range | None) -> Quantile:
    """Return the quantile of some scored units. At worst those of a cluster are all alike, and so count as one."""
    size = units.height**2 / sum(count**2 for count in units.group_by("cluster").len()["len"])
    return Quantile(units["score"].sort().to_numpy(), QUANTILES[statistic], size, ends or (-math.inf, math.inf))


class OrderStatistics(Test):
    """Compares the quantiles of two sides' units, on the items that both have."""

    def run(self, frame: pl.DataFrame, *, with_interval: bool = True) -> TestResult:
        gap, alternative = self.gap(frame), self.comparison.alternative
        if gap is None:
            return TestResult()
        return TestResult(
            **asdict(self.estimate(frame)),
            p=p_value(gap.p_beyond(0, 1), gap.p_beyond(0, -1), alternative),
            interval=gap.interval(self.comparison.level),
            interval_method="order statistics",
            least_p=p_value(gap.least_p(1), gap.least_p(-1), alternative),
        )

    def estimate(self, frame: pl.DataFrame) -> Estimate:
        gap = self.gap(frame)
        if gap is None:
            return Estimate()
        treatment, control, units = gap.treatment.estimate, gap.control.estimate, pl.concat(self._sides(frame))
        counts = units["item"].n_unique(), units["cluster"].n_unique(), units.height
        return Estimate(treatment - control, treatment, control, *counts)

    def estimate_of_part(self, frame: pl.DataFrame) -> Estimate:
        return self.estimate(frame)

    def sample(self, frame: pl.DataFrame, score_range: Range) -> None:
        """Return nothing, since the tests of a mean do not apply."""

    def gap(self, frame: pl.DataFrame) -> QuantileGap | None:
        """Return the two quantiles, or None if no item has a score on both sides."""
        sides = self._sides(frame)
        if sides[0].is_empty():
            return None
        ends = self.comparison.measure.range_holding(pl.concat(sides)["score"].to_numpy())
        return QuantileGap(*(quantile_of(units, str(self.contrast.statistic), ends) for units in sides))

    def _sides(self, frame: pl.DataFrame) -> list[pl.DataFrame]:
        """Return the treatment's scored rows and the control's, on the items that both have."""
        scored = frame.filter(pl.col("score").is_not_nan())
        treatment, control = (
            scored.filter(pl.col("arm").is_in(list(arms)))
            for arms in (self.comparison.treatment, self.comparison.control)
        )
        return [treatment.join(control, on="item", how="semi"), control.join(treatment, on="item", how="semi")]
