"""Where two JSON values differ."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Path = tuple[str | int, ...]
ABSENT: Any = ...
"""Stands for the value of a key that one side lacks."""


def place(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


class Pair(NamedTuple):
    """What two values hold at one place."""

    path: Path
    one: Any
    other: Any

    @property
    def place(self) -> str:
        return place(self.path)


def pairs(one: Any, other: Any, path: Path = ()) -> Iterator[Pair]:
    """Walk two values side by side, down to where they stop having the same shape."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        for key in {**one, **other}:
            yield from pairs(one.get(key, ABSENT), other.get(key, ABSENT), (*path, key))
    elif isinstance(one, list | tuple) and isinstance(other, list | tuple) and len(one) == len(other):
        for at, inner in enumerate(one):
            yield from pairs(inner, other[at], (*path, at))
    else:
        yield Pair(path, one, other)
