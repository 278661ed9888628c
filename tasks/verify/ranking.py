"""The ranking, recomputed."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from equipoise.records import Json
from equipoise.tasks.verify import statistics
from equipoise.tasks.verify.statistics import Call
from equipoise.tasks.verify.statistics.seen import Tested
from equipoise.tasks.verify.statistics.spending import limits
from equipoise.tasks.verify.stored import Stored

TRAILING = 2 - 1e-9


class _Scores:
    """Each arm's calls up to a look, turned so that higher is better."""

    def __init__(self, stored: Stored, look: float = math.inf) -> None:
        measure = stored.measure(stored.main_stage, stored.design["ranking"]["measure"])
        rows = [row for row in stored.rows[stored.main_stage] if stored.waves.get(row.cluster, 1) <= look]
        gone = stored.given_up(stored.main_stage)
        rows = [row for row in rows if row.stratum not in gone]
        self.sign, self._seed = 1 if measure.better == "higher" else -1, stored.seed
        self.calls: dict[str, list[Call]] = defaultdict(list)
        for call in statistics.calls_of(rows, measure.name):
            self.calls[call.arm].append(call)

    def height(self, arm: str) -> float:
        by_item = defaultdict(list)
        for call in self.calls[arm]:
            if call.score is not None:
                by_item[call.item].append(call.score)
        means = [math.fsum(scores) / len(scores) for scores in by_item.values()]
        return self.sign * math.fsum(means) / len(means) if means else -math.inf

    def over(self, leader: str, arm: str) -> Tested:
        higher, lower = (leader, arm) if self.sign > 0 else (arm, leader)
        calls = self.calls[leader] + self.calls[arm]
        return statistics.sign_flip(calls, higher, lower, alternative="greater", seed=self._seed, replicates=0)


def trailing_arms(stored: Stored, arms: Collection[str], look: int) -> set[str]:
    scores, staying = _Scores(stored, look), list[str]()
    for arm in sorted(sorted(arms), key=scores.height, reverse=True):
        if all((seen := scores.over(leader, arm).seen) is None or seen.z < TRAILING for leader in staying):
            staying.append(arm)
    return set(arms) - set(staying)


def recompute_ranking(stored: Stored, arms: Sequence[Json], dropped: Mapping[str, int]) -> Iterator[Json]:
    """`arms` are the stored means, which are checked apart. Recomputed ones could break a tie the other way."""
    rules, scores = stored.design["ranking"], _Scores(stored)
    means = {(one["measure"], one["arm"]): one["mean"] for one in arms}

    def standing(one: Json) -> tuple[bool, float, float, str]:
        return one["mean"] is None, -dropped.get(one["arm"], math.inf), -scores.sign * (one["mean"] or 0), one["arm"]

    ranked = sorted((one for one in arms if one["measure"] == rules["measure"]), key=standing)
    allowed = limits(stored.look_times, rules["alpha"] / max(len(ranked) - 1, 1))
    reached = {arm: max(stored.waves.get(call.cluster, 1) for call in calls) for arm, calls in scores.calls.items()}

    def beats(leader: str, arm: str) -> bool:
        p = scores.over(leader, arm)["p"]
        return p is not None and p <= allowed[min(reached[leader], reached[arm]) - 1] * (1 + 1e-9)

    for place, one in enumerate(ranked):
        arm = one["arm"]
        leader = next((above["arm"] for above in ranked[:place] if beats(above["arm"], arm)), None)
        yield {
            **{name: one[name] for name in ("arm", "measure", "mean", "interval", "items")},
            **{name: means.get((name, arm)) for name in ("cost_usd", "latency_s")},
            "could_be_best": leader is None,
            "beaten_by": leader,
            "alpha": rules["alpha"],
            "dropped_at": dropped.get(arm),
        }
