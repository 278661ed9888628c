"""Rows as the statistics want them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import fsum

import polars as pl

from equipoise.design.adapter import Stage
from equipoise.design.given_up import counted_rows
from equipoise.design.study import Study
from equipoise.design.waves import Waves
from equipoise.tasks.analysis.grades import with_grades
from equipoise.units.measure import Measure
from equipoise.units.rows import Cause, Outcome, Row, Rows

SCORE = Measure()
SAME_TASK = ("cluster", "item", "arm", "variant", "seat")
"""The columns that the draws of one task have in common."""


def graded(stages: Sequence[Stage], rows: Rows) -> Rows:
    """Return the rows with each judge's scores on the units that it graded. An ungraded unit has no score."""
    merged = dict(rows)
    for stage in stages:
        if stage.is_scored and stage is not stages[0] and stage.name in rows:
            merged[stage.name] = [_failed_earlier(row, stage) for row in rows[stage.name]]
        if stage.grades and stage.name in rows:
            merged[stage.grades] = with_grades(stage, merged[stage.grades], rows[stage.name])
    return merged


def _failed_earlier(row: Row, stage: Stage) -> Row:
    """Count as a failure a conversation that the model broke off, which release 0.2.0 stored as skipped."""
    broken_off = row.cause == Cause.FAILED_EARLIER
    return replace(row, outcome=Outcome.FAILED, score=stage.worst) if broken_off else row


def rows_by_seat(study: Study, rows: Sequence[Row]) -> dict[str | None, Sequence[Row]]:
    """Return a stage's counted rows for each seat. With a single seat the key is None, as no figure names it."""
    if len({row.stratum for row in rows}) < 2:
        return {None: rows}
    by_seat = defaultdict(list)
    for row in counted_rows(study, rows):
        by_seat[row.stratum].append(row)
    return {seat: by_seat[seat] for seat in sorted(by_seat)}


def mean_of(rows: Sequence[Row], measure: Measure = SCORE) -> float | None:
    """Return the mean over the units that have a value, or None if none has."""
    values = [value for value in map(measure.of, rows) if value is not None]
    return fsum(values) / len(values) if values else None


def was_cut_off(row: Row) -> bool:
    """Return whether the output cap cut off a reply of the unit, also where that had the unit dropped."""
    return row.cut_off or row.cause == "cut_off"


def frame_of(rows: Sequence[Row], measure: Measure = SCORE) -> pl.DataFrame:
    """Return a frame for the tests. It is by intention to treat, so a model failure has the worst score."""
    text = {"item": "item", "cluster": "cluster", "arm": "arm", "variant": "variant", "seat": "stratum"}
    return pl.DataFrame(
        [
            *(pl.Series(name, [getattr(row, field) for row in rows], pl.String) for name, field in text.items()),
            pl.Series("route", [row.route and ascii(row.route)[1:-1] for row in rows], pl.String),
            pl.Series("position", [row.position for row in rows], pl.Int64),
            pl.Series("failed", list(map(measure.failed, rows)), pl.Boolean),
            pl.Series("score", list(map(measure.of, rows)), pl.Float64),
        ]
    )


def as_passes(frame: pl.DataFrame, measure: Measure) -> pl.DataFrame:
    """Return the frame with 1 for the measure's best score and 0 for any other. `partial` marks those in between."""
    is_partial = ~pl.col("score").is_in([float(end) for end in measure.range or ()])
    return frame.with_columns(score=(pl.col("score") == measure.best).cast(pl.Float64), partial=is_partial)


def with_waves(frame: pl.DataFrame, waves: Waves | None) -> pl.DataFrame:
    """Return the frame with each row's wave. A study with no looks has one wave."""
    wave = pl.col("cluster").replace_strict(waves.of_cluster, default=1, return_dtype=pl.Int8) if waves else pl.lit(1)
    return frame.with_columns(wave=wave)


def up_to_look(frame: pl.DataFrame, look: int) -> pl.DataFrame:
    """Return the rows that had been sent by this look."""
    return frame.filter(pl.col("wave") <= look)
