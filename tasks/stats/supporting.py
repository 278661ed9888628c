"""Analyses that stand beside the registered one, and never replace it."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from equipoise.io.dataframes import Frame, as_polars
from equipoise.tasks.stats.differences import Arms, Pairs, arm_weights
from equipoise.tasks.stats.integers import arm_rows, codes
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
    """Return the paired estimate, or with `strata` the stratified one, without its test."""
    if strata is not None:
        return stratum_differences(frame, treatment, control, strata)[0]
    pairs = Pairs.of(frame, treatment, control, minus)
    return pairs.estimate() if pairs else Estimate()


def within_items(
    frame: pl.DataFrame, treatment: Arms, control: Arms, *, minus: tuple[Arms, Arms] | None = None
) -> Estimate:
    """Return the least-squares estimate, with an effect for each arm and a level for each item on each seat.

    It uses each item that has a score in any two of the arms, where the paired estimate needs every arm and variant.
    """
    weights = arm_weights(treatment, control, minus)
    arms = [arm for arm, _, _ in weights]
    rows, scores = arm_rows(frame, arms, "item")
    rows, scores = rows.filter(~np.isnan(scores)), scores[~np.isnan(scores)]
    if not rows.height:
        return Estimate()
    group = codes(rows, ["item", "seat"])
    cell = (group, rows["arm"].replace_strict(arms, range(len(arms))).to_numpy())
    counts, totals = np.zeros((2, int(group.max()) + 1, len(arms)))
    np.add.at(counts, cell, 1)
    np.add.at(totals, cell, scores)
    compared = (counts > 0).sum(axis=1) > 1
    counts, totals, used = counts[compared], totals[compared], compared[group]
    shares = counts / counts.sum(axis=1, keepdims=True)
    information = np.diag(counts.sum(axis=0)) - counts.T @ shares
    wanted = np.array([sign / size for _, sign, size in weights])
    solved = np.linalg.lstsq(information, wanted, rcond=1e-10)[0]
    if not np.allclose(information @ solved, wanted, atol=1e-6):  # No chain of items joins some of the arms.
        return Estimate()
    found = float(solved @ (totals - shares * totals.sum(axis=1, keepdims=True)).sum(axis=0))
    # Scores count to 12 digits of the largest. Past that is rounding error, which would give 0 a sign.
    digits = 11 - math.floor(math.log10(np.abs(scores[used]).max() or 1))
    return Estimate(round(found, digits) + 0.0, items=rows["item"].filter(used).n_unique(), units=int(used.sum()))


def attrition_bounds(
    frame: Frame,
    treatment: Arms,
    control: Arms,
    *,
    score_range: tuple[float, float] = (0, 1),
    minus: tuple[Arms, Arms] | None = None,
    strata: Sequence[str] | None = None,
) -> tuple[float | None, float | None]:
    """Return the lowest and highest estimate over all planned units, whatever the missing scores were.

    `frame` must have a row, with a null score, for each missing unit.
    """
    weights = arm_weights(treatment, control, minus)
    rows, _ = arm_rows(as_polars(frame), [arm for arm, _, _ in weights])
    raising = pl.col("arm").is_in([arm for arm, sign, _ in weights if sign > 0])

    def filled(treated: float, other: float) -> float | None:
        scores = (
            pl.col("score").cast(pl.Float64).fill_nan(None).fill_null(pl.when(raising).then(treated).otherwise(other))
        )
        return estimate(rows.with_columns(scores), treatment, control, minus=minus, strata=strata).estimate

    low, high = map(float, score_range)
    return filled(low, high), filled(high, low)


def rows_differ(counts: Sequence[Sequence[int]]) -> bool:
    """Return whether Pearson's chi-squared test finds, at 0.05, that a table's rows differ. It only raises flags."""
    table = np.array(counts, dtype=float, ndmin=2)
    table = table[table.sum(axis=1) > 0][:, table.sum(axis=0) > 0]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(table.sum(), 1)
    statistic = ((table - expected) ** 2 / expected).sum()
    if statistic < 3.84:  # Not significant at any degrees of freedom, which spares preflight an import of scipy.
        return False
    from scipy.special import chdtrc

    return bool(chdtrc((table.shape[0] - 1) * (table.shape[1] - 1), statistic) < 0.05)
