"""Permuting within items, where one side has more arms or more calls than the other.

A mean of five right-or-wrong scores less a single one is not symmetric about 0, even when the arms are the same.

With unequal numbers of arms, the arms of each cluster are permuted. Where one side has over `UNEQUAL_CALLS` times the
other's calls, the calls of each pair are permuted. Each tail is the larger of this test's and the sign-flip test's.
Interactions use flips alone, and so do data in which over `MOST_VALUES` values could change sides.
"""

import math
from collections import Counter

from equipoise.tasks.stats.differences import Pairs
from equipoise.tasks.stats.null import Part, exact_tails
from equipoise.tasks.stats.stratified import Stratum, shifts

UNEQUAL_CALLS = 1.25
STEPS = 100
MOST_VALUES = 20_000
MOST_WORK = 10**9


def permuted_tails(pairs: Pairs) -> tuple[float, float] | None:
    """Return the p-values for "greater" and "less".

    None with equal sides, or with so much data that skew no longer counts.
    """
    strata = [stratum for stratum in _strata(pairs) if len({*stratum.treatment, *stratum.control}) > 1]
    if not strata or sum(len(stratum.treatment + stratum.control) for stratum in strata) > MOST_VALUES:
        return None
    # The sum of the smaller side is the cheaper one to enumerate.
    swapped = sum(len(stratum.treatment) - len(stratum.control) for stratum in strata) > 0
    kinds = _on_grid([Stratum(stratum.control, stratum.treatment) for stratum in strata] if swapped else strata)
    if sum(len(few + many) * len(few) ** 2 * max(few + many) for few, many in kinds) > MOST_WORK:
        return None
    parts: list[Part] = []
    for (few, many), count in kinds.items():
        if (part := shifts(Stratum(list(few), list(many)))) is None:
            return None
        parts += [part] * count
    tails = exact_tails(parts)
    return tails and (tails[::-1] if swapped else tails)


def _strata(pairs: Pairs) -> list[Stratum]:
    """Return what may change sides: a whole cluster's arms if their numbers differ, and else the calls of a pair."""
    if pairs.interaction:
        return []
    if len({size for _, _, size in pairs.weights}) > 1:
        arms = [[sign * size * total for total in pairs.share_of([arm]).tolist()] for arm, sign, size in pairs.weights]
        treated = pairs.weights[0][2]
        return [Stratum(list(cluster[:treated]), list(cluster[treated:])) for cluster in zip(*arms, strict=True)]
    fewer, more = sorted([int(pairs.treated.sum()), int((~pairs.treated).sum())])
    if more <= fewer * UNEQUAL_CALLS:
        return []
    strata = {pair: Stratum([], []) for pair in set(pairs.pair.tolist())}
    for pair, is_treated, value in zip(pairs.pair.tolist(), pairs.treated.tolist(), pairs.values.tolist(), strict=True):
        (strata[pair].treatment if is_treated else strata[pair].control).append(value)
    return list(strata.values())


def _on_grid(strata: list[Stratum]) -> Counter[tuple[tuple[int, ...], ...]]:
    """Return each value as at most `STEPS` steps above its stratum's least.

    Rounding ignores the side, so p is valid.
    """
    raised = []
    for stratum in strata:
        least = min(stratum.treatment + stratum.control)
        raised.append([[value - least for value in side] for side in (stratum.treatment, stratum.control)])
    values = {value for sides in raised for side in sides for value in side}
    widest = max(values)
    steps = min(widest // math.gcd(*values), STEPS)
    return Counter(
        tuple(tuple(sorted((2 * steps * value + widest) // (2 * widest) for value in side)) for side in sides)
        for sides in raised
    )
