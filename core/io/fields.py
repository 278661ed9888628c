"""A table's row, whose fields answer to their names in any letter case, and to dotted names such as `choices.text`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from equipoise.io.cells import NestedCell


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Return the form in which column names are compared: case, stray spaces and separators do not count."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\ufeff\u200b").casefold())


class Fields(dict[str, Any]):
    """A row. In a dotted name, a number picks one entry of a list, and a word picks that field of every entry."""

    __slots__ = ()

    def __missing__(self, name: str) -> Any:
        try:
            return _reach(self, name)
        except LookupError:
            raise KeyError(name) from None

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self and "." not in name and fold(name) not in map(fold, map(str, self)):
            return default  # Templates ask for absent names all the time, and raising is slow.
        try:
            return self[name]
        except KeyError:
            return default


def with_values(fields: Mapping[str, Any], values: Mapping[str, Any]) -> Fields:
    """Return a copy of a row in which the named fields have other values."""
    for name, value in values.items():
        fields = _replaced(fields, name, value) if has_field([fields], name) else fields
    return Fields(fields)


def has_field(rows: Iterable[Mapping[str, Any]], name: str) -> bool:
    """Return whether any of the rows has a field of this name, even an empty one."""
    return any(Fields(row).get(name, ...) is not ... for row in rows)


def field_names(fields: Mapping[str, Any]) -> Iterator[str]:
    """Yield the name of each of a row's fields, and the dotted name of each field inside one."""
    for name, value in fields.items():
        yield name
        value = _opened(value)
        value = value[0] if isinstance(value, list) and value else value
        yield from (f"{name}.{inner}" for inner in (field_names(value) if isinstance(value, dict) else ()))


def root_of(name: str) -> str:
    """Return the folded name of the top-level field that a dotted name starts in."""
    return fold(name.partition(".")[0])


def _opened(value: Any) -> Any:
    """Return the list or object that a nested cell holds. Any other value comes back unchanged."""
    return value.value if isinstance(value, NestedCell) else value


def _step(holder: Any, name: str) -> tuple[Any, str]:
    """Return the key with which a name starts, and the rest of the name. A key may itself hold dots."""
    first, _, rest = name.partition(".")
    if isinstance(holder, list) and first.isdecimal():
        return int(first), rest
    if isinstance(holder, Mapping):
        start = name
        while start:
            for key in holder:
                if fold(str(key)) == fold(start):
                    return key, name[len(start) + 1 :]
            start = start.rpartition(".")[0]
    raise KeyError(name)


def _names_each_entry(holder: Any, name: str) -> bool:
    """Return whether a dotted name picks a field of every entry of a list, and not one entry by its number."""
    return isinstance(holder, list) and not name.partition(".")[0].isdecimal()


def _reach(holder: Any, name: str) -> Any:
    """Return the value that a dotted name leads to."""
    holder = _opened(holder)
    if _names_each_entry(holder, name):
        return [_reach(entry, name) for entry in holder]
    key, rest = _step(holder, name)
    return _reach(holder[key], rest) if rest else holder[key]


def _replaced(holder: Any, name: str, value: Any) -> Any:
    """Return a copy of `holder` with a new value at a dotted name."""
    holder = _opened(holder)
    if _names_each_entry(holder, name):
        return [_replaced(entry, name, new) for entry, new in zip(holder, value, strict=False)]
    key, rest = _step(holder, name)
    changed: Any = list(holder) if isinstance(holder, list) else dict(holder)
    changed[key] = _replaced(holder[key], rest, value) if rest else value
    return changed
