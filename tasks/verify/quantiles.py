"""The second computation of a contrast of medians or 95th percentiles, and of a claim on one."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from equipoise.results.arms import ArmQuantile
from equipoise.results.records import Json
from equipoise.tasks.verify.claims import ClaimCheck, Look
from equipoise.tasks.verify.methods import Paired
from equipoise.tasks.verify.statistics import Call
from equipoise.tasks.verify.statistics.calls import NO_TEST, slack_of
from equipoise.tasks.verify.statistics.seen import Tested
from equipoise.tasks.verify.tally import About

SHARES = {"median": 0.5, "p95": 0.95}


class _Side:
    """One side's scores, times `sign`, and the lower confidence bounds on their quantile."""

    def __init__(self, calls: Sequence[Call], share: float, sign: int, ends: Sequence[float]) -> None:
        self.scores = sorted(sign * call.score for call in calls if call.score is not None)
        self._share, self._floor = share if sign > 0 else 1 - share, min(sign * end for end in ends)
        self._size = 1 / math.fsum(
            (count / len(calls)) ** 2 for count in Counter(call.cluster for call in calls).values()
        )

    def quantile(self) -> float:
        rank, part = divmod((len(self.scores) - 1) * self._share, 1)
        below, above = self.scores[int(rank)], self.scores[min(int(rank) + 1, len(self.scores) - 1)]
        return below + part * (above - below)

    def risk(self, rank: int) -> float:
        """Return the chance that no more than `rank` scores lie under the quantile, by the F distribution."""
        from scipy.special import fdtrc

        under = rank / len(self.scores) * self._size
        ratio = self._share / (1 - self._share) * (self._size - under) / (under + 1)
        return float(fdtrc(2 * under + 2, 2 * (self._size - under), ratio))

    def bound(self, risk: float) -> float:
        """Return the lower confidence bound on the quantile, which is wrong with a chance of at most `risk`."""
        safe, unsafe = -1, len(self.scores)
        while unsafe - safe > 1:
            middle = (safe + unsafe) // 2
            safe, unsafe = (middle, unsafe) if self.risk(middle) <= risk else (safe, middle)
        return self._floor if safe < 0 else self.scores[safe]


def arm_quantile(calls: Sequence[Call], statistic: str, ends: Sequence[float] | None, level: float) -> ArmQuantile:
    """Return the quantile of one arm's scored calls, with its confidence interval."""
    sides = {sign: _Side(calls, SHARES[statistic], sign, ends or (-math.inf, math.inf)) for sign in (1, -1)}
    bounds = (sign * side.bound((1 - level) / 2) for sign, side in sides.items())
    low, high = (bound if math.isfinite(bound) else None for bound in bounds)
    return {"statistic": statistic, "value": sides[1].quantile(), "interval": (low, high)}


class Quantiles(Paired):
    """The test by order statistics. The contrast has its measure's `claim_range` added to it."""

    def test(
        self, calls: Sequence[Call], reported: Json | None, ends: Sequence[float] | None, **changes: Any
    ) -> Tested:
        found = self.estimate(calls)
        if not found["units"]:
            return Tested(NO_TEST | found)
        tail = (1 - (self.contrast | changes)["level"]) / 2
        ways = {"greater": [1], "less": [-1], "two-sided": [1, -1]}[self.contrast["alternative"]]
        bounds = [side * sum(part.bound(tail / 2) for part in self._parts(calls, side)) for side in (1, -1)]
        least = min(2 * max(part.risk(0) for part in self._parts(calls, side)) for side in ways)
        figures = {
            "p": min(len(ways) * min(self.p_beyond(calls, 0, side) for side in ways), 1.0),
            "least_p": min(len(ways) * least, 1.0),
            "interval": [bound if math.isfinite(bound) else None for bound in bounds],
            "interval_method": "order statistics",
        }
        return Tested(NO_TEST | found | figures)

    def p_beyond(self, calls: Sequence[Call], edge: float, side: int) -> float:
        """Return the least risk at which the confidence bound lies on this side of `edge`."""
        parts, low, high = self._parts(calls, side), math.log(1e-300), 0.0
        for _ in range(60):
            middle = (low + high) / 2
            is_beyond = sum(part.bound(math.exp(middle) / 2) for part in parts) > side * edge
            low, high = (low, middle) if is_beyond else (middle, high)
        return math.exp(high)

    def estimate(self, calls: Sequence[Call]) -> Json:
        sides = self._sides(calls)
        units = [*sides[0], *sides[1]]
        counts = {"items": len({call.item for call in units}), "clusters": len({call.cluster for call in units})}
        figures: list[float | None] = [None] * 3
        if units:
            treatment, control = (_Side(side, SHARES[self.contrast["statistic"]], 1, [0]).quantile() for side in sides)
            figures = [About(treatment - control, slack_of([treatment, control])), treatment, control]
        return (
            dict(zip(("estimate", "treatment_mean", "control_mean"), figures, strict=True))
            | counts
            | {"units": len(units)}
        )

    def estimate_of_part(self, calls: Sequence[Call]) -> Json:
        return self.estimate(calls)

    def ranged(self, calls: Sequence[Call], ends: Sequence[float]) -> None:
        """Return nothing, since the tests of a mean do not apply."""

    def _sides(self, calls: Sequence[Call]) -> list[list[Call]]:
        """Return the treatment's scored calls and the control's, on the items that both have."""
        sides = [
            [call for call in calls if call.arm in arms and call.score is not None]
            for arms in (self.treatment, self.control)
        ]
        shared = set.intersection(*({call.item for call in side} for side in sides))
        return [[call for call in side if call.item in shared] for side in sides]

    def _parts(self, calls: Sequence[Call], side: int) -> list[_Side]:
        """Return the two terms whose lower bounds add up to that of the difference times `side`."""
        treatment, control = self._sides(calls)
        scores = [call.score for call in (*treatment, *control) if call.score is not None]
        ends = [*(self.contrast["claim_range"] or (-math.inf, math.inf)), min(scores), max(scores)]
        share = SHARES[self.contrast["statistic"]]
        return [_Side(treatment, share, side, ends), _Side(control, share, -side, ends)]


class QuantileClaimCheck(ClaimCheck):
    """A claim on the difference of two quantiles."""

    _method: Quantiles

    def _estimate(self) -> float | None:
        estimate: float | None = self._method.estimate(self._calls)["estimate"] if self.ends else None
        return estimate

    def _observed(self, exact: bool | None) -> Look:
        if self._estimate() is None:
            return Look()
        claim, size, sign = self._margin.claim, self._margin.size, self._margin.sign
        edges = [
            (sign * (size if claim == "better" else -size), sign),
            *[(sign * size, -sign)] * (claim == "equivalent"),
        ]
        p = max(self._method.p_beyond(self._calls, edge, side) for edge, side in edges)
        return Look(p, min(self._method.p_beyond(self._calls, edge, -side) for edge, side in edges))

    def figures(self, reported: Json, level: float) -> Json:
        return dict(self._method.test(self._calls, reported, self.ends, level=level)) | {"p": self._observed(None).p}
