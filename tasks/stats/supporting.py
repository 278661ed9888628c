"""Analyses that stand beside the registered one, and never replace it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from equipoise.tasks.stats.differences import Arms, Pairs, arm_weights
from equipoise.tasks.stats.result import Estimate
from equipoise.tasks.stats.stratified import stratum_differences


def estimate(
    frame: pl.DataFrame,
    treatment: Arms,
    control: Arms,
    *,
    minus: tuple[Arms, Arms] | None = None,
    strata: Sequence[str] | None = None,
) -> Estimate:
    """The paired estimate, or with `strata` the stratified one, without its test."""
    if strata is not None:
        return stratum_differences(frame, treatment, control, strata)[0]
    pairs = Pairs.of(frame, treatment, control, minus)
    return pairs.estimate() if pairs else Estimate()


def attrition_bounds(
    frame: pl.DataFrame,
    treatment: Arms,
    control: Arms,
    *,
    score_range: tuple[float, float] = (0, 1),
    minus: tuple[Arms, Arms] | None = None,
    strata: Sequence[str] | None = None,
) -> tuple[float | None, float | None]:
    """The lowest and highest estimate over all planned units, whatever the missing scores were.

    `frame` must have a row, with a null score, for each missing unit.
    """
    raising = pl.col("arm").is_in([arm for arm, sign, _ in arm_weights(treatment, control, minus) if sign > 0])

    def filled(treated: float, other: float) -> float | None:
        scores = (
            pl.col("score").cast(pl.Float64).fill_nan(None).fill_null(pl.when(raising).then(treated).otherwise(other))
        )
        return estimate(frame.with_columns(scores), treatment, control, minus=minus, strata=strata).estimate

    low, high = map(float, score_range)
    return filled(low, high), filled(high, low)


def rows_differ(counts: Sequence[Sequence[int]]) -> bool:
    """Whether Pearson's chi-squared test finds, at 0.05, that a table's rows differ. It only raises flags."""
    table = np.array(counts, dtype=float, ndmin=2)
    table = table[table.sum(axis=1) > 0][:, table.sum(axis=0) > 0]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(table.sum(), 1)
    statistic = ((table - expected) ** 2 / expected).sum()
    if statistic < 3.84:  # Not significant at any degrees of freedom, which spares preflight an import of scipy.
        return False
    from scipy.special import chdtrc

    return bool(chdtrc((table.shape[0] - 1) * (table.shape[1] - 1), statistic) < 0.05)
