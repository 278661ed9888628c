"""The share of its calls that a study with looks is expected to make, before anything is known of its scores."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from equipoise.tasks.stats.boundaries import futility_bounds
from equipoise.tasks.stats.claims import Support, normal_tail
from equipoise.tasks.stats.sequential import Looks

STUDIES = 400


def expected_share(fresh: Callable[[], Looks], *, effect: bool) -> float:
    """Return the mean share of calls made, over seeded studies whose tests are normal and independent.

    With `effect`, each test has the effect that it finds four times in five, and one arm of a ranking leads by
    as much. Without it, there is nothing to show.
    """
    random = np.random.default_rng(0)
    return sum(_share(fresh(), random, effect) for _ in range(STUDIES)) / STUDIES


def _share(looks: Looks, random: np.random.Generator, effect: bool) -> float:
    """Simulate one run with early stopping, and return the share of the planned units that it sends."""
    gaps, share = np.diff([0, *looks.shares]), 0.0

    def z_at_each_look(tail: float | None) -> list[float]:
        drift = futility_bounds(looks.shares, tail)[1] if effect and tail else 0
        return list(np.cumsum(random.normal(drift * gaps, np.sqrt(gaps))) / np.sqrt(looks.shares))

    paths = {course: z_at_each_look(looks.planned_tail(course)) for course in looks.courses}
    # A lead is the difference of two arms' paths over √2, so the first arm's lead is added apart from its noise.
    noise = {arm: z_at_each_look(None) for arm in looks.arms if looks.drop_losers}
    ahead = futility_bounds(looks.shares, 0.025)[1] if effect and noise else 0
    for look, gap in enumerate(gaps):
        if not (going := looks.going):
            break
        share += gap * len(going) / len(looks.arms)
        for course in looks.open:
            z = abs(paths[course][look]) if course.sides == 2 else paths[course][look]
            p = course.sides * normal_tail(z)
            course.seen.append(Support(p, z, normal_tail(-z), p) if course.is_claim else Support(p, z))
        if noise:
            heights = {arm: path[look] / math.sqrt(2) for arm, path in noise.items()}
            heights[looks.arms[0]] += ahead * math.sqrt(looks.shares[look])
            looks.drop(sorted(looks.survivors, key=heights.__getitem__, reverse=True), partial(_lead, heights))
        looks.decide()
    return float(share)


def _lead(heights: dict[str, float], leader: str, rival: str) -> float:
    """Return how far one arm stands above another."""
    return heights[leader] - heights[rival]
