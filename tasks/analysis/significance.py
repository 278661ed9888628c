"""The tests that a contrast can register. Each gives a p, an interval and its least possible p."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from equipoise.errors import counted
from equipoise.tasks.stats import TestResult, sign_flip, stratified_permutation

if TYPE_CHECKING:
    from equipoise.tasks.analysis.contrasts import Comparison


class Test(ABC):
    more_data: str
    """The cure for a design that is too small."""

    def __init__(self, comparison: "Comparison") -> None:
        self.comparison, self.contrast = comparison, comparison.contrast
        self.strata: Sequence[str] | None = None

    @abstractmethod
    def run(self, frame: pl.DataFrame, *, with_interval: bool = True) -> TestResult: ...

    @abstractmethod
    def size(self, result: TestResult) -> tuple[float, str]:
        """How many independent differences the result rests on, and that size in words."""

    def _options(self) -> dict[str, Any]:
        sides = {name: getattr(self.comparison, name) for name in ("treatment", "control", "seed", "alternative")}
        registered = {"level": self.comparison.level, "samples": self.contrast.samples}
        return sides | registered | {"score_range": self.comparison.measure.range}


class SignFlip(Test):
    more_data = "Add items, in more clusters."

    def run(self, frame: pl.DataFrame, *, with_interval: bool = True) -> TestResult:
        return sign_flip(
            frame,
            minus=self.comparison.minus,
            exact_up_to=self.contrast.exact_up_to,
            replicates=self.contrast.replicates * with_interval,
            interval=self.contrast.interval,
            assume_symmetry=not self.comparison.rulebook.checks_assumptions,
            **self._options(),
        )

    def size(self, result: TestResult) -> tuple[float, str]:
        return result.clusters, counted(result.clusters, "cluster")


class StratifiedPermutation(Test):
    more_data = "Add draws."

    def __init__(self, comparison: "Comparison") -> None:
        super().__init__(comparison)
        self.strata = self.contrast.strata

    def run(self, frame: pl.DataFrame, *, with_interval: bool = True) -> TestResult:
        return stratified_permutation(
            frame,
            strata=self.contrast.strata,
            with_interval=with_interval,
            assume_shift=not self.comparison.rulebook.checks_assumptions,
            **self._options(),
        )

    def size(self, result: TestResult) -> tuple[float, str]:
        return result.units / 2, counted(result.units, "call")


TESTS: dict[str, type[Test]] = {"sign_flip": SignFlip, "stratified_permutation": StratifiedPermutation}
