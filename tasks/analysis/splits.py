"""The analyses that stand beside a registered contrast, and what they warn of."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from equipoise.results import cautions
from equipoise.results.contrasts import ContrastResult, SupportingAnalysis
from equipoise.tasks.analysis.claims import without_failures

if TYPE_CHECKING:
    from equipoise.tasks.analysis.contrasts import Comparison

MATERIAL_SHARE = 0.05
GIVEN_UP_SEAT = "given-up seat"
ACROSS_BLOCKS = ("successful", "route", "order")
"""These splits part an item's units, so that few of its pairs stay complete."""


def supporting(test: "Comparison", frame: pl.DataFrame) -> Iterator[SupportingAnalysis]:
    """Yield the estimate on each part of the contrast's units: by success, subset, seat, route, variant and order."""

    def split(kind: str, label: str, part: pl.DataFrame) -> SupportingAnalysis:
        found = test.method.estimate_of_part(part) if kind in ACROSS_BLOCKS else test.method.estimate(part)
        return {"kind": kind, "label": label, "estimate": found.estimate, "items": found.items, "units": found.units}

    if frame["failed"].any():
        yield split("successful", "successful calls alone", without_failures(frame))
    for name, items in test.subsets.items():
        part = frame.filter(pl.col("item").is_in(list(items)))
        result = test.result(part)
        yield split("subset", name, part) | {
            "p": result.p,
            "interval": result.interval,
            "interval_method": result.interval_method,
        }
    for column in ("seat", "route", "variant") if test.method.splits_draws else ("seat", "variant"):
        values = sorted(frame[column].drop_nulls().unique())
        for value in values if 1 < len(values) <= 50 else ():
            yield split(column, value, frame.filter(pl.col(column) == value))
    if frame.height and test.ordered and test.method.splits_draws:
        early = pl.col("position") < frame["position"].sort()[frame.height // 2]
        yield split("order", "first half", frame.filter(early))
        yield split("order", "second half", frame.filter(~early))
    for seat, part in test.given_up.items():
        yield split(GIVEN_UP_SEAT, seat, part)


def supporting_flags(test: "Comparison", frame: pl.DataFrame, entry: ContrastResult, found: float) -> Iterator[str]:
    """Yield a warning for each supporting analysis that casts doubt on `found`, the registered estimate."""
    name, least = test.name, _least_reversal(test, frame)
    has_sign = entry["significant"] or abs(found) > least
    reversals = [
        part
        for part in entry["supporting"]
        if has_sign and part["estimate"] and part["estimate"] * found < 0 and abs(part["estimate"]) > least
    ]
    if reversals:
        yield f"{name}: {cautions.sign_reverses(reversals)}"
    low, high = entry["bounds"] or (None, None)
    if low is not None and high is not None and not low - 1e-12 <= found <= high + 1e-12:
        yield f"{name}: {cautions.outside_bounds(found, (low, high))}"
    for seat in test.given_up:
        yield f"{name}: {cautions.seat_left_out(seat)}"


def _least_reversal(test: "Comparison", frame: pl.DataFrame) -> float:
    """Return how far past 0 an estimate must lie for its sign to matter."""
    if test.contrast.material_reversal is not None:
        return test.contrast.material_reversal
    scores = frame["score"].drop_nulls().to_numpy()
    low, high = test.measure.range or (scores.min(), scores.max())
    return MATERIAL_SHARE * float(high - low)
