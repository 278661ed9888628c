"""The records of corrections to a finished run's results."""

from typing import Any, NotRequired, TypedDict


class CorrectedFigure(TypedDict):
    """A place in the results, its stored value, and its replacement unless it is withdrawn."""

    figure: str
    stored: Any
    replacement: NotRequired[Any]


class CorrectedStatement(TypedDict):
    statement: str
    correction: str


class Rerun(TypedDict):
    arms: list[str]
    usd: float | None


class Restatement(TypedDict):
    """A run's results under corrected labels."""

    labels: dict[str, str]
    """The right label of each arm that the run stored under a wrong one."""
    status: str
    finding: str
    report: str
    results: str
    """The digest under which the ledger holds them."""


class Erratum(TypedDict):
    """A dated correction to a finished run's results."""

    event: NotRequired[str]
    at: NotRequired[str]
    format: int
    number: int
    fault: str
    effect: str
    needs_new_calls: str | None
    figures: list[CorrectedFigure]
    statements: list[CorrectedStatement]
    rerun: Rerun | None
    restated: NotRequired[Restatement]


class Difference(TypedDict):
    """A place in the results at which today's code gives another value than the stored one."""

    figure: str
    stored: Any
    now: Any
