"""The least-squares estimate within items, a second time: from the differences between an item's units."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np

from equipoise.tasks.verify.statistics.calls import Arms, Call, signs, slack_of
from equipoise.tasks.verify.tally import About


def within_items(calls: Sequence[Call], treatment: Arms, control: Arms, minus: Sequence[Arms] | None) -> dict[str, Any]:
    """Return the least-squares estimate, with an effect for each arm and a level for each item on each seat."""
    weights = signs(treatment, control, minus)
    arms = {arm: at for at, arm in enumerate(weights)}
    groups: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(dict)
    for call in calls:
        if call.score is not None and call.arm in arms:
            groups[call.item, call.seat].setdefault(arms[call.arm], []).append(call.score)
    links, pulls = [[0.0] * len(arms) for _ in arms], [0.0] * len(arms)
    items, used = set(), list[float]()
    for (item, _), group in groups.items():
        if len(group) > 1:
            items.add(item)
            used += (scores := [score for own in group.values() for score in own])
            for (arm, ours), (other, theirs) in permutations(group.items(), 2):
                links[arm][other] += len(ours) * len(theirs) / len(scores)
                pulls[arm] += (math.fsum(ours) * len(theirs) - math.fsum(theirs) * len(ours)) / len(scores)
    joined = (np.array(links) > 0) | np.eye(len(arms), dtype=bool)
    for _ in range(len(arms).bit_length()):
        joined = joined @ joined
    # Arms that no item joins cannot be compared, so the weights must cancel in each set of joined ones.
    if any(sum(weights[arm] for arm, at in arms.items() if row[at]) for row in joined):
        return {"estimate": None, "items": 0, "units": 0}
    effects = np.linalg.solve(np.diag(np.sum(links, axis=1)) - np.array(links) + joined, pulls)
    estimate = math.fsum(float(weights[arm]) * effects[at] for arm, at in arms.items())
    return {"estimate": About(estimate, slack_of(used)), "items": len(items), "units": len(used)}
