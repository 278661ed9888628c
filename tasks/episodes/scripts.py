"""All that a conversation will say, and the most that its turns can cost."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from equipoise.design.adapter import Need
from equipoise.design.study import Study
from equipoise.io.files import canonical
from equipoise.tasks.episodes.conversation import conversation, followed_up
from equipoise.tasks.score.stages import reply_bound
from equipoise.tasks.wire.images import picture_tokens
from equipoise.tasks.wire.prices import TEMPLATE_TOKENS, TOOL_TOKENS
from equipoise.units.episode import Episode
from equipoise.units.messages import Prompt, Reply
from equipoise.units.rows import Unit

STAND_IN = "(the model's reply)"
# A call reserves a token for each byte of its request, so the quote must allow for the JSON around the texts.
MESSAGE_TOKENS, REFERENCE_TOKENS = 35, 300
REQUEST_TOKENS = TEMPLATE_TOKENS + 200


class Script(NamedTuple):
    """All that one arm will say about an item. The unit holds the opening prompt."""

    unit: Unit
    opening: Prompt
    follow_ups: Sequence[str]

    def episode(self) -> Episode:
        """Return the conversation that asks the opening prompt and then each follow-up."""
        return conversation(self.opening, self.follow_ups, self.unit.params)

    def whole(self) -> Unit:
        """Return the unit with its last prompt, in which a stand-in takes the place of each reply."""
        prompt = self.opening
        for question in self.follow_ups:
            prompt = followed_up(prompt, Reply(STAND_IN), question)
        return replace(self.unit, prompt=prompt)


def conversation_needs(study: Study, scripts: Iterable[Script], seats: Sequence[str]) -> list[Need]:
    """Return the most that each turn can ask of each seat. Arms that have said the same so far share a call."""
    calls: Counter[tuple[int, str]] = Counter()
    longest: Counter[tuple[int, str]] = Counter()
    params: dict[str, Mapping[str, Any]] = {}
    for _, block in groupby(scripts, lambda script: (script.unit.item, script.unit.stratum, script.unit.draw)):
        asked = set()
        for unit, opening, follow_ups in block:
            arm, params[unit.seat] = study.arms[unit.arm], unit.params
            for turn in range(len(follow_ups) + 1):
                said = unit.seat, arm.lora, canonical(arm.params), repr(opening), *follow_ups[:turn]
                request = (turn, said if turn < len(follow_ups) else unit.arm)
                calls[turn, unit.seat] += request not in asked
                asked.add(request)
                longest[turn, unit.seat] = max(longest[turn, unit.seat], known_tokens(study, unit, follow_ups[:turn]))
    each_reply = reply_bound(study, seats)
    return [
        Need(seat, count, longest[turn, seat] + turn * each_reply, params[seat])
        for (turn, seat), count in calls.items()
    ]


def known_tokens(study: Study, unit: Unit, follow_ups: Sequence[str] = ()) -> int:
    """Return an upper bound on the tokens of a turn's prompt, but for the model's own earlier replies."""
    opening, seat = unit.prompt or Prompt([]), study.spec.seats[unit.seat]
    model = str({"model": seat.model, **seat.params, **study.arms[unit.arm].params}["model"])
    pictures = [picture for message in opening.messages for picture in message.images]
    texts = [*(message.content for message in opening.messages), *follow_ups, *[""] * len(follow_ups)]
    extras = len(str(opening.schema or "")) + (len(str(opening.tools)) + TOOL_TOKENS if opening.tools else 0)
    extras += sum(picture_tokens(picture, model) + REFERENCE_TOKENS for picture in pictures)
    return sum(len(json.dumps(text)) + MESSAGE_TOKENS for text in texts) + extras + REQUEST_TOKENS
