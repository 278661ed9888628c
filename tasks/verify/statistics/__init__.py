"""The statistics of docs/reference/statistics.md, a second time.

The docstrings under `tasks/stats` state the formulas and the random draws that are replayed here. Each test starts a
new `numpy.random.RandomState`, seeded with the first 8 hex digits of the SHA-256 of "SEED:PURPOSE". Every seeded order
sorts by the SHA-256 of the compact JSON list `[seed, label, ...]`.
"""

from collections.abc import Sequence

from equipoise.tasks.verify.statistics.calls import Arms, Call, calls_of, signs
from equipoise.tasks.verify.statistics.paired import paired_estimate, sign_flip
from equipoise.tasks.verify.statistics.stratified import stratified_estimate, stratified_permutation
from equipoise.tasks.verify.tally import About

__all__ = [
    "Call",
    "attrition_bounds",
    "calls_of",
    "estimate",
    "holm",
    "sign_flip",
    "signs",
    "stratified_permutation",
]


def estimate(
    calls: Sequence[Call],
    treatment: Arms,
    control: Arms,
    *,
    minus: Sequence[Arms] | None = None,
    strata: Sequence[str] | None = None,
) -> dict[str, float | None]:
    """Return the paired estimate, or with `strata` the stratified one, and what it rests on."""
    if strata is None:
        return paired_estimate(calls, treatment, control, minus)
    return stratified_estimate(calls, treatment, control, strata)


def attrition_bounds(
    calls: Sequence[Call],
    treatment: Arms,
    control: Arms,
    *,
    score_range: Sequence[float] = (0, 1),
    minus: Sequence[Arms] | None = None,
    strata: Sequence[str] | None = None,
) -> list[float | None]:
    """Return the lowest and the highest estimate that the missing scores allow."""
    weights, ends = signs(treatment, control, minus), []
    for raising, lowering in (score_range, score_range[::-1]):
        filled = [
            call._replace(score=raising if weights[call.arm] > 0 else lowering) if call.score is None else call
            for call in calls
            if call.arm in weights
        ]
        ends.append(estimate(filled, treatment, control, minus=minus, strata=strata)["estimate"])
    return ends


def holm(p: Sequence[float | None]) -> list[float | None]:
    """Return Holm's adjusted p-values, in the order given."""
    known = sorted(value for value in p if value is not None)
    slack = len(p) * max((getattr(value, "slack", 0) for value in known), default=0)
    steps = [(value, min(1, value * (len(p) - before))) for before, value in enumerate(known)]
    return [None if value is None else About(max(step for raw, step in steps if raw <= value), slack) for value in p]
