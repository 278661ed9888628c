"""The answer that a reader returns."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Answer(NamedTuple, Generic[T]):
    """The answer that a reader found in a reply."""

    value: T
    """The answer itself."""
    marked: bool | None = None
    """True if the reply marked this as its answer, and False if the reader had to choose it."""
