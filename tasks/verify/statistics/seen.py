"""What a test saw, and the figures that are built on it."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from equipoise.tasks.verify.statistics.laws import Tails
from equipoise.tasks.verify.statistics.proportions import Table, crossing, sign_power
from equipoise.tasks.verify.tally import About


class Scale(NamedTuple):
    low: float
    high: float
    closed: bool
    """No score could lie outside."""
    binary: bool

    @classmethod
    def of(cls, scores: Collection[float], given: Sequence[float] | None) -> "Scale":
        given = given or ((0, 1) if all(score in (0, 1) for score in scores) else None)
        low, high = given or (min(scores), max(scores))
        return cls(low, high, given is not None, len(scores) < 3 and low < high)


class Seen(NamedTuple):
    tails: Tails
    z: float
    table: Table
    scale: Scale
    widest: float
    """The largest possible difference."""
    even_clusters: float
    freedom: int
    plain: bool = False
    """Right-or-wrong pairs, each a cluster of its own."""
    independent: bool = False
    """The two sides' calls are not paired."""
    all_equal: bool = False


class Tested(dict[str, Any]):
    """A test's figures by their stored names. What it saw is not stored, and so is no key."""

    seen: Seen | None = None


def agreeing(ends: Sequence[float | None], tails: Tails, level: float) -> list[float | None]:
    """An end lies on the side of 0 on which the one-sided test puts it, or else at 0."""
    found: list[float | None] = []
    for end, tail, inward in zip(ends, tails[:2], (1, -1), strict=True):
        rejects = 2 * tail <= (1 - level) * (1 + 1e-9)
        excludes = end is not None and inward * end > 0
        found.append(end if rejects == excludes else About(0, getattr(end, "slack", 0)))
    return found


def detectable(result: Tested, alpha: float, alternative: str) -> float | None:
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
