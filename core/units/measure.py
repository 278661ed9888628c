"""A number that each unit of a stage has, and that a contrast can test."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from equipoise.units.rows import Outcome, Record, Row

Range = tuple[float, float]
"""The lowest and the highest value that a measure can take."""
Statistic = Literal["mean", "median", "p95"]
UNREADABLE = "unreadable_measures"
"""The field that lists the measures for which a reply had no readable answer."""
OF_THE_CALL = ("cost_usd", "latency_s", "output_tokens")
ANSWERED = (Outcome.SCORED, Outcome.FAILED)
FAILURES = (Outcome.FAILED, Outcome.DROPPED, Outcome.HARNESS_ERROR)
"""Whoever was at fault: the model, the provider or the scorer."""


@dataclass(frozen=True)
class Measure:
    """A number that each unit has, and that a contrast can test."""

    name: str = "score"
    """The score, or a numeric field of the stage's records."""
    range: Range | None = None
    """The lowest and highest value, if they are known."""
    better: Literal["higher", "lower"] = "higher"
    """Whether a higher or a lower value is better."""
    on_failure: Literal["worst", "missing"] = "worst"
    """Whether a model failure gets the worst value, or is left out."""

    @property
    def worst(self) -> float | None:
        """What a model failure scores. With no range, it is missing."""
        return self.range[self.better == "lower"] if self.range and self.on_failure == "worst" else None

    @property
    def best(self) -> float | None:
        """The best score in the range, which is the one that counts as a pass."""
        return self.range[self.better == "higher"] if self.range else None

    @property
    def claim_range(self) -> Range | None:
        """The range that a claim, a ranking and an arm's interval allow for."""
        return self.range

    def range_holding(self, values: Collection[float]) -> Range | None:
        """Return `claim_range`, widened to hold these values: a provider can bill more than was reserved."""
        if self.claim_range is None:
            return None
        low, high = self.claim_range
        return float(min(low, min(values, default=low))), float(max(high, max(values, default=high)))

    def of(self, row: Row) -> float | None:
        """Return a unit's value by intention to treat: a model failure counts, and a unit with no reply is None."""
        if row.outcome not in ANSWERED:
            return None
        if self.name == "score" and row.score is not None:
            return float(row.score)
        value = None if self.name == "score" else row.fields.get(self.name)
        if isinstance(value, int | float):
            return self._capped(value)
        return self.worst if self.failed(row) else None

    def failed(self, row: Row) -> bool:
        """Return whether the unit is a model failure for this measure. A reply can fail one measure and no other."""
        return self.name in row.fields[UNREADABLE] if lists_unreadable_measures(row) else row.outcome is Outcome.FAILED

    def _capped(self, value: float) -> float:
        """Return a value moved into the measure's range, if it has one."""
        return float(min(max(value, self.range[0]), self.range[1]) if self.range else value)


@dataclass(frozen=True)
class CallMeasure(Measure):
    """A call's cost, latency or tokens as a measure, unless the stage records a field of that name itself.

    Its `range` is the cap that the study registers, if there is one.
    """

    worst_case: Range | None = None
    """The range that preflight derives from the stage's worst case for one unit."""

    @property
    def claim_range(self) -> Range | None:
        return self.range or self.worst_case

    def of(self, row: Row) -> float | None:
        value = row.fields.get(self.name, getattr(row, self.name))
        return self._capped(value) if row.outcome in ANSWERED and isinstance(value, int | float) else None

    def failed(self, row: Row) -> bool:
        return row.outcome is Outcome.FAILED


def lists_unreadable_measures(row: Row) -> bool:
    """Return whether the row lists which of its measures were unreadable."""
    return isinstance(row.fields.get(UNREADABLE), list)


def has_reply(row: Row) -> bool:
    """Return whether there is a whole reply, though the score may have found no answer in it."""
    return row.usable or (row.outcome is Outcome.FAILED and lists_unreadable_measures(row))


def with_measures(scored: Record, readings: Mapping[Measure, Record]) -> Record:
    """Return the score's record of a reply, with each measure's reading of it among the fields."""
    fields = dict(scored.fields)
    unreadable = ["score"] * (scored.failure is not None)
    for measure, reading in sorted(readings.items(), key=lambda pair: pair[0].name):
        value = measure.worst if reading.failure else reading.score
        if value is not None and measure.range and not measure.range[0] <= value <= measure.range[1]:
            raise ValueError(f"the measure {measure.name} is {value}, outside its range {list(measure.range)}")
        fields |= {measure.name: value} | {f"{measure.name}.{key}": field for key, field in reading.fields.items()}
        unreadable += [measure.name] * (reading.failure is not None)
    return replace(scored, fields=fields | ({UNREADABLE: unreadable} if unreadable else {}))


def category_of(value: object) -> str:
    """Return the category of `breakdown` that an item's value puts it in."""
    return ("" if value is None else str(value).strip()) or "(empty)"
