"""The scorer for a reply whose answer is a number."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import Field

from equipoise.scoring.reading.numbers import read_number
from equipoise.scoring.reading.numerals import as_number
from equipoise.scoring.scorers.base import Data, Scored, Scorer


class Number(Scorer):
    """Scores 1 if the number that the reply gives is within `tolerance` of the target."""

    kind: Literal["number"] = "number"
    tolerance: Annotated[float, Field(ge=0)] = 0
    """The largest difference that counts as right."""

    def lists_answers(self, entries: Sequence[Any]) -> bool:
        return bool(entries)

    def target_fault(self, target: str, data: Data, table: str) -> str | None:
        return "is not a number. Give the number alone." if as_number(target) is None else None

    def score(self, text: str, data: Data) -> Scored:
        answer = read_number(text)
        if answer is None:
            return None
        gap = min(abs(answer.value - (as_number(target) or 0)) for target in data["targets"])
        return gap <= Fraction(repr(self.tolerance)), float(answer.value), answer.marked
