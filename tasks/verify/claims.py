"""The figures and the decision of a contrast that makes a claim, recomputed."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from equipoise.results.records import Json
from equipoise.tasks.verify.methods import Paired
from equipoise.tasks.verify.statistics import Call
from equipoise.tasks.verify.statistics.calls import NO_TEST
from equipoise.tasks.verify.statistics.margins import Margin, RangeTest
from equipoise.tasks.verify.statistics.stratified import SAMPLED
from equipoise.tasks.verify.tally import About
from equipoise.units.measure import Measure


class Look(NamedTuple):
    """What a test shows on the data of one look. A run with no looks has one."""

    p: float | None = None
    opposite: float | None = None
    z: float = 0
    exact: bool | None = None
    worst: float | None = None
    """The p-value that decides: for a claim, the largest that the missing scores allow."""


def margin_of(contrast: Mapping[str, Any], better: str) -> Margin | None:
    """Return a contrast's claim, or None if it makes none."""
    if contrast.get("claim") is None:
        return None
    return Margin(contrast["claim"], contrast.get("margin") or 0, 1 if better == "higher" else -1)


def direction(contrast: Mapping[str, Any], better: str) -> str:
    """Return the alternative of a contrast's test, which a claim settles."""
    if contrast.get("claim") is None:
        return str(contrast["alternative"])
    return "two-sided" if contrast["claim"] == "equivalent" else {"higher": "greater", "lower": "less"}[better]


def widened_range(measure: Measure, scores: Sequence[float | None]) -> list[float] | None:
    """Return the range that a claim allows for, stretched over any score that lies outside it."""
    if not measure.claim_range:
        return None
    values = [*measure.claim_range, *(score for score in scores if score is not None)]
    return [min(values), max(values)]


class ClaimCheck:
    """A claim on some calls, whose scores lie within `ends`. `failed` marks the model failures among them."""

    def __init__(
        self,
        margin: Margin,
        method: Paired,
        calls: Sequence[Call],
        ends: Sequence[float] | None,
        failed: Sequence[bool] = (),
    ) -> None:
        self._margin, self._method, self._calls, self._failed, self.ends = margin, method, calls, failed, ends
        self.data = method.ranged(calls, ends) if ends else None
        self.table = self.data.table() if self.data else None
        self._is_exact = bool(self.data and self.data.exact and not margin.size)

    def _estimate(self) -> float | None:
        return self.data.figures["estimate"] if self.data else None

    def _range_test(self) -> RangeTest | None:
        """Return the test of the margin on the measure's range, or None without enough data."""
        replicates, seed = self._method.contrast["replicates"], self._method.seed
        return RangeTest(self._margin, self.data, self.table, replicates, seed) if self.data and self.table else None

    def _observed(self, exact: bool | None) -> Look:
        """Return the claim's p-values and z on the scores as they are."""
        if self._is_exact:
            result = self._method.test(
                self._calls, {"interval_method": SAMPLED, "exact": exact}, self.ends, replicates=0
            )
            if result.seen is None:
                return Look()
            toward, against = (result.seen.tails.p(way) for way in ("greater", "less")[:: self._margin.sign])
            return Look(toward, against, self._margin.sign * result.seen.z, result["exact"])
        test = self._range_test()
        return Look(*test.p_values(), self._margin.z(self.table)) if test and self.table else Look()

    def _filled(self, side: int) -> "ClaimCheck | None":
        """Return the check with the missing scores set against one edge, or None if none is missing."""
        calls = self._calls
        units, failures = (Counter(call.arm for call in part) for part in (calls, compress(calls, self._failed)))
        if self._margin.claim != "better" and all(10 * failures[arm] > count for arm, count in units.items()):
            calls = [
                call._replace(score=None) if gone else call for gone, call in zip(self._failed, calls, strict=True)
            ]
        if self._estimate() is None or self.ends is None or all(call.score is not None for call in calls):
            return None
        return type(self)(self._margin, self._method, self._method.filled(calls, *self.ends[::side]), self.ends)

    def _worst_cases(self) -> list["ClaimCheck"]:
        """Return, for each edge of the claim, the check with the missing scores set against it."""
        return [case for case in map(self._filled, self._margin.edges) if case]

    def look(self, exact: bool | None = None) -> Look:
        """Return the claim's p-values. `exact` is the stored word on whether the registered test sampled."""
        observed = self._observed(exact)
        if observed.p is None:
            return observed
        return observed._replace(
            worst=max([observed.p, *(case._observed(exact).p or 1 for case in self._worst_cases())])
        )

    def bounds(self) -> list[float | None]:
        """Return the lowest and the highest estimate that the missing scores allow."""
        return [(self._filled(side) or self)._estimate() for side in (1, -1)]

    def figures(self, reported: Json, level: float) -> Json:
        """Return the estimate, with the claim's p-value and interval, by their stored names."""
        if self.data is None:
            return NO_TEST | self._method.estimate(self._calls)
        if self._is_exact:
            return dict(self._method.test(self._calls, reported, self.ends, level=level))
        test, error = self._range_test(), self.data.error()
        return (NO_TEST | self.data.figures) | {
            "p": test.p_values()[0] if test else None,
            "interval": test.interval(level) if test else [None, None],
            "interval_method": "Tango and bootstrap-t" if test and test.resampled else "Tango",
            "standard_error": None if error is None else About(error, 1e-10 * self.data.widest),
        }

    def more_items(self, alpha: float) -> float | None:
        """Return how many more items, or calls, would decide the claim four times in five."""
        filled = [case.table for case in self._worst_cases() if case.table]
        if self.table is None or (times := self._margin.times_more(self.table, filled, alpha)) is None:
            return None
        size = len({call.item for call in self._calls}) if self._method.counts_items else len(self._calls)
        return About(max(1, math.ceil(size * times - size)), 1 + 1e-6 * size * times)


def reaches(p: float | None, alpha: float) -> bool:
    """Return whether a p-value is known, and at or under `alpha`."""
    return p is not None and p <= alpha * (1 + 1e-9)


def decision(p: float | None, opposite: float | None, alpha: float, status: str) -> str:
    """Return the decision on a claim with these adjusted p-values, in a run of this status."""
    if status != "void" and reaches(opposite, alpha):
        return "fail"
    return "pass" if status == "complete" and reaches(p, alpha) else "inconclusive"
