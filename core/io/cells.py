"""Cells of a CSV file or a workbook that hold more than text. Each is still the text that was typed."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

# As spreadsheets save them in English, German, French, Spanish, Portuguese, Italian and Dutch.
_TRUE = {"true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "1", "1.0"}
_FALSE = {"false", "falsch", "faux", "falso", "onwaar", "0", "0.0"}
_MISSING = {"", "na", "n/a", "nan", "none", "null"}
_FLAG_WORDS = _TRUE | _FALSE | _MISSING
_STRING_OR_SPACE = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s+(?=['"]))?|\s""")
_OPENS_CURLY = re.compile(r"[\[{]\s*[“‘]")
_CURLY_STRING = re.compile(r"“([^“”]+)”|‘([^‘]+?)’(?=\s*[,:\]}])")
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class FlagCell(str):
    """A cell in a column that holds only true and false, or only 1 and 0."""

    __slots__ = ()

    @property
    def value(self) -> bool:
        """The truth value that the cell's text spells."""
        return self.lower() in _TRUE


class NestedCell(str):
    """A cell that is written like a list or an object."""

    __slots__ = ()

    @property
    def value(self) -> list[Any] | dict[Any, Any] | None:
        """The list or object, or None if the cell only looks like one, as "[citation needed]" does."""
        return parse_nested(self)


def parse_nested(text: str) -> list[Any] | dict[Any, Any] | None:
    """Return the list or object that a text holds, in JSON or as Python and NumPy print one, or else None."""
    text = text.strip()
    if not _is_bracketed(text):
        return None
    for parse in (partial(json.loads, strict=False), _python_literal):
        with suppress(*_UNREADABLE):
            value = parse(text)
            return value if isinstance(value, list | dict) else None
    return None


def _is_bracketed(text: str) -> bool:
    return text[:1] + text[-1:] in ("[]", "{}")


def _python_literal(text: str) -> Any:
    """Parse a Python literal, allowing for NumPy's missing commas and for what a spreadsheet does to typed text."""
    text = _CURLY_STRING.sub(lambda match: repr(match[1] or match[2]), text) if _OPENS_CURLY.match(text) else text
    with_commas = _STRING_OR_SPACE.sub(_as_python, text)
    with warnings.catch_warnings(action="ignore"):  # Python warns of a backslash such as LaTeX's.
        return ast.literal_eval(with_commas)


def _as_python(match: re.Match[str]) -> str:
    """Return a string as Python must have it, or a plain space for any other kind of space."""
    return match[1].replace("\n", "\\n") + "," * bool(match[2]) if match[1] else " "


def mark_cells(rows: Sequence[MutableMapping[str, Any]], columns: Iterable[str]) -> None:
    """Give the cells of a table of text their classes, in place."""
    for column in columns:
        are_flags = all(len(row[column]) < 12 and row[column].lower() in _FLAG_WORDS for row in rows)
        are_flags = are_flags and not all(row[column].lower() in _MISSING for row in rows)
        for row in rows:
            if are_flags:
                row[column] = FlagCell(row[column])
            elif _is_bracketed(row[column]):
                row[column] = NestedCell(row[column])
