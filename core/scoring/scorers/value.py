"""The scorer whose score is the number that the reply gives."""

from typing import ClassVar, Literal

from equipoise.scoring.reading.grades import read_grade
from equipoise.scoring.scorers.base import Data, Scored, Scorer


class Value(Scorer):
    """Scores the number within `range` that the reply gives, such as a rating."""

    needs: ClassVar[str | None] = None
    graded = True
    kind: Literal["value"] = "value"

    def score(self, text: str, data: Data) -> Scored:
        grade = read_grade(text, *self.range)
        return grade and (float(grade.value), None, grade.marked)
