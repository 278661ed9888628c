"""What a test saw, and the figures that are built on it."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from equipoise.tasks.verify.statistics.laws import Tails
from equipoise.tasks.verify.statistics.proportions import Table
from equipoise.tasks.verify.tally import About


class Scale(NamedTuple):
    """The range of a test's scores, and whether they take only two values."""

    low: float
    high: float
    closed: bool
    """No score could lie outside."""
    binary: bool

    @classmethod
    def of(cls, scores: Collection[float], given: Sequence[float] | None) -> "Scale":
        """Return the given range, or else 0 to 1 for right-or-wrong scores, or else the range that was seen."""
        given = given or ((0, 1) if all(score in (0, 1) for score in scores) else None)
        low, high = given or (min(scores), max(scores))
        return cls(low, high, given is not None, len(scores) < 3 and low < high)


class Seen(NamedTuple):
    """What a test saw, for the figures that are built on it."""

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
    """Return the interval with each end on the side of 0 on which the one-sided test puts it, or else at 0."""
    found: list[float | None] = []
    for end, tail, inward in zip(ends, tails[:2], (1, -1), strict=True):
        rejects = 2 * tail <= (1 - level) * (1 + 1e-9)
        excludes = end is not None and inward * end > 0
        found.append(end if rejects == excludes else About(0, getattr(end, "slack", 0)))
    return found
