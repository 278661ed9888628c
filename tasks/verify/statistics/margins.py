"""Claims, turned so that a gain is positive."""

import math
import sys
from statistics import NormalDist
from typing import NamedTuple

from equipoise.tasks.verify.statistics.proportions import Table, crossing, score_z
from equipoise.tasks.verify.statistics.seen import Tested
from equipoise.tasks.verify.statistics.spending import upper_tail
from equipoise.tasks.verify.tally import About


class Margin(NamedTuple):
    claim: str
    size: float
    sign: int
    """1 where higher is better, and else -1."""

    @property
    def correction(self) -> float:
        return 1 if self.size and self.claim == "better" else 0.5

    def table(self, result: Tested) -> Table | None:
        seen, error = result.seen, result.get("standard_error")
        if seen is None or error is None:
            return None
        step = seen.widest if seen.scale.closed else max(seen.widest or abs(result["control_mean"] or 0), 2 * self.size)
        if not step:
            return None
        if seen.plain and math.isclose(seen.table.size, step):
            return seen.table
        pairs, mean = seen.even_clusters, result["estimate"] / step
        moved = sorted([abs(mean), mean**2 + pairs * (error / step) ** 2, 1])[1]
        return Table(pairs * (moved + mean) / 2, pairs * (moved - mean) / 2, pairs, step)

    def z(self, table: Table) -> float:
        if self.claim == "equivalent":
            return min(score_z(table, -self.size), -score_z(table, self.size))
        edge = self.sign * (self.size if self.claim == "better" else -self.size)
        return self.sign * score_z(table, edge, self.correction)

    def test(self, result: Tested) -> tuple[float | None, float | None, float]:
        """The p of the claim, that of its opposite, and z."""
        if result.seen and not self.size:
            toward, against = (result.seen.tails.p(way) for way in ("greater", "less")[:: self.sign])
            return toward, against, self.sign * result.seen.z
        if (table := self.table(result)) is None:
            return None, None, 0
        z = self.z(table)
        toward, against = (About(p := max(upper_tail(one), sys.float_info.min), 1e-6 * p) for one in (z, -z))
        return toward, against, z

    def cleared_by(self, ends: list[float | None]) -> bool:
        if None in ends:
            return False
        gains = [self.sign * (end or 0) for end in ends]
        room = {"better": min(gains) - self.size, "no-worse": min(gains) + self.size}
        return room.get(self.claim, self.size - max(map(abs, gains))) > max(1e-9 * self.size, 1e-15)

    def times_more(self, result: Tested, alpha: float) -> float | None:
        if (table := self.table(result)) is None:
            return None
        wanted = NormalDist().inv_cdf(1 - alpha) + NormalDist().inv_cdf(0.8)

        def settled(times: float) -> bool:
            return abs(self.z(Table(table.up * times, table.down * times, table.pairs * times, table.size))) >= wanted

        return crossing(settled, 1, 1000, 45) if settled(1000) else None
