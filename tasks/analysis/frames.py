"""Rows as the statistics want them."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from equipoise.adapter import Stage
from equipoise.measure import Measure
from equipoise.stopping import Waves
from equipoise.study import Study
from equipoise.tasks.analysis.grades import with_grades
from equipoise.units import FAILED_EARLIER, GIVEN_UP, Outcome, Row, Rows

SCORE = Measure()


def graded(stages: Sequence[Stage], rows: Rows) -> Rows:
    """The rows, with each judge's scores on the units that it graded. An ungraded unit has no score."""
    merged = dict(rows)
    for stage in stages:
        if stage.is_scored and stage is not stages[0] and stage.name in rows:
            merged[stage.name] = [_failed_earlier(row, stage) for row in rows[stage.name]]
        if stage.grades and stage.name in rows:
            merged[stage.grades] = with_grades(stage, merged[stage.grades], rows[stage.name])
    return merged


def given_up_seats(study: Study, rows: Sequence[Row]) -> list[str]:
    """The seats that leave a stage's pooled tests. One that a look has counted cannot, nor can the last."""
    if not (study.spec.rules.give_up and study.rulebook.leaves_out_given_up) or study.waves:
        return []
    gone = {row.seat for row in rows if row.reason == GIVEN_UP and row.seat == row.stratum}
    return sorted(gone) if any(row.stratum not in gone for row in rows) else []


def _failed_earlier(row: Row, stage: Stage) -> Row:
    """A conversation that the model broke off is its failure, though the last call was never made."""
    broken_off = row.outcome is Outcome.SKIPPED and (row.reason or "").endswith(f": {FAILED_EARLIER}")
    return replace(row, outcome=Outcome.FAILED, score=stage.worst) if broken_off else row


def rows_of_arms(study: Study, rows: Rows) -> Sequence[Row]:
    """Those on which the arms' means and ranks rest: the main stage's, less a seat that the contrasts leave out."""
    gone = given_up_seats(study, found := rows[study.stage().name])
    return [row for row in found if row.stratum not in gone] if gone else found


def frame_of(rows: Sequence[Row], measure: Measure = SCORE) -> pl.DataFrame:
    """A frame for the tests: by intention to treat, so a model failure has its worst score."""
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


def with_waves(frame: pl.DataFrame, waves: Waves | None) -> pl.DataFrame:
    """A study with no looks is one wave."""
    wave = pl.col("cluster").replace_strict(waves.of_cluster, default=1, return_dtype=pl.Int8) if waves else pl.lit(1)
    return frame.with_columns(wave=wave)


def up_to_look(frame: pl.DataFrame, look: int) -> pl.DataFrame:
    return frame.filter(pl.col("wave") <= look)
