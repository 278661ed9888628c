"""Boundaries of a sequential test, by Simpson's rule on the scale of z."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from equipoise.tasks.verify.statistics.laws import Array
from equipoise.tasks.verify.statistics.proportions import crossing
from equipoise.tasks.verify.tally import About

Times = tuple[float, ...]
POINTS = 401
SIMPSON = np.array([1, *[4, 2] * (POINTS // 2 - 1), 4, 1]) / (3 * (POINTS - 1))
MISS = 0.2


def upper_tail(z: float) -> float:
    """Return the chance that a standard normal value lies above `z`."""
    return math.erfc(z * math.sqrt(0.5)) / 2


def _root(rising: Callable[[float], float], low: float, high: float) -> float:
    """Return the point at which a rising function reaches 0, or `high` if it does not."""
    from scipy.optimize import ridder

    return high if rising(high) <= 0 else float(ridder(rising, low, high, xtol=1e-10))


def _walk(times: Times, drift: float, region: Callable[[int, Callable[[float, int], float]], Sequence[float]]) -> None:
    """Follow the looks. At each, `region` is given the chance of lying past a z, and says which z go on."""
    from scipy.special import ndtr

    grid: Array = np.zeros(1)
    mass: Array = np.ones(1)
    for look, (before, now) in enumerate(zip((0, *times), times, strict=False)):
        centres = (grid * math.sqrt(before) + drift * (now - before)) / math.sqrt(now)
        spread = math.sqrt(1 - before / now)

        def past(z: float, side: int, centres: Array = centres, spread: float = spread, mass: Array = mass) -> float:
            return float(mass @ ndtr(side * (centres - z) / spread))

        low, high = region(look, past)
        if look + 1 < len(times):
            grid = np.linspace(low := min(max(low, drift * math.sqrt(now) - 7), high), high, POINTS)
            kernel = np.exp(-0.5 * ((grid[:, None] - centres) / spread) ** 2) / (spread * math.sqrt(math.tau))
            mass = kernel @ mass * SIMPSON * (high - low)


def _spent(times: Times, total: float) -> list[float]:
    """Return the alpha that each look spends."""
    return [total * (now**2 - before**2) for before, now in zip((0, *times), times, strict=False)]


@lru_cache(512)
def limits(times: Times, tail: float) -> list[float]:
    """Return each look's one-sided threshold for p."""
    found = _spent(times, tail)

    def region(look: int, past: Callable[[float, int], float]) -> Sequence[float]:
        z = crossing(lambda z: past(z, 1) < found[look], -10, 20, 42)
        found[look] = upper_tail(z) if look else found[0]
        return -math.inf, z

    if tail >= 1e-20:
        _walk(times, 0, region)
    return found


@lru_cache(512)
def floors(times: Times, tail: float) -> list[float]:
    """Return the z under which each look is futile."""
    ceilings, misses = [-NormalDist().inv_cdf(p) for p in limits(times, tail)], _spent(times, MISS)
    found = [0.0] * len(times)

    def region(look: int, past: Callable[[float, int], float]) -> Sequence[float]:
        found[look] = crossing(lambda z: past(z, -1) > misses[look], -20, 20, 42)
        return found[look], ceilings[look]

    def overlap(drift: float) -> float:
        _walk(times, drift, region)
        return found[-1] - ceilings[-1]

    overlap(_root(overlap, ceilings[-1] - 1, ceilings[-1] + 3))
    return found


def sequential_p(times: Times, seen: Sequence[float | None], sides: int) -> float | None:
    """Return the sequential p-value, from the looks' own p-values."""
    if len(times) == 1 or all(p is None for p in seen):
        return seen[0] if seen else None
    best, slack = 1.0, 0.0
    for look, p in reversed(list(enumerate(seen))):
        if p is not None and p < best * times[look] ** 2:
            step = _spent(times, 1)[look]
            alpha = sides * _tail_for(times[: look + 1], p / sides) if look and p / sides >= 1e-20 * step else p / step
            best, slack = min((best, slack), (alpha, getattr(p, "slack", 0) / step))
    return About(best, slack + 1e-5 * best)


def _tail_for(times: Times, p: float) -> float:
    """Return the one-sided alpha whose threshold at the last of these looks is p."""

    def excess(log_tail: float) -> float:
        return math.log(limits(times, math.exp(log_tail))[-1] / p)

    top = min(1.1 * p / _spent(times, 1)[-1], 0.999)
    return 1.0 if excess(math.log(top)) < 0 else math.exp(_root(excess, math.log(p / 2), math.log(top)))
