"""Sections as one HTML page that opens offline."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, Template
from markupsafe import Markup

from equipoise.io.files import write_whole
from equipoise.results.errata import Erratum
from equipoise.results.sections import Plot, Section
from equipoise.tasks.report.errata import struck_page
from equipoise.tasks.report.markdown import Link, cell_text, columns_of, marked_cell, printable
from equipoise.tasks.report.plots import Trend, draw
from equipoise.tasks.report.pointers import with_plot_pointers


def write_page(title: str, sections: Sequence[Section], path: Path) -> None:
    """Write the sections as an HTML page."""
    write_whole(path, page_of(title, sections))


def page_of(title: str, sections: Sequence[Section], errata: Sequence[Erratum] = (), **more: Any) -> str:
    """Return the sections as an HTML page. `more` holds the parts that only a report has."""
    return struck_page(_template().render(title=title, sections=sections, **more), errata)


@cache
def _template() -> Template:
    """Return the page's compiled template, with its script and its style sheet."""
    *scripts, style, page = (
        files(__package__).joinpath(name).read_text("utf-8")
        for name in ("episodes.js", "search.js", "report.js", "report.css", "report.html.jinja")
    )
    script = "".join(scripts)
    jinja = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {
        "text": printable,
        "figure": _figure,
        "pointed": with_plot_pointers,
        "cell": cell_text,
        "marked": _cell,
        "columns": columns_of,
        "anchor": lambda title: re.sub(r"\W+", "-", printable(title).lower()).strip("-"),
    }
    script_hash = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return jinja.from_string(page, {"script": Markup(script), "style": Markup(style), "script_hash": script_hash})


def _cell(value: object) -> Markup:
    """Return a table's cell as HTML, with its highlights and its link."""
    shown = Markup(marked_cell(value, lambda text: Markup.escape(printable(text)), "<mark>{}</mark>"))
    return Markup('<a href="{}">{}</a>').format(value.address, shown) if isinstance(value, Link) else shown


def _figure(plot: Plot) -> Markup:
    """Return a plot as an image, which a reader can save. One with links must be part of the page."""
    if isinstance(plot, Trend):
        return Markup(draw(plot))
    return Markup('<img src="{}" alt="{}">').format(image_of(plot), printable(plot.title))


def image_of(plot: Plot) -> str:
    """Return a plot as a data URL."""
    return "data:image/svg+xml;base64," + b64encode(draw(plot).encode()).decode()
