"""The study file's `[agent]`: a loop in which the model calls tools, and may talk to a simulated user."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from equipoise.io.template_files import TemplateText
from equipoise.io.validation import Strict
from equipoise.spec.values import Positive

MOST_STEPS = 1000


class SimulatedUser(Strict):
    """A model that plays the user. Its cost is reported under its own seat, and is no part of `cost_usd`."""

    seat: str
    """The seat that plays the user."""
    system: TemplateText
    """The user's system prompt: a template that says who the user is and what they want."""
    stop: Annotated[str, Field(min_length=1)] = "###STOP###"
    """The text with which the user ends the episode."""


class Agent(Strict):
    """An agent loop that Equipoise runs. Each string except `user.seat` is a template, so arms can differ in it."""

    tools: str | None = None
    """A class, as "shop.py:Shop". Its public methods are the tools, and `state()` gives the end state."""
    mcp: list[str] = []
    """The command that starts an MCP server, such as ["python", "server.py"]."""
    descriptions: dict[str, TemplateText] = {}
    """New descriptions for tools, each under the tool's name."""
    max_steps: Annotated[int, Field(ge=1, le=MOST_STEPS, strict=True)] | str = 20
    """The most calls that the model makes in one episode. An episode that needs more is a failure."""
    user: SimulatedUser | None = None
    """A model that plays the user. Without it, the episode ends at the agent's first answer."""
    tool_timeout_s: Positive = 60
    """The most seconds that one tool call may take."""
    max_tool_bytes: Annotated[int, Field(ge=200, le=10**7)] = 16_000
    """The most bytes that the results of one step's tool calls may have together. Longer results are cut."""
    files: list[str] = []
    """Patterns of further files that the tools read, to freeze with the study."""

    @model_validator(mode="after")
    def _has_something_to_loop_on(self) -> Self:
        if not (self.tools or self.mcp or self.user):
            raise ValueError('give "tools", "mcp" or "user", such as tools = "shop.py:Shop"')
        return self
