"""The ranking, recomputed."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from equipoise.results.records import Json
from equipoise.tasks.verify.arms import mean_and_interval
from equipoise.tasks.verify.claims import ClaimCheck, reaches, widened_range
from equipoise.tasks.verify.contrasts import claim_calls
from equipoise.tasks.verify.methods import Paired
from equipoise.tasks.verify.statistics import Call, calls_of
from equipoise.tasks.verify.statistics.margins import Margin
from equipoise.tasks.verify.statistics.spending import limits
from equipoise.tasks.verify.stored import Row, Stored
from equipoise.tasks.verify.tally import agrees
from equipoise.units.measure import CallMeasure

TRAILING = 2 - 1e-9


class _Scores:
    """Each arm's calls up to a look: as the tests take them, and with failed calls at the worst for the order."""

    def __init__(self, stored: Stored, rows: Sequence[Row], look: float = math.inf) -> None:
        """Group the scores up to a look by arm, once for testing and once for ordering the arms."""
        self.measure = measure = stored.measure(stored.main_stage, stored.design["ranking"]["measure"])
        rows = [row for row in rows if stored.waves.get(row.cluster, 1) <= look]
        self.sign, self._stored = 1 if measure.better == "higher" else -1, stored
        self.charges_failures = isinstance(measure, CallMeasure) and any(row.outcome == "failed" for row in rows)
        self.ends = widened_range(measure, [call.score for call in calls_of(rows, measure.name, measure.range)])
        worst = self.ends[self.sign < 0] if self.ends else None
        self.tested: dict[str, list[Call]] = defaultdict(list)
        self.ordered: dict[str, list[Call]] = defaultdict(list)
        for row, call in zip(rows, claim_calls(rows, measure), strict=True):
            self.tested[call.arm].append(call)
            charged = self.charges_failures and row.outcome == "failed"
            self.ordered[call.arm].append(call._replace(score=worst) if charged else call)

    def height(self, arm: str) -> float:
        """Return the mean of an arm's items' means, turned so that higher is better."""
        by_item = defaultdict(list)
        for call in self.ordered[arm]:
            if call.score is not None:
                by_item[call.item].append(call.score)
        means = [math.fsum(scores) / len(scores) for scores in by_item.values()]
        return self.sign * math.fsum(means) / len(means) if means else -math.inf

    def check(self, leader: str, rival: str, calls: Sequence[Call]) -> ClaimCheck:
        """Return the check of the claim that `leader` is better than `rival`, with a contrast's default settings."""
        method = Paired({"replicates": 2000}, [leader, rival, None], self._stored.seed)
        ends = widened_range(self.measure, [call.score for call in calls])
        return ClaimCheck(Margin("better", 0, self.sign), method, calls, ends)

    def lead(self, leader: str, rival: str) -> float:
        """Return the z by which `leader` is ahead of `rival`."""
        check = self.check(leader, rival, self.ordered[leader] + self.ordered[rival])
        if check.data and (counted := check.data.counted):
            return self.sign * (counted.up - counted.down) / math.sqrt(counted.up + counted.down or 1)
        return Margin("better", 0, self.sign).z(check.table) if check.table else 0


def trailing_arms(stored: Stored, arms: Collection[str], look: int) -> set[str]:
    """Return the arms that a look drops, which are those that trail on every seat."""
    trailing = set(arms)
    for rows in stored.by_seat(stored.main_stage).values():
        scores, staying = _Scores(stored, rows, look), list[str]()
        for arm in sorted(sorted(arms), key=scores.height, reverse=True):
            if all(scores.lead(leader, arm) < TRAILING for leader in staying):
                staying.append(arm)
        trailing.difference_update(staying)
    return trailing


def recompute_ranking(stored: Stored, results: Json, dropped: Mapping[str, int]) -> Iterator[Json]:
    """Yield the arms, best first. The order goes by the stored means, as recomputed ones could break a tie wrongly."""
    for seat, rows in stored.by_seat(stored.main_stage).items():
        arms, ranking = ([entry for entry in results[table] if entry["seat"] == seat] for table in ("arms", "ranking"))
        yield from _seat_ranking(stored, _Scores(stored, rows), arms, ranking, dropped)


def _seat_ranking(
    stored: Stored, scores: _Scores, arms: Sequence[Json], ranking: Sequence[Json], dropped: Mapping[str, int]
) -> Iterator[Json]:
    """Yield one seat's ranking. `arms` and `ranking` are that seat's stored entries."""
    rules = stored.design["ranking"]
    means = {(entry["measure"], entry["arm"]): entry["mean"] for entry in arms}
    entries = [entry for entry in arms if entry["measure"] == rules["measure"]]
    if scores.charges_failures:
        reported = {entry["arm"]: entry["mean"] for entry in ranking}
        entries = [{**entry, **mean_and_interval(scores.ordered[entry["arm"]], scores.ends)} for entry in entries]
        for entry in entries:
            if agrees(reported.get(entry["arm"]), entry["mean"]):
                entry["mean"] = reported[entry["arm"]]

    def standing(entry: Json) -> tuple[bool, float, float, str]:
        arm, mean = entry["arm"], entry["mean"]
        return mean is None, -dropped.get(arm, math.inf), -scores.sign * (mean or 0), arm

    def wave(call: Call) -> int:
        return stored.waves.get(call.cluster, 1)

    ranked = sorted(entries, key=standing)
    allowed = limits(stored.look_times, rules["alpha"] / max(len(ranked) - 1, 1))
    reached = {arm: max(map(wave, calls)) for arm, calls in scores.tested.items()}

    def beats(leader: str, rival: str) -> bool:
        look = min(reached[leader], reached[rival])
        calls = [call for call in scores.tested[leader] + scores.tested[rival] if wave(call) <= look]
        return reaches(scores.check(leader, rival, calls).look().worst, allowed[look - 1])

    for place, entry in enumerate(ranked):
        arm = entry["arm"]
        leader = next((above["arm"] for above in ranked[:place] if beats(above["arm"], arm)), None)
        yield {
            **{name: entry[name] for name in ("arm", "seat", "measure", "mean", "interval", "items")},
            **{name: means.get((name, arm)) for name in ("cost_usd", "latency_s")},
            "could_be_best": leader is None,
            "beaten_by": leader,
            "alpha": rules["alpha"],
            "dropped_at": dropped.get(arm),
        }
