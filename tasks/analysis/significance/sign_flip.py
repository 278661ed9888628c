"""The paired sign-flip test, as a contrast registers it."""

from collections.abc import Iterator

import polars as pl

from equipoise.spec.contrasts import Contrast
from equipoise.tasks.analysis.significance.base import Test
from equipoise.tasks.stats import TestResult, sign_flip


class SignFlip(Test):
    """Flips the signs of whole clusters' differences."""

    @classmethod
    def faults(cls, contrast: Contrast) -> Iterator[str]:
        yield from ()

    def run(self, frame: pl.DataFrame, *, with_interval: bool = True) -> TestResult:
        comparison, contrast = self.comparison, self.contrast
        return sign_flip(
            frame,
            comparison.treatment,
            comparison.control,
            minus=comparison.minus,
            alternative=comparison.alternative,
            level=comparison.level,
            seed=comparison.seed,
            exact_up_to=contrast.exact_up_to,
            samples=contrast.samples,
            replicates=contrast.replicates if with_interval else 0,
            interval=contrast.interval,
            score_range=comparison.measure.range,
        )
