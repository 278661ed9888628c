"""Shows where two texts, or two JSON values, differ."""

import difflib
import json
import re
from typing import Any

from equipoise.io.differences import ABSENT, around_difference, pairs, place, shared_start


def excerpts(first: str, at: int, other: str, other_at: int) -> str:
    """Quote two texts around the places at which they differ."""
    shown = [
        json.dumps(text[max(middle - 25, 0) : middle + 25], ensure_ascii=False)
        for text, middle in ((first, at), (other, other_at))
    ]
    return f"character {at + 1}: {shown[0]} against {shown[1]}"


def unlike(first: str, other: str) -> str:
    """Quote two texts around their first difference."""
    at = shared_start(first, other)
    return excerpts(first, at, other, at)


def first_difference(first: Any, other: Any) -> str | None:
    """Return the first place at which two JSON values differ, with what each has there."""
    for path, ours, theirs in pairs(first, other):
        if ours == theirs and type(ours) is type(theirs):
            continue
        if isinstance(ours, str) and isinstance(theirs, str):
            return f"{place(path)}, {unlike(ours, theirs)}"
        shown = around_difference(*("nothing" if value is ABSENT else json.dumps(value) for value in (ours, theirs)))
        return f"{place(path)}: {shown[0]} against {shown[1]}"
    return None


def changed_words(first: str, other: str, context: int) -> list[tuple[str, str]]:
    """Return a diff as pieces marked "same", "removed" or "added". Long stretches that are the same are cut short."""
    # Each word keeps its space: as words of their own, the spaces would make the matching quadratic.
    old, new = (re.findall(r"\s*\S+|\s+", text) for text in (first, other))
    pieces, same = [], ""
    for tag, old_start, old_end, start, end in difflib.SequenceMatcher(None, old, new, len(old) > 4000).get_opcodes():
        if tag == "equal":
            same += "".join(new[start:end])
            continue
        removed, added = _words("".join(old[old_start:old_end])), _words("".join(new[start:end]))
        head = shared_start(removed, added)
        tail = shared_start(removed[head:][::-1], added[head:][::-1])
        pieces.append(("same", _shortened(same + "".join(added[:head]), context)))
        pieces.append(("removed", "".join(removed[head : len(removed) - tail])))
        pieces.append(("added", "".join(added[head : len(added) - tail])))
        same = "".join(added[len(added) - tail :])
    return [piece for piece in (*pieces, ("same", _shortened(same, context))) if piece[1]]


def _words(text: str) -> list[str]:
    """Split a text into its words and the spaces between them."""
    return re.findall(r"\s+|\S+", text)


def _shortened(text: str, context: int) -> str:
    """Return a long text with only `context` words kept at each end."""
    words = _words(text)
    return "".join([*words[: 2 * context], " … ", *words[-2 * context :]]) if len(words) > 6 * context else text
