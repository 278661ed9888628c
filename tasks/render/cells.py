"""A table's cells as templates use them. Each prints as it was typed, and otherwise acts as the value that it holds."""

from collections.abc import Iterator
from typing import Any, NoReturn

from equipoise.io.cells import FlagCell, NestedCell


class Flag(str):
    """A cell such as `False`, which is false in a condition and equals both `false` and its own text."""

    def __bool__(self) -> bool:
        return FlagCell(self).value

    def __eq__(self, other: object) -> bool:
        return bool(self) == other if isinstance(other, int) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class Nested(str):
    """A cell such as `['dog', 'hound']`, which is indexed, counted and looped over by its entries."""

    entries: list[Any] | dict[Any, Any]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and isinstance(self.entries, dict):  # Only text can be cut short in this way.
            return str(self)[key]
        return self.entries[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.entries)

    def __reversed__(self) -> Iterator[Any]:
        return iter([*self.entries][::-1])

    def __len__(self) -> int:
        return len(self.entries)

    def __contains__(self, entry: object) -> bool:
        return entry in self.entries

    def __eq__(self, other: object) -> bool:
        return self.entries == other if isinstance(other, list | dict) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __add__(self, other: Any) -> Any:
        return [*self.entries, *other] if isinstance(other, list) else str(self) + other

    __hash__ = str.__hash__


class BrokenList(str):
    """A cell such as `[dog, hound]`, which is no list, and must not be split into its characters."""

    def __getitem__(self, key: Any) -> str:
        return str(self)[key] if isinstance(key, slice) else self._refuse()

    def __iter__(self) -> Iterator[str]:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise ValueError(f'the cell {self[:40]!r} is not a list. Write it as ["a", "b"]')


def for_template(value: Any) -> Any:
    """Return a field's value as a template must get it."""
    if isinstance(value, FlagCell):
        return Flag(value)
    if isinstance(value, NestedCell):
        entries = value.value
        if entries is None:
            return BrokenList(value)
        nested = Nested(value)
        nested.entries = entries
        return nested
    return value


def for_filter(name: str, value: Any) -> Any:
    """Return the value that a filter is applied to, for the filters that would misread a cell."""
    if isinstance(value, Nested):
        if name in ("reverse", "items", "dictsort"):
            return value.entries
        if name in ("truncate", "indent", "wordwrap"):
            return str(value)
    if name == "float" and isinstance(value, str) and value.endswith("%"):
        return f"{value[:-1].strip()}e-2"
    if name in ("int", "float") and isinstance(value, Flag) and value.isalpha():
        return bool(value)
    return value
