"""What the analysis, preflight and `power` ask of a statistical test."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import polars as pl

from equipoise.errors import counted
from equipoise.spec.contrasts import Contrast
from equipoise.tasks.stats import Estimate, TestResult
from equipoise.tasks.stats.differences import Pairs
from equipoise.tasks.stats.sample import Sample
from equipoise.tasks.stats.supporting import estimate, within_items
from equipoise.units.measure import Range

if TYPE_CHECKING:
    from equipoise.tasks.analysis.contrasts import Comparison


class Test(ABC):
    """A test of one comparison. A paired test of the mean difference need only define `run`."""

    __test__ = False  # Keeps pytest from collecting it.
    more_data: ClassVar[str] = "Add items, in more clusters."
    """The cure for a design that is too small."""
    counts_items: ClassVar[bool] = True
    """Whether the test gains power from more items. Otherwise it gains it from more calls."""
    splits_draws: ClassVar[bool] = True
    """Whether some of an item's draws give an estimate without the others."""

    def __init__(self, comparison: "Comparison") -> None:
        self.comparison, self.contrast = comparison, comparison.contrast

    @classmethod
    def faults(cls, contrast: Contrast) -> Iterator[str]:
        """Yield each of the contrast's keys that this test cannot honour, with the cure."""
        if contrast.minus:
            yield 'minus: an interaction needs test = "sign_flip".'
        if contrast.interval == "bootstrap":
            yield 'interval: the bootstrap needs test = "sign_flip". Take one of them out.'

    @abstractmethod
    def run(self, frame: pl.DataFrame, *, with_interval: bool = True) -> TestResult:
        """Return the estimate, the p-value, the least possible p-value and, if asked, the confidence interval."""

    def estimate(self, frame: pl.DataFrame) -> Estimate:
        """Return the estimate alone."""
        return estimate(frame, self.comparison.treatment, self.comparison.control, minus=self.comparison.minus)

    def estimate_of_part(self, frame: pl.DataFrame) -> Estimate:
        """Return the estimate from some of each item's units, among which few pairs are complete."""
        return within_items(frame, self.comparison.treatment, self.comparison.control, minus=self.comparison.minus)

    def sample(self, frame: pl.DataFrame, score_range: Range) -> Sample | None:
        """Return the data on which a claim is tested, or None if there are none."""
        pairs = Pairs.of(frame, self.comparison.treatment, self.comparison.control, self.comparison.minus)
        return Sample.of_pairs(pairs, score_range) if pairs else None

    def size(self, found: Estimate) -> str:
        """Return, in words, how many independent observations an estimate rests on."""
        return counted(found.clusters, "cluster") if self.counts_items else counted(found.units, "call")
