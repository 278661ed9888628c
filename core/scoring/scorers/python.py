"""The scorer that calls the user's own function."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from equipoise.errors import describe
from equipoise.io.event_loop import call_outside_event_loop
from equipoise.scoring.options import as_shown
from equipoise.scoring.scorers.base import NO_ANSWER, SCORER_FAILED, Scorer
from equipoise.scoring.user_function import takes_episode
from equipoise.units.messages import Prompt, Reply, Transcript
from equipoise.units.rows import Record, Unit

if TYPE_CHECKING:
    from equipoise.design.study import Study


class Python(Scorer):
    """Scores what the user's function returns. A reply that makes it raise is a model failure."""

    needs = None
    graded = True
    reads_tool_names = True
    kind: Literal["python"] = "python"
    function: str
    """Your function, as "file.py:name". It gets the reply's text, the item's fields and optionally the episode."""

    @property
    def user_function(self) -> str:
        return self.function

    def reader(self, study: "Study") -> Callable[[Unit, Reply], Record]:
        function = study.materials.code(self.function)
        wants_episode = takes_episode(function)

        def read(unit: Unit, reply: Reply) -> Record:
            text, item = reply.content, as_shown(study.items[unit.item], unit.data)
            episode = [reply.episode or Transcript(Prompt([]).after(reply).messages)] if wants_episode else []
            try:
                value = call_outside_event_loop(function, text, item.fields, *episode)
            except (Exception, SystemExit) as error:  # To leave such replies out would reward the arm that gives them.
                return Record(
                    text, failure=f"{SCORER_FAILED}: {self.function} raised {describe(error)}", cause="scorer_failed"
                )
            value = None if value is None else float(value)
            if value is None or math.isnan(value):
                return Record(text, failure=NO_ANSWER)
            if math.isinf(value):
                raise ValueError(f"{self.function} gave {value}")
            return Record(text, value)

        return read
