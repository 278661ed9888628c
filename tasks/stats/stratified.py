"""The stratified permutation test of calls.

The p-value is exact for right-or-wrong scores of any size. For other scores on a grid it is exact up to about 500 calls
an arm, within the limits that `null` states. The standard error comes from the cells' sample variances.

A sampled test draws from the stream "stratified_permutation". It takes the strata in the order of their text. Within a
stratum it takes the control's distinct scores in ascending order, and then the treatment's. Each score gets
`hypergeometric(count, calls after it, max(places left, 1))` of the treatment's places, or none if no place is left.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from equipoise.io.dataframes import Frame, as_polars
from equipoise.tasks.stats.assumptions import FEW_CHANGES
from equipoise.tasks.stats.differences import Arms, arm_weights
from equipoise.tasks.stats.integers import Ints, arm_rows, codes, to_integers, widened
from equipoise.tasks.stats.null import (
    MOST_POINTS,
    UNMOVED,
    Null,
    Part,
    binomials,
    exact_tails,
    log_binomials,
    stream,
)
from equipoise.tasks.stats.result import (
    Alternative,
    Estimate,
    Evidence,
    TestResult,
    check_options,
    known_range,
    p_value,
    reconciled,
    sides,
)
from equipoise.tasks.stats.tango import Changes

MOST_STEPS = 3 * 10**9


@dataclass(frozen=True)
class Stratum:
    """The treatment's scores and the control's in one stratum, as whole numbers."""

    treatment: list[int]
    control: list[int]

    @property
    def leverage(self) -> Fraction:
        """How far the difference of means moves when a unit of score changes sides."""
        return Fraction(1, len(self.treatment)) + Fraction(1, len(self.control))


def stratum_differences(
    frame: pl.DataFrame, treatment: Arms, control: Arms, strata: Sequence[str] = ("seat",)
) -> tuple[Estimate, list[Stratum], int]:
    """Return the estimate, the strata that have scores on both sides, and the scores' denominator."""
    weights = arm_weights(treatment, control)
    rows, scores = arm_rows(frame, [arm for arm, _, _ in weights])
    rows, scores = rows.filter(~np.isnan(scores)), scores[~np.isnan(scores)]
    values, scale = to_integers(scores)
    stratum = codes(rows, strata)
    treated = rows["arm"].is_in([arm for arm, sign, _ in weights if sign > 0]).to_numpy()
    cells = {code: Stratum([], []) for code in np.unique(stratum).tolist()}
    for code, is_treated, value in zip(stratum.tolist(), treated.tolist(), values.tolist(), strict=True):
        (cells[code].treatment if is_treated else cells[code].control).append(value)
    whole = {code: cell for code, cell in cells.items() if cell.treatment and cell.control}
    if not whole:
        return Estimate(), [], scale
    high = sum(Fraction(sum(cell.treatment), len(cell.treatment)) for cell in whole.values()) / len(whole) / scale
    low = sum(Fraction(sum(cell.control), len(cell.control)) for cell in whole.values()) / len(whole) / scale
    used = rows.filter(np.isin(stratum, list(whole)))
    items = used["item"].n_unique() if "item" in used.columns else 1
    clusters = used["cluster"].n_unique() if "cluster" in used.columns else items
    return (
        Estimate(float(high - low), float(high), float(low), items, clusters, used.height),
        list(whole.values()),
        scale,
    )


def stratified_permutation(
    frame: Frame,
    treatment: Arms,
    control: Arms,
    *,
    strata: Sequence[str] = ("seat",),
    alternative: Alternative = "two-sided",
    level: float = 0.95,
    seed: int = 0,
    samples: int = 20_000,
    with_interval: bool = True,
    score_range: tuple[float, float] | None = None,
) -> TestResult:
    """Test treatment less control by permuting calls within strata, which weigh equally.

    `frame` has a row for each call, with `arm`, `score` (null if missing) and the columns of `strata`. The null
    is got exactly within each stratum and convolved across them; where that is out of reach, it rests on
    `samples` seeded permutations. The interval holds each constant effect that neither one-sided test rejects.
    It never contradicts p, and `notes` warns where a constant effect fits badly.
    """
    check_options(alternative, level)
    found, cells, scale = stratum_differences(as_polars(frame), treatment, control, strata)
    if not cells:
        return TestResult(notes=("Not computable: no stratum has scores on both sides.",))
    common = math.lcm(*(cell.leverage.denominator for cell in cells))
    weights = [int(cell.leverage * common) for cell in cells]
    weights = [weight // math.gcd(*weights) for weight in weights]

    swaps = _weighted([_swaps(cell) for cell in cells], weights) if with_interval else None
    null = Null.enumerated(swaps) if swaps else None
    method = "inverted, exact" if null else "inverted, sampled"
    tails = null.tails() if null else None
    if tails is None and (moves := _weighted([shifts(cell) for cell in cells], weights)):
        tails = exact_tails(moves)
    if null is None and (with_interval or tails is None):
        null = _sampled(cells, weights, samples, seed)
    greater, less = tails or null.tails()  # type: ignore[union-attr]

    reach = max(max(cell.treatment + cell.control) - min(cell.treatment + cell.control) for cell in cells) / scale
    interval = null.interval(level, scale, reach) if null and with_interval else (None, None)
    if with_interval:
        interval = reconciled(interval, (greater, less), level)
    arrangements = math.prod(math.comb(len(cell.treatment + cell.control), len(cell.control)) for cell in cells)
    arms = [side for cell in cells for side in (cell.treatment, cell.control)]
    variance = sum(map(_variance_of_mean, arms)) / scale**2 if min(map(len, arms)) > 1 else None
    error = None if variance is None else math.sqrt(variance) / len(cells)
    return TestResult(
        **asdict(found),
        p=p_value(greater, less, alternative),
        exact=tails is not None,
        interval=interval,
        interval_method=method,
        degenerate=interval[0] is not None and interval[0] == interval[1],
        standard_error=error,
        least_p=min(1.0, sides(alternative) * max(1 / arrangements, 0 if tails else 1 / (samples + 1))),
        notes=_warnings(cells),
        evidence=_evidence(found, cells, scale, (greater, less), score_range),
    )


def _warnings(cells: Sequence[Stratum]) -> tuple[str, ...]:
    """Return a warning if so few scores differ from the usual one that the interval may be too narrow."""
    counts = [Counter(cell.treatment + cell.control) for cell in cells]
    unusual, calls = (
        sum(count.total() - max(count.values()) for count in counts),
        sum(count.total() for count in counts),
    )
    if not 0 < unusual < min(FEW_CHANGES, calls / 4):
        return ()
    return (f"Only {unusual} of {calls:,} calls differ from the usual score, so the interval may be too narrow.",)


def _evidence(
    found: Estimate,
    cells: Sequence[Stratum],
    scale: int,
    tails: tuple[float, float],
    score_range: tuple[float, float] | None,
) -> Evidence:
    """Return the stratified test's tails, z and sample sizes, treating its calls as independent pairs."""
    distinct = {value / scale for cell in cells for value in cell.treatment + cell.control}
    low, high = known_range(distinct, score_range)
    spreads = [
        _variance_of_mean(pooled := cell.treatment + cell.control) * len(pooled) * cell.leverage for cell in cells
    ]
    variance = float(sum(spreads) / (scale * len(cells)) ** 2)
    count = float(2 * len(cells) ** 2 / sum(cell.leverage for cell in cells))
    two_valued = len(distinct) <= 2 and high > low
    step = (max(distinct) - min(distinct) if two_valued else math.sqrt(count * variance)) or high - low
    changed = min(count**2 * variance / (step or 1) ** 2, count)
    return Evidence(
        tails,
        z=(found.estimate or 0.0) / math.sqrt(variance) if variance else 0.0,
        changes=Changes(changed / 2, changed / 2, count, step),
        effective_clusters=len(cells) ** 2 / sum(1 / min(len(cell.treatment), len(cell.control)) for cell in cells),
        freedom=found.units - 2 * len(cells),
        score_range=(low, high),
        bounded=score_range is not None or distinct <= {0, 1},
        reach=high - low,
        two_valued=two_valued,
        growth=math.sqrt(max(1 - 2 * changed / count, 0)),
    )


def _variance_of_mean(values: Sequence[int]) -> Fraction:
    n = len(values)
    return Fraction(n * sum(value * value for value in values) - sum(values) ** 2, n * n * (n - 1))


def _weighted(parts: Sequence[Part | None], weights: Sequence[int]) -> list[Part] | None:
    """Return each stratum's null distribution times its weight, or None if any is missing."""
    whole = [
        Part(widened(part.d, weight) * weight, widened(part.k, weight) * weight, part.weight)
        for part, weight in zip(parts, weights, strict=True)
        if part is not None
    ]
    return whole if len(whole) == len(parts) else None


def _subsets(values: Sequence[int]) -> Part | None:
    """Return the sum and size of every subset."""
    table = UNMOVED
    for value, count in Counter(values).items():
        if len(table) * (count + 1) > MOST_POINTS // 10:
            return None
        taken = np.arange(count + 1)
        table += Part(widened(taken, abs(value) + 1) * value, taken, binomials(count))
    return table


def _swaps(cell: Stratum) -> Part | None:
    """Return every way to swap some of the treatment's calls for as many of the control's."""
    most = min(len(cell.treatment), len(cell.control))
    out, back = (_subsets(side) if len(side) <= 400 else None for side in (cell.treatment, cell.control))
    if out is None or back is None:
        return None
    if np.bincount(out.k)[: most + 1] @ np.bincount(back.k)[: most + 1] > MOST_POINTS:
        return None
    d, k, weight = [], [], []
    for size in range(most + 1):
        d.append(np.subtract.outer(widened(out.d, 2)[out.k == size], widened(back.d, 2)[back.k == size]).ravel())
        weight.append(np.outer(out.weight[out.k == size], back.weight[back.k == size]).ravel())
        k.append(np.full(len(d[-1]), size))
    return Part.merged(np.concatenate(d), np.concatenate(k), np.concatenate(weight))


def shifts(cell: Stratum) -> Part | None:
    """Return a stratum's distribution of D alone, which is within reach for far larger cells than (D, K) is."""
    pooled, size = cell.treatment + cell.control, len(cell.treatment)
    lowest = min(pooled)
    step = math.gcd(*(value - lowest for value in pooled)) or 1
    levels = sorted((value - lowest) // step for value in pooled)
    seen = (sum(cell.treatment) - size * lowest) // step
    width = sum(levels[-size:]) + 1
    if levels[-1] <= 1 and len(levels) > 50:
        ones = sum(levels)
        totals: Ints = np.arange(max(0, size + ones - len(levels)), min(size, ones) + 1)
        logs = log_binomials(ones, totals) + log_binomials(len(levels) - ones, size - totals)
        weight = np.exp(logs - logs.max())
    elif len(levels) * size * width <= MOST_STEPS and size * width <= 10 * MOST_POINTS:
        ways = np.zeros((size + 1, width))
        ways[0, 0] = 1
        share = size / len(levels) if len(levels) > 1000 else 0.5  # Keeps the wanted row within the floats.
        for level in levels:
            moved = ways[:-1, : width - level] * share
            ways *= 1 - share
            ways[1:, level:] += moved
        totals, weight = np.arange(width), ways[size]
    else:
        swaps = _swaps(cell)
        return swaps and Part.merged(swaps.d, swaps.k * 0, swaps.weight)
    return Part.merged(widened(seen - totals, step) * step, totals * 0, weight)


def _sampled(cells: Sequence[Stratum], weights: Sequence[int], samples: int, seed: int) -> Null:
    """Return the null distribution from random permutations within each stratum."""
    random = stream(seed, "stratified_permutation")
    bound = sum(
        weight * sum(abs(value) + 1 for value in cell.treatment + cell.control)
        for cell, weight in zip(cells, weights, strict=True)
    )
    d, k = (widened(np.zeros(samples, np.int64), bound) for _ in range(2))
    for cell, weight in zip(cells, weights, strict=True):
        # Deal the treatment's places out to each kind of call in turn: the control's scores, then its own.
        places, calls = np.full(samples, len(cell.treatment)), len(cell.treatment + cell.control)
        for treated, side in enumerate((cell.control, cell.treatment)):
            for value, count in sorted(Counter(side).items()):
                calls -= count
                dealt = np.where(places > 0, random.hypergeometric(count, calls, np.maximum(places, 1)), 0)
                places -= dealt
                moved = (count * treated - dealt).astype(d.dtype) * weight
                d += moved * value
                k += moved * treated
    return Null.sampled(d, k)
