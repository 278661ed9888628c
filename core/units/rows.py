"""Items, the units that are planned for them, and what became of each unit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from equipoise.io.files import canonical, sha256
from equipoise.units.messages import Prompt, Transcript, nothing

ANSWERED_CAUSES = ("ok", "unreadable", "cut_off", "refusal", "application_failed", "scorer_failed", "max_steps")
"""The causes of an attempt whose reply is the model's own: an answer, or a model failure."""
NEVER_SERVABLE = ("too_long", "moderated", "no_row")
"""The causes of a dead attempt that a retry could not cure."""


class Outcome(StrEnum):
    """What became of a unit."""

    SCORED = "scored"
    """The reply was read and scored."""
    FAILED = "failed"
    """The model refused, was cut off, or gave nothing readable."""
    DROPPED = "dropped"
    """Every attempt died, so there is no reply."""
    SKIPPED = "skipped"
    """The unit was not sent."""
    HARNESS_ERROR = "harness_error"
    """The reply is stored, but could not be scored."""
    PENDING = "pending"
    """The unit has no outcome yet."""


class Cause(StrEnum):
    """Why a unit has no score of its own, where that is not the cause of its last attempt."""

    GIVEN_UP = "given_up"
    STOPPED_EARLY = "stopped_early"
    NO_INPUT = "no_input"
    """An earlier stage left the unit nothing to work on."""
    HARNESS_ERROR = "harness_error"
    FAILED_EARLIER = "failed_earlier"
    """Release 0.2.0 stored this for a conversation's last turn, when the model had failed an earlier one."""


SKIP_REASONS = {
    Cause.GIVEN_UP: "its seat was given up when the ceiling neared",
    Cause.STOPPED_EARLY: "not sent: a look had stopped it",
}


@dataclass(frozen=True, slots=True)
class Item:
    """One thing asked about. Items of one cluster are not independent of each other."""

    id: str
    """The item's id, which is unique in the study."""
    cluster: str
    """The name of the item's group of related items."""
    fields: Mapping[str, Any] = field(default_factory=nothing)
    """The item's columns, by name."""


@dataclass(frozen=True, slots=True)
class Unit:
    """One item in one arm, on one seat and draw. It runs as an episode of calls, or as a check in code."""

    item: str
    """The item's id."""
    arm: str
    """The arm's name."""
    seat: str = ""
    """The seat that the unit is sent to."""
    draw: int = 1
    """The draw's number, counted from 1."""
    variant: str = ""
    """The form of the request within its arm, such as an order of options."""
    prompt: Prompt | None = None
    """What the unit's first call asks."""
    params: Mapping[str, Any] = field(default_factory=nothing)
    """Request parameters that override the seat's and the arm's."""
    data: Mapping[str, Any] = field(default_factory=nothing)
    """JSON that is stored with the unit. The stage's `read` gets this, and not the prompt."""
    skip: str | None = None
    """Why the unit is not to be sent, when an earlier stage left it nothing to work on."""
    stratum: str | None = None
    """The seat that the unit counts under, where that is not the seat that it is sent to."""


def unit_id(stage: str, item: str, arm: str, variant: str, stratum: str, draw: int) -> str:
    """Return a unit's id, which follows from its place in the design and never from its text."""
    return sha256(canonical([stage, item, arm, variant, stratum, draw]))[:20]


@dataclass(frozen=True, slots=True)
class Record:
    """A stage's reading of one reply."""

    text: str = ""
    """The text that the report shows and that later stages read."""
    score: float | None = None
    """The unit's score."""
    fields: Mapping[str, Any] = field(default_factory=nothing)
    """JSON for later stages and the adapter's figures. A contrast can test a numeric field."""
    failure: str | None = None
    """Why the reply has no readable answer: a model failure."""
    applied: Mapping[str, Any] | None = None
    """The settings that a stage in code really used, taken at the point of use."""
    cause: str | None = None
    """The code of its `failure`, where that is not an unreadable answer."""


@dataclass(frozen=True, slots=True)
class Row:
    """A unit and what became of it."""

    unit: str
    """The unit's id."""
    stage: str
    """The stage's name."""
    item: str
    """The item's id."""
    cluster: str
    """The item's cluster."""
    arm: str
    """The arm's name."""
    variant: str
    """The form of the request within its arm, or an empty string."""
    seat: str
    """The seat that the unit was sent to."""
    stratum: str
    """The seat that the unit counts under."""
    draw: int
    """The draw's number, counted from 1."""
    position: int
    """Its place in the stage's order of dispatch."""
    outcome: Outcome
    """What became of the unit."""
    score: float | None = None
    """The unit's score, if it has one."""
    text: str = ""
    """The text of the unit's record."""
    fields: Mapping[str, Any] = field(default_factory=nothing)
    """The fields of the unit's record."""
    data: Mapping[str, Any] = field(default_factory=nothing)
    """The JSON that the stage stored with the unit."""
    reason: str | None = None
    """Why the unit failed or was skipped, in words."""
    route: str | None = None
    """The upstream provider that answered, if the reply names one."""
    cost_usd: float | None = None
    """The cost of all of the unit's calls, in US dollars. None if it is not known."""
    latency_s: float | None = None
    """The seconds that the unit's calls took together. None if it is not known."""
    output_tokens: int | None = None
    """The output tokens of all of the unit's calls. None if it is not known."""
    cause: str | None = None
    """The code of its failure, or of why it was skipped. `reason` says the same in words."""
    cut_off: bool = False
    """Whether the output cap cut off one of its replies."""
    earlier_scores: Sequence[float | None] = ()
    """In a conversation, the score of each reply before the last."""
    transcript: Callable[[], Transcript] | None = field(default=None, compare=False)
    """For an episode of several calls: loads its transcript from the ledger."""

    @property
    def block(self) -> tuple[str, str, str, int]:
        """The key that this unit shares with the units that differ from it in arm alone."""
        return self.item, self.variant, self.stratum, self.draw

    @property
    def usable(self) -> bool:
        """Whether the unit was scored."""
        return self.outcome is Outcome.SCORED


Rows = Mapping[str, Sequence[Row]]
"""The rows of each stage, by the stage's name, in the order of dispatch."""
