"""Reads JSON as models write it, and finds the field or the tag that holds an answer."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

MOST_FALSE_STARTS = 200
"""Each one costs a pass over the reply, so a hostile reply is given up after this many."""

_DECODER = json.JSONDecoder(parse_constant=str, strict=False)
# \frac and \times start like JSON's own escapes, but no reply means a form feed there.
_BACKSLASH = re.compile(
    r'(\\(?:["\\/]|u[0-9a-fA-F]{4}|[bf](?![a-z])|t(?!imes|ext|frac|heta|riangle)|r(?!ight|ho\b)|n(?!eq\b|u\b)))|\\'
)
_OBJECT = re.compile(r'\{(?=\s*+["}])')
_ARRAY = re.compile(r'\[(?=\s*+(?:[-\d"{\[\]]|true|false|null))')
_TAG = re.compile(r"<(/?)([A-Za-z_ -]{1,20})>")


def read_json(text: str) -> Any:
    """The whole reply as JSON, or else its last outermost object, or else array. Raises ValueError with none.

    A string may hold raw line feeds and LaTeX's backslashes. Nothing else is repaired.
    """
    text = _escaped(text)
    with suppress(ValueError, RecursionError):
        return _DECODER.decode(text.strip())
    arrays = list(_values(text, _ARRAY))
    objects = list(_values(text, _OBJECT))
    # An object in an array is a part of that array.
    if objects and not any(start < objects[-1][0] < end for start, end, _ in arrays):
        return objects[-1][2]
    if not arrays:
        raise ValueError("no JSON")
    return ([array for array in arrays if objects and array[0] < objects[-1][0]] or arrays)[-1][2]


def _escaped(text: str) -> str:
    return _BACKSLASH.sub(lambda found: found[1] or "\\\\", text)


def _values(text: str, opening: re.Pattern[str]) -> Iterator[tuple[int, int, Any]]:
    end = false_starts = 0
    while false_starts < MOST_FALSE_STARTS and (found := opening.search(text, end)):
        try:
            value, end = _DECODER.raw_decode(text, found.start())
        except (ValueError, RecursionError):
            end, false_starts = found.end(), false_starts + 1
        else:
            yield found.start(), end, value


def objects_in(text: str) -> list[dict[str, Any]]:
    """The reply's outermost JSON objects."""
    return [value for _, _, value in _values(_escaped(text), _OBJECT)] if "{" in text else []


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def spelled(value: Any) -> str:
    """A JSON value as text to read an answer from."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def named_parts(text: str, names: Sequence[str]) -> list[str]:
    """The JSON fields, or else the tags, with the earliest of these names that the reply uses at all.

    Fields are looked for level by level, so that an answer outranks the answers of its steps.
    """
    level = objects_in(text)
    while level:
        fields = [(_key(key), value) for one in level for key, value in one.items()]
        for name in names:
            if found := [spelled(value) for key, value in fields if key == name]:
                return found
        inner = (one for _, value in fields for one in (value if isinstance(value, list) else [value]))
        level = [one for one in inner if isinstance(one, dict)]
    tagged: dict[str, list[str]] = {}
    opened: dict[str, int] = {}
    for tag in _TAG.finditer(text):
        if (name := _key(tag[2])) not in names:
            continue
        if not tag[1]:
            opened[name] = tag.end()
        elif name in opened and (part := text[opened.pop(name) : tag.start()].strip()).strip(".…"):
            tagged.setdefault(name, []).append(part)
    for name, start in opened.items():  # A stop sequence takes the closing tag away.
        if (rest := text[start:].strip()) and "\n" not in rest and len(rest) < 40:
            tagged.setdefault(name, []).append(rest)
    return next((tagged[name] for name in names if name in tagged), [])
