"""What is said to a model and what it replies, in no provider's format."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, Self

from equipoise.io.pictures import Picture

NOTHING: Mapping[str, Any] = MappingProxyType({})


def nothing() -> Mapping[str, Any]:
    """Return the shared empty mapping, as a field's default."""
    return NOTHING


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool."""

    name: str
    arguments: Mapping[str, Any] | None
    """None when the model's arguments were not a JSON object."""
    id: str = field(default="", compare=False)
    """The provider's name for the call, which its result must quote. It can repeat within an episode."""


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    """Who says the message."""
    content: str
    """The message's text."""
    tool_calls: Sequence[ToolCall] = ()
    """The calls that an assistant's message makes, or the one call that a tool's message answers."""
    is_error: bool = False
    """Whether a tool's message reports that its call failed."""
    native: Any = field(default=None, compare=False, repr=False)
    """An assistant's message as its provider sent it. It goes back unchanged, with its reasoning and signatures."""
    images: Sequence[Picture] = ()
    """The pictures that a user's message shows, before its text."""


@dataclass(frozen=True, slots=True)
class Transcript:
    """All that was said in an episode. A Python scorer can take it as its third parameter."""

    messages: Sequence[Message]
    start: int = 0
    """How many of the messages are the opening prompt."""
    state: Any = None
    """What the tools' `state()` gave at the end."""
    out_of_steps: bool = False
    is_agent: bool = False
    costs_usd: Sequence[float | None] = ()
    """What each of the model's replies cost."""
    errors_are_marked: bool = True
    """False for a program whose API has no mark for a tool's error, so that `tool_errors` cannot count them."""
    broke_off: bool = False
    """Whether a dead call or a harness error ended the episode early. No scorer is given such an episode."""

    @property
    def steps(self) -> int:
        """How many replies the model gave."""
        return sum(message.role == "assistant" for message in self.messages[self.start :])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The model's tool calls, in order."""
        replies = (message for message in self.messages[self.start :] if message.role == "assistant")
        return [call for message in replies for call in message.tool_calls]

    @property
    def tool_errors(self) -> int:
        """The number of tool calls that gave an error."""
        return sum(message.is_error for message in self.messages[self.start :])

    def __str__(self) -> str:
        """Return the messages as plain text, for a judge. The system's is left out, since it may show the arm."""
        lines = []
        for message in self.messages:
            if message.role != "system" and (message.content or not message.tool_calls):
                lines.append(f"{message.role.capitalize()}: {message.content}")
            for call in message.tool_calls if message.role == "assistant" else ():
                lines.append(f"Assistant calls {call.name}({json.dumps(call.arguments, ensure_ascii=False)})")
        return "\n".join(lines)

    def to_json(self) -> bytes:
        """Return the transcript as the ledger stores it, without empty values or the provider's own messages."""

        def stored(message: Message) -> dict[str, Any]:
            said = _fields_of(message) | {"native": None, "tool_calls": list(map(_fields_of, message.tool_calls))}
            return {key: value for key, value in said.items() if value}

        # Unsorted, since a scorer that reads it later must find the keys of the state in the same order.
        whole = _fields_of(self) | {"messages": list(map(stored, self.messages))}
        return json.dumps(whole, separators=(",", ":"), allow_nan=False).encode()

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        def message(said: dict[str, Any]) -> Message:
            calls = tuple(ToolCall(**call) for call in said.get("tool_calls", ()))
            images = tuple(Picture(*picture) for picture in said.get("images", ()))
            return Message(said["role"], said.get("content", ""), calls, said.get("is_error", False), images=images)

        stored = json.loads(content)
        return cls(**stored | {"messages": [message(said) for said in stored["messages"]]})


def _fields_of(record: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name. `asdict` would also copy all that they hold, which is slow."""
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that the model may call."""

    name: str
    """The tool's name."""
    description: str
    """What the tool does, in words for the model."""
    parameters: Mapping[str, Any]
    """The JSON schema of the tool's arguments."""


@dataclass(frozen=True, slots=True)
class Prompt:
    """What a call asks, in no provider's format."""

    messages: Sequence[Message]
    """The conversation so far."""
    tools: Sequence[Tool] = ()
    """The tools that the model may call."""
    require_tool: str | None = None
    """The name of the tool that the model must call."""
    schema: Mapping[str, Any] | None = None
    """A JSON schema that the reply must follow."""

    @classmethod
    def of(cls, user: str, system: str | None = None) -> "Prompt":
        """Return a prompt of one user's message, after an optional system message."""
        return cls([*([Message("system", system)] if system else []), Message("user", user)])

    def after(self, reply: "Reply") -> "Prompt":
        """Return the prompt with the model's reply added to it."""
        native = reply.native if self.tools else None
        return self._with(Message("assistant", reply.text.strip(), tuple(reply.tool_calls), native=native))

    def ask(self, question: str) -> "Prompt":
        """Return the prompt with a user's message added to it."""
        return self._with(Message("user", question))

    def with_result(self, call: ToolCall, result: str, *, is_error: bool = False) -> "Prompt":
        """Return the prompt with the result of one of the model's tool calls added to it."""
        return self._with(Message("tool", result, (call,), is_error))

    def _with(self, message: Message) -> "Prompt":
        """Return the prompt with one more message."""
        return Prompt([*self.messages, message], self.tools, self.require_tool, self.schema)


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model said. `text` never holds its hidden reasoning."""

    text: str
    """The reply's text."""
    tool_calls: Sequence[ToolCall] = ()
    """The tool calls that the model made, each with its `name` and `arguments`."""
    cut_off: bool = False
    """Whether the output cap cut the reply off."""
    refused: bool = False
    """Whether the model or a safety filter refused."""
    malformed: bool = False
    """The provider rejected what the model wrote, such as a broken tool call."""
    failure: str | None = None
    """How an application failed."""
    fields: Mapping[str, Any] = field(default_factory=nothing)
    """What an application gave beside its text."""
    logprobs: Sequence[Mapping[str, Any]] = ()
    """For each token, as the provider gave them: `token`, `logprob`, and the same of each of its `top_logprobs`."""
    native: Any = field(default=None, compare=False, repr=False)
    """The model's message as its provider sent it."""
    episode: Transcript | None = None
    """For the last reply of an episode of several calls: all that was said."""

    @property
    def is_blank(self) -> bool:
        """Whether the reply has neither text nor a tool call."""
        return not (self.tool_calls or self.text.strip())

    chose_tool: bool = False
    """Whether the model had several tools to choose from, or made one up. Its arguments then mean nothing alone."""

    @property
    def content(self) -> str:
        """The text to score. A tool call gives its arguments as JSON, and chosen tools give every name as well."""
        if not self.tool_calls:
            return self.text
        if self.chose_tool:
            calls = [{"name": call.name, "arguments": call.arguments} for call in self.tool_calls]
            return json.dumps(calls, ensure_ascii=False)
        arguments = self.tool_calls[0].arguments
        return "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
