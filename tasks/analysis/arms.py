"""Each arm's mean for each measure: over all of the items, and for each category of `breakdown`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import polars as pl

from equipoise.design.study import Study
from equipoise.results.arms import ArmMean, Category, CategoryContrast
from equipoise.results.intervals import BY_DEFINITION
from equipoise.tasks.analysis.contrasts import Comparison, comparisons
from equipoise.tasks.analysis.frames import frame_of, rows_by_seat, was_cut_off
from equipoise.tasks.analysis.significance.quantile import quantile_of
from equipoise.tasks.stats.means import mean_interval
from equipoise.units.measure import OF_THE_CALL, CallMeasure, Measure, category_of
from equipoise.units.rows import Rows

LEVEL = 0.95
Frames = Mapping[Measure, pl.DataFrame]


def measure_frames(study: Study, rows: Rows) -> Frames:
    """Return a frame of the main stage's rows for each of its measures, and for each field that a contrast tests."""
    stage = study.stage()
    tested = [contrast.measure for contrast in study.spec.contrasts if study.stage(contrast.stage) is stage]
    names = sorted(dict.fromkeys([*study.measures(stage), *tested]), key=OF_THE_CALL.__contains__)
    by_seat = rows_by_seat(study, rows[stage.name])
    counted = list(chain(*by_seat.values()))
    places = frame_of(counted).select(
        "item",
        "cluster",
        "arm",
        seat=pl.Series([seat for seat, members in by_seat.items() for _ in members], dtype=pl.String),
        cut_off=pl.Series(list(map(was_cut_off, counted)), dtype=pl.Boolean),
    )
    if places["item"].n_unique() == 1:  # A study of one item speaks of that item alone, and its calls are the sample.
        places = places.with_columns(cluster=pl.int_range(pl.len()))
    return {
        measure: places.with_columns(score=pl.Series(list(map(measure.of, counted)), dtype=pl.Float64))
        for measure in (study.measure(stage, name) for name in names)
    }


def arm_means(study: Study, frames: Frames) -> Iterator[ArmMean]:
    """Yield each arm's mean for each measure, on each seat separately."""
    stage = study.stage()
    baselines = {(judge.supplies[0], judge.against) for judge in study.stages if judge.grades == stage.name}
    for measure, frame in frames.items():
        for (seat, arm), part in sorted(frame.partition_by("seat", "arm", as_dict=True).items()):
            entry = arm_mean(part, measure, str(arm), stage.name)
            if (measure.name, arm) in baselines:  # A pairwise judge's baseline ties with itself by definition.
                entry["interval"], entry["interval_method"] = (entry["mean"], entry["mean"]), BY_DEFINITION
            scored = part.filter(pl.col("score").is_not_nan())
            if measure.name in study.spec.quantiles and scored.height:
                statistic = study.spec.quantiles[measure.name]
                found = quantile_of(scored, statistic, measure.range_holding(scored["score"].to_numpy()))
                entry["quantile"] = {"statistic": statistic, "value": found.estimate, "interval": found.interval(LEVEL)}
            yield entry | {"seat": seat, "cut_off": int(part["cut_off"].sum())}


def arm_mean(frame: pl.DataFrame, measure: Measure, arm: str, stage: str | None) -> ArmMean:
    """Return the mean of one arm's rows, with its confidence interval."""
    ends = measure.range_holding(frame["score"].drop_nulls().to_numpy())
    mean, (low, high), items, units, method = mean_interval(frame, ends, LEVEL)
    if isinstance(measure, CallMeasure) and low is not None:
        low = max(low, 0.0)
    return {
        "arm": arm,
        "seat": None,
        "measure": measure.name,
        "mean": mean,
        "interval": (low, high),
        "interval_method": method,
        "level": LEVEL,
        "stage": stage,
        "items": items,
        "units": units,
        "cut_off": None,
    }


def breakdown_of(study: Study, rows: Rows, frames: Frames) -> Iterator[Category]:
    """Yield the arms' means and the contrasts within each category of the fields in `breakdown`."""
    tests = list(comparisons(study, rows)) if study.spec.breakdown else []
    for field in study.spec.breakdown:
        sent = {row.item for row in rows[study.stage().name]}
        members = defaultdict(list)
        for item in study.items.values():
            members[category_of(item.fields.get(field))].append(item.id)
        for value, items in sorted(members.items()):
            among = pl.col("item").is_in(items)
            if arms := list(arm_means(study, {measure: frame.filter(among) for measure, frame in frames.items()})):
                contrasts = [_within(test, items) for test in tests]
                ids = sorted(sent.intersection(items))
                yield {"field": field, "value": value, "item_ids": ids, "arms": arms, "contrasts": contrasts}


def _within(test: Comparison, items: Sequence[str]) -> CategoryContrast:
    """Return a contrast's result on these items alone."""
    result = test.result(test.frame.filter(pl.col("item").is_in(items) & pl.col("arm").is_in(test.arms)))
    return {
        "name": test.name,
        "measure": test.measure.name,
        "estimate": result.estimate,
        "interval": result.interval,
        "interval_method": result.interval_method,
        "p": result.p,
        "items": result.items,
    }
