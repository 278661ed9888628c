"""A number that each unit of a stage has, and that a contrast can test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from equipoise.units import Outcome, Record, Row

UNREADABLE = "unreadable_measures"
"""The field that lists the measures for which a reply had no readable answer."""
OF_THE_CALL = ("cost_usd", "latency_s", "output_tokens")
ANSWERED = (Outcome.SCORED, Outcome.FAILED)
FAILURES = (Outcome.FAILED, Outcome.DROPPED, Outcome.HARNESS_ERROR)
"""Whoever was at fault: the model, the provider or the scorer."""


@dataclass(frozen=True)
class Measure:
    name: str = "score"
    """The score, or a numeric field of the stage's records."""
    range: tuple[float, float] | None = None
    better: Literal["higher", "lower"] = "higher"
    on_failure: Literal["worst", "missing"] = "worst"

    @property
    def worst(self) -> float | None:
        """What a model failure scores. With no range, it is missing."""
        return self.range[self.better == "lower"] if self.range and self.on_failure == "worst" else None

    def of(self, row: Row) -> float | None:
        """By intention to treat: a model failure counts, and only a unit with no reply is missing."""
        if row.outcome not in ANSWERED:
            return None
        value = row.score if self.name == "score" else row.fields.get(self.name)
        if isinstance(value, int | float):
            return float(value)
        return self.worst if self.failed(row) else None

    def failed(self, row: Row) -> bool:
        """Whether the unit is a model failure for this measure. One reply can fail one measure and not another."""
        return self.name in row.fields[UNREADABLE] if read_apart(row) else row.outcome is Outcome.FAILED


class CallMeasure(Measure):
    """What the call that gave the reply cost or took, unless the stage records a field of that name itself."""

    def of(self, row: Row) -> float | None:
        value = row.fields.get(self.name, getattr(row, self.name))
        return float(value) if row.outcome in ANSWERED and isinstance(value, int | float) else None


def read_apart(row: Row) -> bool:
    return isinstance(row.fields.get(UNREADABLE), list)


def has_reply(row: Row) -> bool:
    """Whether there is a whole reply, though the score may have found no answer in it."""
    return row.usable or (row.outcome is Outcome.FAILED and read_apart(row))


def with_measures(scored: Record, readings: Mapping[Measure, Record]) -> Record:
    """The score's record of a reply, with each measure's reading of it among the fields."""
    fields = dict(scored.fields)
    unreadable = ["score"] * (scored.failure is not None)
    for measure, reading in sorted(readings.items(), key=lambda pair: pair[0].name):
        value = measure.worst if reading.failure else reading.score
        if value is not None and measure.range and not measure.range[0] <= value <= measure.range[1]:
            raise ValueError(f"the measure {measure.name} is {value}, outside its range {list(measure.range)}")
        fields |= {measure.name: value} | {f"{measure.name}.{key}": one for key, one in reading.fields.items()}
        unreadable += [measure.name] * (reading.failure is not None)
    return replace(scored, fields=fields | ({UNREADABLE: unreadable} if unreadable else {}))


def category_of(value: object) -> str:
    """The category of `breakdown` that an item's value puts it in."""
    return ("" if value is None else str(value).strip()) or "(empty)"
