"""A second computation of the detectable effect, which the analysis is held to."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from equipoise.tasks.verify.statistics.proportions import crossing
from equipoise.tasks.verify.statistics.seen import Tested
from equipoise.tasks.verify.tally import About


@lru_cache(64)
def _too_few_gains(pairs: int, span: range, tail: float) -> NDArray[np.int64]:
    """Return, for each number of losses, the most gains that are not significant."""
    from scipy.special import betainc

    losses, short, stride = np.array(span), np.zeros(len(span), np.int64), 1 << pairs.bit_length()
    while stride:
        short += stride * (betainc(short + stride, losses + 1, 0.5) > tail * (1 + 1e-9))
        stride //= 2
    return short


def sign_power(pairs: int, up: float, down: float, tail: float) -> float:
    """Return the sign test's power, summed over the numbers of losses."""
    from scipy.special import betainc

    around = 9 * math.sqrt(pairs * down) + 25
    span = range(max(int(pairs * down - around), 0), min(int(pairs * down + around), pairs - 1) + 1)
    losses = np.array(span)
    at_least = np.where(losses > 0, betainc(np.maximum(losses, 1), pairs - losses + 1, down), 1)
    chance = at_least - betainc(losses + 1, pairs - losses, down)
    short = _too_few_gains(pairs, span, tail)
    possible = short < pairs - losses
    enough = betainc(short[possible] + 1, (pairs - losses - short)[possible], min(up / (1 - down), 1))
    return float(chance[possible] @ enough)


def detectable(result: Tested, alpha: float, alternative: str) -> float | None:
    """Return the effect that this design finds four times in five."""
    from scipy.special import stdtr

    seen, tail = result.seen, alpha / 2 if alternative == "two-sided" else alpha
    if seen is None or result["least_p"] > alpha:
        return None
    pairs, error = math.floor(seen.table.pairs + 1e-9), result["standard_error"]
    now = (seen.table.up + seen.table.down) / seen.table.pairs

    def enough(effect: float) -> bool:
        changed = now + effect * math.sqrt(max(1 - 2 * now, 0)) * seen.independent
        changed = max(min(changed, 1), effect)
        return sign_power(pairs, (changed + effect) / 2, (changed - effect) / 2, tail) >= 0.8

    def t_quantile(share: float) -> float:
        return math.tan(
            crossing(lambda angle: bool(stdtr(seen.freedom, math.tan(angle)) > share), -1.5707963, 1.5707963)
        )

    control, scale = result["control_mean"], seen.scale
    rooms = [seen.widest] * 2 if control is None else [scale.high - control, control - scale.low]
    room = max(rooms) if alternative == "two-sided" else rooms[alternative == "less"]
    size = room if seen.all_equal and room < seen.table.size else seen.table.size
    effects = [crossing(enough, 0, 1, 40) * size] if size and enough(1) else []
    if error and not seen.plain and (effects or not seen.scale.binary):
        effects.append(error * (t_quantile(0.8) - t_quantile(tail)))
    if not effects:
        return None
    effect = max(effects)
    return None if scale.closed and effect > room else About(effect, 1e-7 * effect + getattr(error, "slack", 0) * 100)
