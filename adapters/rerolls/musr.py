"""Reads MuSR: the authors' nested JSON, their flat table, or flat rows whose `answer` is an index."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from equipoise.design.study import Study, abridge
from equipoise.errors import InputError
from equipoise.io.tables import Fields
from equipoise.units.rows import Item


def read_musr(study: Study) -> list[Item]:
    """Return an item for each question, with `narrative`, `question`, `choices` and the right choice as `answer`."""
    rows, source = study.read_items(), study.spec.items
    assert source is not None
    items: list[Item] = []
    faults = []
    for at, row in enumerate(rows):
        name = row.id if source.id or row.fields.get("id") is not None else f"musr-{at}"
        try:
            questions = [_flat(fields) for fields in _questions(row.fields)]
        except ValueError as error:
            faults.append(f'{source.name}, item "{name}": {error}')
            continue
        for number, fields in enumerate(questions, 1):
            id = name if len(questions) == 1 else f"{name}.{number}"
            twin = items[-1].cluster if items and _related(items[-1].fields, fields) else id
            items.append(Item(id, row.cluster if source.cluster else twin, fields))
    if faults:
        raise InputError(*abridge(faults))
    return items


def _related(question: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Return whether two questions share their story or their suspects, and so belong in one cluster."""
    # MuSR tells each mystery twice in a row, with the same suspects and the other one guilty.
    return question["narrative"] == other["narrative"] or set(question["choices"]) == set(other["choices"])


def _questions(row: Mapping[str, Any]) -> Iterator[Fields]:
    """Yield each question of a MuSR row as a row of its own."""
    questions = row.get("questions")
    if questions is None:
        yield Fields(row)
        return
    if not (isinstance(questions, list) and questions and all(isinstance(entry, dict) for entry in questions)):
        raise ValueError('"questions" must list objects, each with "question", "choices" and "answer".')
    rest = {key: value for key, value in row.items() if key not in ("context", "questions")}
    for question in questions:
        # The reasoning trees beside these keys spell out the answer, so no template gets them.
        asked = {key: question.get(key) for key in ("question", "choices", "answer")}
        yield Fields(rest | asked | {"narrative": row.get("context")})


def _flat(row: Fields) -> Fields:
    """Return a question with its choices as a list and its answer as text, and raise ValueError for a bad one."""
    for key, names in (("narrative", '"narrative" or "context"'), ("question", '"question"')):
        if not (isinstance(row.get(key), str) and row[key].strip()):
            raise ValueError(f'there is no text in {names}. Fill it in, or set rerolls.format = "table".')
    choices = _choices(row.get("choices"))
    index = str(row.get("answer_index", row.get("answer")))
    if index not in map(str, range(len(choices))):
        raise ValueError(f'"answer" must be the place of the right choice, from 0 to {len(choices) - 1}.')
    return Fields(row | {"choices": choices, "answer": choices[int(index)]})


def _choices(value: Any) -> list[str]:
    """Return a question's choices as a list, and raise ValueError unless it has two or more."""
    if isinstance(value, str):  # The authors' table spells the list as Python does.
        try:
            value = ast.literal_eval(value)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = None
    if not (
        isinstance(value, list)
        and len(value) > 1
        and all(isinstance(choice, str) and choice.strip() for choice in value)
    ):
        raise ValueError('"choices" must list two or more texts, such as ["Ana", "Harry"].')
    return [choice.strip() for choice in value]
