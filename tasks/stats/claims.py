"""Claims that a treatment is better, no worse or equivalent, and how far a result supports them."""

import math
import sys
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

from equipoise.tasks.stats.detectable import POWER
from equipoise.tasks.stats.result import Alternative, TestResult, p_value
from equipoise.tasks.stats.tango import Changes

MOST_GROWTH = 1000


@dataclass(frozen=True)
class Support:
    """How far the data support what a test set out to show."""

    p: float | None = None
    z: float = 0.0
    p_opposite: float | None = None
    """For a claim: the p of the test that it is false."""
    withheld: bool = False
    """Missing units could undo a claim, so it may not pass whatever its p."""
    exact: bool | None = None


def support_for(result: TestResult, alternative: Alternative) -> Support:
    """For a difference from 0."""
    z = result.evidence.z if result.evidence else 0.0
    return Support(result.p, {"two-sided": abs(z), "greater": z, "less": -z}[alternative])


def normal_tail(z: float) -> float:
    return max(math.erfc(z / math.sqrt(2)) / 2, sys.float_info.min)


def changes_like(estimate: float, error: float, clusters: float, reach: float) -> Changes:
    """Pairs that move by the whole `reach` or not at all, with this estimate and standard error.

    No scores within that reach hide a larger effect in rare changes, so a margin that these meet is met.
    """
    net = clusters * estimate / reach
    changed = min(max(net**2 / clusters + (clusters * error / reach) ** 2, abs(net)), clusters)
    return Changes((changed + net) / 2, (changed - net) / 2, clusters, reach)


@dataclass(frozen=True)
class Claim:
    kind: Literal["better", "no-worse", "equivalent"]
    margin: float = 0.0
    better: Literal["higher", "lower"] = "higher"

    @property
    def region(self) -> tuple[float, float]:
        """The claim is that treatment less control lies between these."""
        low = self.margin if self.kind == "better" else -self.margin
        high = self.margin if self.kind == "equivalent" else math.inf
        return (low, high) if self.better == "higher" else (-high, -low)

    @property
    def alternative(self) -> Alternative:
        return "two-sided" if self.kind == "equivalent" else "greater" if self.better == "higher" else "less"

    @property
    def correction(self) -> float:
        """For continuity. Gains beyond a margin are skewed the way that passes too often, and need a whole one."""
        return 1.0 if self.kind == "better" and self.margin else 0.5

    def holds_for(self, low: float | None, high: float | None) -> bool:
        """Whether it is true of every difference from `low` to `high`."""
        slack = 1e-9 * self.margin
        return low is not None and high is not None and self.region[0] + slack < low and high < self.region[1] - slack

    def changes(self, result: TestResult) -> Changes | None:
        """What the margin is tested on. None with too little data for a standard error."""
        seen = result.evidence
        if seen is None or result.estimate is None or result.standard_error is None:
            return None
        # With no known range, scores that hardly varied must not rule out a change as large as the margin.
        # Scores that are all equal could each have fallen to 0.
        reach = seen.reach if seen.bounded else max(seen.reach or abs(result.control_mean or 0), 2 * self.margin)
        if seen.right_or_wrong_pairs and math.isclose(seen.changes.step, reach):
            return seen.changes
        return changes_like(result.estimate, result.standard_error, seen.effective_clusters, reach) if reach else None

    def z(self, changes: Changes) -> float:
        """How far inside the region the estimate lies, by Tango's score."""
        ends = zip((1, -1), self.region, strict=True)
        return min(side * changes.z(end, self.correction) for side, end in ends if math.isfinite(end))

    def support(self, result: TestResult) -> Support:
        if self.margin:
            if (changes := self.changes(result)) is None:
                return Support()
            return Support(normal_tail(z := self.z(changes)), z, normal_tail(-z))
        if result.evidence is None:
            return Support()
        greater, less = result.evidence.tails
        p, opposite = (p_value(*tails, self.alternative) for tails in ((greater, less), (less, greater)))
        return Support(p, support_for(result, self.alternative).z, opposite)

    def tested(self, result: TestResult, level: float | None) -> TestResult:
        """The result with the p of this claim, and at `level` the interval that agrees with that p."""
        result = replace(result, p=self.support(result).p)
        if not self.margin or result.estimate is None:
            return result
        changes = self.changes(result)
        return replace(
            result,
            exact=None,
            interval=changes.interval(level, self.correction) if changes and level else (None, None),
            interval_method="Tango",
            inverted_interval=None,
            degenerate=False,
            least_p=None,
            notes=(),
        )

    def growth(self, changes: Changes, alpha: float) -> float | None:
        """How many times as much data would decide it four times in five, if the rates stayed. None if too many."""
        needed = NormalDist().inv_cdf(POWER) - NormalDist().inv_cdf(alpha)

        def decides(times: float) -> bool:
            grown = Changes(changes.gains * times, changes.losses * times, changes.count * times, changes.step)
            return abs(self.z(grown)) >= needed

        if not decides(MOST_GROWTH):
            return None
        low, high = 1.0, float(MOST_GROWTH)
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (low, middle) if decides(middle) else (middle, high)
        return high
