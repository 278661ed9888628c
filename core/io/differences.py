"""Places in JSON values, and where two values differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Path = tuple[str | int, ...]
ABSENT: Any = ...
"""Stands for the value of a key that one side lacks."""


def place(path: Path) -> str:
    """Return a path into a JSON value as text, such as "contrasts[1].name"."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


def value_at(value: Any, dotted: str) -> Any:
    """Return the value at a path such as "choices.0.text". Raise ValueError, LookupError or TypeError if none."""
    for step in dotted.split("."):
        value = value[int(step) if isinstance(value, list) else step]
    return value


class Pair(NamedTuple):
    """The two values that stand at one place."""

    path: Path
    first: Any
    other: Any

    @property
    def place(self) -> str:
        """The pair's path as text, such as "contrasts[1].name"."""
        return place(self.path)


def pairs(first: Any, other: Any, path: Path = ()) -> Iterator[Pair]:
    """Walk two values side by side, down to where they stop having the same shape."""
    if isinstance(first, Mapping) and isinstance(other, Mapping):
        for key in {**first, **other}:
            yield from pairs(first.get(key, ABSENT), other.get(key, ABSENT), (*path, key))
    elif isinstance(first, list | tuple) and isinstance(other, list | tuple) and len(first) == len(other):
        for at, inner in enumerate(first):
            yield from pairs(inner, other[at], (*path, at))
    else:
        yield Pair(path, first, other)


def shared_start(first: Sequence[str], other: Sequence[str]) -> int:
    """Return how many characters, or pieces, are the same before the first that differs."""
    both = enumerate(zip(first, other, strict=False))
    return next((at for at, (ours, theirs) in both if ours != theirs), min(len(first), len(other)))


def around_difference(first: str, other: str, *, width: int = 80) -> tuple[str, str]:
    """Return two texts, cut to about this width so that the place where they first differ stays in view."""
    start = 0 if max(len(first), len(other)) <= width else max(shared_start(first, other) - width // 2, 0)

    def cut(text: str) -> str:
        return "..." * (start > 0) + text[start : start + width] + "..." * (len(text) > start + width)

    return cut(first), cut(other)
