"""The parts of which plots are drawn: text, axes, markers and legends, as SVG that reads at a phone's width."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple
from unicodedata import east_asian_width

from equipoise.tasks.report.markdown import printable

WIDTH, LINE, LETTER = 420, 16, 7.4
"""In pixels: a plot's width, a line of text's height, and a generous width for one letter."""
INK, SOFT, GRID = "#1c2530", "#55616e", "#e3e7eb"
COLOURS = ("#2a6f97", "#c97f10", "#7b4b94", "#3c8d62", "#9e2a2b", "#6b7078")
DASHES = ("none", "6 3", "2 3", "8 3 2 3", "12 4", "4 4")
_MARKERS = (
    "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0 -9 0",
    "m-4 -4h8v8h-8z",
    "m0 -5.5l5 9.5h-10z",
    "m0 -5.5l5.5 5.5l-5.5 5.5l-5.5 -5.5z",
    "m0 5.5l5 -9.5h-10z",
    "m-2 -5h4v3h3v4h-3v3h-4v-3h-3v-4h3z",
)
_HATCHES = ("", "M0 6L6 0", "M0 0L6 6M0 6L6 0", "M2 3h2", "M0 0L6 6", "M3 0v6")


def tag(name: str, inner: str = "", /, **attributes: object) -> str:
    """Return an element. `inner` is markup, and the attributes' values are escaped."""
    spelled = (
        f' {key.replace("_", "-")}="{round(value, 1) if isinstance(value, float) else escape(printable(str(value)))}"'
        for key, value in attributes.items()
    )
    return f"<{name}{''.join(spelled)}>{inner}</{name}>"


def width_of(text: str) -> float:
    """Return an estimate of a text's width in pixels."""
    return LETTER * sum(1.8 if east_asian_width(letter) in "WF" else 1.25 if letter.isupper() else 1 for letter in text)


def wrapped(value: object, width: float) -> list[str]:
    """Return the whole of a label, in lines that fit the width."""
    text = printable(str(value))
    return textwrap.wrap(text, max(int(width * len(text) / width_of(text) + 1e-6), 1)) if text else []


def marker(x: float, y: float, style: int, colour: str = "") -> str:
    """Return a series' marker, whose shape carries what its colour does."""
    return tag("path", d=f"M{x:.1f} {y:.1f}{_MARKERS[style % 6]}", fill=colour or COLOURS[style % 6], stroke="#fff")


class Axis(NamedTuple):
    """A linear scale from values to pixels, with round ticks."""

    low: float
    high: float
    start: float
    end: float
    is_whole: bool = False

    @classmethod
    def over(cls, values: Iterable[float | None], start: float, end: float, margin: float = 0.06) -> "Axis":
        """Return an axis from `start` to `end` that covers these values, with a margin."""
        known = [value for value in values if value is not None] or [0, 1]
        low, high = min(known), max(known)
        spare = (high - low) * margin if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1
        return cls(low - spare, high + spare, start, end)

    def at(self, value: float) -> float:
        """Return a value's position along the axis."""
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self) -> list[tuple[float, str]]:
        """Return each tick's place in pixels, and its label."""
        least = max((self.high - self.low) / 6, 1 if self.is_whole else 0)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= least)
        places = max(-math.floor(math.log10(step)), 0)
        values = (step * at for at in range(math.ceil(self.low / step), math.floor(self.high / step) + 1))
        form = f",.{places}f" if 1e-6 <= step < 1e6 else ".3g"
        return [(self.at(value), format(value, form).replace("-", "−")) for value in values]


class Canvas:
    """A drawing that grows downwards. `y` is where its next part begins."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.width, self.y = float(WIDTH), 4.0

    def text(self, x: float, y: float, words: str, anchor: str = "start", fill: str = INK, **more: object) -> None:
        """Write one line, whose middle is at `y`."""
        self.parts.append(tag("text", escape(printable(words)), x=x, y=y + 4.5, text_anchor=anchor, fill=fill, **more))

    def lines(self, x: float, y: float, lines: Sequence[str], anchor: str = "start", fill: str = INK) -> None:
        """Write several lines, whose middle is at `y`."""
        for at, words in enumerate(lines):
            self.text(x, y + LINE * (at - (len(lines) - 1) / 2), words, anchor, fill)

    def paragraph(self, words: object, x: float = 0, anchor: str = "start", fill: str = SOFT) -> None:
        """Write a label under all that is drawn so far."""
        lines = wrapped(words, 2 * min(x, self.width - x) if anchor == "middle" else self.width - x)
        self.lines(x, self.y + LINE * len(lines) / 2, lines, anchor, fill)
        self.y += LINE * len(lines)

    def line(self, x1: float, y1: float, x2: float, y2: float, colour: str, **more: object) -> None:
        """Draw a straight line."""
        self.parts.append(tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, **more))

    def box(self, x1: float, x2: float, y: float, height: float, fill: str) -> None:
        """Draw a filled rectangle."""
        self.parts.append(tag("rect", x=min(x1, x2), y=y, width=abs(x2 - x1), height=height, fill=fill))

    def hatching(self, style: int) -> str:
        """Define a series' fill, whose pattern carries what its colour does, and return it."""
        ground = tag("rect", width=6, height=6, fill=COLOURS[style % 6])
        strokes = tag("path", d=_HATCHES[style % 6], stroke="#fff", stroke_width=0.7)
        self.parts.append(tag("pattern", ground + strokes, id=style, width=6, height=6, patternUnits="userSpaceOnUse"))
        return f"url(#{style})"

    def legend(self, keys: Sequence[tuple[object, str]]) -> None:
        """Write each name beside its key, which is markup centred on the origin."""
        x = 0.0
        for name, key in keys:
            lines = wrapped(name, WIDTH - 30)
            width = 30 + max(map(width_of, lines), default=0)
            if x and x + width > WIDTH:
                x, self.y = 0, self.y + LINE + 2
            self.parts.append(tag("g", key, transform=f"translate({x + 12:.1f} {self.y + LINE / 2:.1f})"))
            self.lines(x + 28, self.y + LINE * len(lines) / 2, lines)
            x, self.y = x + (width + 8 if len(lines) < 2 else WIDTH), self.y + LINE * max(len(lines) - 1, 0)
        self.y += (LINE + 8) * bool(keys)

    def svg(self) -> str:
        """Return the whole drawing as SVG."""
        size = {"width": self.width, "height": self.y + 4, "viewBox": f"0 0 {self.width:.1f} {self.y + 4:.1f}"}
        font = {"font_family": "system-ui, sans-serif", "font_size": 13}
        return tag("svg", "".join(self.parts), xmlns="http://www.w3.org/2000/svg", **size, **font)
