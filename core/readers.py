"""The built-in readers, for a study's own scorers and adapters. They follow the newest rulebook."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from equipoise.rulebooks import Answer, newest


def read_text(text: str) -> Answer[str]:
    """What a reply marks as its answer, or else all of it."""
    return newest().read_text(text)


def read_choice(text: str, options: Sequence[str]) -> Answer[str] | None:
    """The option that a reply chooses, or None."""
    return newest().read_choice(text, options)


def read_number(text: str) -> Answer[Fraction] | None:
    """The number that a reply gives as its answer, or None."""
    return newest().read_number(text)


def read_grade(text: str, low: float = 0, high: float = 1) -> Answer[Fraction] | None:
    """The grade from `low` to `high` that a judge gives, or None. From 0 to 1, yes and no are grades too."""
    return newest().read_grade(text, low, high)


def read_json(text: str) -> Any:
    """A reply's JSON, as models write it. Raises ValueError if it holds none."""
    return newest().read_json(text)
