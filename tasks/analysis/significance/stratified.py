"""The stratified permutation test, as a contrast registers it."""

import polars as pl

from equipoise.tasks.analysis.significance.base import Test
from equipoise.tasks.stats import Estimate, TestResult, stratified_permutation
from equipoise.tasks.stats.sample import Sample
from equipoise.tasks.stats.stratified import Stratum, stratum_differences
from equipoise.units.measure import Range


class StratifiedPermutation(Test):
    """Permutes calls within the contrast's strata."""

    more_data = "Add draws."
    counts_items = False

    def run(self, frame: pl.DataFrame, *, with_interval: bool = True) -> TestResult:
        comparison = self.comparison
        return stratified_permutation(
            frame,
            comparison.treatment,
            comparison.control,
            strata=self.contrast.strata,
            alternative=comparison.alternative,
            level=comparison.level,
            seed=comparison.seed,
            samples=self.contrast.samples,
            with_interval=with_interval,
            score_range=comparison.measure.range,
        )

    def estimate(self, frame: pl.DataFrame) -> Estimate:
        return self._strata(frame)[0]

    def estimate_of_part(self, frame: pl.DataFrame) -> Estimate:
        return self.estimate(frame)

    def sample(self, frame: pl.DataFrame, score_range: Range) -> Sample | None:
        found, strata, scale = self._strata(frame)
        return Sample.of_strata(found, strata, scale, score_range) if strata else None

    def _strata(self, frame: pl.DataFrame) -> tuple[Estimate, list[Stratum], int]:
        """Return the estimate, each stratum's scores as whole numbers, and the scale of those numbers."""
        return stratum_differences(frame, self.comparison.treatment, self.comparison.control, self.contrast.strata)
