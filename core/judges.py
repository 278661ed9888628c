"""The kinds of `[score]` that ask more of a judge than one grade."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import fsum
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from equipoise.measure import Measure
from equipoise.rulebooks import Rulebook
from equipoise.scorers import NO_ANSWER, Data, Judge, Scored
from equipoise.template_files import TemplateText
from equipoise.units import Prompt, Record
from equipoise.validation import Strict

ORDERS = ("shown first", "shown second")
"""Where a pairwise judge is shown an arm's reply. The baseline's has the other place."""
MOST_LISTED_GRADES = 11


def _asking_for(text: str, properties: dict[str, Any], structured: bool) -> Prompt:
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    return replace(Prompt.of(text), schema=schema if structured else None)


class Criterion(Strict):
    question: str
    range: tuple[float, float] | None = None
    """By default the rubric's. From 0 to 1, the judge is asked for true or false."""
    better: Literal["higher", "lower"] | None = None


class Rubric(Judge):
    """Several criteria in one call, each a measure. Its own score is their mean, on its own range."""

    kind: Literal["rubric"] = "rubric"  # type: ignore[assignment]
    criteria: Annotated[
        dict[
            str, Annotated[Criterion, BeforeValidator(lambda one: {"question": one} if isinstance(one, str) else one)]
        ],
        Field(min_length=1),
    ]
    """For each measure's name, a question, or a table with `question`, `range` and `better`."""
    structured: bool = True
    """Whether the request carries a JSON schema. Turn it off for a seat that has no structured output."""

    @model_validator(mode="after")
    def _ranges(self) -> Self:
        for name, criterion in self.criteria.items():
            if criterion.range and criterion.range[0] >= criterion.range[1]:
                raise ValueError(f"criteria.{name}.range must be [lowest, highest]")
        return self

    def measures(self, name: str) -> Sequence[Measure]:
        return [*super().measures(name), *(measure for measure, _ in self._criteria())]

    def _criteria(self) -> list[tuple[Measure, tuple[float, float]]]:
        """By name, since the order of a table's keys is no part of a design."""
        return [
            (Measure(name, ends := one.range or self.range, one.better or self.better, self.on_failure), ends)
            for name, one in sorted(self.criteria.items())
        ]

    def asking(self, text: str) -> Prompt:
        lines, properties = ["Reply with one JSON object that has these keys:"], {}
        for measure, (low, high) in self._criteria():
            scale, properties[measure.name] = _scale(low, high)
            lines.append(f'- "{measure.name}" ({scale}): {self.criteria[measure.name].question}')
        return _asking_for(f"{text.rstrip()}\n\n" + "\n".join(lines), properties, self.structured)

    def read(self, text: str, data: Data, rules: Rulebook) -> Record:
        given, grades, shares = _named_texts(text, rules), {}, []
        for measure, (low, high) in self._criteria():
            if (grade := rules.read_grade(given.get(_key(measure.name), ""), low, high)) is None:
                return Record(text, failure=f"{NO_ANSWER} for {measure.name}")
            grades[measure.name] = float(grade.value)
            share = (float(grade.value) - low) / (high - low)
            shares.append(share if measure.better == self.better else 1 - share)
        low, high = self.range
        return Record(text, min(low + (high - low) * fsum(shares) / len(shares), high), grades)


def _scale(low: float, high: float) -> tuple[str, dict[str, Any]]:
    """A range in words, and as a schema. Not every provider takes a minimum and a maximum, and all take a list."""
    if (low, high) == (0, 1):
        return "true or false", {"type": "boolean"}
    if low % 1 == high % 1 == 0 and high - low < MOST_LISTED_GRADES:
        grades = list(range(int(low), int(high) + 1))
        return f"a whole number from {low:g} to {high:g}", {"type": "integer", "enum": grades}
    return f"a number from {low:g} to {high:g}", {"type": "number"}


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _named_texts(text: str, rules: Rulebook) -> dict[str, str]:
    """The fields of a reply in JSON, or else its lines of the form "name: value"."""
    with suppress(ValueError):
        found = rules.read_json(text)
        if isinstance(found, dict):
            return {_key(name): one if isinstance(one, str) else json.dumps(one) for name, one in found.items()}
    lines = (line.partition(":") for line in text.splitlines())
    return {_key(re.sub(r"^\W*\d+[.)]", "", name)): value.lstrip("* ") for name, colon, value in lines if colon}


class Pairwise(Judge):
    """Compares each arm's reply with the baseline's, in both orders. A win scores 1, a tie 0.5 and a loss 0."""

    sees = ("first", "second")
    kind: Literal["pairwise"] = "pairwise"  # type: ignore[assignment]
    prompt: TemplateText
    """A template that sees the replies as `first` and `second`, and the item's fields."""
    against: str | None = None
    """The baseline arm. By default, the control of the contrasts on this measure."""
    verdicts: tuple[str, str, str] = ("A", "B", "tie")
    """What the judge says for the first reply, for the second, and for neither."""
    structured: bool = True
    """Whether the verdict is asked for as JSON. Without that, the prompt goes as it is written."""

    @model_validator(mode="after")
    def _fixed_scale(self) -> Self:
        if (self.range, self.better, self.on_failure) != ((0, 1), "higher", "worst"):
            raise ValueError(
                'a win is 1, and a loss or a model failure 0, so take out "range", "better" and "on_failure"'
            )
        if len({one.strip().casefold() for one in self.verdicts} - {""}) < 3:
            raise ValueError('"verdicts" must be three different words, such as ["A", "B", "tie"]')
        return self

    def asking(self, text: str) -> Prompt:
        if not self.structured:
            return Prompt.of(text)
        first, second, tie = (json.dumps(one, ensure_ascii=False) for one in self.verdicts)
        meanings = f"{first} for the first reply, {second} for the second, or {tie} for neither"
        ask = f'Reply with one JSON object whose "answer" is {meanings}.'
        return _asking_for(f"{text.rstrip()}\n\n{ask}", {"answer": {"type": "string", "enum": [*self.verdicts]}}, True)

    def score(self, text: str, data: Data, rules: Rulebook) -> Scored:
        if (verdict := rules.read_choice(text, self.verdicts)) is None:
            return None
        for_first = (1, 0, 0.5)[self.verdicts.index(verdict.value)]
        return for_first if data["order"] == ORDERS[0] else 1 - for_first, verdict.value, verdict.marked
