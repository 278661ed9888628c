"""The parts of a report, as plain data that the terminal, the page and Prefect each show in their own way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict


@dataclass(frozen=True)
class Plot:
    """A figure, described as data. The report draws it.

    - `bars`, `stacked`, `heatmap`: `series` maps a name to one value for each label in `x`.
    - `lines`: the same, with numbers or labels in `x`.
    - `intervals`: `series` has "estimate", "low" and "high", and optionally "outer_low" and "outer_high".
    - `points`: `series` has "x" and "y", and each label in `x` names a point.
    """

    kind: Literal["bars", "stacked", "heatmap", "lines", "intervals", "points"]
    """The kind of chart."""
    title: str
    """The chart's title."""
    x: Sequence[str | float]
    """The labels or numbers that the values belong to."""
    series: Mapping[str, Sequence[float | None]]
    """The values of each series, under its name."""
    x_label: str = ""
    """The label of the horizontal axis."""
    y_label: str = ""
    """The label of the vertical axis."""
    marks: Mapping[str, float] = field(default_factory=dict)
    """Labelled reference lines: at values of x for `lines`, and else at values of the series."""


class Marked(TypedDict):
    """A table's cell in which some words are marked."""

    pieces: list[str]
    """Plain and marked text by turns, starting with plain."""


@dataclass(frozen=True)
class Section:
    """A part of the report. All of it is shown as text, never as markup."""

    title: str
    """The section's heading."""
    text: str = ""
    """The section's text."""
    table: Sequence[Mapping[str, Any]] = ()
    """The rows of a table. Each maps a column's name to its value."""
    plots: Sequence[Plot] = ()
    """The section's charts."""
    leads: bool = False
    """Whether its table stands in place of the arms' means: on the first screen, and as the first table of `export`."""
    published: bool = False
    """Whether `export` gives its text and table too, after the contrasts."""
