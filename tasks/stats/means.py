"""One arm's mean, with an interval that allows for clusters."""

from math import sqrt
from typing import NamedTuple

import polars as pl


class Mean(NamedTuple):
    mean: float | None
    interval: tuple[float | None, float | None]
    items: int
    units: int


def mean_interval(frame: pl.DataFrame, score_range: tuple[float, float] | None, level: float = 0.95) -> Mean:
    """The mean of the items' means, over the rows that have a score.

    With a range, the interval is Korn and Graubard's: Clopper-Pearson's at the effective number of items, and exactly
    that for independent right-or-wrong items. With none, it is Student's, on the cluster-robust error.
    """
    from scipy.special import stdtrit

    scored = frame.drop_nulls("score")
    items = scored.group_by("cluster", "item", maintain_order=True).agg(pl.col("score").mean())
    if items.is_empty():
        return Mean(None, (None, None), 0, 0)
    values = items["score"].to_numpy()
    mean, count = min(max(float(values.mean()), float(values.min())), float(values.max())), len(values)
    sums = items.group_by("cluster", maintain_order=True).agg((pl.col("score") - mean).sum())["score"].to_numpy()
    clusters, tail = len(sums), (1 - level) / 2
    error = sqrt((sums**2).sum() * clusters / max(clusters - 1, 1)) / count
    sizes = items["item"].n_unique(), scored.height
    if score_range is None:
        reach = float(stdtrit(clusters - 1, 1 - tail)) * error
        return Mean(mean, (mean - reach, mean + reach) if clusters > 1 else (None, None), *sizes)
    low, high = score_range
    share, error = (mean - low) / (high - low), error / (high - low)
    effective = float(clusters)
    if error > 1e-9:
        widening = float(stdtrit(count - 1, tail) / stdtrit(clusters - 1, tail)) ** 2
        effective = share * (1 - share) / error**2 * count / (count - 1) * widening
        if set(values) <= {low, high}:  # Clusters never make right-or-wrong items count for more than they are.
            effective = min(effective, count)
    lower, upper = _clopper_pearson(share * effective, (1 - share) * effective, tail)
    return Mean(mean, (low + lower * (high - low), low + upper * (high - low)), *sizes)


def _clopper_pearson(right: float, wrong: float, tail: float) -> tuple[float, float]:
    from scipy.special import betaincinv

    return (
        float(betaincinv(right, wrong + 1, tail)) if right > 0 else 0.0,
        float(betaincinv(right + 1, wrong, 1 - tail)) if wrong > 0 else 1.0,
    )
