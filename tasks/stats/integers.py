"""Scores as whole numbers over a common denominator, so that no tie is broken by rounding."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from equipoise.errors import InputError, suggest

Ints = NDArray[Any]
"""int64, or Python's own integers where sums could overflow."""
Codes = NDArray[np.int64]
Floats = NDArray[np.float64]
DIGITS = 12


def widened(values: Ints | Sequence[int], factor: int) -> Ints:
    """Return the values, in a type that can hold `factor` times the largest of them."""
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    largest = max(int(np.abs(array).max()), 1) if len(array) else 1
    return array.astype(np.int64 if largest * factor < 2**62 else object, copy=False)


def to_integers(scores: Floats) -> tuple[Ints, int]:
    """Return the scores as whole numerators, and their common denominator.

    A score is taken to 12 digits of the largest score, or as the fraction over 1,000 or less that lies that near.
    """
    distinct, where = np.unique(scores, return_inverse=True)
    largest = float(np.abs(distinct).max(initial=0))
    if largest < 10**DIGITS and (distinct == np.rint(distinct)).all():
        return widened(scores.astype(np.int64), len(scores)), 1
    step = Fraction(10) ** (math.floor(math.log10(largest or 1)) + 1 - DIGITS)
    exact = [_rational(Fraction(value), step) for value in distinct.tolist()]
    scale = math.lcm(*{value.denominator for value in exact})
    return widened([value.numerator * (scale // value.denominator) for value in exact], len(scores))[where], scale


def _rational(value: Fraction, step: Fraction) -> Fraction:
    """Return a simple fraction that is very near a value, or else the nearest multiple of `step`."""
    simple = value.limit_denominator(1000)
    return simple if abs(simple - value) * 100 <= step else round(value / step) * step


def sums(groups: Codes, values: Ints) -> Ints:
    """Return the sum of each group's values."""
    values = widened(values, len(values))
    totals = np.zeros(int(groups.max(initial=-1)) + 1, dtype=values.dtype)
    np.add.at(totals, groups, values)
    return totals


def means(groups: Codes, values: Ints) -> tuple[Ints, int]:
    """Return each group's mean, times the common denominator that is given with them."""
    counts = np.bincount(groups)
    scale = math.lcm(*np.unique(counts).tolist())
    totals = widened(sums(groups, values), scale)
    return totals * (scale // counts.astype(totals.dtype)), scale


def renumber(keys: Codes) -> tuple[Codes, Codes]:
    """Return the keys as 0, 1, 2 and so on in their order, and the first row of each."""
    _, first, dense = np.unique(keys, return_index=True, return_inverse=True)
    return dense, first


def codes(frame: pl.DataFrame, columns: Iterable[str]) -> Codes:
    """Return a number for each row's values in those of the columns that the frame has, in the order of their text."""
    keys = np.zeros(frame.height, dtype=np.int64)
    for column in columns:
        if column in frame.columns and frame.height:
            ranks = frame[column].cast(pl.String).fill_null("").rank("dense").to_numpy().astype(np.int64) - 1
            keys = renumber(keys * (int(ranks.max()) + 1) + ranks)[0] if keys.any() else ranks
    return keys


def arm_rows(frame: pl.DataFrame, arms: Sequence[str], *required: str) -> tuple[pl.DataFrame, Floats]:
    """Return the rows of these arms, and their scores, in which NaN is a missing one."""
    for column in ("arm", "score", *required):
        if column not in frame.columns:
            raise InputError(f'The frame has no column "{column}". {suggest(column, frame.columns)}')
    if not arms or len(set(arms)) < len(arms):
        raise InputError("Each arm may stand on one side of a contrast only.")
    rows = frame.with_columns(pl.col("arm").cast(pl.String)).filter(pl.col("arm").is_in(list(arms)))
    try:
        scores = rows["score"].cast(pl.Float64).to_numpy()
    except pl.exceptions.PolarsError:
        raise InputError('The column "score" must hold numbers, with null for a missing one.') from None
    if np.isinf(scores).any():
        raise InputError('The column "score" holds an infinite value. Use null for a missing score.')
    return rows, scores
