"""A unit's calls and their attempts, as dispatch holds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from equipoise.units.episode import Purpose
from equipoise.units.messages import NOTHING
from equipoise.units.rows import NEVER_SERVABLE, Outcome, Unit

MOST_ATTEMPTS = 2
MOST_EXCUSED = 2
"""How many retries of a call an outage can excuse. A prompt that brings its server down must not go for ever."""
SourceName = Literal["live", "batch", "reused", "file"]


class Attempt(NamedTuple):
    """One sending of a call, with the money that it reserves. It is committed before its request leaves."""

    call: str
    number: int
    """Counts every sending, the throttled ones too."""
    attempt: int
    """1, or 2 for the retry of a dead call."""
    request: str
    reserved: int | None
    source: SourceName = "live"


class ReplyRow(NamedTuple):
    """The result of an attempt: the provider's reply, or the reason why none came."""

    attempt: Attempt
    cause: str
    counts: bool
    """Whether it uses up one of the call's two attempts."""
    dead: bool
    charged: int | None
    http_status: int | None = None
    body: bytes = b""
    detail: Mapping[str, Any] = NOTHING

    @property
    def excused(self) -> bool:
        """Whether the call died through no fault of its own. It is billed as a dead call, and uses up no attempt."""
        return self.dead and not self.counts

    @property
    def cost(self) -> int | None:
        """Picodollars that the reply is known to have cost, or would cost now if it was reused."""
        if "reused" in self.detail:
            worth: int | None = self.detail["reused"]["worth"]
            return worth
        # With no usage, the charge stands at the reservation, which is not a cost.
        known = "usage" in self.detail or "billed" in self.detail or self.charged != self.attempt.reserved
        return self.charged if known else None


@dataclass(slots=True, eq=False)
class Call:
    """One request within an episode, and how far its attempts have come."""

    id: str
    unit: str
    """The unit that pays for it. A probe has none."""
    step: int
    purpose: Purpose
    seat: str
    request: str
    """The digest of `body`."""
    prompt_bound: int
    output_cap: int | None
    body: bytes = b""
    arm: str = ""
    is_recorded: bool = False
    sendings: int = 0
    attempts: int = 0
    excused: int = 0
    last: ReplyRow | None = None
    """The result of its last attempt that counts."""
    api: str | None = None
    """For a call from an application: the API that it speaks, if that is not its seat's."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """For a call from an application: those of its headers that go on to the provider."""

    @property
    def is_answered(self) -> bool:
        return self.last is not None and not self.last.dead

    @property
    def is_dropped(self) -> bool:
        """Whether the call died, and gets no further attempt."""
        if self.last is None or not self.last.dead:
            return False
        return self.attempts >= MOST_ATTEMPTS or self.is_unservable

    @property
    def is_unservable(self) -> bool:
        """Whether the call died because of what it asks, so that a retry could not help."""
        cause = self.last and self.last.cause
        return cause in NEVER_SERVABLE or (cause, self.purpose) == ("bad_request", "inner")

    @property
    def is_owed(self) -> bool:
        return not (self.is_answered or self.is_dropped)

    def next_attempt(self, reserved: int | None, source: SourceName = "live") -> Attempt:
        return Attempt(self.id, self.sendings + 1, self.attempts + 1, self.request, reserved, source)

    def note(self, row: ReplyRow) -> None:
        """Take the result of an attempt into account. A corrected result replaces the one with its number."""
        self.sendings = max(self.sendings, row.attempt.number)
        self.excused += row.excused
        if row.counts:
            # Without its body, since a long episode keeps every call until it has ended.
            self.attempts, self.last = row.attempt.attempt, row._replace(body=b"")


class CallOfUnit(NamedTuple):
    """A call's place in one unit's episode. Several units refer to a shared call."""

    unit: str
    step: int
    call: Call


@dataclass(slots=True)
class OwedUnit:
    """A unit with no outcome yet."""

    id: str
    unit: Unit
    block: int
    opening: Call
    """The request that was frozen for it."""
    steps: list[CallOfUnit] = field(default_factory=list)
    """The calls that its episode has asked for so far, in order."""
    calls_of_slice: dict[str, Call] = field(default_factory=dict)
    """By id, the calls of the units beside it, among which it finds those that it shares."""

    @property
    def next_call(self) -> Call | None:
        """The call that the unit's episode waits for, as far as the ledger tells. A program asks for its own anew."""
        calls = (step.call for step in reversed(self.steps))
        return next((call for call in calls if call.is_owed and call.purpose != "inner"), None)


class UnitEnd(NamedTuple):
    """A unit's outcome, as it is stored."""

    unit: str
    outcome: Outcome
    cause: str | None = None
    score: float | None = None
    record: Mapping[str, Any] = NOTHING
    sendings: int = 0
    """Of all of the calls that it paid for."""
    cost: int | None = None
    latency_s: float | None = None
    output_tokens: int | None = None
