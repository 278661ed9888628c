"""Each arm's pass^k and pass@k, in a study with several draws."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median_high

import polars as pl

from equipoise.design.study import Study
from equipoise.results.arms import PassRate, Reliability
from equipoise.tasks.analysis.arms import LEVEL
from equipoise.tasks.analysis.frames import SAME_TASK, as_passes, frame_of, rows_by_seat
from equipoise.tasks.stats.means import mean_interval
from equipoise.tasks.stats.passes import all_pass, any_passes
from equipoise.units.measure import CallMeasure, Measure
from equipoise.units.rows import Row, Rows

EACH_K_UP_TO = 10


def reliability_of(study: Study, rows: Rows) -> Iterator[Reliability]:
    """Yield the figures for each of the main stage's measures that is right or wrong, or is tested over draws."""
    if study.spec.draws < 2:
        return
    stage = study.stage()
    tested = [
        contrast.measure
        for contrast in study.spec.contrasts
        if contrast.over_draws != "mean" and study.stage(contrast.stage) is stage
    ]
    by_seat = rows_by_seat(study, rows[stage.name])
    for name in dict.fromkeys([*study.measures(stage), *tested]):
        measure = study.measure(stage, name)
        if name in tested or is_right_or_wrong(measure, rows[stage.name]):
            yield from arms_reliability(by_seat, measure)


def is_right_or_wrong(measure: Measure, rows: Sequence[Row]) -> bool:
    """Return whether each score lies at an end of the measure's range."""
    if isinstance(measure, CallMeasure) or measure.range is None:
        return False
    return set(map(measure.of, rows)) <= {*measure.range, None}


def arms_reliability(by_seat: Mapping[str | None, Sequence[Row]], measure: Measure) -> Iterator[Reliability]:
    """Yield each arm's figures on each seat, for k up to the number of draws that most items have."""
    for seat, rows in by_seat.items():
        tasks = (
            as_passes(frame_of(rows, measure), measure)
            .group_by(SAME_TASK, maintain_order=True)
            .agg(planned=pl.len(), drawn=pl.col("score").count(), passed=pl.col("score").sum().cast(pl.Int64))
        )
        for (arm,), own in sorted(tasks.partition_by("arm", as_dict=True).items()):
            draws = median_high(own["planned"])
            for k in sorted({*range(1, min(draws, EACH_K_UP_TO) + 1), draws} if draws > 1 else ()):
                enough = own.filter(pl.col("drawn") >= k)
                yield {
                    "arm": str(arm),
                    "seat": seat,
                    "measure": measure.name,
                    "k": k,
                    "all": _rate(enough, all_pass, k),
                    "any": _rate(enough, any_passes, k),
                    "level": LEVEL,
                    "items": enough["item"].n_unique(),
                }


def _rate(tasks: pl.DataFrame, chance: Callable[[int, int, int], float], k: int) -> PassRate:
    """Return the items' mean chance of passing in k draws, with its confidence interval."""
    chances = [chance(passed, drawn, k) for passed, drawn in tasks.select("passed", "drawn").iter_rows()]
    found = mean_interval(tasks.with_columns(score=pl.Series(chances, dtype=pl.Float64)), (0, 1), LEVEL)
    return {"mean": found.mean, "interval": found.interval, "interval_method": found.method}
