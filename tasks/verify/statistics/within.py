"""Permutation within items, for sides of unequal size."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from equipoise.tasks.verify.statistics import laws
from equipoise.tasks.verify.statistics.stratified import sum_law

Group = tuple[Sequence[int], Sequence[int]]
"""Values that may change places: the treatment's, and the control's."""


def within_tails(groups: Iterable[Group]) -> laws.Tails | None:
    """Return the tails of the treatment's total, on a grid of at most 100 steps. None past the documented sizes."""
    floored = []
    for treated, others in groups:
        floor = min(*treated, *others)
        if floor < max(*treated, *others):
            floored.append([[value - floor for value in side] for side in (treated, others)])
    sizes = [sum(len(group[side]) for group in floored) for side in (0, 1)]
    if not 0 < sum(sizes) <= 20_000:
        return None
    heights = {value for group in floored for side in group for value in side}
    top = max(heights)
    steps = min(100, top // math.gcd(*heights))
    rounded = {value: (value * steps + top // 2) // top for value in heights}
    small = int(sizes[0] > sizes[1])
    kinds = Counter(
        tuple(tuple(sorted(map(rounded.__getitem__, group[side]))) for side in (small, 1 - small)) for group in floored
    )
    if sum(len(a) ** 2 * (len(a) + len(b)) * max(a[-1], b[-1]) for a, b in kinds) > 10**9:
        return None
    each = []
    for (a, b), count in kinds.items():
        if (law := sum_law(a, b, np.int64)) is None:
            return None
        each += [law] * count
    tails = laws.exact_tails(each)
    return tails and (tails._replace(greater=tails.less, less=tails.greater) if small else tails)
