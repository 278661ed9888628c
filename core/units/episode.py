"""An episode takes a unit from its first prompt to its last reply.

It is a generator that does no I/O: it yields what it needs, and is sent the answer. So a list of replies can test it,
and a run resumes it by sending the stored replies again.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from equipoise.units.messages import Message, Prompt, ToolCall
from equipoise.units.rows import Unit

Purpose = Literal["turn", "user", "inner", "judge", "probe"]
"""Why a call is made: the tested model's turn, a simulated user's, an application's own call, a grade, or a probe."""


@dataclass(frozen=True, slots=True)
class Ask:
    """A call that an episode needs. To yield a bare `Prompt` is to ask the unit's own seat for its next turn."""

    prompt: Prompt | None
    """None sends the request that was frozen for the unit."""
    shared: bool = False
    """Whether the arms of a block that make this same request share one reply, and pay for it once."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """Laid over the seat's and the arm's parameters."""
    user_seat: str | None = None
    """The seat of a simulated user, to ask in place of the unit's own. The arm's parameters do not apply to it."""


@dataclass(frozen=True, slots=True)
class Ending:
    """What an episode returns."""

    messages: Sequence[Message] = ()
    """All that was said. By default, the last turn's prompt and its reply."""
    out_of_steps: bool = False


class ToolResult(NamedTuple):
    """What an episode is sent when it yields a `ToolCall`."""

    text: str
    is_error: bool = False


Episode = Generator[Prompt | Ask | ToolCall, Any, Ending]


class EpisodeFault(Exception):
    """An episode cannot go on, through no fault of the model under test. Its unit is a harness error."""


class Toolbox(Protocol):
    """The tools of one episode."""

    async def use(self, call: ToolCall) -> ToolResult:
        """Run a tool call, and return its result."""

    async def state(self) -> Any:
        """Return the tools' state, for the scorer."""

    async def close(self) -> None: ...


class Toolboxes(Protocol):
    """Gives each of a stage's episodes fresh tools."""

    def open(self, unit: Unit) -> Toolbox: ...

    def close(self) -> None: ...


def single_call() -> Episode:
    """Send the unit's frozen request, and end with its reply."""
    yield Ask(None)
    return Ending()
