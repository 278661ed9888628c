"""Lan and DeMets's boundaries for a test that is looked at several times.

Under the null the test's z, times the root of the share t of the data, is a Brownian motion. By the share t, a test
may have spent t² of its alpha on stopping for efficacy, and t² of its chance of a miss on stopping for futility.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from equipoise.tasks.stats.detectable import POWER
from equipoise.tasks.stats.integers import Floats

Shares = tuple[float, ...]
"""The share of the data at each look. The last is 1."""
TINY = 1e-20
NEARLY_ALL = 0.999


@cache
def _quadrature() -> tuple[Floats, Floats]:
    """Return Gauss-Legendre nodes and weights on the range from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(128)
    return (nodes + 1) / 2, weights / 2


class _Paths:
    """The chance that a Brownian motion which has not stopped is at each place."""

    def __init__(self, drift: float = 0.0) -> None:
        self._drift, self._time = drift, 0.0
        self._places, self._chances = np.zeros(1), np.ones(1)

    def _steps(self, share: float, places: Floats) -> Floats:
        """Return the distance from each current place to each of `places` at `share`, in standard deviations."""
        gap = share - self._time
        return np.asarray(np.subtract.outer(places, self._places + self._drift * gap) / math.sqrt(gap))

    def beyond(self, share: float, z: float, side: int) -> float:
        """Return the chance of going on to lie over `z` at `share`, or with `side` -1, under it."""
        from scipy.special import ndtr

        return float(ndtr(-side * self._steps(share, np.array(z * math.sqrt(share)))) @ self._chances)

    def bound(self, share: float, chance: float, side: int) -> float:
        """Return the z beyond which the paths end with this chance, at a look that has seen `share` of the data."""
        from scipy.optimize import brentq

        if self._chances.sum() <= chance:
            return -side * 40.0
        return float(brentq(lambda z: self.beyond(share, z, side) / chance - 1, -40, 40, xtol=1e-13))

    def advance(self, share: float, low: float, high: float) -> None:
        """Keep the paths whose z at `share` lies between the two."""
        root, (nodes, weights) = math.sqrt(share), _quadrature()
        low = min(max(low, self._drift * root - 7), high)
        places = (low + (high - low) * nodes) * root
        density = np.exp(-(self._steps(share, places) ** 2) / 2) @ self._chances
        self._chances = density * weights * (high - low) * root / math.sqrt(2 * math.pi * (share - self._time))
        self._places, self._time = places, share


def efficacy_bounds(shares: Shares, spent: Sequence[float]) -> list[float]:
    """Return the z that stops each look, given the one-sided alpha that is spent by then."""
    paths, bounds = _Paths(), []
    for share, chance in zip(shares, np.diff([0, *spent]), strict=True):
        bounds.append(paths.bound(share, chance, 1))
        paths.advance(share, -math.inf, bounds[-1])
    return bounds


@lru_cache(1024)
def thresholds(shares: Shares, tail: float) -> tuple[float, ...]:
    """Return the one-sided p that stops each look, for a one-sided alpha of `tail`."""
    spent = [tail * share**2 for share in shares]
    if len(shares) == 1 or tail < TINY:  # So far out, hardly a path crosses twice.
        return tuple(np.diff([0, *spent]).tolist())
    return (spent[0], *(math.erfc(z / math.sqrt(2)) / 2 for z in efficacy_bounds(shares, spent)[1:]))


@lru_cache(1024)
def futility_bounds(shares: Shares, tail: float) -> tuple[tuple[float, ...], float]:
    """Return the z under which each early look stops, and the drift that the design then finds with 80% power.

    They do not bind: the thresholds hold their level even if these are ignored.
    """
    from scipy.optimize import brentq
    from scipy.special import ndtri

    upper = -ndtri(thresholds(shares, tail))
    misses = np.diff([0, *((1 - POWER) * share**2 for share in shares)])

    def lower(drift: float) -> tuple[tuple[float, ...], float]:
        """Return the bounds, and by how much the last look misses more often than it may."""
        paths, bounds = _Paths(drift), []
        for share, miss, high in zip(shares[:-1], misses, upper, strict=False):
            bounds.append(min(paths.bound(share, miss, -1), float(high)))
            paths.advance(share, bounds[-1], high)
        return tuple(bounds), paths.beyond(1, upper[-1], -1) - misses[-1]

    fixed = ndtri(POWER) - ndtri(tail)
    drift = float(brentq(lambda drift: lower(drift)[1], fixed - 1, fixed + 3, xtol=1e-11))
    return lower(drift)[0], drift


def sequential_p(shares: Shares, seen: Sequence[float | None], sides: int = 1) -> float | None:
    """Return the least alpha at which one of the looks so far, with these p-values, would have stopped.

    1 if none would.
    """
    known = [(p / sides, look) for look, p in enumerate(seen) if p is not None]
    least = 1 / sides
    for p, look in sorted(known):
        if p / shares[look] ** 2 < least:  # No threshold is over what has been spent.
            least = min(least, _tail_that_stops(shares[: look + 1], p))
    return least * sides if known else None


def _tail_that_stops(shares: Shares, p: float) -> float:
    """Return the one-sided alpha whose threshold at the last of these looks is p."""
    from scipy.optimize import brentq

    def excess(tail: float) -> float:
        return thresholds(shares, tail)[-1] / p - 1

    most = p / (shares[-1] ** 2 - (0, *shares)[-2] ** 2)
    if len(shares) == 1 or most < TINY:
        return most
    low, high = p / shares[-1] ** 2 * 0.99, min(most * 1.01, NEARLY_ALL)
    return 1.0 if excess(high) < 0 else float(brentq(excess, low, high, xtol=low * 1e-11))
