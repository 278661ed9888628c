"""Tango's score test and interval for a difference of paired proportions.

Clusters, graded scores and strata are treated as pairs that move by the whole range or not at all. Let e and SE be the
estimate and its standard error, as shares of the range, and m the cluster sizes:

    n = (Σm)² / Σm²    S = ne    Q = ne² + n² SE², kept between |S| and n
    gains = (Q + S) / 2    losses = (Q - S) / 2
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from equipoise.tasks.stats.integers import Floats


@dataclass(frozen=True)
class Changes:
    """Of `count` pairs, `gains` rose by `step` and `losses` fell by it. The counts need not be whole."""

    gains: float
    losses: float
    count: float
    step: float = 1.0

    @classmethod
    def like(cls, differences: Floats, otherwise: float) -> Self:
        """Return pairs with the sum and sum of squares of these differences. If all are 0, the step is `otherwise`."""
        distance = float(np.abs(differences).sum())
        step = float(differences @ differences) / distance if distance else otherwise
        up, down = (float(np.maximum(sign * differences, 0).sum()) / (step or 1) for sign in (1, -1))
        return cls(up, down, len(differences), step)

    @classmethod
    def of_whole_range(cls, estimate: float, error: float, clusters: float, reach: float) -> Self:
        """Return pairs that move by the whole `reach` or not at all, and have this estimate and standard error.

        No scores within that reach hide a larger effect in rare changes, so a margin that these meet is met.
        """
        net = clusters * estimate / reach
        changed = min(max(net**2 / clusters + (clusters * error / reach) ** 2, abs(net)), clusters)
        return cls((changed + net) / 2, (changed - net) / 2, clusters, reach)

    def times(self, factor: float) -> "Changes":
        """Return `factor` times as many pairs, with the same rates."""
        return Changes(self.gains * factor, self.losses * factor, self.count * factor, self.step)

    def z(self, effect: float, correction: float = 0.5) -> float:
        """Return how far the estimate lies above `effect`, in the standard errors that this effect would give."""
        b, c, n, delta = self.gains, self.losses, self.count, effect / self.step
        excess = b - c - n * delta
        excess = math.copysign(max(abs(excess) - correction, 0), excess)
        if not excess:
            return 0.0
        linear = -b - c + (2 * n - b + c) * delta
        loss_rate = (math.sqrt(max(linear**2 + 8 * n * c * delta * (1 - delta), 0)) - linear) / (4 * n)
        variance = n * (2 * loss_rate + delta * (1 - delta))
        return excess / math.sqrt(variance) if variance > 0 and abs(delta) < 1 else math.copysign(math.inf, excess)

    def interval(self, level: float, correction: float = 0.5) -> tuple[float, float]:
        """Return Tango's score interval for the mean change."""
        limit = -NormalDist().inv_cdf((1 - level) / 2)

        def end(rejected: float) -> float:
            kept = (self.gains - self.losses) / self.count * self.step
            for _ in range(60):
                middle = (kept + rejected) / 2
                kept, rejected = (kept, middle) if abs(self.z(middle, correction)) > limit else (middle, rejected)
            return float(f"{kept:.12g}")

        return end(-self.step), end(self.step)
