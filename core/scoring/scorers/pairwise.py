"""The scorer in which a judge chooses between two arms' replies."""

import json
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import model_validator

from equipoise.io.template_files import TemplateText
from equipoise.scoring.judges import ORDERS, json_request
from equipoise.scoring.reading.verdicts import read_preference
from equipoise.scoring.scorers.base import Data, Scored
from equipoise.scoring.scorers.judge import Judge
from equipoise.units.messages import Prompt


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
    def _check_scale(self) -> Self:
        if (self.range, self.better, self.on_failure) != ((0, 1), "higher", "worst"):
            raise ValueError(
                'a win is 1, and a loss or a model failure 0, so take out "range", "better" and "on_failure"'
            )
        if len({verdict.strip().casefold() for verdict in self.verdicts} - {""}) < 3:
            raise ValueError('"verdicts" must be three different words, such as ["A", "B", "tie"]')
        return self

    @property
    def form_to_ask_for(self) -> str | None:
        return None if self.structured else f"Verdict: {self.verdicts[0]}"

    def baselines(self, controls: Iterable[str]) -> set[str]:
        return {self.against} if self.against else set(controls)

    def request(self, text: str) -> Prompt:
        if not self.structured:
            return Prompt.of(text)
        first, second, tie = (json.dumps(verdict, ensure_ascii=False) for verdict in self.verdicts)
        meanings = f"{first} for the first reply, {second} for the second, or {tie} for neither"
        ask = f'Reply with one JSON object whose "answer" is {meanings}.'
        return json_request(text, ask, {"answer": {"type": "string", "enum": [*self.verdicts]}}, structured=True)

    def score(self, text: str, data: Data) -> Scored:
        verdict = read_preference(text, self.verdicts)
        if verdict is None:
            return None
        for_first = (1, 0, 0.5)[self.verdicts.index(verdict)]
        return for_first if data["order"] == ORDERS[0] else 1 - for_first, verdict, True
