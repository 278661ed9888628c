"""Claims that a treatment is better, no worse or equivalent, and how far a sample supports them.

Where both Tango's test and the bootstrap-t apply, the larger p-value is used, and the interval holds both intervals.

The advice on more items scales the counts until a pass or a fail has a probability of 0.8, at alpha divided by the
family's size. It solves the two tests of an equivalence together, and leaves the bootstrap out.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from equipoise.results.contrasts import claimed_region
from equipoise.tasks.stats.detectable import POWER
from equipoise.tasks.stats.result import Alternative, TestResult, p_value
from equipoise.tasks.stats.sample import BootstrapT, Sample
from equipoise.tasks.stats.tango import Changes

MOST_GROWTH = 1000


@dataclass(frozen=True)
class Support:
    """How far the data support what a test set out to show."""

    p: float | None = None
    z: float = 0.0
    p_opposite: float | None = None
    """For a claim: the p-value of the test that it is false."""
    p_worst_case: float | None = None
    """For a claim: the larger of `p` and the p-value with each missing score at its worst for the claim."""
    exact: bool | None = None


def support_for(result: TestResult, alternative: Alternative) -> Support:
    """Return the support for a difference from 0."""
    z = result.evidence.z if result.evidence else 0.0
    return Support(result.p, {"two-sided": abs(z), "greater": z, "less": -z}[alternative], exact=result.exact)


def normal_tail(z: float) -> float:
    """Return the chance that a standard normal value lies above `z`. It is never 0."""
    return max(math.erfc(z / math.sqrt(2)) / 2, sys.float_info.min)


@dataclass(frozen=True)
class Claim:
    """A claim that a treatment is better than, no worse than, or equivalent to its control."""

    kind: Literal["better", "no-worse", "equivalent"]
    margin: float = 0.0
    better: Literal["higher", "lower"] = "higher"

    @property
    def region(self) -> tuple[float, float]:
        """The two values between which treatment less control is claimed to lie."""
        return claimed_region(self.kind, self.margin, self.better)

    @property
    def edges(self) -> list[tuple[float, int]]:
        """Each finite end of the region, with 1 if the difference must lie above it and -1 if below."""
        return [(edge, side) for edge, side in zip(self.region, (1, -1), strict=True) if math.isfinite(edge)]

    @property
    def alternative(self) -> Alternative:
        """The direction of the test that can show the claim."""
        return "two-sided" if self.kind == "equivalent" else "greater" if self.better == "higher" else "less"

    @property
    def correction(self) -> float:
        """The continuity correction. Gains beyond a margin are skewed the way that passes too often, and need 1."""
        return 1.0 if self.kind == "better" and self.margin else 0.5

    def holds_for(self, low: float | None, high: float | None) -> bool:
        """Return whether the claim is true of every difference from `low` to `high`."""
        slack = 1e-9 * self.margin
        return low is not None and high is not None and self.region[0] + slack < low and high < self.region[1] - slack

    def takes_exact_test(self, sample: Sample) -> bool:
        """Return whether the contrast's own one-sided test decides the claim on this sample."""
        return not self.margin and sample.has_exact_test

    def takes_bootstrap(self, sample: Sample) -> bool:
        """Return whether the bootstrap-t must agree. Tango's test alone holds a margin on right-or-wrong scores."""
        return not (self.margin and (sample.right_or_wrong or sample.counted_changes))

    def z(self, changes: Changes) -> float:
        """Return how far inside the region the estimate lies, by Tango's score."""
        return min(side * changes.z(edge, self.correction) for edge, side in self.edges)

    def exact_support(self, result: TestResult) -> Support:
        """Return the support that the contrast's own test gives a claim with no margin."""
        if result.evidence is None:
            return Support()
        greater, less = result.evidence.tails
        p, opposite = (p_value(*tails, self.alternative) for tails in ((greater, less), (less, greater)))
        return Support(p, support_for(result, self.alternative).z, opposite, exact=result.exact)

    def support(self, changes: Changes, bootstrap: BootstrapT | None = None) -> Support:
        """Return the support by Tango's test and, if given, the bootstrap-t. The larger p-value stands."""

        def p_beyond(edge: float, side: int) -> float:
            by_tango = normal_tail(side * changes.z(edge, self.correction))
            return max(by_tango, bootstrap.p(edge, side)) if bootstrap else by_tango

        p = max(p_beyond(edge, side) for edge, side in self.edges)
        return Support(p, self.z(changes), min(p_beyond(edge, -side) for edge, side in self.edges))

    def interval(self, changes: Changes, level: float, bootstrap: BootstrapT | None = None) -> tuple[float, float]:
        """Return the confidence interval that agrees with `support`."""
        low, high = changes.interval(level, self.correction)
        if bootstrap is None:
            return low, high
        resampled_low, resampled_high = bootstrap.interval(level)
        return max(min(low, resampled_low), -changes.step), min(max(high, resampled_high), changes.step)

    def growth(self, observed: Changes, alpha: float, filled: Sequence[Changes] = ()) -> float | None:
        """Return how many times as much data would decide the claim four times in five, or None if over 1,000.

        The rates are taken to stay as they are. A pass must also hold on the `filled` data, which lack no score.
        """
        normal = NormalDist()
        critical = -normal.inv_cdf(alpha)

        def chance_of_missing(edge: float, side: int, times: float) -> float:
            z = min(side * changes.times(times).z(edge, self.correction) for changes in (observed, *filled))
            return normal.cdf(critical - z)

        def decides(times: float) -> bool:
            no_pass = sum(chance_of_missing(edge, side, times) for edge, side in self.edges)
            no_fail = normal.cdf(critical + self.z(observed.times(times)))
            return min(no_pass, no_fail) <= 1 - POWER

        if not decides(MOST_GROWTH):
            return None
        low, high = 1.0, float(MOST_GROWTH)
        for _ in range(40):
            middle = (low + high) / 2
            low, high = (low, middle) if decides(middle) else (middle, high)
        return high
