"""What both tests take, and what they give."""

import math
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from equipoise.tasks.verify.stored import Row
from equipoise.units.measure import Measure

Arms = str | Sequence[str]
NO_ESTIMATE: dict[str, Any] = {"estimate": None, "treatment_mean": None, "control_mean": None}
NO_ESTIMATE |= {"items": 0, "clusters": 0, "units": 0}
NO_TEST = NO_ESTIMATE | dict.fromkeys(
    ["p", "exact", "interval_method", "inverted_interval", "standard_error", "least_p"]
)
NO_TEST |= {"interval": (None, None), "degenerate": False}


class Call(NamedTuple):
    """One unit's score and its place in the design, as the verifier's statistics take it."""

    item: str
    cluster: str
    arm: str
    variant: str
    seat: str
    score: float | None


def calls_of(rows: Iterable[Row], measure: str = "score", cap: Sequence[float] | None = None) -> list[Call]:
    """Return the rows as the tests take them. A value beyond the registered range `cap` counts as its nearer end."""
    return [
        Call(row.item, row.cluster, row.arm, row.variant, row.stratum, capped(row.measure(measure), cap))
        for row in rows
    ]


def best_of(measure: Measure) -> float:
    """Return the score that counts as a pass."""
    return (max if measure.better == "higher" else min)(measure.range or ())


def passes_of(rows: Iterable[Row], measure: Measure) -> list[Call]:
    """Return the rows as calls that score 1 for a pass, and 0 for any other score."""
    calls, best = calls_of(rows, measure.name, measure.range), best_of(measure)
    return [call if call.score is None else call._replace(score=float(call.score == best)) for call in calls]


def draws_of(calls: Iterable[Call]) -> dict[Call, list[float | None]]:
    """Return the scores of each task's draws. A task is a call without its score."""
    tasks: dict[Call, list[float | None]] = {}
    for call in calls:
        tasks.setdefault(call._replace(score=None), []).append(call.score)
    return tasks


def capped(value: float | None, cap: Sequence[float] | None) -> float | None:
    """Return the value, moved into the range `cap` if there is one."""
    return value if value is None or not cap else sorted([*cap, value])[1]


def signs(treatment: Arms, control: Arms, minus: Sequence[Arms] | None = None) -> dict[str, Fraction]:
    """Return each arm's weight in the contrast."""
    weights: dict[str, Fraction] = {}
    for sign, side in zip((1, -1, -1, 1), (treatment, control, *(minus or ())), strict=False):
        arms = [side] if isinstance(side, str) else side
        weights |= dict.fromkeys(arms, Fraction(sign, len(arms)))
    return weights


def slack_of(scores: Iterable[float]) -> float:
    """Return the tolerance of a figure in the scores' unit, since scores count to 12 digits of the largest."""
    return 1e-10 * max(map(abs, scores), default=0)


def whole_numbers(scores: Collection[float]) -> tuple[dict[float, int], int]:
    """Return each distinct score's numerator, and the denominator that they share."""
    last_digit = Fraction(10) ** (math.floor(math.log10(max(map(abs, scores), default=0) or 1)) - 11)
    exact = {}
    for score in scores:
        value = Fraction(score)
        near = value.limit_denominator(1000)
        exact[score] = near if abs(value - near) <= last_digit / 100 else last_digit * round(value / last_digit)
    denominator = math.lcm(*{value.denominator for value in exact.values()})
    return {score: value.numerator * denominator // value.denominator for score, value in exact.items()}, denominator
