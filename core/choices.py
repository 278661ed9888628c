"""An item's options: how they are listed and lettered, and how a unit saw them once they were shuffled."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from string import ascii_uppercase
from typing import Any

from equipoise.tables import Fields, fold
from equipoise.units import Item

LETTERS = list(ascii_uppercase)
_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s+(?=['"]))?""")
SHUFFLED = "shuffled_fields"
"""In a unit's data: the item's fields that the shuffle changed, as the unit saw them."""


class ShuffledItem(Item):
    __slots__ = ()


def as_shown(item: Item, data: Mapping[str, Any]) -> Item:
    """The item as the unit with this data saw it."""
    if SHUFFLED not in data:
        return item
    changed = {fold(name): value for name, value in data[SHUFFLED].items()}
    return ShuffledItem(
        item.id, item.cluster, Fields((name, changed.get(fold(name), value)) for name, value in item.fields.items())
    )


def list_in(value: Any) -> list[Any] | None:
    """A list, or a table's cell that holds one: in JSON, or as pandas writes it."""
    if isinstance(value, str) and value.strip().startswith("["):
        for read in (json.loads, _python_literal):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                listed = read(value.strip())
                return listed if isinstance(listed, list) else None
    return value if isinstance(value, list) else None


def _python_literal(text: str) -> Any:
    """NumPy writes no commas between strings, and Python would join them into one."""
    return ast.literal_eval(_STRING.sub(lambda found: found[1] + "," * bool(found[2]), text))


def options_in(value: Any) -> list[str]:
    """The options in a list or in `a|b|c`, less the blanks at the end."""
    listed = list_in(value) or (value.split("|") if isinstance(value, str) else [])
    options = ["" if one is None else str(one).strip() for one in listed]
    while options and not options[-1]:
        options.pop()
    return options


def lettered(value: Any) -> str:
    """The templates' filter: a line for each option, as in "A. Paris"."""
    if not 0 < len(options := options_in(value)) <= len(LETTERS):
        raise ValueError("lettered needs a list of 1 to 26 options")
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))


def position(target: Any, among: Sequence[str], index_from: int | None = None) -> int | None:
    """Where the option stands that a target names, by its index or else as it is written, such as "(b)" for "B"."""
    text = str(target).strip()
    if index_from is not None:
        whole = re.fullmatch(r"([0-9]{1,6})(\.0*)?", text)
        return at if whole and (at := int(whole[1]) - index_from) in range(len(among)) else None
    if text in among:
        return among.index(text)
    return next((at for at, one in enumerate(among) if _bare(one) == _bare(text)), None)


def _bare(text: str) -> str:
    return text.casefold().rstrip(".").strip("()")
