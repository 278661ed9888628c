"""A result in a notebook's cell: what the terminal says of it, with the chart in place of the tables."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from equipoise.results.conclusions import NOT_VERIFIED
from equipoise.results.records import Results
from equipoise.results.sections import Section
from equipoise.tasks.report.markdown import printable
from equipoise.tasks.report.means import means_section
from equipoise.tasks.report.page import image_of
from equipoise.tasks.report.pointers import pointed, with_plot_pointers
from equipoise.tasks.report.sections import CAUTIONS, summary_sections


def cell_of(summary: Results, folder: Path) -> str:
    """Return the HTML that a notebook shows for a run's summary."""
    opening, *details, closing = summary_sections(summary, folder)
    verification = summary.get("verification")
    verified = not verification or verification["verified"]
    parts = [
        _tag("h4", opening.title),
        "" if verified else f"<p>{_tag('strong', NOT_VERIFIED)}</p>",
        *_lines("p", opening),
        *_charts(summary),
        *(
            f"{_tag('b', section.title)}<ul>{''.join(_lines('li', section))}</ul>"
            for section in details
            if section.title == CAUTIONS
        ),
        *_lines("p", closing),
    ]
    # Without these classes, Jupyter sets whatever stands between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _charts(summary: Results) -> Iterator[str]:
    """Yield the HTML for the chart of the arms' means, and for its caption."""
    for plot in with_plot_pointers(means_section(pointed(summary, summary.get("errata", ())))).plots:
        words = escape(printable("; ".join(map(str, plot.x))))
        yield f'<img src="{image_of(plot)}" alt="{words}" style="background: white; max-width: 100%">'
        yield f"<p>{_tag('small', plot.title)}</p>"


def _lines(tag: str, section: Section) -> Iterator[str]:
    """Return each line of a section's text as an HTML element."""
    return (_tag(tag, line) for line in section.text.split("\n") if line)


def _tag(tag: str, text: str) -> str:
    """Return an HTML element that holds the text, escaped."""
    return f"<{tag}>{escape(printable(text))}</{tag}>"
