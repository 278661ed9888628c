"""The drift alarm's p-value and evidence, worked out one cluster and one run at a time."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import NormalDist

import numpy as np

Runs = Sequence[float | None]
"""A unit's score in each run, with this run's last. Higher is better."""


def chance_of_so_low(clusters: Iterable[Sequence[Runs]]) -> float:
    """Return the chance that one run drawn from each cluster adds up to no more than the last run does."""
    totals = [own for units in clusters if (own := _totals(units))]
    gaps = [np.round(np.array(own) - min(own), 9).tolist() for own in totals if max(own) > min(own)]
    widest = max(map(max, gaps), default=0)
    if widest > 32 or any(gap % 1 for own in gaps for gap in own):
        gaps = [[gap / widest * 32 for gap in own] for own in gaps]
    chances, room = np.ones(1), 0
    for own in gaps:
        steps = [math.floor(gap + 0.5) for gap in own]
        wider = np.zeros(len(chances) + max(steps))
        for step, times in Counter(steps).items():
            wider[step : step + len(chances)] += chances * (times / len(steps))
        matter = np.flatnonzero(wider > 1e-70)
        chances, room = wider[matter[0] : matter[-1] + 1], room + steps[-1] - matter[0]
    return min(max(math.fsum(chances[: max(room + 1, 0)]), 1e-30), 1.0)


def _totals(units: Sequence[Runs]) -> list[float]:
    """Return a cluster's total in each run, with each missing score set so that it speaks against a fall."""
    totals: list[float] = []
    for *before, now in units:
        if had := [score for score in before if score is not None]:
            worst = min(had)
            filled = [worst if score is None else score for score in before] + [max(had) if now is None else now]
            totals = [sum(pair) for pair in zip(totals, filled, strict=True)] if totals else filled
    return totals


def running_evidence(p_values: Sequence[float]) -> tuple[float, int]:
    """Return the evidence after these runs, and the place of the starting run that contributes most to it."""
    bets: list[list[float]] = []
    for run, p in enumerate(p_values, 1):
        bets.append([3 / (run + 2) / (run + 3) / 4] * 4)
        gains = [math.exp(-size * NormalDist().inv_cdf(p) - size * size / 2) if p < 1 else 0 for size in (1, 2, 3, 4)]
        bets = [[stake * gain for stake, gain in zip(stakes, gains, strict=True)] for stakes in bets]
    worth = list(map(math.fsum, bets))
    return math.fsum(worth) + 3 / (len(p_values) + 3), worth.index(max(worth))
