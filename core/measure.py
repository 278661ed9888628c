"""A number that each unit of a stage has, and that a contrast can test."""

from dataclasses import dataclass
from typing import Literal

from equipoise.units import Outcome, Row


@dataclass(frozen=True)
class Measure:
    name: str = "score"
    """The score, or a numeric field of the stage's records."""
    range: tuple[float, float] | None = None
    better: Literal["higher", "lower"] = "higher"

    @property
    def worst(self) -> float | None:
        """What a model failure scores. With no range, it is missing."""
        return self.range and self.range[self.better == "lower"]

    def of(self, row: Row) -> float | None:
        """By intention to treat: a model failure counts, and only a unit with no reply is missing."""
        if row.outcome not in (Outcome.SCORED, Outcome.FAILED):
            return None
        value = row.score if self.name == "score" else row.fields.get(self.name)
        if isinstance(value, int | float):
            return float(value)
        return self.worst if row.outcome is Outcome.FAILED else None
