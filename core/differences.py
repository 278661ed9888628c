"""Places in JSON values, and where two values differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Path = tuple[str | int, ...]
ABSENT: Any = ...
"""Stands for the value of a key that one side lacks."""


def place(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


def value_at(value: Any, dotted: str) -> Any:
    """What a path such as "choices.0.text" leads to. Raises ValueError, LookupError or TypeError if nothing."""
    for step in dotted.split("."):
        value = value[int(step) if isinstance(value, list) else step]
    return value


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


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """How many characters, or pieces, are the same before the first that differs."""
    both = enumerate(zip(one, other, strict=False))
    return next((at for at, (ours, theirs) in both if ours != theirs), min(len(one), len(other)))


def around_difference(one: str, other: str, *, width: int = 80) -> tuple[str, str]:
    """Two texts, cut to about this width so that the place where they first differ stays in view."""
    start = 0 if max(len(one), len(other)) <= width else max(shared_start(one, other) - width // 2, 0)

    def cut(text: str) -> str:
        return "..." * (start > 0) + text[start : start + width] + "..." * (len(text) > start + width)

    return cut(one), cut(other)
