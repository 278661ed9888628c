"""An item's earlier messages."""

from typing import Any

from equipoise.errors import InputError
from equipoise.io.study_file import STUDY_FILE
from equipoise.scoring.options import list_in
from equipoise.units.messages import Message
from equipoise.units.rows import Item


def history_of(item: Item, field: str) -> list[Message]:
    """Return the earlier messages that an item's field holds, without rendering them as templates."""
    value = item.fields.get(field)
    turns = [] if value is None or not str(value).strip() else list_in(value)
    if turns and len(turns) == 1 and isinstance(turns[0], list):  # BFCL wraps each turn's messages in a list.
        turns = turns[0]
    if turns is not None and all(map(_is_message, turns)):
        return [Message(turn["role"], turn["content"]) for turn in turns]
    raise InputError(
        f'{STUDY_FILE}: prompt.history: "{field}" of the item "{item.id}" is not a list of messages. Write it as '
        '[{"role": "user", "content": "..."}, ...], with the roles system, user and assistant, and text alone.'
    )


def _is_message(turn: Any) -> bool:
    known = isinstance(turn, dict) and turn.get("role") in ("system", "user", "assistant")
    return known and isinstance(turn.get("content"), str) and not turn.get("tool_calls")
