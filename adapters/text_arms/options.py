"""The `[text_arms]` table: one passage, or several under `passages`."""

import operator
from typing import Annotated

from pydantic import Field

from equipoise.design.adapter import Adapter
from equipoise.io.template_files import TemplateText
from equipoise.io.validation import Strict, is_unset
from equipoise.spec.values import Name
from equipoise.tasks.render.text_arms import Letter, Locus, Seam, Words

CEILING = 0.9
ONLY_PASSAGE = "passage"
"""The item's id in a study of one passage."""
USER = """\
Read this passage. {{ count }} expressions in it stand in square brackets, each followed by its number.

{{ passage }}

Whom does each numbered expression refer to? Choose from this list. A letter may be used often, or never.

{{ roster }}

Reply with {{ count }} lines and nothing else. On each, give the number, a colon and one letter."""


class MatchedArms(Strict):
    """A group of arms that must add about as many words to the passage."""

    arms: Annotated[list[str], Field(min_length=2)]
    """The arms of the group."""
    within_words: Annotated[int, Field(ge=0)] = 0
    """The most by which the arms may differ in the number of words that they add."""


class PassageKeys(Strict):
    """The keys that describe one passage."""

    passage: str | None = Field(default=None, exclude_if=is_unset)
    """The text file of the passage. Each arm's keys name seams, and its values replace them."""
    files: dict[str, str] = Field(default={}, exclude_if=operator.not_)
    """The finished text file of each arm that has one. It is sent as it is, and may carry its own markers."""
    seams: dict[str, Seam] = Field(default={})
    """The places where the arms' texts may differ, each under its name."""
    edits: dict[str, dict[str, str]] = Field(default={}, exclude_if=operator.not_)
    """For each arm, the edits that belong to this passage alone."""
    loci: Annotated[list[Locus], Field(max_length=999)] = Field(default=[])
    """The marked expressions. They are numbered from 1, as they are listed."""
    roster: dict[Letter, Words] = Field(default={})
    """The persons to choose from, each under a capital letter."""
    predicted_locus: Annotated[int, Field(ge=1)] | None = Field(default=None, exclude_if=is_unset)
    """The number of the locus at which the primary contrast is expected to have its largest gap."""

    @property
    def targeted(self) -> int:
        """The number of targeted loci."""
        return sum(locus.kind == "targeted" for locus in self.loci)


class Options(PassageKeys, Adapter):
    """The study file's `[text_arms]`."""

    passages: dict[Name, PassageKeys] = Field(default={}, exclude_if=operator.not_)
    """Several passages, each of which is an item and a cluster. One that has no roster takes the shared one."""
    reading: TemplateText | None = Field(default=None, exclude_if=is_unset)
    """A first turn, before the questions: a template over `passage`, which has no markers there."""
    user: TemplateText = USER
    """The message with the questions: a template over `passage`, `questions`, `roster` and `count`."""
    banned_from_instructions: list[Words] = Field(default=[])
    """Words that the messages may hold only within the passage."""
    matched_arms: list[MatchedArms] = Field(default=[])
    """Groups of arms that must add about as many words to the passage."""
    good_control_accuracy: Annotated[float, Field(ge=0, le=1)] = 0.75
    """The share of control loci that a call needs right to enter the sensitivity analysis."""
    near_ceiling: Annotated[float, Field(gt=0, le=1)] = Field(
        default=CEILING, exclude_if=lambda share: share == CEILING
    )
    """If the bare arm gets this share of the targeted loci right, the finding is that no loss can be detected."""

    @property
    def by_item(self) -> dict[str, PassageKeys]:
        """Each passage's keys, by its item's id."""
        named = sorted(self.passages.items())
        return {name: keys.model_copy(update={"roster": keys.roster or self.roster}) for name, keys in named} or {
            ONLY_PASSAGE: self
        }

    @property
    def scores_shares(self) -> bool:
        """Whether the score is the share of targeted loci right, as the passages have unequal numbers of them."""
        return len({keys.targeted for keys in self.by_item.values()}) > 1
