"""The second computation of each test that a contrast can register. A new one is a class, and a line in `METHODS`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from equipoise.results.records import Json
from equipoise.tasks.verify import statistics
from equipoise.tasks.verify.statistics import Call
from equipoise.tasks.verify.statistics.calls import draws_of
from equipoise.tasks.verify.statistics.least_squares import within_items
from equipoise.tasks.verify.statistics.ranged import Ranged, ranged_pairs, ranged_strata
from equipoise.tasks.verify.statistics.seen import Tested
from equipoise.tasks.verify.statistics.stratified import SAMPLED


class Paired:
    """The sign-flip test. `sides` are the treatment's arms, the control's, and `minus`."""

    counts_items: ClassVar[bool] = True
    ways: ClassVar[Sequence[Json]] = ({},)
    """What a stored result could have said of how it was computed, for one that does not say."""

    def __init__(self, contrast: Json, sides: Sequence[Any], seed: int) -> None:
        self.contrast, self.seed = contrast, seed
        self.treatment, self.control, self.minus = sides

    def test(
        self, calls: Sequence[Call], reported: Json | None, ends: Sequence[float] | None, **changes: Any
    ) -> Tested:
        """Return the test's figures. `reported` is the stored result, which says only whether it sampled."""
        options = self._options(changes, "exact_up_to", "replicates", "interval")
        return statistics.sign_flip(
            calls, self.treatment, self.control, minus=self.minus, reported=reported, score_range=ends, **options
        )

    def estimate(self, calls: Sequence[Call]) -> Json:
        """Return treatment less control, with the counts behind it."""
        return statistics.estimate(calls, self.treatment, self.control, minus=self.minus)

    def estimate_of_part(self, calls: Sequence[Call]) -> Json:
        """Return the estimate from a part of the calls, comparing arms within each item."""
        return within_items(calls, self.treatment, self.control, self.minus)

    def ranged(self, calls: Sequence[Call], ends: Sequence[float]) -> Ranged | None:
        """Return the data as a claim's test takes them, on the range `ends`."""
        return ranged_pairs(calls, self.treatment, self.control, self.minus, ends)

    def filled(self, calls: Sequence[Call], raising: float, lowering: float) -> list[Call]:
        """Return the calls with each missing score set by whether its arm raises the difference or lowers it."""
        weights = statistics.signs(self.treatment, self.control, self.minus)
        return [
            call._replace(score=raising if weights[call.arm] > 0 else lowering) if call.score is None else call
            for call in calls
        ]

    def _options(self, changes: Json, *own: str) -> Json:
        """Return the keyword arguments of the test, from the contrast with these changes."""
        keys = self.contrast | changes
        return {name: keys[name] for name in ("alternative", "level", "samples", *own) if name in keys} | {
            "seed": self.seed
        }


class Stratified(Paired):
    """The stratified permutation test."""

    counts_items = False
    ways = ({}, {"interval_method": SAMPLED}, {"interval_method": SAMPLED, "exact": False})

    def test(
        self, calls: Sequence[Call], reported: Json | None, ends: Sequence[float] | None, **changes: Any
    ) -> Tested:
        options = self._options(changes, "strata")
        return statistics.stratified_permutation(
            calls, self.treatment, self.control, reported=reported, score_range=ends, **options
        )

    def estimate(self, calls: Sequence[Call]) -> Json:
        return statistics.estimate(calls, self.treatment, self.control, strata=self.contrast["strata"])

    def estimate_of_part(self, calls: Sequence[Call]) -> Json:
        """Return the estimate from a part of the calls, which this method computes as it does the whole."""
        return self.estimate(calls)

    def ranged(self, calls: Sequence[Call], ends: Sequence[float]) -> Ranged | None:
        return ranged_strata(calls, self.treatment, self.control, self.contrast["strata"], ends)


class OverDraws(Paired):
    """The sign-flip test of whether all or any of a task's draws passed. The contrast has `draws` added to it."""

    def test(
        self, calls: Sequence[Call], reported: Json | None, ends: Sequence[float] | None, **changes: Any
    ) -> Tested:
        found = super().test(self._joined(calls), reported, ends, **changes)
        found["units"] *= self.contrast["draws"]
        return found

    def estimate(self, calls: Sequence[Call]) -> Json:
        found = super().estimate(self._joined(calls))
        return found | {"units": found["units"] * self.contrast["draws"]}

    def estimate_of_part(self, calls: Sequence[Call]) -> Json:
        """Return the estimate from a part of the calls, which this method computes as it does the whole."""
        return self.estimate(calls)

    def ranged(self, calls: Sequence[Call], ends: Sequence[float]) -> Ranged | None:
        found = super().ranged(self._joined(calls), ends)
        if found:
            found.figures["units"] *= self.contrast["draws"]
        return found

    def _joined(self, calls: Sequence[Call]) -> list[Call]:
        """Return one call for each item's draws, scored by whether all of them, or any, passed."""
        draws = self.contrast["draws"]
        needed = draws if self.contrast["over_draws"] == "all" else 1
        return [
            task._replace(score=float(scores.count(1) >= needed))
            if scores.count(0) + scores.count(1) == draws
            else task
            for task, scores in draws_of(calls).items()
        ]


METHODS: dict[str, type[Paired]] = {"sign_flip": Paired, "stratified_permutation": Stratified}
