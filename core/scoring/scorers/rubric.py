"""The scorer in which a judge grades a reply on several criteria."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from math import fsum
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from equipoise.io.validation import Strict
from equipoise.scoring.judges import json_request
from equipoise.scoring.reading.fields import field_key, read_json
from equipoise.scoring.reading.grades import read_judge_grade
from equipoise.scoring.scorers.base import NO_ANSWER, Data
from equipoise.scoring.scorers.judge import Judge
from equipoise.units.measure import Measure
from equipoise.units.messages import Prompt
from equipoise.units.rows import Record

MOST_LISTED_GRADES = 11


class Criterion(Strict):
    """One criterion of a rubric."""

    question: str
    """The question that the judge answers about the reply."""
    range: tuple[float, float] | None = None
    """The lowest and highest grade, by default the rubric's. From 0 to 1, the judge is asked for true or false."""
    better: Literal["higher", "lower"] | None = None
    """Whether a higher or a lower grade is better. By default, as for the rubric."""


def _as_table(criterion: Any) -> Any:
    """Turn a criterion that is only a question into its table."""
    return {"question": criterion} if isinstance(criterion, str) else criterion


class Rubric(Judge):
    """Grades several criteria in one call, each as a measure. The rubric's own score is their mean, on its range."""

    kind: Literal["rubric"] = "rubric"  # type: ignore[assignment]
    criteria: Annotated[dict[str, Annotated[Criterion, BeforeValidator(_as_table)]], Field(min_length=1)]
    """For each measure's name, a question, or a table with `question`, `range` and `better`."""
    structured: bool = True
    """Whether the request carries a JSON schema. Turn it off for a seat that has no structured output."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, criterion in self.criteria.items():
            if criterion.range and criterion.range[0] >= criterion.range[1]:
                raise ValueError(f"criteria.{name}.range must be [lowest, highest]")
        return self

    @property
    def form_to_ask_for(self) -> None:
        return None

    def measures(self, name: str) -> Sequence[Measure]:
        return [*super().measures(name), *(measure for measure, _ in self._criteria())]

    def _criteria(self) -> list[tuple[Measure, tuple[float, float]]]:
        """Return each criterion's measure and range, by name, since the order of keys is no part of a design."""
        criteria = []
        for name, criterion in sorted(self.criteria.items()):
            ends = criterion.range or self.range
            criteria.append((Measure(name, ends, criterion.better or self.better, self.on_failure), ends))
        return criteria

    def request(self, text: str) -> Prompt:
        lines, properties = ["Reply with one JSON object that has these keys:"], {}
        for measure, (low, high) in self._criteria():
            scale, properties[measure.name] = _describe_scale(low, high)
            lines.append(f'- "{measure.name}" ({scale}): {self.criteria[measure.name].question}')
        return json_request(text, "\n".join(lines), properties, structured=self.structured)

    def read(self, text: str, data: Data) -> Record:
        given, grades, shares = _named_texts(text), {}, []
        for measure, (low, high) in self._criteria():
            grade = read_judge_grade(given.get(field_key(measure.name), ""), low, high)
            if grade is None:
                return Record(text, failure=f"{NO_ANSWER} for {measure.name}")
            grades[measure.name] = float(grade)
            share = (float(grade) - low) / (high - low)
            shares.append(share if measure.better == self.better else 1 - share)
        low, high = self.range
        return Record(text, min(low + (high - low) * fsum(shares) / len(shares), high), grades)


def _describe_scale(low: float, high: float) -> tuple[str, dict[str, Any]]:
    """Return a range in words and as a schema. Every provider takes an enum, and not all take a minimum."""
    if (low, high) == (0, 1):
        return "true or false", {"type": "boolean"}
    if low % 1 == high % 1 == 0 and high - low < MOST_LISTED_GRADES:
        grades = list(range(int(low), int(high) + 1))
        return f"a whole number from {low:g} to {high:g}", {"type": "integer", "enum": grades}
    return f"a number from {low:g} to {high:g}", {"type": "number"}


def _named_texts(text: str) -> dict[str, str]:
    """Return the fields of a reply in JSON, or else its lines of the form "name: value"."""
    with suppress(ValueError):
        parsed = read_json(text)
        if isinstance(parsed, dict):
            return {
                field_key(name): value if isinstance(value, str) else json.dumps(value)
                for name, value in parsed.items()
            }
    lines = (line.partition(":") for line in text.splitlines())
    return {field_key(re.sub(r"^\W*\d+[.)]", "", name)): value.lstrip("* ") for name, colon, value in lines if colon}
