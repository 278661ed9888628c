"""The study file's `[contract]`: where the arms' requests may differ."""

import operator
import re
from typing import Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from equipoise.io.validation import Pattern, Strict, is_unset
from equipoise.spec.seats import Api
from equipoise.spec.values import Count

SPANS_OF_UNIT = "contract_spans"
"""The key under which a program's unit stores its spans, each as a name, a role, a turn and a pattern."""


class Span(Strict):
    """A stretch of the prompt in which arms may differ. Give its borders, or a pattern."""

    name: str = "treatment"
    """The span's name in messages and in the report."""
    after: str | None = None
    """The text just before the span, as a template over the item's fields. Without it, the span starts its message."""
    before: str | None = None
    """The text just after the span. Without it, the span ends its message."""
    pattern: Pattern | None = None
    """A regular expression, whose groups are the span."""
    role: Literal["system", "user", "assistant"] | None = None
    """Look only in messages that have this role."""
    turn: Count | None = Field(default=None, exclude_if=is_unset)
    """Look only in the user's message with this number, counted from 1."""
    only: dict[str, str] = Field(default={}, exclude_if=operator.not_)
    """The values that an item's fields must have for the span to apply to it."""

    @model_validator(mode="after")
    def _placed(self) -> Self:
        """Refuse a span that does not say where it lies, or that says so in two ways."""
        if self.pattern is None and not (self.after or self.before or self.role or self.turn):
            raise ValueError('give "after", "before", "role", "turn" or "pattern"')
        if self.pattern is not None and (self.after or self.before or not re.compile(self.pattern).groups):
            raise ValueError('a "pattern" needs a group, and stands without "after" and "before"')
        return self


class Contract(Strict):
    """Where the arms' requests may differ."""

    spans: list[Span] = []
    """The parts of the prompt that may differ between arms."""
    params: list[str] = []
    """Fields of the request that may differ, such as "temperature" or "model"."""
    seat: bool = False
    """Whether the arms may use different seats."""
    images: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the arms may show different pictures, or none."""
    equal_bytes: bool = False
    """Whether the arms' requests for an item must be equally long, in bytes."""
    banned: list[str] = []
    """Words that no prompt may hold."""
    aa_test: bool = False
    """Whether the arms are meant to be identical, as in an A/A test."""
    formats: list[Api] = []
    """More APIs whose requests preflight checks, besides those of the seats."""
    stacks: list[str] = []
    """Your own client code whose requests preflight captures and checks, each as "file.py:function"."""
    programs: Literal["strict", "leaks", "unchecked"] = Field(default="strict", exclude_if=lambda way: way == "strict")
    """How strictly the spans apply to the requests that your program sends through the proxy."""
