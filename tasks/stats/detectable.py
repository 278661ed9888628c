"""The effect that a design finds four times in five.

For right-or-wrong pairs, the effect is solved from the exact power of the sign test, at the share of pairs that
changed. For other data it is the larger of two figures: a t-test's, and the sign test's for changes of one size with
the same first two moments. Both use alpha divided by the family's size.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

POWER = 0.8


def sign_test_power(count: int, gain_rate: float, loss_rate: float, tail: float) -> float:
    """Return the exact chance that so many pairs show a gain at the one-sided level `tail`."""
    from scipy.special import bdtr, gammaln, xlog1py, xlogy

    rate = min(gain_rate + loss_rate, 1)
    reach = 8 * math.sqrt(count * rate * (1 - rate)) + 20
    changed, most = _most_losses(max(1, int(count * rate - reach)), min(count, int(count * rate + reach)), tail)
    ways = gammaln(count + 1) - gammaln(changed + 1) - gammaln(count - changed + 1)
    chance = np.exp(ways + xlogy(changed, rate) + xlog1py(count - changed, -rate))
    return float(chance @ np.where(most < 0, 0, bdtr(np.maximum(most, 0), changed, loss_rate / rate)))


@lru_cache(64)  # A search for an effect soon asks for the same numbers each time.
def _most_losses(first: int, last: int, tail: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each number of changes in the range, and the most losses among them that are significant.

    -1 stands for none.
    """
    from scipy.special import bdtr

    changed = np.arange(first, last + 1)
    most, too_many = np.full(len(changed), -1), changed
    while (too_many - most > 1).any():
        middle = np.maximum((most + too_many) // 2, 0)
        significant = bdtr(middle, changed, 0.5) <= tail * (1 + 1e-9)
        most, too_many = np.where(significant, middle, most), np.where(significant, too_many, middle)
    return changed, most


def detectable_share(count: int, discordance: float, tail: float, growth: float = 0.0) -> float | None:
    """Return the net share of the pairs that must gain, if `discordance` of them change. None if no share is enough.

    The discordance rises by `growth` for each unit of effect, as it does between independent calls.
    """

    def found(effect: float) -> bool:
        loss_rate = max(min(discordance + growth * effect, 1) - effect, 0) / 2
        return sign_test_power(count, loss_rate + effect, loss_rate, tail) >= POWER

    if not found(1):
        return None
    low, high = 0.0, 1.0
    while high - low > 1e-9 * high + 1e-12:
        middle = (low + high) / 2
        low, high = (low, middle) if found(middle) else (middle, high)
    return high


def detectable_shift(error: float, freedom: float, tail: float) -> float:
    """Return the constant shift that a t test finds."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, POWER) - stdtrit(freedom, tail)) * error
