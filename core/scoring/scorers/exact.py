"""The scorer for a reply that must equal its target."""

from typing import Literal

from equipoise.io.cells import parse_nested
from equipoise.scoring.reading.marks import read_text
from equipoise.scoring.reading.matching import equals_any
from equipoise.scoring.scorers.base import Data, Scored, Scorer


class Exact(Scorer):
    """Scores 1 if the whole reply, or the answer that it marks, equals the target in plain form."""

    kind: Literal["exact"] = "exact"

    def score(self, text: str, data: Data) -> Scored:
        return _matches(text, data["targets"]) or _matches(read_text(text).value, data["targets"]), None


def _matches(answer: str, targets: list[str]) -> bool:
    # A reply may also give a listed target whole, as when the task was to write that list.
    return equals_any(answer, targets) or _listed(answer) == targets


def _listed(answer: str) -> list[str] | None:
    """Return the entries of an answer that is written as a list, or None."""
    entries = parse_nested(answer)
    return list(map(str, entries)) if isinstance(entries, list) else None
