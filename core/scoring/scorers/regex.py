"""The scorer that finds the answer with the user's regular expression."""

import re
from typing import Literal

from equipoise.io.validation import Pattern
from equipoise.scoring.reading.matching import equals_any
from equipoise.scoring.scorers.base import Data, Scored, Scorer


class Regex(Scorer):
    """Scores 1 if the pattern's last match equals the target or, with no target, if the pattern matches at all."""

    needs = None
    kind: Literal["regex"] = "regex"
    pattern: Pattern
    """A regular expression. Its first group, or else its whole match, is the answer."""

    @property
    def user_pattern(self) -> str:
        return self.pattern

    def score(self, text: str, data: Data) -> Scored:
        if not data.get("targets"):
            return re.search(self.pattern, text) is not None, None
        matches = list(re.finditer(self.pattern, text))
        if not matches:
            return None
        answer = matches[-1][1 if matches[-1].re.groups else 0] or ""
        return equals_any(answer, data["targets"]), answer
