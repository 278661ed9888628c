"""The values that pass between adapters, dispatch and analysis."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from types import MappingProxyType
from typing import Any, Literal

from equipoise.files import canonical, sha256

NOTHING: Mapping[str, Any] = MappingProxyType({})
GIVEN_UP = "its seat was given up when the ceiling neared"
"""The reason that such a seat's skipped units record."""
ANSWERED_CAUSES = ("ok", "unreadable", "cut_off", "refusal", "application_failed")
"""The causes of an attempt whose reply is the model's own: an answer, or a model failure."""
FAILED_EARLIER = "in an earlier turn"
"""Ends the reason for skipping a unit whose conversation the model had already failed. It is a model failure."""


def _nothing() -> Mapping[str, Any]:
    return NOTHING


class Outcome(StrEnum):
    """What became of a unit."""

    SCORED = "scored"
    FAILED = "failed"
    DROPPED = "dropped"
    SKIPPED = "skipped"
    HARNESS_ERROR = "harness_error"
    PENDING = "pending"


@dataclass(frozen=True, slots=True)
class Item:
    """One thing asked about. Items of one cluster are not independent of each other."""

    id: str
    cluster: str
    fields: Mapping[str, Any] = field(default_factory=_nothing)


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Prompt:
    """What a call asks, in no provider's format."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    require_tool: str | None = None
    schema: Mapping[str, Any] | None = None
    """A JSON schema that the reply must follow."""

    @classmethod
    def of(cls, user: str, system: str | None = None) -> "Prompt":
        return cls([*([Message("system", system)] if system else []), Message("user", user)])


@dataclass(frozen=True, slots=True)
class Unit:
    """One planned call, or one check done in code."""

    item: str
    arm: str
    seat: str = ""
    draw: int = 1
    variant: str = ""
    prompt: Prompt | None = None
    params: Mapping[str, Any] = field(default_factory=_nothing)
    """Laid over the seat's and the arm's parameters."""
    data: Mapping[str, Any] = field(default_factory=_nothing)
    """JSON that is stored with the unit. The stage's `read` gets this, and not the prompt."""
    skip: str | None = None
    """Why the unit is not to be sent, when an earlier stage left it nothing to work on."""
    stratum: str | None = None
    """The seat that the unit counts under, where that is not the seat that it is sent to."""


def unit_id(stage: str, item: str, arm: str, variant: str, stratum: str, draw: int) -> str:
    """From the unit's place in the design, never from its text."""
    return sha256(canonical([stage, item, arm, variant, stratum, draw]))[:20]


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] | None
    """None when the model's arguments were not a JSON object."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model said. `text` never holds its hidden reasoning."""

    text: str
    tool_calls: Sequence[ToolCall] = ()
    cut_off: bool = False
    refused: bool = False
    malformed: bool = False
    """The provider rejected what the model wrote, such as a broken tool call."""
    failure: str | None = None
    """How an application failed."""
    fields: Mapping[str, Any] = field(default_factory=_nothing)
    """What an application gave beside its text."""
    logprobs: Sequence[Mapping[str, Any]] = ()
    """For each token, as the provider gave them: `token`, `logprob`, and the same of each of its `top_logprobs`."""

    @property
    def content(self) -> str:
        """What is scored: the arguments of the first tool call as JSON, or else the text."""
        if not self.tool_calls:
            return self.text
        arguments = self.tool_calls[0].arguments
        return "" if arguments is None else json.dumps(arguments, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Record:
    """A stage's reading of one reply."""

    text: str = ""
    score: float | None = None
    fields: Mapping[str, Any] = field(default_factory=_nothing)
    """JSON for later stages and the adapter's figures. A contrast can test a numeric field."""
    failure: str | None = None
    """Why the reply has no readable answer: a model failure."""
    applied: Mapping[str, Any] | None = None
    """The settings that a stage in code really used, taken at the point of use."""


@dataclass(frozen=True, slots=True)
class Row:
    """A unit and what became of it."""

    unit: str
    stage: str
    item: str
    cluster: str
    arm: str
    variant: str
    seat: str
    stratum: str
    draw: int
    position: int
    """Its place in the stage's order of dispatch."""
    outcome: Outcome
    score: float | None = None
    text: str = ""
    fields: Mapping[str, Any] = field(default_factory=_nothing)
    data: Mapping[str, Any] = field(default_factory=_nothing)
    reason: str | None = None
    route: str | None = None
    cost_usd: float | None = None
    """Of the call that gave the reply, as the next two are. None where it is not known."""
    latency_s: float | None = None
    output_tokens: int | None = None

    @property
    def block(self) -> tuple[str, str, str, int]:
        return self.item, self.variant, self.stratum, self.draw

    @property
    def usable(self) -> bool:
        return self.outcome is Outcome.SCORED


Rows = Mapping[str, Sequence[Row]]
"""The rows of each stage, by the stage's name, in the order of dispatch."""
