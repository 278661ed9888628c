"""Corrects a judge's difference by people's labels on a random part of the items (PPI++).

Let y and f be people's and the judge's differences on the n labelled items or clusters, and u the judge's on the N
others:

    λ = cov(y, f) / ((1 + n/N) var(f and u)), kept between 0 and 1
    r = y - λf
    estimate = λ mean(u) + mean(r)
    SE² = λ² var(u) / N + (Σ(r - mean(r))² + range²) / (n (n - 1))

The estimate equals that of ppi_py 0.2.3. A reply that the judge failed to grade stands at the middle of the range.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np


class Corrected(NamedTuple):
    """A difference in a judge's grades, corrected by people's labels."""

    estimate: float
    standard_error: float
    interval: tuple[float, float]
    p: float
    weight: float
    """How far the judge is trusted, from 0 (people's labels alone) to 1."""


def corrected_difference(
    people: Sequence[float], judge: Sequence[float], others: Sequence[float], *, level: float = 0.95, span: float = 1
) -> Corrected:
    """Return the judge's mean difference, corrected by people's labels.

    `people` and `judge` are the differences on the labelled items, and `others` the judge's on the rest.

    Beyond ppi_py, it uses Student's t, and allows for one disagreement of a whole `span` that the labels did not show.
    Its p is two-sided.
    """
    from scipy.special import stdtr, stdtrit

    truth, grades, rest = (np.asarray(values, dtype=float) for values in (people, judge, others))
    count, pooled, weight = len(truth), np.concatenate([grades, rest]), 0.0
    if len(rest) and np.ptp(pooled) > 1e-12 * span:
        covariance = np.mean((truth - truth.mean()) * (grades - grades.mean()))
        weight = float(np.clip(covariance / ((1 + count / len(rest)) * pooled.var(ddof=1)), 0, 1))
    residuals = truth - weight * grades
    estimate, variance = float(residuals.mean()), (count * residuals.var() + span**2) / (count * (count - 1))
    if weight:
        estimate += weight * float(rest.mean())
        variance += weight**2 * rest.var() / len(rest)
    error = sqrt(variance)
    reach = float(stdtrit(count - 1, (1 + level) / 2)) * error
    p = 2 * float(stdtr(count - 1, -abs(estimate) / error))
    return Corrected(estimate, error, (estimate - reach, estimate + reach), p, weight)
