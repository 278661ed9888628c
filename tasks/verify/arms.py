"""Each arm's means and their intervals, recomputed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from equipoise.measure import OF_THE_CALL, CallMeasure
from equipoise.tasks.verify.statistics.calls import slack_of
from equipoise.tasks.verify.stored import Row, Stored
from equipoise.tasks.verify.tally import About

LEVEL = 0.95
UPPER = (1 + LEVEL) / 2


def recompute_arms(stored: Stored, rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
    """`rows` are the main stage's, or those of one category."""
    stage = stored.main_stage
    tested = [one["measure"] for one in stored.design["contrasts"] if one["stage"] in (None, stage)]
    by_arm, gone = defaultdict(list), stored.given_up(stage)
    for row in (row for row in rows if row.stratum not in gone):
        by_arm[row.arm].append(row)
    first = next((row.item for row in stored.rows[stage] if row.stratum not in gone), None)
    one_item = all(row.item == first for row in stored.rows[stage] if row.stratum not in gone)
    judges = [one for one in stored.stages.values() if one["grades"] == stage and "against" in one]
    for name in sorted(dict.fromkeys([*stored.measures(stage), *tested]), key=OF_THE_CALL.__contains__):
        for arm in sorted(by_arm):
            found = _mean(by_arm[arm], name, stored.measure(stage, name).range, by_call=one_item)
            low, high = found["interval"]
            if any((judge["supplies"][0], judge["against"]) == (name, arm) for judge in judges):
                found["interval"] = [found["mean"]] * 2
            elif isinstance(stored.measure(stage, name), CallMeasure) and low is not None and low < 0:
                found["interval"] = [0.0, high]
            yield {"arm": arm, "measure": name, "level": LEVEL, "stage": stage} | found


def _mean(rows: Sequence[Row], measure: str, ends: Sequence[float] | None, *, by_call: bool) -> dict[str, Any]:
    from scipy.special import stdtrit

    by_item = defaultdict(list)
    for row in rows:
        if (value := row.measure(measure)) is not None:
            by_item[row.unit if by_call else row.cluster, row.item].append(value)
    sizes = {"items": len({item for _, item in by_item}), "units": sum(map(len, by_item.values()))}
    if not by_item:
        return {"mean": None, "interval": [None, None]} | sizes
    values = [math.fsum(own) / len(own) for own in by_item.values()]
    count, mean, slack = len(values), math.fsum(values) / len(values), 100 * slack_of([*values, *(ends or ())])
    totals: dict[str, float] = defaultdict(float)
    for (cluster, _), value in zip(by_item, values, strict=True):
        totals[cluster] += value - mean
    freedom = len(totals) - 1
    variance = freedom and math.fsum(one**2 for one in totals.values()) * len(totals) / freedom / count**2
    interval: list[Any] = [None, None]
    if ends:
        low, width = ends[0], ends[1] - ends[0]
        share, size = min(max((mean - low) / width, 0), 1), float(len(totals))
        if math.sqrt(variance) > 1e-9 * width:
            size = share * (1 - share) * width**2 / variance * count / (count - 1)
            size *= (stdtrit(count - 1, UPPER) / stdtrit(freedom, UPPER)) ** 2
            size = min(size, count) if all(value in ends for value in values) else size
        interval = [low + width * _lower_limit(share, size), low + width * (1 - _lower_limit(1 - share, size))]
    elif freedom:
        interval = [mean + sign * stdtrit(freedom, UPPER) * math.sqrt(variance) for sign in (-1, 1)]
    interval = [None if end is None else About(end, slack) for end in interval]
    return {"mean": About(mean, slack), "interval": interval} | sizes


def _lower_limit(share: float, size: float) -> float:
    """Clopper and Pearson's, by the F distribution."""
    from scipy.special import fdtri

    right, wrong = share * size, (1 - share) * size
    if right < 1e-3:  # The limit is then under 1e-1000.
        return 0.0
    ratio = right * fdtri(2 * right, 2 * wrong + 2, 1 - UPPER)
    return float(ratio / (ratio + wrong + 1))
