"""Each arm's mean for each measure: over all of the items, and for each category of `breakdown`."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

import polars as pl

from equipoise.measure import OF_THE_CALL, CallMeasure, Measure, category_of
from equipoise.records import ArmMean, Category, CategoryContrast
from equipoise.study import Study
from equipoise.tasks.analysis.contrasts import Comparison, comparisons
from equipoise.tasks.analysis.frames import frame_of, rows_of_arms
from equipoise.tasks.stats.means import mean_interval
from equipoise.units import Rows

LEVEL = 0.95
Frames = Mapping[Measure, pl.DataFrame]


def measure_frames(study: Study, rows: Rows) -> Frames:
    """The main stage's rows under each of its measures, and under each field that a contrast tests there."""
    stage = study.stage()
    tested = [one.measure for one in study.spec.contrasts if study.stage(one.stage) is stage]
    names = sorted(dict.fromkeys([*study.measures(stage), *tested]), key=OF_THE_CALL.__contains__)
    measures = [study.measure(stage, name) for name in names]
    places = frame_of(counted := rows_of_arms(study, rows)).select("item", "cluster", "arm")
    if places["item"].n_unique() == 1:  # A study of one item speaks of that item alone, and its calls are the sample.
        places = places.with_columns(cluster=pl.int_range(pl.len()))
    return {one: places.with_columns(score=pl.Series(list(map(one.of, counted)), dtype=pl.Float64)) for one in measures}


def arm_means(study: Study, frames: Frames) -> Iterator[ArmMean]:
    stage = study.stage()
    baselines = {(judge.supplies[0], judge.against) for judge in study.stages if judge.grades == stage.name}
    return means_by_arm(frames, stage.name, baselines)


def means_by_arm(frames: Frames, stage: str, baselines: Container[tuple[str, str | None]] = ()) -> Iterator[ArmMean]:
    """`baselines` has each measure of a pairwise judge, with the arm that the others are judged against."""
    for measure, frame in frames.items():
        for (arm,), part in sorted(frame.partition_by("arm", as_dict=True).items()):
            mean, (low, high), items, units = mean_interval(part, measure.range, LEVEL)
            if (measure.name, arm) in baselines:  # It ties with itself by definition.
                low = high = mean
            elif isinstance(measure, CallMeasure) and low is not None:
                low = max(low, 0.0)
            yield {
                "arm": str(arm),
                "measure": measure.name,
                "mean": mean,
                "interval": (low, high),
                "level": LEVEL,
                "stage": stage,
                "items": items,
                "units": units,
            }


def breakdown_of(study: Study, rows: Rows, frames: Frames) -> Iterator[Category]:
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
    result = test.result(test.frame.filter(pl.col("item").is_in(items) & pl.col("arm").is_in(test.arms)))
    return {
        "name": test.name,
        "measure": test.measure.name,
        "estimate": result.estimate,
        "interval": result.interval,
        "p": result.p,
        "items": result.items,
    }
