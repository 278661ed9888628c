"""An item's earlier messages, and the turns that follow the model's own reply."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from equipoise.adapter import Need, Stage
from equipoise.choices import list_in
from equipoise.errors import InputError
from equipoise.files import canonical
from equipoise.study import STUDY_FILE, Study
from equipoise.tasks.score.stages import read_text, reply_bound
from equipoise.tasks.wire.prices import TEMPLATE_TOKENS
from equipoise.units import FAILED_EARLIER, GIVEN_UP, Item, Message, Outcome, Prompt, Row, Rows, Unit

STAND_IN = "(the model's reply)"
MESSAGE_TOKENS = 20


def history_of(item: Item, field: str) -> list[Message]:
    """Its text is never read as a template."""
    value = item.fields.get(field)
    turns = [] if value is None or not str(value).strip() else list_in(value)
    if turns is not None and all(map(_is_message, turns)):
        return [Message(turn["role"], turn["content"]) for turn in turns]
    raise InputError(
        f'{STUDY_FILE}: prompt.history: "{field}" of the item "{item.id}" is not a list of messages. Write it as '
        '[{"role": "user", "content": "..."}, ...], with the roles system, user and assistant, and text alone.'
    )


def _is_message(turn: Any) -> bool:
    known = isinstance(turn, dict) and turn.get("role") in ("system", "user", "assistant")
    return known and isinstance(turn.get("content"), str) and not turn.get("tool_calls")


class Script(NamedTuple):
    """All that one arm will say about an item: the unit that opens, and each follow-up."""

    unit: Unit
    opening: Prompt
    follow_ups: Sequence[str]

    def after(self, replies: Sequence[str]) -> Unit:
        messages = list(self.opening.messages)
        for reply, follow_up in zip(replies, self.follow_ups, strict=False):
            messages += [Message("assistant", reply), Message("user", follow_up)]
        return replace(self.unit, prompt=replace(self.opening, messages=messages))


class Conversation:
    """A stage for each turn. Arms that have said the same so far share one reply, filed under the first by name."""

    def __init__(self, study: Study, scripts: Callable[[], Iterator[Script]], follow_ups: int) -> None:
        self._study, self._scripts = study, scripts
        self._turns = [f"turn_{number + 1}" for number in range(follow_ups)]

    def earlier_stages(self, seats: Sequence[str], *, cut_off_fails: bool) -> list[Stage]:
        return [
            Stage(
                name=name,
                plan=partial(self.plan, turn=turn),
                read=read_text,
                seats=seats,
                needs=self.needs(seats, turn) if turn else (),
                score_range=None,
                cut_off_fails=cut_off_fails,
                whole=None if turn else self._whole,
            )
            for turn, name in enumerate(self._turns)
        ]

    def plan(self, rows: Rows, turn: int) -> Iterator[Unit]:
        said = [
            {(row.block, arm): row for row in rows[name] for arm in (row.arm, *row.data.get("shared_with", ()))}
            for name in self._turns[:turn]
        ]
        for script, others in self._speakers(turn):
            unit = script.unit
            place = (unit.item, unit.variant, unit.stratum or "", unit.draw), unit.arm
            # Under looks, only one wave's rows are given.
            if all(place in rows for rows in said):
                unit = _next_unit(script, [rows[place] for rows in said])
                yield replace(unit, data={**unit.data, "shared_with": others}) if others else unit

    def needs(self, seats: Sequence[str], turn: int) -> list[Need]:
        units: Counter[str] = Counter()
        longest: Counter[str] = Counter()
        for script, _ in self._speakers(turn):
            texts = [*(one.content for one in script.opening.messages), *script.follow_ups[:turn], *[""] * turn]
            size = sum(len(text.encode(errors="replace")) + MESSAGE_TOKENS for text in texts)
            units[seat := script.unit.seat] += 1
            longest[seat] = max(longest[seat], size + len(str(script.opening.schema or "")))
        replies = turn * reply_bound(self._study, seats) + TEMPLATE_TOKENS
        return [Need(seat, count, longest[seat] + replies) for seat, count in units.items()]

    def _speakers(self, turn: int) -> Iterator[tuple[Script, list[str]]]:
        """Each script that makes a call in this turn, with the other arms that share it. The last is never shared."""
        for _, block in groupby(self._scripts(), lambda one: (one.unit.item, one.unit.stratum, one.unit.draw)):
            alike: dict[object, list[Script]] = defaultdict(list)
            for one in sorted(block, key=lambda one: one.unit.arm):
                arm = self._study.arms[one.unit.arm]
                so_far = one.unit.seat, arm.lora, canonical(arm.params), *one.opening.messages, *one.follow_ups[:turn]
                alike[so_far if turn < len(self._turns) else one.unit.arm].append(one)
            yield from ((first, [one.unit.arm for one in others]) for first, *others in alike.values())

    def _whole(self, rows: Rows) -> Iterator[Unit]:
        return (script.after([STAND_IN] * len(self._turns)) for script in self._scripts())


def _next_unit(script: Script, earlier: Sequence[Row]) -> Unit:
    if (broken := next((row for row in earlier if not row.usable), None)) is None:
        return script.after([row.text for row in earlier])
    if broken.outcome is Outcome.FAILED:
        return replace(script.unit, skip=f"{broken.reason}: {FAILED_EARLIER}")
    reason = GIVEN_UP if broken.reason == GIVEN_UP else f"there is no reply to follow up ({broken.outcome})"
    return replace(script.unit, skip=reason)
