"""The scorer for a reply in JSON."""

import json
from typing import Any, Literal

from equipoise.io.cells import parse_nested
from equipoise.io.differences import value_at
from equipoise.scoring.reading.fields import read_json
from equipoise.scoring.reading.matching import equals_any
from equipoise.scoring.reading.numerals import as_number
from equipoise.scoring.scorers.base import Data, Scored, Scorer
from equipoise.units.rows import Item


class JsonField(Scorer):
    """Scores 1 if the reply's JSON, or one field of it, equals the target."""

    kind: Literal["json"] = "json"
    field: str | None = None
    """The dotted path of the answer."""

    def data(self, item: Item) -> dict[str, Any]:
        return {"target": item.fields.get(self.target or "")}

    def score(self, text: str, data: Data) -> Scored:
        try:
            answer = read_json(text)
            answer = value_at(answer, self.field) if self.field else answer
        except (ValueError, LookupError, TypeError):
            return None
        return _equal_json(answer, data["target"]), json.dumps(answer)[:200]


def _equal_json(answer: Any, target: Any) -> bool:
    """Return whether a JSON answer equals its target, which may be a table's text."""
    if isinstance(answer, dict | list):
        return bool(answer == (parse_nested(target) if isinstance(target, str) else target))
    # A table's cells are text, so 7 matches "7.0", and true matches "TRUE".
    spelled, wanted = (value if isinstance(value, str) else json.dumps(value) for value in (answer, target))
    number = None if isinstance(answer, str) else as_number(spelled)
    return equals_any(spelled, [wanted]) or (number is not None and number == as_number(wanted))
