"""Makes one transcript of the calls that a user's program made."""

from collections.abc import Iterable, Sequence

from equipoise.units.messages import Message, Prompt, Reply, Transcript


def transcript_of_calls(exchanges: Iterable[tuple[Sequence[Message], Reply]]) -> Transcript:
    """Return what each request added to the one before it, and each reply, in order."""
    messages: list[Message] = []
    before: Sequence[Message] = ()
    start = 0
    for asked, reply in exchanges:
        repeated = next(
            (at for at, pair in enumerate(zip(before, asked, strict=False)) if pair[0] != pair[1]), len(before)
        )
        # The model's own messages come from its replies, but for the examples in the first request.
        messages += [message for message in asked[repeated:] if message.role != "assistant" or not start]
        start = start or len(messages)
        messages += Prompt([]).after(reply).messages
        before = asked
    return Transcript(messages, start, is_agent=True)
