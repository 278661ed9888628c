"""Reads JSON as models write it, and finds the field or the tag that holds an answer."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

MOST_FALSE_STARTS = 200
"""Each false start costs a pass over the reply, so a hostile reply is given up after this many."""

_DECODER = json.JSONDecoder(parse_constant=str, strict=False)
# \frac and \times start like JSON's own escapes, but no reply means a form feed there.
_BACKSLASH = re.compile(
    r'(\\(?:["\\/]|u[0-9a-fA-F]{4}|[bf](?![a-z])|t(?!imes|ext|frac|heta|riangle|ilde|a[nu]\b)'
    r"|r(?!ight|angle|floor|ceil|ho\b)|n(?!abla|eq\b|u\b)))|\\"
)
_OBJECT = re.compile(r"""\{(?=\s*+(?:["}]|'\w))""")
_OBJECT_OR_ARRAY = re.compile(_OBJECT.pattern + r'|\[(?=\s*+(?:[-\d"{\[\]]|true|false|null))')
_BRACE = re.compile(r"[{}]")
_OPENS_AS_JSON = re.compile(r"\s*+(?:```\w*+\s*+)?\{")
_LOOSE_FIELD = re.compile(
    r"""(?<=[{,\n])[ \t]*+["']([\w -]{1,30})["'] ?: ?("[^"]{0,200}"|'[^']{0,200}'|(?:[^"'{},\n]|,(?=\d)){1,200})"""
)
_TAG = re.compile(r"<(/?)([A-Za-z_ -]{1,20})>")


def read_json(text: str) -> Any:
    """Return the whole reply as JSON, or else its last outermost object, or else array. Raises ValueError with none.

    A string may hold raw line feeds and LaTeX's backslashes. Nothing else is repaired.
    """
    text = _escaped(text)
    with suppress(ValueError, RecursionError):
        return _DECODER.decode(text.strip())
    values = list(_values(text, _OBJECT_OR_ARRAY))
    if not values:
        raise ValueError("no JSON")
    # "See [1]" and "use {} for none" are remarks, beside a value with fields.
    return ([value for value in values if _has_fields(value)] or values)[-1]


def _has_fields(value: Any) -> bool:
    return any(isinstance(entry, dict) and entry for entry in (value if isinstance(value, list) else [value]))


def _escaped(text: str) -> str:
    """Double each backslash that starts no JSON escape."""
    return _BACKSLASH.sub(lambda match: match[1] or "\\\\", text)


def _values(text: str, opening: re.Pattern[str]) -> Iterator[Any]:
    """Yield each whole JSON value in a text that starts at a match of `opening`."""
    end = false_starts = 0
    while false_starts < MOST_FALSE_STARTS and (match := opening.search(text, end)):
        try:
            value, end = _DECODER.raw_decode(text, match.start())
        except (ValueError, RecursionError) as error:
            # The sound pieces of a broken object are not the reply's JSON.
            broken = match[0] == "{" and (closing_brace(text, match.end(), 10_000) or getattr(error, "pos", 0))
            end, false_starts = max(match.end(), broken), false_starts + 1
        else:
            yield value


def closing_brace(text: str, start: int, reach: int) -> int | None:
    """Return where the brace that opened just before `start` closes."""
    depth = 1
    for brace in _BRACE.finditer(text, start, start + reach):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return None


def objects_in(text: str) -> list[dict[str, Any]]:
    """Return the reply's outermost JSON objects."""
    return list(_values(_escaped(text), _OBJECT)) if "{" in text else []


def field_key(name: str) -> str:
    """Return the form in which the names of fields are compared: in one case, and with no separators."""
    return re.sub(r"[\W_]", "", name).casefold()


def spelled(value: Any) -> str:
    """Return a JSON value as text to read an answer from."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict):
        value = value.get("value", value)
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def after_parts(text: str) -> int:
    """Return where the last JSON object or tag closes, or 0."""
    return max(text.rfind("}"), text.rfind("</"), 0)


def named_parts(text: str, names: Sequence[str]) -> list[str]:
    """Return the JSON fields, or else the tags, with the earliest of these names that the reply uses at all.

    Fields are looked for level by level, so that an answer outranks the answers of its steps.
    """
    level = objects_in(text)
    if not level and _OPENS_AS_JSON.match(text):  # A stray quote or comma leaves the other fields legible.
        level = [{key: value.strip("\"' ")} for key, value in _LOOSE_FIELD.findall(text)]
    while level:
        fields = [(field_key(key), value) for holder in level for key, value in holder.items()]
        for name in names:
            if answers := [spelled(value) for key, value in fields if key == name]:
                return answers
        inner = (entry for _, value in fields for entry in (value if isinstance(value, list) else [value]))
        level = [entry for entry in inner if isinstance(entry, dict)]
    tagged: dict[str, list[str]] = {}
    opened: dict[str, int] = {}
    for tag in _TAG.finditer(text):
        name = field_key(tag[2])
        if name not in names:
            continue
        if not tag[1]:
            opened[name] = tag.end()
        elif name in opened:
            part = text[opened.pop(name) : tag.start()].strip()
            if part.strip(".…"):
                tagged.setdefault(name, []).append(part)
    for name, start in opened.items():  # A stop sequence takes the closing tag away.
        rest = text[start:].strip()
        if rest and "\n" not in rest and len(rest) < 40:
            tagged.setdefault(name, []).append(rest)
    return next((tagged[name] for name in names if name in tagged), [])
