"""A judged contrast, corrected by people's labels of a random sample of the items."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

from equipoise.results.contrasts import ContrastResult, Correction
from equipoise.results.labels import FEWEST_LABELLED
from equipoise.tasks.analysis.splits import GIVEN_UP_SEAT
from equipoise.tasks.stats.differences import arm_weights
from equipoise.tasks.stats.ppi import corrected_difference
from equipoise.units.measure import ANSWERED, Measure
from equipoise.units.rows import Row

Value = Callable[[Row], float | None]


def correction(
    contrast: ContrastResult,
    measure: Measure,
    rows: Sequence[Row],
    labels: Mapping[str, float | None],
    order: list[str],
) -> Correction:
    """Return the contrast's difference as people's labels correct it.

    `labels` has a label, or None, for each of the `rows` that was put to the judge. `order` is that of sampling.
    The unit of sampling is the cluster. A reply that the judge failed to grade stays in, at the middle of the range.
    """
    low, high = measure.range or (0, 1)

    def by_judge(row: Row) -> float | None:
        value = measure.of(row)
        return (low + high) / 2 if value is None and row.unit in labels else value

    weights: dict[str, float] = defaultdict(float)
    for arm, sign, pooled in arm_weights(contrast["treatment"], contrast["control"], contrast.get("minus")):
        weights[arm] += sign / pooled
    clusters: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    given_up = {part["label"] for part in contrast["supporting"] if part["kind"] == GIVEN_UP_SEAT}
    for row in rows:
        counts = row.outcome in ANSWERED and by_judge(row) is not None and row.stratum not in given_up
        if counts and row.arm in weights and contrast["seat"] in (None, row.stratum):
            clusters[row.cluster][row.item].append(row)
    paired = {
        name: items
        for name in order
        if (items := [item for item in clusters[name].values() if _is_complete(item, weights, contrast)])
    }
    asked = {
        name: [labels[row.unit] for item in items for row in item if row.unit in labels]
        for name, items in paired.items()
    }
    # A cluster that needs no label, as when each arm failed, is in the sample only if the sample reached it.
    reach = max((at for at, given in enumerate(asked.values(), 1) if given and None not in given), default=0)
    labelled = {name for name in list(paired)[:reach] if None not in asked[name]}
    found: Correction = {
        "contrast": contrast["name"],
        "measure": measure.name,
        "labelled": len(labelled),
        "passed_over": reach - len(labelled),
        "judge_estimate": contrast["estimate"],
        "level": contrast["level"],
        "estimate": None,
        "interval": (None, None),
        "p": None,
    }
    if len(labelled) < FEWEST_LABELLED:
        return found
    mean_size = fmean(map(len, paired.values()))

    def differences(value: Value, *, in_sample: bool) -> list[float]:
        return [
            sum(_difference(item, weights, value, contrast, measure) for item in items) / mean_size
            for name, items in paired.items()
            if (name in labelled) == in_sample
        ]

    result = corrected_difference(
        differences(lambda row: labels.get(row.unit, by_judge(row)), in_sample=True),
        differences(by_judge, in_sample=True),
        differences(by_judge, in_sample=False),
        level=contrast["level"],
        span=1 if "over_draws" in contrast else high - low,
    )
    return found | {"estimate": result.estimate, "interval": result.interval, "p": result.p}


def _draws_of(rows: Iterable[Row]) -> list[list[Row]]:
    """Return an item's rows, grouped by arm, variant and seat."""
    tasks = defaultdict(list)
    for row in rows:
        tasks[row.arm, row.variant, row.stratum].append(row)
    return list(tasks.values())


def _is_complete(item: Sequence[Row], weights: Mapping[str, float], contrast: ContrastResult) -> bool:
    lacks_a_draw = "draws" in contrast and any(len(draws) != contrast["draws"] for draws in _draws_of(item))
    return {row.arm for row in item} == weights.keys() and not lacks_a_draw


def _difference(
    item: Sequence[Row], weights: Mapping[str, float], value: Value, contrast: ContrastResult, measure: Measure
) -> float:
    """Return one item's treatment less control, with each unit scored by `value`."""

    def mean(rows: Sequence[Row]) -> float:
        if "over_draws" not in contrast:
            return fmean(value(row) or 0.0 for row in rows)
        join = all if contrast["over_draws"] == "all" else any
        return fmean(join(value(row) == measure.best for row in draws) for draws in _draws_of(rows))

    return sum(weight * mean([row for row in item if row.arm == arm]) for arm, weight in weights.items())
