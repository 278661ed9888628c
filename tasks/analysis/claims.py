"""The test of a contrast's claim, and the decision on it: pass, fail or inconclusive."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from equipoise.results.contrasts import ContrastResult, Decision, Ends
from equipoise.tasks.analysis.families import adjusted, holm_by_family
from equipoise.tasks.analysis.significance.quantile import OrderStatistics
from equipoise.tasks.stats import TestResult
from equipoise.tasks.stats.claims import Claim, Support
from equipoise.tasks.stats.sample import BootstrapT, Sample
from equipoise.units.measure import Range

if TYPE_CHECKING:
    from equipoise.tasks.analysis.contrasts import Comparison

MANY_FAILURES = 0.1


def at_most(p: float | None, alpha: float) -> bool:
    """Return whether a p-value is known, and at or under `alpha`."""
    return p is not None and p <= alpha * (1 + 1e-12)


class ClaimTest:
    """A comparison's claim, tested on the rows of one frame."""

    def __init__(self, test: "Comparison", claim: Claim, frame: pl.DataFrame, score_range: Range | None = None) -> None:
        self._test, self._claim = test, claim
        self._frame = frame.filter(pl.col("arm").is_in(test.arms)).with_columns(pl.col("score").fill_nan(None))
        self.range = score_range or test.measure.range_holding(self._frame["score"].drop_nulls().to_numpy())

    @cached_property
    def sample(self) -> Sample | None:
        """The complete data, or None if there are none or the measure has no range."""
        return self._test.method.sample(self._frame, self.range) if self.range else None

    @property
    def _estimate(self) -> float | None:
        return self.sample.estimate if self.sample else None

    @cached_property
    def _bootstrap(self) -> BootstrapT | None:
        """Return the bootstrap-t of the sample, or None if the claim does not take one."""
        if self.sample and self.sample.changes and self._claim.takes_bootstrap(self.sample):
            return BootstrapT(self.sample, self._test.contrast.replicates, self._test.seed)
        return None

    def _exact_result(self, *, with_interval: bool) -> TestResult:
        """Return the result of the contrast's own test, on the claim's range."""
        test = replace(self._test, measure=replace(self._test.measure, range=self.range))
        return test.method.run(self._frame, with_interval=with_interval)

    @cached_property
    def observed(self) -> Support:
        """The support that the scores give as they are, with the missing ones left out."""
        if self.sample and self._claim.takes_exact_test(self.sample):
            return self._claim.exact_support(self._exact_result(with_interval=False))
        if self.sample and self.sample.changes:
            return self._claim.support(self.sample.changes, self._bootstrap)
        return Support()

    @cached_property
    def _filled(self) -> dict[int, "ClaimTest"]:
        """The test with the missing scores set to lower the difference (1), and to raise it (-1). Empty with none."""
        frame = self._frame
        if self._claim.kind != "better" and _all_fail_often(frame):
            # Arms that fail together look alike, whatever they would have said.
            frame = without_failures(frame)
        if self._estimate is None or self.range is None or not frame["score"].has_nulls():
            return {}
        fills = {1: self.range, -1: self.range[::-1]}
        return {
            side: type(self)(self._test, self._claim, self._test.filled(frame, *ends), self.range)
            for side, ends in fills.items()
        }

    @property
    def _worst_cases(self) -> list["ClaimTest"]:
        """Return, for each edge of the claim, the test with missing scores set against it. Empty if none is missing."""
        return [self._filled[side] for _, side in self._claim.edges] if self._filled else []

    def support(self) -> Support:
        """Return the observed support, with the p-value that a pass needs: the worst that missing scores allow."""
        if (p := self.observed.p) is None:
            return self.observed
        return replace(self.observed, p_worst_case=max([p, *(case.observed.p or 1.0 for case in self._worst_cases)]))

    def bounds(self) -> Ends:
        """Return the lowest and the highest estimate that the missing scores allow."""
        low, high = (case._estimate for case in list(self._filled.values()) or [self] * 2)
        return low, high

    def result(self) -> TestResult:
        """Return the estimate, with the claim's p-value and the confidence interval that agrees with it."""
        if self.sample is None:
            return TestResult(**asdict(self._test.method.estimate(self._frame)))
        if self._claim.takes_exact_test(self.sample):
            return replace(self._exact_result(with_interval=True), p=self.observed.p)
        changes = self.sample.changes
        return TestResult(
            **asdict(self.sample.found),
            p=self.observed.p,
            interval=self._claim.interval(changes, self._test.level, self._bootstrap) if changes else (None, None),
            interval_method="Tango and bootstrap-t" if self._bootstrap else "Tango",
            standard_error=self.sample.standard_error,
        )

    def more_items(self, alpha: float) -> int | None:
        """Return how many more items to plan for a decision four times in five, if as many go missing as did."""
        if self.sample is None or self.sample.changes is None:
            return None
        filled = [case.sample.changes for case in self._worst_cases if case.sample and case.sample.changes]
        if (times := self._claim.growth(self.sample.changes, alpha, filled)) is None:
            return None
        planned = self._frame["item"].n_unique() if self._test.method.counts_items else self._frame.height
        return max(math.ceil(planned * (times - 1)), 1)


class QuantileClaimTest(ClaimTest):
    """A claim on the difference of two medians or 95th percentiles."""

    @cached_property
    def _estimate(self) -> float | None:
        return self._test.method.estimate(self._frame).estimate if self.range else None

    @cached_property
    def observed(self) -> Support:
        gap = OrderStatistics(self._test).gap(self._frame)
        if gap is None or self.range is None:
            return Support()
        p = max(gap.p_beyond(edge, side) for edge, side in self._claim.edges)
        return Support(p, p_opposite=min(gap.p_beyond(edge, -side) for edge, side in self._claim.edges))

    def result(self) -> TestResult:
        return replace(self._test.method.run(self._frame), p=self.observed.p)


def without_failures(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the frame with the score of each model failure made missing."""
    return frame.with_columns(score=pl.when(~pl.col("failed")).then("score"))


def _all_fail_often(frame: pl.DataFrame) -> bool:
    """Return whether every arm has a large share of model failures."""
    if "failed" not in frame or not frame["failed"].any():
        return False
    return all(arm["failed"].sum() > MANY_FAILURES * len(arm) for arm in frame.partition_by("arm"))


def decision_on(p: float | None, p_opposite: float | None, alpha: float, status: str) -> Decision:
    """Return the decision on a claim. Only a complete run passes one, and a void run fails none either."""
    if at_most(p_opposite, alpha) and status != "void":
        return "fail"
    return "pass" if at_most(p, alpha) and status == "complete" else "inconclusive"


class Conclusion(NamedTuple):
    """A test's p-values after adjustment within its family, and the decision on its claim if it makes one."""

    p: float | None
    p_worst_case: float | None
    p_opposite: float | None
    decision: Decision | None


def conclusions(tests: Sequence["Comparison"], supports: Sequence[Support], status: str) -> list[Conclusion]:
    """Return what each test concludes from its support, in a run of this status."""
    observed = adjusted(tests, [support.p for support in supports])
    worst_cases = adjusted(tests, [support.p_worst_case or support.p for support in supports])
    opposites = holm_by_family(tests, [support.p_opposite for support in supports])
    return [
        Conclusion(
            p, worst, opposite, decision_on(worst, opposite, test.contrast.alpha, status) if test.claim else None
        )
        for test, p, worst, opposite in zip(tests, observed, worst_cases, opposites, strict=True)
    ]


def claim_of(entry: ContrastResult) -> Claim:
    """Return the claim that a contrast's stored result was tested for."""
    return Claim(entry["claim"], entry["margin"], entry["better"])
