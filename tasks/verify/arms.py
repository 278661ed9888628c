"""Each arm's means and their intervals, recomputed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, TypedDict

from equipoise.results.arms import ArmMean, TurnMean
from equipoise.results.contrasts import Ends
from equipoise.tasks.verify.claims import widened_range
from equipoise.tasks.verify.quantiles import SHARES, arm_quantile
from equipoise.tasks.verify.statistics.calls import Call, calls_of, slack_of
from equipoise.tasks.verify.stored import Row, Stored
from equipoise.tasks.verify.tally import About
from equipoise.units.measure import OF_THE_CALL, CallMeasure

LEVEL = 0.95
UPPER = (1 + LEVEL) / 2


class Mean(TypedDict):
    """A mean with its confidence interval, as the results store it."""

    mean: float | None
    interval: Ends
    interval_method: str | None
    items: int
    units: int


def recompute_arms(stored: Stored, rows: Sequence[Row]) -> Iterator[ArmMean]:
    """Yield each arm's means on each seat. `rows` are the main stage's, or those of one category."""
    stage = stored.main_stage
    tested = [test["measure"] for test in stored.design["contrasts"] if test["stage"] in (None, stage)]
    cells = defaultdict(list)
    for seat, members in stored.by_seat(stage, rows).items():
        for row in members:
            cells[seat, row.arm].append(row)
    one_item = len({row.item for members in stored.by_seat(stage).values() for row in members}) == 1
    judges = [judge for judge in stored.stages.values() if judge["grades"] == stage and "against" in judge]
    for name in sorted(dict.fromkeys([*stored.measures(stage), *tested]), key=OF_THE_CALL.__contains__):
        measure = stored.measure(stage, name)
        table = (stored.design["score"] if name == "score" else stored.design.get("measures", {}).get(name)) or {}
        for (seat, arm), members in sorted(cells.items()):
            calls = calls_of(members, name, measure.range)
            if one_item:
                calls = [call._replace(cluster=str(number)) for number, call in enumerate(calls)]
            ends = widened_range(measure, [call.score for call in calls])
            found = mean_and_interval(calls, ends)
            low, high = found["interval"]
            if any((judge["supplies"][0], judge["against"]) == (name, arm) for judge in judges):
                found["interval"], found["interval_method"] = (found["mean"], found["mean"]), "by definition"
            elif isinstance(measure, CallMeasure) and low is not None and low < 0:
                found["interval"] = 0.0, high
            cut_off = sum(row.was_cut_off for row in members)
            entry: ArmMean = {
                "arm": arm,
                "seat": seat,
                "measure": name,
                "level": LEVEL,
                "stage": stage,
                "cut_off": cut_off,
                "mean": found["mean"],
                "interval": found["interval"],
                "interval_method": found["interval_method"],
                "items": found["items"],
                "units": found["units"],
            }
            scored = [call for call in calls if call.score is not None]
            if table.get("statistic") in SHARES and scored:
                entry["quantile"] = arm_quantile(scored, table["statistic"], ends, LEVEL)
            yield entry


def recompute_turns(stored: Stored) -> Iterator[TurnMean]:
    """Yield each arm's mean at each turn of its conversations, and the answers that changed."""
    stage = stored.stages[stored.main_stage]
    rows, ends = stored.rows[stage["name"]], stage["score_range"]
    last = max((len(row.earlier_scores) for row in rows), default=0)
    judges = [judge for judge in stored.stages.values() if judge["grades"] == stage["name"]]
    if not (last and ends) or any("score" in judge.get("supplies", ["score"]) for judge in judges):
        return

    def score_at(row: Row, turn: int) -> float | None:
        has_earlier = row.outcome in ("scored", "failed") and turn < len(row.earlier_scores)
        return row.earlier_scores[turn] if has_earlier else row.measure()

    is_binary = {score_at(row, turn) for row in rows for turn in range(last + 1)} <= {*ends, None}
    sign = 1 if stage["better"] == "higher" else -1
    for seat, members in stored.by_seat(stage["name"]).items():
        for arm, turn in product(sorted({row.arm for row in members}), range(last + 1)):
            own = [row for row in members if row.arm == arm]
            calls = [call._replace(score=score_at(row, turn)) for row, call in zip(own, calls_of(own), strict=True)]
            found = mean_and_interval(calls, None)
            steps = [(score_at(row, turn - 1), score_at(row, turn)) for row in own] if turn else []
            gains = [sign * (after - before) for before, after in steps if before is not None and after is not None]
            yield {
                "arm": arm,
                "seat": seat,
                "turn": turn + 1,
                "mean": found["mean"],
                "units": found["units"],
                "right_to_wrong": sum(gain < 0 for gain in gains) if turn and is_binary else None,
                "wrong_to_right": sum(gain > 0 for gain in gains) if turn and is_binary else None,
            }


def mean_and_interval(calls: Sequence[Call], ends: Sequence[float] | None) -> Mean:
    """Return the mean of the items' means, its confidence interval, and the items and units that it rests on."""
    from scipy.special import stdtrit

    by_item = defaultdict(list)
    for call in calls:
        if call.score is not None:
            by_item[call.cluster, call.item].append(call.score)
    items, units = len({item for _, item in by_item}), sum(map(len, by_item.values()))
    if not by_item:
        return {"mean": None, "interval": (None, None), "interval_method": None, "items": 0, "units": 0}
    values = [math.fsum(own) / len(own) for own in by_item.values()]
    mean, slack = math.fsum(values) / len(values), slack_of([*values, *(ends or ())]) * 10
    members = defaultdict(list)
    for (cluster, _), value in zip(by_item, values, strict=True):
        members[cluster].append(value)
    clusters = [(math.fsum(own) / len(own), float(len(own))) for own in members.values()]
    interval: list[Any] = [None, None]
    method = None
    if ends:
        plain = len(clusters) == len(values) and all(value in ends for value in values)
        method = "Clopper-Pearson" if plain else "Korn-Graubard"
        for side, (near, far) in enumerate((ends, ends[::-1])):
            shares = [((value - near) / (far - near), size) for value, size in clusters]
            limit = _lower_limit((mean - near) / (far - near), len(values)) if plain else _limit_with_a_zero(shares)
            interval[side] = near + (far - near) * limit
    elif len(clusters) > 1:
        method = "cluster-robust t"
        error = math.sqrt(_weighted_mean_and_variance(clusters)[1])
        interval = [mean + sign * stdtrit(len(clusters) - 1, UPPER) * error for sign in (-1, 1)]
    low, high = (None if end is None else About(end, slack) for end in interval)
    return {
        "mean": About(mean, slack_of(values)),
        "interval": (low, high),
        "interval_method": method,
        "items": items,
        "units": units,
    }


def _weighted_mean_and_variance(clusters: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Return the items' mean and its cluster-robust variance, from each cluster's mean and size."""
    items = math.fsum(size for _, size in clusters)
    mean = math.fsum(value * size for value, size in clusters) / items
    squares = math.fsum(((value - mean) * size / items) ** 2 for value, size in clusters)
    return mean, squares * len(clusters) / (len(clusters) - 1)


def _limit_with_a_zero(clusters: Sequence[tuple[float, float]]) -> float:
    """Return Korn and Graubard's lower limit for means from 0 to 1, with an imaginary cluster that scores 0."""
    from scipy.special import stdtrit

    size = math.fsum(size for _, size in clusters) / len(clusters)
    share, variance = _weighted_mean_and_variance([*clusters, (0, size)])
    if share < 1e-12:
        return 0.0
    items = size * (len(clusters) + 1)
    widening = (stdtrit(items - 1, UPPER) / stdtrit(len(clusters), UPPER)) ** 2
    return _lower_limit(share, share * (1 - share) / variance * items / (items - 1) * widening)


def _lower_limit(share: float, size: float) -> float:
    """Return Clopper and Pearson's lower limit, by the F distribution."""
    from scipy.special import fdtri

    right, wrong = share * size, (1 - share) * size
    if right < 1e-3:  # The limit is then under 1e-1000.
        return 0.0
    ratio = right * fdtri(2 * right, 2 * wrong + 2, 1 - UPPER)
    return float(ratio / (ratio + wrong + 1))
