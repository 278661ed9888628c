"""An item's options: how they are listed and lettered, and how a unit saw them once they were shuffled."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from equipoise.io.cells import parse_nested
from equipoise.io.fields import with_values
from equipoise.units.rows import Item

LETTERS = list(ascii_uppercase)
SHUFFLED = "shuffled_fields"
"""In a unit's data: the item's fields that the shuffle changed, as the unit saw them."""


class ShuffledItem(Item):
    """An item whose options are in the order that one unit saw."""

    __slots__ = ()


def as_shown(item: Item, data: Mapping[str, Any]) -> Item:
    """Return the item as the unit with this data saw it."""
    if SHUFFLED not in data:
        return item
    return ShuffledItem(item.id, item.cluster, with_values(item.fields, data[SHUFFLED]))


def list_in(value: Any) -> list[Any] | None:
    """Return a value if it is a list, the list that it spells if it is text, or else None."""
    listed = parse_nested(value) if isinstance(value, str) else value
    return listed if isinstance(listed, list) else None


def options_in(value: Any) -> list[str]:
    """Return the options in a list or in `a|b|c`, without the blanks at the end."""
    listed = list_in(value) or (value.split("|") if isinstance(value, str) else [])
    options = ["" if entry is None else str(entry).strip() for entry in listed]
    while options and not options[-1]:
        options.pop()
    return options


def lettered(value: Any) -> str:
    """Return a line for each option, as in "A. Paris". Templates have this as a filter."""
    options = options_in(value)
    if not 0 < len(options) <= len(LETTERS):
        raise ValueError("lettered needs a list of 1 to 26 options")
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))


def position(target: Any, among: Sequence[str], index_from: int | None = None) -> int | None:
    """Return the place of the option that a target names, by its index or as it is written, such as "(b)" for "B"."""
    text = str(target).strip()
    if index_from is not None:
        whole = re.fullmatch(r"([0-9]{1,6})(\.0*)?", text)
        if not whole:
            return None
        at = int(whole[1]) - index_from
        return at if at in range(len(among)) else None
    if text in among:
        return among.index(text)
    return next((at for at, option in enumerate(among) if _bare(option) == _bare(text)), None)


def moved_label(target: Any, labels: Sequence[str], order: Sequence[int], *, clashing: Sequence[str]) -> str:
    """Return the label that the target's option has after a shuffle. A target that is also in `clashing` is refused."""
    if position(target, clashing) is not None:
        raise ValueError(f'"{target}" is both a label and an option. Use kind = "choice" with index_from.')
    at = position(target, labels)
    assert at is not None
    return re.sub(r"[^().]", labels[order.index(at)], str(target).strip())  # "(B)" keeps its brackets.


def _bare(text: str) -> str:
    """Return a label in lower case, without its brackets or a final full stop."""
    return text.casefold().rstrip(".").strip("()")
