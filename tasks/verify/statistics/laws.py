"""Null distributions.

A rearrangement lowers the statistic by `drop`, of which a constant effect would explain `moved` times that effect.
Both add up over clusters or strata, which are rearranged independently.
"""

import hashlib
import math
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from equipoise.tasks.verify.tally import About

Array = NDArray[Any]
MOST_VALUES = 3_000_000
WIDEST_GRID = 2**23
FFT_SLACK = 1e-12


class Law(NamedTuple):
    """A null distribution: how far each arrangement lowers the total, how much it moves, and its chance."""

    drop: Array
    moved: Array
    chance: Array


class Tails(NamedTuple):
    """Both one-sided p-values of a test, and how far off they may be."""

    greater: float
    less: float
    slack: float = 0.0

    def p(self, alternative: str) -> About:
        """Return the p-value for an alternative, with its tolerance."""
        tail = 2 * min(self.greater, self.less) if alternative == "two-sided" else getattr(self, alternative)
        # Logarithms of large factorials cost a few digits, on either side of the comparison.
        return About(min(1, max(tail, sys.float_info.min)), self.slack + tail * 1e-8 + 1e-290)


def stream(seed: int, purpose: str) -> np.random.RandomState:
    """Return the documented random stream for a seed and a purpose."""
    return np.random.RandomState(int.from_bytes(hashlib.sha256(f"{seed}:{purpose}".encode()).digest()[:4]))


def integers(largest: int) -> type:
    """Return a type in which no sum up to `largest` overflows."""
    return np.int64 if largest < 2**61 else object


def log_choose(n: int, k: int) -> float:
    """Return the logarithm of a binomial coefficient."""
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def normalised(logs: Sequence[float]) -> Array:
    """Return the probabilities that are in proportion to these log-weights."""
    chances: Array = np.exp(np.array(logs) - max(logs))
    return chances / math.fsum(chances)


def gathered(drop: Array, moved: Array, chance: Array) -> Law:
    """Return the distribution with one entry for each distinct value."""
    order = np.lexsort((moved, drop))
    drop, moved = drop[order], moved[order]
    firsts = np.flatnonzero(np.append(True, (drop[1:] != drop[:-1]) | (moved[1:] != moved[:-1])))
    return Law(drop[firsts], moved[firsts], np.add.reduceat(chance[order], firsts))


def drawn(drop: Array, moved: Array) -> list[Law]:
    """Return the sampled rearrangements and the observed one, in the form of `halves`."""
    count = len(drop) + 1
    return [_still(drop.dtype), Law(np.append(drop, 0), np.append(moved, 0), np.full(count, 1 / count))]


def _still(kind: Any) -> Law:
    """Return the distribution in which nothing moves."""
    return Law(np.zeros(1, kind), np.zeros(1, kind), np.ones(1))


def halves(laws: Sequence[Law]) -> list[Law] | None:
    """Return the sum of the laws as two independent parts, the shorter first. None if they take too many values."""
    parts = [_still(np.int64)] * 2
    for law in sorted(laws, key=lambda law: -len(law.drop)):
        short, long = parts
        if len(short.drop) * len(law.drop) > MOST_VALUES:
            return None
        drop, moved = ((ours[:, None] + theirs).ravel() for ours, theirs in zip(short[:2], law[:2], strict=True))
        grown = gathered(drop, moved, (short.chance[:, None] * law.chance).ravel())
        parts = sorted([grown, long], key=lambda part: len(part.drop))
    return parts


def _chance_not_over(parts: Sequence[Law], short: Array, long: Array) -> float:
    """Return the chance that a value of `short` and one of `long` add up to 0 or less."""
    order = short.argsort()
    running = np.append(0, parts[0].chance[order].cumsum())
    return float((running[short[order].searchsorted(-long, "right")] * parts[1].chance).sum())


def tails_of(parts: Sequence[Law], shift: int = 0) -> Tails:
    """Return both one-sided p-values of a null distribution."""
    kind = object if any(part.drop.dtype == object for part in parts) else np.int64
    short, long = parts[0].drop.astype(kind) + shift, parts[1].drop.astype(kind)
    return Tails(_chance_not_over(parts, short, long), _chance_not_over(parts, -short, -long))


def exact_tails(laws: Sequence[Law], shift: int = 0) -> Tails | None:
    """Return the tails of the laws' sum plus `shift`. None if that is out of reach."""
    lows = [int(law.drop.min()) for law in laws]
    step = math.gcd(*(int(drop) - low for law, low in zip(laws, lows, strict=True) for drop in law.drop)) or 1
    width = (sum(int(law.drop.max()) for law in laws) - sum(lows)) // step
    few = sum(math.log2(len(law.drop)) for law in laws) <= 34
    if (width > WIDEST_GRID or (few and width > 2**16)) and (parts := halves(laws)):
        return tails_of(parts, shift)
    if width > WIDEST_GRID:
        return None
    slack = 0.0
    queue: deque[Array] = deque([np.ones(1)])
    for law, low in zip(laws, lows, strict=True):
        queue.append(np.bincount(((law.drop - low) // step).astype(np.int64), law.chance))
    while len(queue) > 1:
        first, other = queue.popleft(), queue.popleft()
        if min(len(first), len(other)) < 64 or len(first) * len(other) <= 10**7:
            queue.append(np.convolve(first, other))
        else:
            slack, length = FFT_SLACK, len(first) + len(other) - 1
            size = 1 << length.bit_length()
            queue.append(np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(other, size), size)[:length])
    # What was seen is one of the arrangements, so it lies on the grid.
    seen = -(sum(lows) + shift) // step
    return Tails(float(queue[0][: seen + 1].sum()), float(queue[0][seen:].sum()), slack)


def inverted(parts: Sequence[Law], level: float, scale: int, reach: float, guess: Any = None) -> list[float | None]:
    """Return the effects that neither one-sided test rejects, all within `reach` of 0.

    A right `guess` saves the search.
    """
    alpha = (1 - level) / 2 + 1e-12
    if math.prod(part.chance[part.moved == 0].sum() for part in parts) > alpha:
        return [None, None]
    drops = [np.asarray(part.drop / scale, float) for part in parts]
    moves = [np.asarray(part.moved, float) for part in parts]

    def end(sign: int, guess: Any) -> About:
        """Return one end of the confidence interval, by searching for the last effect that the test keeps."""

        def kept(effect: float) -> bool:
            sides = (sign * drop - effect * moved for drop, moved in zip(drops, moves, strict=True))
            return _chance_not_over(parts, *sides) > alpha

        return About(sign * _edge(kept, reach, sign * guess if isinstance(guess, float) else 0), 1e-9 * reach)

    low, high = guess if isinstance(guess, list) and len(guess) == 2 else (None, None)
    return [end(1, low), end(-1, high)]


def _edge(kept: Callable[[float], bool], reach: float, guess: float) -> float:
    """Return the least value that is kept."""
    precision = 1e-10 * reach
    if kept(guess + precision) and not kept(guess - precision):
        return guess
    rejected, accepted = -2 * reach, 2 * reach
    while accepted - rejected > precision:
        middle = (rejected + accepted) / 2
        rejected, accepted = (rejected, middle) if kept(middle) else (middle, accepted)
    return accepted


def has_no_width(interval: Sequence[float | None]) -> bool:
    """Return whether an interval's two ends are equal."""
    low, high = interval
    return low is not None and high is not None and high - low <= getattr(low, "slack", 0) / 2
