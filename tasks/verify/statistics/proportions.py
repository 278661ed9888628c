"""Paired proportions: the score test, from the likelihood itself, and the sign test's power, summed over losses."""

import math
from collections import Counter
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

from equipoise.tasks.verify.tally import About


class Table(NamedTuple):
    """The counts for Tango's test: `up` of `pairs` rose by `size`, and `down` fell by it."""

    up: float
    down: float
    pairs: float
    size: float


def table_of(differences: Counter[int], scale: float, unseen: float) -> Table:
    """Return the table with the same first two moments. `unseen` is the size of a change where there was none."""
    up = sum(value * count for value, count in differences.items() if value > 0)
    down = -sum(value * count for value, count in differences.items() if value < 0)
    squares = sum(value * value * count for value, count in differences.items())
    if not squares:
        return Table(0, 0, differences.total(), unseen)
    return Table(
        up * (up + down) / squares, down * (up + down) / squares, differences.total(), squares / (up + down) / scale
    )


def crossing(over: Callable[[float], bool], low: float, high: float, steps: int = 64) -> float:
    """Return where `over` turns true, on the way from `low` to `high`."""
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (low, middle) if over(middle) else (middle, high)
    return (low + high) / 2


def score_z(table: Table, effect: float, correction: float = 0.5) -> float:
    """Return Tango's score for a true difference of `effect`."""
    up, down, pairs, size = table
    shift = effect / size
    gap = up - down - pairs * shift
    if abs(gap) <= correction:
        return 0.0
    if abs(shift) >= 1:
        return math.copysign(math.inf, gap)

    def past_the_peak(changed: float) -> bool:
        """Return whether the likelihood is falling at this share of pairs that change."""
        if not abs(shift) < changed < 1:
            return changed >= 1
        return up / (changed + shift) + down / (changed - shift) < max(pairs - up - down, 0) / (1 - changed)

    variance = pairs * (crossing(past_the_peak, abs(shift), 1) - shift**2)
    return (gap - math.copysign(correction, gap)) / math.sqrt(variance)


def score_interval(table: Table, level: float, correction: float = 0.5) -> list[float | None]:
    """Return Tango's confidence interval."""
    limit, seen = NormalDist().inv_cdf((1 + level) / 2), (table.up - table.down) / table.pairs * table.size
    ends = (
        crossing(lambda effect: abs(score_z(table, effect, correction)) > limit, seen, far, 44)
        for far in (-table.size, table.size)
    )
    return [About(end, 1e-8 * table.size) for end in ends]
