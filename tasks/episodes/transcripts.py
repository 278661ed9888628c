"""Makes one transcript of the calls that a user's program made."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from equipoise.units.messages import Message, Prompt, Reply, Transcript


class _News:
    """Finds what is new in each request. A program may rewrite, shorten or alternate the histories that it sends."""

    def __init__(self) -> None:
        self._before: Counter[tuple[str, str]] = Counter()
        self._results_due: dict[str, int] = {}
        """By the id of a tool call. Some providers give many calls one id."""

    def in_request(self, asked: Sequence[Message]) -> list[Message]:
        """Return the tool results that no earlier request had, and the other messages that the last one lacked."""
        now: Counter[tuple[str, str]] = Counter((message.role, message.content) for message in asked)
        added, self._before = now - self._before, now
        return [*self._from_the_end(asked, added)][::-1]

    def note_reply(self, reply: Reply) -> None:
        for call in reply.tool_calls:
            self._results_due[call.id] = self._results_due.get(call.id, 0) + 1

    def _from_the_end(self, asked: Sequence[Message], added: Counter[tuple[str, str]]) -> Iterator[Message]:
        for message in reversed(asked):
            if message.role == "tool":
                id = str(message.tool_calls[0].id)
                if self._results_due.setdefault(id, 1):  # The program itself may make up a call and its result.
                    self._results_due[id] -= 1
                    yield message
            elif added[message.role, message.content]:
                added[message.role, message.content] -= 1
                yield message


def transcript_of_calls(exchanges: Iterable[tuple[Sequence[Message], Reply]]) -> Transcript:
    """Return what each request added to those before it, and each reply, in order."""
    messages: list[Message] = []
    news, start = _News(), 0
    for asked, reply in exchanges:
        # The model's own messages come from its replies, but for the examples in the first request.
        is_first = not messages
        messages += [message for message in news.in_request(asked) if message.role != "assistant" or is_first]
        start = len(messages) if is_first else start
        messages += Prompt([]).after(reply).messages
        news.note_reply(reply)
    return Transcript(messages, start, is_agent=True)
