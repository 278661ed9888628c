"""The scorer for a reply that must hold its target."""

from typing import Literal

from equipoise.scoring.reading.matching import contains_words
from equipoise.scoring.scorers.base import Data, Scored, Scorer


class Contains(Scorer):
    """Scores 1 if the reply holds the target as whole words, whatever it says about them."""

    kind: Literal["contains"] = "contains"

    def score(self, text: str, data: Data) -> Scored:
        return any(contains_words(text, target) for target in data["targets"]), None
