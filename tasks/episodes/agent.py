"""The episode of an agent: the model calls tools until it answers, and a simulated user may answer it in turn."""

import json
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from equipoise.units.episode import Ask, Ending, Episode, EpisodeFault, ToolResult
from equipoise.units.messages import Message, Prompt, Reply, ToolCall

GREETING = "Hello! How can I help you today?"
"""What the simulated user hears first, since a model's conversation cannot begin with its own message."""
CUT_MARK = "\n[The rest was cut off.]"


class User(NamedTuple):
    """A simulated user."""

    seat: str
    brief: str
    stop: str

    def hears(self, conversation: Sequence[Message]) -> Ask:
        """Return the call that asks for the user's next message. The user sees no tool, and the roles are swapped."""
        heard = [Message("system", self.brief), Message("user", GREETING)]
        for message in conversation:
            if message.role in ("user", "assistant") and not message.tool_calls:
                heard.append(Message("assistant" if message.role == "user" else "user", message.content))
        return Ask(Prompt(heard), user_seat=self.seat)

    def message_in(self, reply: Reply) -> str:
        """Return the user's message. Raise EpisodeFault for a bad one, which must not count against the agent."""
        if reply.refused or not reply.text.strip():
            raise EpisodeFault(f"the simulated user {'refused to answer' if reply.refused else 'said nothing'}")
        if reply.cut_off and self.stop not in reply.text:
            raise EpisodeFault(f"the simulated user's message was cut off. Raise max_tokens in seats.{self.seat}")
        return reply.text.strip()


def agent_loop(opening: Prompt, max_steps: int, max_tool_bytes: int, user: User | None = None) -> Episode:
    """Run the model's tool calls until it answers in words. With a user, go on until the user says the stop word."""
    prompt = opening
    if user and not any(message.role == "user" for message in opening.messages):
        prompt = prompt.ask(user.message_in((yield user.hears(()))))
    for _ in range(max_steps):
        reply = yield prompt
        prompt = prompt.after(reply)
        if reply.tool_calls:
            prompt = yield from _with_results(prompt, reply, max_tool_bytes // len(reply.tool_calls))
        elif user is None or reply.is_blank:
            return Ending(prompt.messages)
        else:
            prompt = prompt.ask(user.message_in((yield user.hears(prompt.messages))))
            if user.stop in prompt.messages[-1].content:
                return Ending(prompt.messages)
    return Ending(prompt.messages, out_of_steps=True)


def _with_results(prompt: Prompt, reply: Reply, most_bytes: int) -> Generator[ToolCall, Any, Prompt]:
    """Yield each valid tool call of a reply, and return the prompt with every result or error added."""
    offered = [tool.name for tool in prompt.tools]
    for call in reply.tool_calls:
        if reply.cut_off:
            result = ToolResult("The reply was cut off, so this call was not run.", True)
        elif call.name not in offered:
            result = ToolResult(f'There is no tool "{call.name[:100]}". The tools are: {", ".join(offered)}.', True)
        elif call.arguments is None:
            result = ToolResult("The arguments are not a JSON object.", True)
        else:
            result = yield call
        text = f"Error: {result.text}" if result.is_error else result.text  # Two of the APIs have no mark for an error.
        prompt = prompt.with_result(call, _within(text, most_bytes), is_error=result.is_error)
    return prompt


def _within(text: str, most_bytes: int) -> str:
    """Cut a text to so many bytes of a request, where JSON's escapes count too."""

    def size(part: str) -> int:
        return len(json.dumps(part, ensure_ascii=False).encode(errors="backslashreplace"))

    if size(text) <= most_bytes:
        return text
    room = max(most_bytes - size(CUT_MARK), 2)
    text = text[:room]
    while size(text) > room:
        text = text[: len(text) * room // size(text)]
    return text + CUT_MARK
