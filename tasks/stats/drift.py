"""A running test of whether a model has got worse, whose false alarms are bounded over any number of runs.

Each run gets an exact p-value, by permuting the runs within each cluster. A mixture of likelihood ratios, over the
run at which a fall began and over its size, adds these up. By Ville's inequality, the mixture of an unchanged model
reaches 1/alpha with a chance of at most alpha.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
SHIFTS = np.array([1.0, 2.0, 3.0, 4.0])
"""The falls that the mixture bets on, in standard errors of one run."""
GRID_STEPS = 32
LEAST_P = 1e-30
_NEGLIGIBLE = 1e-60


class Evidence(NamedTuple):
    """The running evidence that a model has got worse."""

    against_no_change: float
    """It starts at 1, and raises the alarm at 1/alpha."""
    began: int
    """The place, among the p-values, of the run at which a fall most likely began."""


def fall_p(earlier: Floats, now: Floats, clusters: NDArray[np.intp]) -> float:
    """Return the chance of a total as low as this run's, if each cluster's runs came in a random order.

    `earlier` has a row for each run and a column for each unit, and higher is better. NaN is a missing score. It
    counts against a fall: as the unit's best earlier score in this run, and as its worst in an earlier one.
    """
    known = ~np.isnan(earlier).all(axis=0)
    earlier, now, clusters = earlier[:, known], now[known], clusters[known]
    if not known.any():
        return 1.0
    worst, best = np.fmin.reduce(earlier), np.fmax.reduce(earlier)
    filled = [*np.where(np.isnan(earlier), worst, earlier), np.where(np.isnan(now), best, now)]
    steps = _on_grid(np.array([np.bincount(clusters, run) for run in filled]))
    laws = [np.bincount(cluster) / len(steps) for cluster in steps.T[steps.any(axis=0)]]
    if not laws:
        return 1.0
    least, chances = _law_of_sum(laws)
    return float(np.clip(chances[: max(steps[-1].sum() - least + 1, 0)].sum(), LEAST_P, 1))


def _on_grid(totals: Floats) -> NDArray[np.intp]:
    """Return each cluster's totals as whole steps above its lowest. All runs are rounded alike, so p stays valid."""
    above = np.round(totals - totals.min(axis=0), 9)  # Sums of the same scores in another order must tie.
    is_whole = above.max() <= GRID_STEPS and (above == np.floor(above)).all()
    return np.asarray(np.floor((above if is_whole else above / above.max() * GRID_STEPS) + 0.5), np.intp)


def _law_of_sum(laws: Sequence[Floats]) -> tuple[int, Floats]:
    """Return the least sum that is not negligible, and the chance of each sum from there on."""
    if len(laws) == 1:
        return 0, laws[0]
    (first, left), (second, right) = _law_of_sum(laws[: len(laws) // 2]), _law_of_sum(laws[len(laws) // 2 :])
    chances = np.convolve(left, right)
    kept = np.flatnonzero(chances > _NEGLIGIBLE)
    return first + second + int(kept[0]), chances[kept[0] : kept[-1] + 1]


def evidence_of(p_values: Sequence[float]) -> Evidence:
    """Return the evidence of a fall, from the p-value of each run since the baseline."""
    z = np.array([-NormalDist().inv_cdf(p) if p < 1 else -np.inf for p in p_values])
    run = np.arange(1, len(z) + 1)
    gains = np.outer(z, SHIFTS) - SHIFTS**2 / 2
    from_each_run = np.exp(np.cumsum(gains[::-1], axis=0)[::-1]).mean(axis=1) * 3 / ((run + 2) * (run + 3))
    return Evidence(float(from_each_run.sum() + 3 / (len(z) + 3)), int(from_each_run.argmax()))
