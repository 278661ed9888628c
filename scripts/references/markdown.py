"""Writes the pieces of Markdown that the generated pages share."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def prose(text: str) -> str:
    """Return a docstring with the marks escaped that Markdown would take for HTML or emphasis, except in code."""
    return re.sub(r"(`[^`]*`)|[<*]", lambda found: found[1] or {"<": "&lt;", "*": r"\*"}[found[0]], text)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table. A cell may hold line breaks and bars."""
    lines = [" | ".join(" ".join(prose(cell).split()).replace("|", r"\|") for cell in row) for row in [columns, *rows]]
    header, *body = (f"| {line} |" for line in lines)
    return "\n".join([header, "|---" * len(columns) + "|", *body])


def anchor(heading: str) -> str:
    """Return the anchor that a git host and the site both give a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def link(heading: str) -> str:
    """Return a link to a heading of the same page."""
    return f"[`{heading}`](#{anchor(heading)})"


def type_in_words(hint, named: Callable[[object], str | None], mapping: str) -> str:
    """Return a type in the words of TOML or JSON. `named` words the page's own types, and `mapping` names a dict."""
    origin, arguments = get_origin(hint), get_args(hint)
    if words := named(hint):
        return words
    if origin is Literal:
        return ", ".join(f"`{json.dumps(value)}`" for value in arguments)
    if origin is None:
        return SCALARS.get(hint, "any")
    parts = [type_in_words(part, named, mapping) for part in (arguments[:1] if origin is Annotated else arguments)]
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(parts))
    if origin in (dict, Mapping):
        return mapping if parts[1] == "any" else f"{mapping} of {parts[1]}"
    if origin is tuple and ... not in arguments:
        return f"({', '.join(parts)})"
    return parts[0] if origin is Annotated else f"list of {parts[0]}"
