"""The analyses that stand beside a registered contrast, and what they warn of."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import polars as pl

from equipoise.records import ContrastResult
from equipoise.tasks.analysis.wording import number, part_name, span
from equipoise.tasks.stats.supporting import estimate, within_items

if TYPE_CHECKING:
    from equipoise.tasks.analysis.contrasts import Comparison

MATERIAL_SHARE = 0.05
GIVEN_UP_SEAT = "given-up seat"
ACROSS_BLOCKS = ("successful", "route", "order")
"""These splits part an item's units, so that few of its pairs stay complete."""


def supporting(test: "Comparison", frame: pl.DataFrame) -> Iterator[dict[str, Any]]:
    def split(kind: str, label: str, part: pl.DataFrame) -> dict[str, Any]:
        if test.rulebook.splits_within_items and kind in ACROSS_BLOCKS and test.method.strata is None:
            found = within_items(part, test.treatment, test.control, minus=test.minus)
        else:
            found = estimate(part, test.treatment, test.control, minus=test.minus, strata=test.method.strata)
        return {"kind": kind, "label": label, "estimate": found.estimate, "items": found.items, "units": found.units}

    if frame["failed"].any():
        kept = frame.with_columns(score=pl.when(~pl.col("failed")).then("score"))
        yield split("successful", "successful calls alone", kept)
    for name, items in test.subsets.items():
        part = frame.filter(pl.col("item").is_in(list(items)))
        result = test.result(part)
        yield split("subset", name, part) | {"p": result.p, "interval": result.interval}
    for column in ("seat", "route", "variant"):
        values = sorted(frame[column].drop_nulls().unique())
        for value in values if 1 < len(values) <= 50 else ():
            yield split(column, value, frame.filter(pl.col(column) == value))
    if frame.height and test.ordered:
        early = pl.col("position") < frame["position"].sort()[frame.height // 2]
        yield split("order", "first half", frame.filter(early))
        yield split("order", "second half", frame.filter(~early))
    for seat, part in test.given_up.items():
        yield split(GIVEN_UP_SEAT, seat, part)


def supporting_flags(test: "Comparison", frame: pl.DataFrame, entry: ContrastResult, found: float) -> Iterator[str]:
    """`found` is the registered estimate."""
    name, least = test.name, _least_reversal(test, frame)
    has_sign = entry["significant"] or abs(found) > least
    reversals = [
        f"{part_name(one)} ({number(one['estimate'], signed=True)}, from {one['units']:,} units)"
        for one in entry["supporting"]
        if has_sign and (other := one["estimate"] or 0) * found < 0 and abs(other) > least
    ]
    if reversals:
        yield f"{name}: the sign reverses for {', '.join(reversals)}."
    low, high = entry["bounds"] or (None, None)
    if low is not None and high is not None and not low - 1e-12 <= found <= high + 1e-12:
        yield (
            f"{name}: the estimate from complete pairs, {number(found, signed=True)}, lies outside the bounds over "
            f"all units, {span((low, high))}. The incomplete pairs that it leaves out differ from the rest."
        )
    for seat in test.given_up:
        yield f'{name}: the test leaves out every unit of the given-up seat {seat}. It is shown under "Sensitivity".'


def _least_reversal(test: "Comparison", frame: pl.DataFrame) -> float:
    """How far past 0 an estimate must lie for its sign to matter."""
    if test.contrast.material_reversal is not None:
        return test.contrast.material_reversal
    scores = frame["score"].drop_nulls().to_numpy()
    low, high = test.measure.range or (scores.min(), scores.max())
    return MATERIAL_SHARE * float(high - low) if test.rulebook.splits_within_items else 0
