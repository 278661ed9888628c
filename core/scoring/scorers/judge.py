"""The scorer whose score is the grade that a judge gives."""

from collections.abc import Iterable
from typing import ClassVar, Literal, Self

from equipoise.io.template_files import TemplateText
from equipoise.scoring.reading.grades import read_judge_grade
from equipoise.scoring.scorers.base import Data, Scored, Scorer
from equipoise.units.messages import Prompt


class Judge(Scorer):
    """Asks a model to grade each reply. A grade is read from the judge's reply, and is never guessed."""

    needs = "seat"
    graded = True
    reads_tool_names = True
    sees: ClassVar[tuple[str, ...]] = ("reply",)
    """The names under which the template gets the replies to grade."""
    kind: Literal["judge"] = "judge"
    prompt: TemplateText
    """A template that sees `reply` and the item's fields, and never the arm."""

    @property
    def as_judge(self) -> Self:
        return self

    @property
    def form_to_ask_for(self) -> str | None:
        """The line that the user's prompt should ask the judge for. None if the request asks for a form itself."""
        return "Grade: N"

    def baselines(self, controls: Iterable[str]) -> set[str] | None:
        """Return the arms that replies may be compared with, given the contrasts' controls. None for no comparison."""
        return None

    def request(self, text: str) -> Prompt:
        """Return the judge's request, given the filled template."""
        return Prompt.of(text)

    def score(self, text: str, data: Data) -> Scored:
        grade = read_judge_grade(text, *self.range)
        return None if grade is None else (float(grade), None, True)
