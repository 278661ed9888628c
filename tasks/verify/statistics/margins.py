"""The tests of a claim at the edges of its region."""

import math
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

from equipoise.tasks.verify.statistics.proportions import Table, crossing, score_interval, score_z
from equipoise.tasks.verify.statistics.ranged import Ranged
from equipoise.tasks.verify.statistics.spending import upper_tail
from equipoise.tasks.verify.tally import About


class Margin(NamedTuple):
    """A claim, and the size of its margin."""

    claim: str
    size: float
    sign: int
    """1 where higher is better, and else -1."""

    @property
    def correction(self) -> float:
        """The continuity correction: 1 for a gain beyond a margin, and else a half."""
        return 1 if self.size and self.claim == "better" else 0.5

    @property
    def edges(self) -> dict[int, float]:
        """The value that the difference must lie above (key 1), and the one that it must lie below (key -1)."""
        if self.claim == "equivalent":
            return {1: -self.size, -1: self.size}
        return {self.sign: self.sign * (self.size if self.claim == "better" else -self.size)}

    def inside(self, table: Table, side: int) -> float:
        """Return how far the estimate lies inside one edge, by Tango's score."""
        return side * score_z(table, self.edges[side], self.correction)

    def z(self, table: Table) -> float:
        """Return the z by which the data lie inside the nearer edge of the claim."""
        return min(self.inside(table, side) for side in self.edges)

    def times_more(self, observed: Table, filled: Sequence[Table], alpha: float) -> float | None:
        """Return the multiple of the data that would pass or fail the claim four times in five."""
        critical = NormalDist().inv_cdf(1 - alpha)

        def settled(times: float) -> bool:
            grown = [Table(up * times, down * times, n * times, size) for up, down, n, size in (observed, *filled)]
            misses = (upper_tail(min(self.inside(table, side) for table in grown) - critical) for side in self.edges)
            return 1 - sum(misses) >= 0.8 or upper_tail(critical + self.z(grown[0])) >= 0.8

        return crossing(settled, 1, 1000, 45) if settled(1000) else None


class RangeTest:
    """Tango's test on a table, and the bootstrap-t unless right-or-wrong scores meet a margin."""

    def __init__(self, margin: Margin, data: Ranged, table: Table, replicates: int, seed: int) -> None:
        self._margin, self._table, self._estimate = margin, table, data.figures["estimate"]
        self._step = data.widest / data.even_clusters
        self._error = max(data.error() or 0, self._step / 2)
        tango_alone = margin.size and (data.at_ends or data.counted)
        self.resampled = [] if tango_alone else data.resampled_t(replicates, seed)

    def _p(self, edge: float, side: int) -> float:
        """Return the p-value against one edge: the larger of Tango's and the bootstrap's."""
        p = max(upper_tail(side * score_z(self._table, edge, self._margin.correction)), sys.float_info.min)
        if values := self.resampled:
            t = (self._estimate - edge - side * self._step) / self._error
            as_far = len(values) - bisect_left(values, t - 1e-9) if side > 0 else bisect_right(values, t + 1e-9)
            p = max(p, as_far / len(values))
        return About(p, 1e-6 * p)

    def p_values(self) -> tuple[float, float]:
        """Return the p-value of the claim, and that of its opposite."""
        edges = self._margin.edges.items()
        return max(self._p(edge, side) for side, edge in edges), min(self._p(edge, -side) for side, edge in edges)

    def interval(self, level: float) -> list[float]:
        """Return the confidence interval that covers both Tango's and the bootstrap's."""
        ends: list[Any] = list(score_interval(self._table, level, self._margin.correction))
        if not self.resampled:
            return ends
        outside, widest = math.floor(len(self.resampled) * (1 - level) / 2 + 1e-9), self._table.size
        ends += [
            self._estimate - self._step - self._error * self.resampled[-outside - 1],
            self._estimate + self._step - self._error * self.resampled[outside],
        ]
        return [About(end, 1e-8 * widest) for end in (max(min(ends[::2]), -widest), min(max(ends[1::2]), widest))]
