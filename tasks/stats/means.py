"""One arm's mean, with a confidence interval that allows for clusters."""

from math import sqrt
from typing import NamedTuple

import numpy as np
import polars as pl

from equipoise.results.intervals import CLOPPER_PEARSON, CLUSTER_ROBUST, KORN_GRAUBARD
from equipoise.tasks.stats.integers import Floats


class Mean(NamedTuple):
    """A mean over items, with its confidence interval."""

    mean: float | None
    interval: tuple[float | None, float | None]
    items: int
    units: int
    method: str | None = None
    """The method of the interval, if there is one."""


def mean_interval(frame: pl.DataFrame, score_range: tuple[float, float] | None, level: float = 0.95) -> Mean:
    """Return the mean of the items' means, over the rows that have a score.

    Independent right-or-wrong items get Clopper and Pearson's interval. Other scores with a range get Korn and
    Graubard's, with one imaginary cluster added at each end of the range in turn: scores that are nearly all alike
    say little of the rare ones. With no range the interval is Student's, on the cluster-robust error.
    """
    from scipy.special import stdtrit

    scored = frame.drop_nulls("score")
    items = scored.group_by("cluster", "item", maintain_order=True).agg(pl.col("score").mean())
    if items.is_empty():
        return Mean(None, (None, None), 0, 0)
    values = items["score"].to_numpy()
    mean = min(max(float(values.mean()), float(values.min())), float(values.max()))
    clusters = items.group_by("cluster", maintain_order=True).agg(pl.col("score").sum(), size=pl.len())
    totals, sizes = clusters["score"].to_numpy(), clusters["size"].to_numpy().astype(float)
    tail, counts = (1 - level) / 2, (items["item"].n_unique(), scored.height)
    if score_range is None:
        if len(sizes) < 2:
            return Mean(mean, (None, None), *counts)
        reach = float(stdtrit(len(sizes) - 1, 1 - tail)) * sqrt(_robust_variance(totals, sizes))
        return Mean(mean, (mean - reach, mean + reach), *counts, CLUSTER_ROBUST)
    low, high = score_range
    gained = np.clip((totals - low * sizes) / (high - low), 0, sizes)
    if sizes.max() == 1 and set(values) <= {low, high}:
        method = CLOPPER_PEARSON
        lower, shortfall = (_clopper_pearson(right.sum(), len(sizes), tail) for right in (gained, 1 - gained))
    else:
        method = KORN_GRAUBARD
        lower, shortfall = (_korn_graubard(right, sizes, tail) for right in (gained, sizes - gained))
    return Mean(mean, (low + lower * (high - low), high - shortfall * (high - low)), *counts, method)


def _robust_variance(totals: Floats, sizes: Floats) -> float:
    """Return the cluster-robust variance of the items' mean."""
    residuals = totals - sizes * totals.sum() / sizes.sum()
    return float(residuals @ residuals * len(sizes) / (len(sizes) - 1) / sizes.sum() ** 2)


def _korn_graubard(totals: Floats, sizes: Floats, tail: float) -> float:
    """Return the lower limit for scores from 0 to 1, once a cluster of the mean size that scores 0 is added."""
    from scipy.special import stdtrit

    totals, sizes = np.append(totals, 0), np.append(sizes, sizes.mean())
    count = float(sizes.sum())
    if (share := float(totals.sum()) / count) < 1e-12:
        return 0.0
    widening = float(stdtrit(count - 1, tail) / stdtrit(len(sizes) - 1, tail)) ** 2
    effective = share * (1 - share) / _robust_variance(totals, sizes) * count / (count - 1) * widening
    return _clopper_pearson(share * effective, effective, tail)


def _clopper_pearson(right: float, count: float, tail: float) -> float:
    """Return the lower limit for a rate of `right` in `count`."""
    from scipy.special import betaincinv

    return float(betaincinv(right, count - right + 1, tail)) if right > 0 else 0.0
