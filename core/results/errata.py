"""The records of corrections to a finished run's results."""

from typing import Any, NotRequired, TypedDict


class CorrectedFigure(TypedDict):
    """A place in the results, its stored value, and its replacement unless it is withdrawn."""

    figure: str
    """The place in the results, such as "contrasts[0].p"."""
    stored: Any
    """The value that the run stored."""
    replacement: NotRequired[Any]
    """The right value. It is absent if the figure is withdrawn."""


class CorrectedStatement(TypedDict):
    """A false statement of the report, and its correction."""

    statement: str
    """The false words."""
    correction: str
    """The true words."""


class Rerun(TypedDict):
    """The price of running some arms again."""

    arms: list[str]
    """The arms to run again."""
    usd: float | None
    """The price in US dollars, if it is known."""


class Restatement(TypedDict):
    """A run's results under corrected labels."""

    labels: dict[str, str]
    """The right label of each arm that the run stored under a wrong one."""
    status: str
    """The run's status under the right labels."""
    finding: str
    """The finding under the right labels."""
    report: str
    """The path of the restated report."""
    results: str
    """The digest under which the ledger holds the restated results."""


class Erratum(TypedDict):
    """A dated correction to a finished run's results."""

    event: NotRequired[str]
    """The kind of the ledger's event that holds the erratum."""
    at: NotRequired[str]
    """The time at which the erratum was added."""
    format: int
    """The version of the erratum's format."""
    number: int
    """The erratum's number within its run."""
    fault: str
    """What was wrong."""
    effect: str
    """What the fault does to the conclusions."""
    needs_new_calls: str | None
    """Why only new calls could give a replacement figure."""
    figures: list[CorrectedFigure]
    """The figures that are corrected or withdrawn."""
    statements: list[CorrectedStatement]
    """The statements that are corrected."""
    rerun: Rerun | None
    """The price of running the affected arms again."""
    restated: NotRequired[Restatement]
    """The results under corrected labels, from `--relabel`."""


class Difference(TypedDict):
    """A place in the results at which today's code gives another value than the stored one."""

    figure: str
    """The place in the results, such as "contrasts[0].p"."""
    stored: Any
    """The value that the run stored."""
    now: Any
    """The value that this release computes."""
