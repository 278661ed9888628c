"""Draws a `Plot` as SVG. Shape, hatching and printed values carry what colour does."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from itertools import cycle

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from equipoise.design.adapter import Plot
from equipoise.tasks.report.markdown import printable

COLOURS = ("#2a6f97", "#e09f3e", "#9e2a2b", "#8a8d91", "#5e548e", "#52b788")
HATCHES = ("", "///", "xxx", "...", "\\\\\\", "++")
STYLES = (("o", "-"), ("s", "--"), ("^", ":"), ("D", "-."), ("v", "-"), ("x", "--"))
MOST_LABELS = 60
# A dollar sign in a label is text, and the same plot gives the same bytes.
_SETTINGS = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "equipoise",
    "font.size": 10,
    "hatch.linewidth": 0.6,
}


def draw(plot: Plot) -> str:
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore")  # A glyph that matplotlib lacks is the browser's to draw.
        count = len(plot.x) if plot.kind == "lines" else MOST_LABELS
        series = {_label(name): np.array(values[:count], dtype=float) for name, values in plot.series.items()}
        labels = [_label(label, 36) for label in plot.x[:count]]
        rows = len(labels) * (max(len(series) * 0.6, 1) if plot.kind == "bars" else 1)
        figure = Figure(figsize=(5.6, 3.2 if plot.kind in ("lines", "points") else 1.2 + 0.3 * max(rows, 2)))
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.set(xlabel=_label(plot.x_label, 70), ylabel=_label(plot.y_label, 40))
        if plot.kind == "lines":
            _lines(axes, [_label(x) if isinstance(x, str) else x for x in plot.x], series)
        elif plot.kind == "points":
            _points(axes, labels, series)
        else:
            {"heatmap": _heatmap, "intervals": _intervals, "bars": _bars, "stacked": _stacked}[plot.kind](axes, series)
            axes.set_yticks(range(len(labels)), labels)
            axes.set_ylim(len(labels) - 0.5, -0.5)
        for (label, at), (_, dashes) in zip(plot.marks.items(), cycle(STYLES[1:4])):
            axes.axvline(at, color="#444", linestyle=dashes, linewidth=1, label=_label(label, 40))
        if (
            plot.kind != "heatmap"
            and (len(series) > 1 or plot.marks or plot.kind == "stacked")
            and axes.get_legend_handles_labels()[0]
        ):
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=9)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
        return svg.getvalue()


Series = dict[str, NDArray[np.float64]]


def _label(value: object, width: int = 28) -> str:
    return "\n".join(textwrap.wrap(printable(str(value)), width, max_lines=2, placeholder="…"))


def _lines(axes: Axes, x: Sequence[str | float], series: Series) -> None:
    for (name, values), colour, (marker, dashes) in zip(series.items(), cycle(COLOURS), cycle(STYLES)):
        axes.plot(
            x,
            values,
            label=name,
            color=colour,
            marker=marker,
            linestyle=dashes,
            markersize=4 if len(x) < 60 else 0,
        )
    if all(isinstance(value, int) for value in x):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)


def _points(axes: Axes, labels: Sequence[str], series: Series) -> None:
    axes.plot(series["x"], series["y"], "o", color=COLOURS[0], markeredgecolor="white", markersize=9)
    axes.margins(0.15)
    axes.set_xlim(left=0, right=1.2 * np.nanmax(series["x"]))  # From 0, so that a small gap looks small.
    low, high = axes.get_ylim()
    free = high
    for y, x, label in sorted(zip(series["y"], series["x"], labels, strict=True), reverse=True):
        height = min(y, free)  # Each label has a line of its own, and is tied to its point.
        free = height - (high - low) * 0.065 * (1 + label.count("\n"))
        tie = {"arrowstyle": "-", "color": "#8a8d91", "linewidth": 0.6, "relpos": (0, 0.5), "shrinkB": 4}
        axes.annotate(label, (x, y), (x + 0.04 * axes.get_xlim()[1], height), arrowprops=tie, va="center", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.grid(alpha=0.25)


def _bars(axes: Axes, series: Series) -> None:
    height = 0.8 / max(len(series), 1)
    for at, ((name, values), colour, hatch) in enumerate(zip(series.items(), cycle(COLOURS), cycle(HATCHES))):
        places = np.arange(len(values)) - 0.4 + height * (at + 0.5)
        bars = axes.barh(
            places, np.nan_to_num(values), height, label=name, color=colour, hatch=hatch, edgecolor="white"
        )
        axes.bar_label(bars, ["–" if np.isnan(value) else f"{value:.3g}" for value in values], padding=2, fontsize=8)
    axes.margins(x=0.12)


def _stacked(axes: Axes, series: Series) -> None:
    left = np.zeros(1)
    for (name, values), colour, hatch in zip(series.items(), cycle(COLOURS), cycle(HATCHES)):
        axes.barh(
            range(len(values)),
            np.nan_to_num(values),
            0.7,
            left,
            label=name,
            color=colour,
            hatch=hatch,
            edgecolor="white",
        )
        left = left + np.nan_to_num(values)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _heatmap(axes: Axes, series: Series) -> None:
    grid = np.array(list(series.values())).T
    low, high = min(np.nanmin(grid, initial=0), 0), max(np.nanmax(grid, initial=1), 1)
    axes.pcolormesh(
        np.arange(len(series) + 1) - 0.5,
        np.arange(len(grid) + 1) - 0.5,
        grid,
        cmap="Blues",
        vmin=low,
        vmax=high,
    )
    axes.set_xticks(
        range(len(series)),
        list(series),
        rotation=45 if len(series) > 4 else 0,
        ha="right" if len(series) > 4 else "center",
    )
    for (row, column), value in np.ndenumerate(grid):
        ink = "white" if value > low + 0.6 * (high - low) else "black"
        axes.text(
            column,
            row,
            "–" if np.isnan(value) else f"{value:.2f}",
            ha="center",
            va="center",
            color=ink,
            fontsize=9,
        )


def _intervals(axes: Axes, series: Series) -> None:
    places = np.arange(len(series["estimate"]))
    if "outer_low" in series:
        low, high = series["outer_low"], series["outer_high"]
        axes.barh(places, high - low, 0.5, low, color="#dde3e8", edgecolor="#8a8d91", hatch="////")
    axes.hlines(places, series["low"], series["high"], color=COLOURS[0], linewidth=2.5)
    axes.plot(series["estimate"], places, "o", color=COLOURS[0], markeredgecolor="white", markersize=9)
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.grid(axis="x", alpha=0.25)
    axes.xaxis.set_major_locator(MaxNLocator(6))
