"""Sections as Markdown, in which users' and models' text stays text."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

from equipoise.results.sections import Section
from equipoise.results.wording import number

LONGEST_CELL = 2000


class Link(str):
    """A table's cell that links to another page in HTML, and is plain text elsewhere."""

    address: str

    def __new__(cls, words: str, address: str) -> Self:
        link = super().__new__(cls, words)
        link.address = address
        return link


def printable(text: str) -> str:
    """Return the text with its control characters and lone surrogates spelled out."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\ufffe\uffff]",
        lambda found: ascii(found[0])[1:-1],
        text,
    )


def cell_text(value: object) -> str:
    """Return a table's cell as plain text."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if value is None or isinstance(value, float):
        return number(value)
    if pieces := pieces_of(value):
        return printable("".join(pieces))
    text = ", ".join(map(cell_text, value)) if isinstance(value, list | tuple) else printable(str(value))
    return text if len(text) <= LONGEST_CELL else text[:LONGEST_CELL] + "…"


def pieces_of(value: object) -> list[str] | None:
    """Return the plain and marked pieces of a `Marked` cell, or None for any other cell."""
    pieces = value.get("pieces") if isinstance(value, Mapping) else None
    return list(map(str, pieces)) if isinstance(pieces, list) else None


def marked_cell(value: object, shown: Callable[[str], str], mark: str) -> str:
    """Return a cell, made safe by `shown`, with each marked piece put into the format `mark`."""
    pieces = pieces_of(value) or [cell_text(value)]
    return "".join(mark.format(shown(piece)) if at % 2 else shown(piece) for at, piece in enumerate(pieces))


def columns_of(table: Sequence[Mapping[str, object]]) -> list[str]:
    """Return the names of a table's columns, in the order in which they first appear."""
    return list(dict.fromkeys(name for row in table for name in row))


def escape(text: str) -> str:
    """Return Markdown that shows the text as it is, on one line."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\n", " ")
    # An underscore inside a word is no emphasis, and would be ugly escaped.
    return re.sub(
        r"[\\`*\[\]|~$@]|(?<![^\W_])_|_(?![^\W_])|^[#=]|^[-+](?= )|:(?=//)",
        lambda found: "\\" + found[0],
        text,
    )


def markdown_of(sections: Iterable[Section], shown: Callable[[str], str] = escape) -> str:
    """Return the sections as Markdown. `shown` makes each text safe."""
    parts = []
    for section in sections:
        if section.title:
            parts.append(f"## {shown(section.title)}")
        parts += [shown(line) for line in section.text.split("\n") if line]
        if section.table:
            columns = columns_of(section.table)
            lines = [[escape(name.replace("_", " ")) for name in columns], ["---"] * len(columns)]
            lines += [[marked_cell(row.get(name), shown, "**{}**") for name in columns] for row in section.table]
            parts.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(parts) + "\n"
