"""Confidence bounds on a quantile, and on the difference of two, from order statistics. They assume no distribution.

The binomial distribution chooses the order statistics. Clusters of sizes m count as (Σm)² / Σm² units. Where no unit is
far enough out, the bound is the end of the range, or is absent.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from equipoise.tasks.stats.result import Interval

LEAST_P = 1e-300


class _Bounded(ABC):
    """A figure that has lower confidence bounds, and whose mirror image gives the upper ones."""

    @cached_property
    @abstractmethod
    def mirrored(self) -> "_Bounded":
        """The same figure for the negated values."""

    @abstractmethod
    def lower_bound(self, risk: float) -> float:
        """Return a bound that the true figure lies below with a chance of at most `risk`."""

    def interval(self, level: float) -> Interval:
        """Return the two-sided confidence interval. An end that the data cannot bound is None."""
        low, high = self.lower_bound((1 - level) / 2), -self.mirrored.lower_bound((1 - level) / 2)
        return low if math.isfinite(low) else None, high + 0.0 if math.isfinite(high) else None


@dataclass(frozen=True)
class Quantile(_Bounded):
    """The quantile at `share` of some sorted values, which count as `size` independent ones."""

    values: NDArray[np.float64]
    share: float
    size: float
    ends: tuple[float, float] = (-math.inf, math.inf)
    """The lowest and the highest possible value."""

    @property
    def estimate(self) -> float:
        return float(np.quantile(self.values, self.share))

    @cached_property
    def mirrored(self) -> "Quantile":
        """The same quantile of the negated values, whose lower bounds are this one's upper bounds."""
        return Quantile(-self.values[::-1], 1 - self.share, self.size, (-self.ends[1], -self.ends[0]))

    @cached_property
    def risks(self) -> NDArray[np.float64]:
        """For each value, the binomial chance that it lies above the true quantile."""
        from scipy.special import betainc

        below = np.arange(len(self.values)) * self.size / len(self.values)
        return np.asarray(betainc(self.size - below, below + 1, 1 - self.share))

    def lower_bound(self, risk: float) -> float:
        """Return the highest value that lies above the true quantile with at most this chance."""
        safe = int(np.searchsorted(self.risks, risk, side="right"))
        return float(self.values[safe - 1]) if safe else self.ends[0]


@dataclass(frozen=True)
class QuantileGap(_Bounded):
    """One quantile less another. Each takes half of the risk, so the bounds hold however the two are related."""

    treatment: Quantile
    control: Quantile

    @cached_property
    def mirrored(self) -> "QuantileGap":
        return QuantileGap(self.treatment.mirrored, self.control.mirrored)

    def lower_bound(self, risk: float) -> float:
        return self.treatment.lower_bound(risk / 2) + self.control.mirrored.lower_bound(risk / 2)

    def p_beyond(self, edge: float, side: int) -> float:
        """Return the p-value for a difference above `edge` (side 1) or below it (-1): the least risk that shows it."""
        gap = self if side > 0 else self.mirrored
        risks = 2 * np.unique([0, *gap.treatment.risks, *gap.control.mirrored.risks])
        at = bisect_left(risks, True, key=lambda risk: gap.lower_bound(risk) > side * edge)
        return min(max(float(risks[at]), LEAST_P), 1.0) if at < len(risks) else 1.0

    def least_p(self, side: int) -> float:
        """Return the p-value if all of the treatment's values lay on this side of all of the control's."""
        gap = self if side > 0 else self.mirrored
        return min(max(2 * float(gap.treatment.risks[0]), 2 * float(gap.control.mirrored.risks[0]), LEAST_P), 1.0)
