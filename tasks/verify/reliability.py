"""Each arm's pass^k and pass@k, recomputed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from equipoise.results.arms import PassRate, Reliability
from equipoise.tasks.verify.arms import LEVEL, mean_and_interval
from equipoise.tasks.verify.statistics.calls import Call, calls_of, draws_of, passes_of
from equipoise.tasks.verify.stored import Stored
from equipoise.units.measure import CallMeasure


def recompute_reliability(stored: Stored) -> Iterator[Reliability]:
    """Yield each arm's figures on each seat, for the measures that are right or wrong, or are tested over draws."""
    if stored.design["draws"] < 2:
        return
    stage = stored.main_stage
    tested = [
        test["measure"]
        for test in stored.design["contrasts"]
        if "over_draws" in test and test["stage"] in (None, stage)
    ]
    for name in dict.fromkeys([*stored.measures(stage), *tested]):
        measure = stored.measure(stage, name)
        if not measure.range or isinstance(measure, CallMeasure):
            continue
        scores = {call.score for call in calls_of(stored.rows[stage], name, measure.range)}
        if name in tested or not scores - {None, *measure.range}:
            for seat, rows in stored.by_seat(stage).items():
                yield from _of_seat(passes_of(rows, measure), seat, name)


def _of_seat(calls: Sequence[Call], seat: str | None, measure: str) -> Iterator[Reliability]:
    """Yield pass^k and pass@k for each arm on one seat."""
    by_arm: dict[str, list[tuple[Call, list[float | None]]]] = defaultdict(list)
    for task, scores in draws_of(calls).items():
        by_arm[task.arm].append((task, scores))
    for arm, tasks in sorted(by_arm.items()):
        draws = sorted(len(scores) for _, scores in tasks)[len(tasks) // 2]
        for k in (k for k in range(1, draws + 1) if draws > 1 and (k <= 10 or k == draws)):
            enough = [(task, scores) for task, scores in tasks if len(scores) - scores.count(None) >= k]
            yield {
                "arm": arm,
                "seat": seat,
                "measure": measure,
                "k": k,
                "all": _rate([task._replace(score=_run_of(1, scores, k)) for task, scores in enough]),
                "any": _rate([task._replace(score=1 - _run_of(0, scores, k)) for task, scores in enough]),
                "level": LEVEL,
                "items": len({task.item for task, _ in enough}),
            }


def _run_of(score: float, scores: Sequence[float | None], k: int) -> float:
    """Return the chance that k draws, taken one by one and not put back, all have this score."""
    alike, known = scores.count(score), len(scores) - scores.count(None)
    return math.prod(max(alike - taken, 0) / (known - taken) for taken in range(k))


def _rate(calls: Sequence[Call]) -> PassRate:
    """Return the calls' mean and its confidence interval, as a pass rate."""
    found = mean_and_interval(calls, (0, 1))
    return {"mean": found["mean"], "interval": found["interval"], "interval_method": found["interval_method"]}
