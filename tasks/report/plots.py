"""Draws a `Plot` as SVG. Shape, hatching and printed values carry what colour does, and no label is cut short."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import accumulate, groupby

from equipoise.results.sections import Plot
from equipoise.tasks.report.markdown import printable
from equipoise.tasks.report.svg import (
    COLOURS,
    DASHES,
    GRID,
    INK,
    LINE,
    SOFT,
    WIDTH,
    Axis,
    Canvas,
    marker,
    tag,
    width_of,
    wrapped,
)

MOST_LABELS, WIDEST_BESIDE, HEIGHT, RIGHT = 60, 150, 190, WIDTH - 18
Series = dict[str, list[float | None]]


@dataclass(frozen=True)
class Trend(Plot):
    """Lines across a study's runs, in which each point has an interval and links to its run."""

    intervals: Mapping[str, Sequence[Sequence[float | None]]] = field(default_factory=dict)
    links: Sequence[str] = ()
    notes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What each point says when it is pointed at."""


def draw(plot: Plot) -> str:
    """Return a plot as SVG."""
    count = len(plot.x) if plot.kind == "lines" else min(len(plot.x), MOST_LABELS)
    series = {name: _finite(values, count) for name, values in plot.series.items()}
    canvas = Canvas()
    painters = {"lines": _lines, "points": _points, "heatmap": _heatmap, "intervals": _intervals}
    painters.get(plot.kind, _bars)(canvas, plot, series)
    if count < len(plot.x):
        canvas.paragraph(f"These are the first {count} of {len(plot.x):,}.")
    return canvas.svg()


def _finite(values: Sequence[float | None], count: int) -> list[float | None]:
    """Return exactly `count` values, with None for each that is missing or not finite."""
    padded = [*values, *[None] * count][:count]
    return [None if value is None or not math.isfinite(value) else float(value) for value in padded]


def _mark_keys(plot: Plot) -> list[tuple[object, str]]:
    return [
        (name, tag("path", d="M0 -8v16", stroke=INK, stroke_dasharray=_mark_dashes(at)))
        for at, name in enumerate(plot.marks)
    ]


def _mark_dashes(at: int) -> str:
    return DASHES[1 + at % 5]


def _grid(canvas: Canvas, plot: Plot, axis: Axis, top: float, bottom: float) -> None:
    """Draw a plot's vertical grid lines and its marks."""
    for x, _ in axis.ticks():
        canvas.line(x, top, x, bottom, GRID)
    for at, value in enumerate(plot.marks.values()):
        canvas.line(axis.at(value), top, axis.at(value), bottom, INK, stroke_dasharray=_mark_dashes(at))


def _foot(canvas: Canvas, axis: Axis, label: str, ticks: Sequence[tuple[float, str]] = ()) -> None:
    """Draw the horizontal axis. A tick that would run into the one before is left out."""
    canvas.line(axis.start, canvas.y, axis.end, canvas.y, SOFT)
    free = -math.inf
    for x, words in ticks or axis.ticks():
        half = width_of(words) / 2
        if (middle := min(max(x, half), WIDTH - half)) - half > free:
            canvas.text(middle, canvas.y + 11, words, "middle", SOFT)
            free = middle + half + 4
    canvas.y += 22
    canvas.paragraph(label, (axis.start + axis.end) / 2, "middle")


def _left_of_rows(plot: Plot) -> float:
    """Return where the rows begin. Short labels stand beside their rows, and long ones over them."""
    widest = max((width_of(printable(str(label))) for label in plot.x[:MOST_LABELS]), default=0)
    return widest + 12 if widest <= WIDEST_BESIDE else 10


def _rows(canvas: Canvas, plot: Plot, axis: Axis, height: float) -> Iterator[tuple[int, float]]:
    """Yield each row's number and top, having drawn its label and its grid. Then draw the axis."""
    canvas.paragraph(plot.y_label)
    for row, label in enumerate(plot.x[:MOST_LABELS]):
        if axis.start > 10:
            canvas.text(axis.start - 10, canvas.y + height / 2, str(label), "end")
        else:
            canvas.y += 4
            canvas.paragraph(label, axis.start, fill=INK)
        _grid(canvas, plot, axis, canvas.y, canvas.y + height)
        yield row, canvas.y
        canvas.y += height
    _foot(canvas, axis, plot.x_label)


def _intervals(canvas: Canvas, plot: Plot, series: Series) -> None:
    """Draw a row for each label, with a dot for its estimate and a line for its interval."""
    canvas.legend(_mark_keys(plot))
    values = [*(value for own in series.values() for value in own), *plot.marks.values()]
    axis = Axis.over(values, _left_of_rows(plot), RIGHT)
    for row, top in _rows(canvas, plot, axis, 28 if axis.start > 10 else 20):
        at = {name: axis.at(value) for name, own in series.items() if (value := own[row]) is not None}
        middle = top + (14 if axis.start > 10 else 10)
        if {"outer_low", "outer_high"} <= at.keys():
            canvas.box(at["outer_low"], at["outer_high"], middle - 7, 14, "#8a8d9155")
        if {"low", "high"} <= at.keys():
            canvas.line(at["low"], middle, at["high"], middle, COLOURS[0], stroke_width=3)
        if "estimate" in at:
            canvas.parts.append(marker(at["estimate"], middle, 0))


def _bars(canvas: Canvas, plot: Plot, series: Series) -> None:
    """Draw horizontal bars, side by side or stacked."""
    is_stacked, fills = plot.kind == "stacked", [canvas.hatching(style) for style in range(len(series))]
    swatches = (tag("rect", x=-9, y=-6, width=18, height=12, fill=fill) for fill in fills)
    keys = zip(series, swatches, strict=True) if is_stacked or len(series) > 1 else ()
    canvas.legend([*keys, *_mark_keys(plot)])
    rows = list(zip(*series.values(), strict=True))
    ends = [
        list(accumulate(value or 0 for value in row)) if is_stacked else [value or 0 for value in row] for row in rows
    ]
    values = [0, *(end for row in ends for end in row), *plot.marks.values()]
    axis = Axis.over(values, _left_of_rows(plot), RIGHT - 36 * (not is_stacked), 0.01)
    axis = axis._replace(is_whole=is_stacked and all(float(value).is_integer() for value in values))
    for row, top in _rows(canvas, plot, axis, 26 if is_stacked else 15 * len(series) + 10):
        for style, (value, end) in enumerate(zip(rows[row], ends[row], strict=True)):
            if is_stacked:
                canvas.box(axis.at(end - (value or 0)), axis.at(end), top + 4, 18, fills[style])
                continue
            canvas.box(axis.at(0), axis.at(end), top + 5 + 15 * style, 14, fills[style])
            words = "–" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
            canvas.text(axis.at(max(end, 0)) + 4, top + 12 + 15 * style, words, font_size=12)


def _heatmap(canvas: Canvas, plot: Plot, series: Series) -> None:
    """Draw a grid of cells that are shaded by their values."""
    labels = [wrapped(label, WIDEST_BESIDE) for label in plot.x[:MOST_LABELS]]
    left = max((width_of(line) for lines in labels for line in lines), default=0) + 10
    cell = min(max((WIDTH - left) / len(series), 40), 110)
    canvas.width = max(WIDTH, left + cell * len(series))
    known = [0, 1, *(value for own in series.values() for value in own if value is not None)]
    shade = Axis(min(known), max(known), 0, 1)
    canvas.paragraph(plot.y_label)
    for row, lines in enumerate(labels):
        height = LINE * max(len(lines), 1) + 10
        canvas.lines(left - 8, canvas.y + height / 2, lines, "end")
        for column, own in enumerate(series.values()):
            value, x = own[row], left + cell * column
            depth = 0 if value is None else shade.at(value)
            colour = "".join(f"{round(244 + (dark - 244) * depth):02x}" for dark in (16, 78, 120))
            canvas.box(x, x + cell - 1, canvas.y, height - 1, f"#{colour}")
            words, ink = "–" if value is None else f"{value:.2f}", "#fff" if depth > 0.6 else INK
            canvas.text(x + cell / 2, canvas.y + height / 2, words, "middle", ink)
        canvas.y += height
    names = [wrapped(name, cell - 4) for name in series]
    is_turned = max(map(len, names)) > 3
    for column, (name, lines) in enumerate(zip(series, names, strict=True)):
        x, y = left + cell * (column + 0.5), canvas.y + 4
        if is_turned:
            canvas.text(x, y, str(name), "end", transform=f"rotate(-90 {x:.1f} {y:.1f})")
        else:
            canvas.lines(x, y + LINE * len(lines) / 2, lines, "middle")
    canvas.y += 8 + (
        max(width_of(printable(str(name))) for name in series) if is_turned else LINE * max(map(len, names))
    )
    canvas.paragraph(plot.x_label, left + cell * len(series) / 2, "middle")


def _upright(canvas: Canvas, plot: Plot, values: Sequence[float | None], height: float) -> tuple[Axis, float]:
    """Draw the vertical axis. Return it, and where the plot's area begins on the left."""
    canvas.paragraph(plot.y_label)
    axis = Axis.over(values, canvas.y + 6 + height, canvas.y + 6)
    left = max((width_of(words) for _, words in axis.ticks()), default=0) + 10
    for y, words in axis.ticks():
        canvas.line(left, y, RIGHT, y, GRID)
        canvas.text(left - 6, y, words, "end", SOFT)
    canvas.y = axis.start
    return axis, left


def _points(canvas: Canvas, plot: Plot, series: Series) -> None:
    """Draw the points with their names in the legend, or numbered if there are more of them than styles."""
    rows = zip(plot.x, series["x"], series["y"], strict=False)
    points = [(label, x, y) for label, x, y in rows if x is not None and y is not None]
    numbered = len(points) > len(COLOURS)
    names = [f"{at + 1}: {label}" if numbered else label for at, (label, _, _) in enumerate(points)]
    canvas.legend([*((name, marker(0, 0, at)) for at, name in enumerate(names)), *_mark_keys(plot)])
    up, left = _upright(canvas, plot, series["y"], HEIGHT)
    across = Axis.over([0, *series["x"], *plot.marks.values()], left, RIGHT)  # From 0, so that a small gap looks small.
    _grid(canvas, plot, across, up.end, up.start)
    for at, (_, x, y) in enumerate(points):
        canvas.parts.append(marker(across.at(x), up.at(y), at))
        if numbered:
            canvas.text(across.at(x) + 7, up.at(y), str(at + 1), font_size=11)
    _foot(canvas, across, plot.x_label)


def _lines(canvas: Canvas, plot: Plot, series: Series) -> None:
    """Draw a line for each series, with a marker at each point."""
    keys = [(name, _stroke("M-11 0h22", style) + marker(0, 0, style)) for style, name in enumerate(series)]
    canvas.legend([*(keys if len(series) > 1 else ()), *_mark_keys(plot)])
    trend = plot if isinstance(plot, Trend) else Trend("lines", "", (), {})
    ranges = {name: [_finite(ends, 2) for ends in own] for name, own in trend.intervals.items()}
    values = [value for own in (*series.values(), *(ends for own in ranges.values() for ends in own)) for value in own]
    up, left = _upright(canvas, plot, values, HEIGHT)
    is_named = any(isinstance(x, str) for x in plot.x)
    places = [float(at if is_named else x) for at, x in enumerate(plot.x)]
    across = Axis.over([*places, *plot.marks.values()], left, RIGHT)
    across = across._replace(is_whole=all(place.is_integer() for place in places))
    _grid(canvas, plot, across, up.end, up.start)
    apart = (
        min(9, 36 / len(series), (RIGHT - left) / len(places) / len(series) / 2) if ranges else 0
    )  # Or equal arms would hide each other.
    for style, (name, own) in enumerate(series.items()):
        xs = [across.at(place) + apart * (style - (len(series) - 1) / 2) for place in places]
        points = [None if value is None else (x, up.at(value)) for x, value in zip(xs, own, strict=True)]
        for x, (low, high) in zip(xs, ranges.get(name, ()), strict=False):
            if low is not None and high is not None:
                canvas.line(x, up.at(low), x, up.at(high), COLOURS[style % 6] + "77", stroke_width=2)
        stretches = ("L".join(f"{x:.1f} {y:.1f}" for x, y in filter(None, part)) for _, part in groupby(points, bool))
        canvas.parts.append(_stroke("".join(f"M{stretch}" for stretch in stretches if stretch), style))
        for at, point in enumerate(points):
            if point and trend.links:
                note = tag("title", escape(printable(trend.notes[name][at])))
                target = tag("circle", cx=point[0], cy=point[1], r=9, fill="transparent")
                canvas.parts.append(tag("a", note + target + marker(*point, style), href=trend.links[at]))
            elif point and len(points) < MOST_LABELS:
                canvas.parts.append(marker(*point, style))
    named = [(across.at(place), printable(str(x))) for place, x in zip(places, plot.x, strict=True)] if is_named else ()
    _foot(canvas, across, plot.x_label, named)


def _stroke(path: str, style: int) -> str:
    """Return an SVG path in a series' colour and dashes."""
    dashes = DASHES[(style + style // 6) % 6]
    return tag("path", d=path, fill="none", stroke=COLOURS[style % 6], stroke_width=1.8, stroke_dasharray=dashes)
