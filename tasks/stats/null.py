"""The null distribution that both tests share.

An arrangement moves some observations to the other side. Call D the amount by which that lowers the statistic,
and K the amount by which it would lower it further for each unit of a constant effect. Under an effect of
delta, the arrangement is at least as great as what was seen when D - delta * K <= 0. Clusters and strata are
rearranged independently, so (D, K) is a sum of independent parts.

A p-value is enumerated while each of two halves of the sum has at most `MOST_POINTS` distinct values. It is convolved
when the values lie on a grid: their absolute values add up to at most `WIDEST_GRID` times their greatest common
divisor. A large grid is convolved by FFT, and that p-value is rounded to 12 digits.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from equipoise.tasks.stats.integers import Floats, Ints, widened
from equipoise.tasks.stats.result import Interval

MOST_POINTS = 3_000_000
WIDEST_GRID = 2**23


def stream(seed: int, purpose: str) -> np.random.RandomState:
    """Return a seeded generator. numpy keeps `RandomState` the same in all versions, so a verifier can replay it."""
    return np.random.RandomState(int(hashlib.sha256(f"{seed}:{purpose}".encode()).hexdigest()[:8], 16))


def binomials(n: int) -> Floats:
    """Return weights in proportion to n choose k for each k, exact where floats can hold them."""
    if n <= 1000:
        return np.array([float(math.comb(n, each)) for each in range(n + 1)])
    logs = log_binomials(n, np.arange(n + 1))
    return np.asarray(np.exp(logs - logs.max()))


def log_binomials(n: int, k: Ints) -> Floats:
    """Return the logarithm of n choose k for each k, less a constant."""
    return np.array([-math.lgamma(each + 1) - math.lgamma(n - each + 1) for each in k.tolist()])


@dataclass(frozen=True)
class Part:
    """A part of a null distribution: values of (D, K), weighted by the arrangements that give them."""

    d: Ints
    k: Ints
    weight: Floats

    @classmethod
    def merged(cls, d: Ints, k: Ints, weight: Floats) -> Self:
        """Return the distribution with equal (D, K) values merged, and their weights added."""
        base = int(k.max()) + 1
        d, k, weight = widened(d, 2 * base)[weight > 0], k[weight > 0], weight[weight > 0]
        _, first, where = np.unique(d * base + k.astype(d.dtype), return_index=True, return_inverse=True)
        weight = np.bincount(where, weight).astype(float)
        # A power of two keeps the counts exact, and in range.
        return cls(d[first], k[first], np.ldexp(weight, -math.frexp(weight.sum())[1]))

    def __add__(self, other: "Part") -> "Part":
        d = np.add.outer(widened(self.d, 2), widened(other.d, 2)).ravel()
        k = np.add.outer(widened(self.k, 2), widened(other.k, 2)).ravel()
        return Part.merged(d, k, np.outer(self.weight, other.weight).ravel())

    def __len__(self) -> int:
        return len(self.d)


UNMOVED = Part(np.zeros(1, np.int64), np.zeros(1, np.int64), np.ones(1))


@dataclass(frozen=True)
class Null:
    """A permutation test's null distribution, as two independent halves whose sum is searched and never built."""

    large: Part
    small: Part = UNMOVED

    @classmethod
    def enumerated(cls, parts: Sequence[Part]) -> Self | None:
        """Return every arrangement, or None if they take too many distinct values."""
        halves = [UNMOVED, UNMOVED]
        for part in sorted(parts, key=len, reverse=True):
            if len(halves[1]) * len(part) > MOST_POINTS:
                return None
            halves = sorted([halves[0], halves[1] + part], key=len, reverse=True)
        return cls(*halves)

    @classmethod
    def sampled(cls, d: Ints, k: Ints) -> Self:
        """Return the null of sampled arrangements and the observed one, so that a tail is (b + 1) / (B + 1)."""
        return cls(Part(np.append(d, 0), np.append(k, 0), np.ones(len(d) + 1)))

    def _at_most_zero(self, large: Ints, small: Ints) -> float:
        """Return the chance that a value of the large half and one of the small half add up to 0 or less."""
        order = np.argsort(small)
        below = np.concatenate([[0], np.cumsum(self.small.weight[order])])
        reached = below[np.searchsorted(small[order], -large, side="right")]
        return float((self.large.weight * reached).sum() / (self.large.weight.sum() * below[-1]))

    def tails(self) -> tuple[float, float]:
        """Return the p-values for "greater" and for "less"."""
        kind = np.result_type(self.large.d, self.small.d)
        large, small = self.large.d.astype(kind), self.small.d.astype(kind)
        return self._at_most_zero(large, small), self._at_most_zero(-large, -small)

    def interval(self, level: float, scale: int, reach: float) -> Interval:
        """Return the constant effects that neither one-sided test rejects.

        No D / K lies further than `reach` from 0.
        """
        allowed = (1 - level) / 2 + 1e-12
        halves = (self.large, self.small)
        if math.prod(half.weight[half.k == 0].sum() / half.weight.sum() for half in halves) > allowed:
            return None, None
        points = [((half.d / scale).astype(float), half.k.astype(float)) for half in halves]

        def lowest(sign: int) -> float:
            low, high = -2 * reach, 2 * reach
            for _ in range(46):
                middle = (low + high) / 2
                kept = self._at_most_zero(*(sign * d - middle * k for d, k in points)) > allowed
                low, high = (low, middle) if kept else (middle, high)
            simple = float(Fraction(high).limit_denominator(100_000))
            return simple if abs(simple - high) <= reach * 1e-12 else float(f"{high:.12g}")

        return lowest(1) + 0.0, 0.0 - lowest(-1)


def exact_tails(parts: Sequence[Part]) -> tuple[float, float] | None:
    """Return both tails, by enumeration or else by convolution on a grid. None if neither is within reach."""
    step = math.gcd(*(value for part in parts for value in part.d.tolist())) or 1
    on_grid = sum(int(part.d.max()) - int(part.d.min()) for part in parts) // step <= WIDEST_GRID
    few = len(parts) <= 2 or sum(math.log2(len(part)) for part in parts) <= 32
    if (few or not on_grid) and (null := Null.enumerated(parts)):
        return null.tails()
    if not on_grid:
        return None
    steps = [((part.d // step).astype(np.int64), part.weight / part.weight.sum()) for part in parts]
    return _tilted_tail(steps), _tilted_tail([(-d, weight) for d, weight in steps])


def _tilted_tail(parts: Sequence[tuple[Ints, Floats]]) -> float:
    """Return P(D <= 0) by FFT. Tilting moves the bulk to 0, so that a far tail keeps its relative accuracy."""
    from scipy import fft

    d, weight = (np.concatenate(column) for column in zip(*parts, strict=True))
    starts = np.cumsum([0, *(len(values) for values, _ in parts[:-1])])
    owner = np.repeat(np.arange(len(parts)), [len(values) for values, _ in parts])
    with np.errstate(divide="ignore"):
        logs = np.log(weight)

    def tilt(theta: float) -> tuple[Floats, float]:
        exponents = logs - theta * d
        peaks = np.maximum.reduceat(exponents, starts)
        tilted = np.exp(exponents - peaks[owner])
        totals = np.add.reduceat(tilted, starts)
        return tilted / totals[owner], float((peaks + np.log(totals)).sum())

    low, high = 0.0, 40.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if tilt(middle)[0] @ d > 0 else (low, middle)
    tilted, log_scale = tilt(low)
    laws: list[tuple[int, Any]] = []
    for values, chances in zip(np.split(d, starts[1:]), np.split(tilted, starts[1:]), strict=True):
        values, chances = values[chances > 1e-25], chances[chances > 1e-25]
        laws.append((int(values.min()), np.bincount(values - values.min(), chances)))
    while len(laws) > 1:
        (start, law), (other_start, other) = laws.pop(0), laws.pop(0)
        width = len(law) + len(other) - 1
        size = fft.next_fast_len(width, real=True)
        laws.append((start + other_start, fft.irfft(fft.rfft(law, size) * fft.rfft(other, size), size)[:width]))
    start, law = laws[0]
    below = np.arange(start, min(start + len(law), 1))
    return float(f"{math.exp(log_scale) * (law[: len(below)] @ np.exp(low * below)):.12g}")
