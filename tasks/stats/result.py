"""What a test gives back."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from equipoise.errors import InputError
from equipoise.tasks.stats.detectable import detectable_share, detectable_shift
from equipoise.tasks.stats.tango import Changes

Alternative = Literal["two-sided", "greater", "less"]
Interval = tuple[float | None, float | None]
"""None is an unbounded end."""


@dataclass(frozen=True)
class Estimate:
    """Treatment less control, and what it rests on. Without data the figures are None, never NaN."""

    estimate: float | None = None
    """The difference: treatment minus control."""
    treatment_mean: float | None = None
    """The treatment's mean."""
    control_mean: float | None = None
    """The control's mean."""
    items: int = 0
    """The number of items in the estimate."""
    clusters: int = 0
    """The number of clusters in the estimate."""
    units: int = 0
    """The number of units in the estimate."""


@dataclass(frozen=True)
class Evidence:
    """What a test saw, for the figures that are built on it."""

    tails: tuple[float, float]
    """The p-values for "greater" and for "less"."""
    z: float
    changes: Changes
    """Right-or-wrong pairs that vary as the clusters do."""
    effective_clusters: float
    freedom: int
    score_range: tuple[float, float]
    bounded: bool
    """Whether `score_range` holds every possible score, or only those that were seen."""
    reach: float
    """The largest difference that this range allows."""
    two_valued: bool
    right_or_wrong_pairs: bool = False
    """Each cluster is one item, which changed from one of two scores to the other or not at all."""
    constant: bool = False
    """Every score was the same, as when a pairwise judge gave only ties."""
    growth: float = 0.0
    """How fast the share of pairs that change rises with the effect."""


@dataclass(frozen=True)
class TestResult(Estimate):
    """An estimate, with its p-value and its confidence interval."""

    __test__ = False  # Keeps users' pytest from collecting it.

    p: float | None = None
    """The p-value."""
    exact: bool | None = None
    """Whether the p-value is exact."""
    interval: Interval = (None, None)
    """The confidence interval of the difference. None is an unbounded end."""
    interval_method: str | None = None
    """The name of the interval's method."""
    inverted_interval: Interval | None = None
    """The sign-flip test inverted, which is given where clusters are few."""
    degenerate: bool = False
    """The interval has no width, which shows a lack of variation and not precision."""
    standard_error: float | None = None
    """The standard error of the difference."""
    least_p: float | None = None
    """The smallest p that this many clusters or calls could give."""
    notes: tuple[str, ...] = ()
    """Remarks on the method, such as a reason to doubt the interval."""
    evidence: Evidence | None = field(default=None, repr=False, compare=False)
    """What the test saw, from which `detectable` and `room` are computed."""

    def detectable(self, alpha: float, alternative: Alternative) -> float | None:
        """Return the effect that a design like this finds four times in five. None if the range has no room for one."""
        seen, tail = self.evidence, alpha / sides(alternative)
        if seen is None or self.least_p is None or self.least_p > alpha:
            return None
        changes = seen.changes
        discordance = (changes.gains + changes.losses) / changes.count
        fall, rise = self.room()
        room = {"less": fall, "greater": rise, "two-sided": max(fall, rise)}[alternative]
        step = min(changes.step, room) if seen.constant else changes.step
        effect = (detectable_share(int(changes.count + 1e-9), discordance, tail, seen.growth) or 0) * step
        # Changes of one size allow for few clusters having changed, and the t test for few clusters in all.
        if self.standard_error and not seen.right_or_wrong_pairs and (effect or not seen.two_valued):
            effect = max(effect, detectable_shift(self.standard_error, seen.freedom, tail))
        return effect if 0 < effect <= room else None

    def room(self) -> tuple[float, float]:
        """Return how far the treatment's mean could lie under the control's, and how far over it."""
        if self.evidence is None or not self.evidence.bounded:
            return float("inf"), float("inf")
        if self.control_mean is None:
            return self.evidence.reach, self.evidence.reach
        low, high = self.evidence.score_range
        return self.control_mean - low, high - self.control_mean


def known_range(scores: Collection[float], score_range: tuple[float, float] | None) -> tuple[float, float]:
    """Return the range that was given, or else 0 to 1 for right-or-wrong scores, or else the range that was seen."""
    low, high = score_range or ((0, 1) if set(scores) <= {0, 1} else (min(scores), max(scores)))
    return float(low), float(high)


def reconciled(interval: Interval, tails: tuple[float, float], level: float) -> Interval:
    """Extend the interval to 0 where the test does not reject 0 at this level, and cut it at 0 where it does."""

    def lowest(end: float | None, tail: float) -> float | None:
        if tail <= (1 - level) / 2 * (1 + 1e-9):
            return max(0.0, end or 0.0)
        return None if end is None else min(0.0, end)

    low, high = lowest(interval[0], tails[0]), lowest(interval[1] and -interval[1], tails[1])
    return low, high and -high


def sides(alternative: Alternative) -> int:
    """Return the number of tails that an alternative tests."""
    return 2 if alternative == "two-sided" else 1


def p_value(greater: float, less: float, alternative: Alternative) -> float:
    """Return the p-value for an alternative. The two-sided one doubles the smaller tail, and none is ever 0."""
    tail = {"greater": greater, "less": less, "two-sided": 2 * min(greater, less)}[alternative]
    return min(max(tail, sys.float_info.min), 1.0)


def check_options(alternative: str, level: float) -> None:
    """Raise `InputError` for an unknown alternative, or a level outside 0 to 1."""
    if alternative not in ("two-sided", "greater", "less") or not 0 < level < 1:
        raise InputError('`alternative` must be "two-sided", "greater" or "less", and `level` between 0 and 1.')
