"""Errata as readers see them: each entry in words, and false statements struck through."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from equipoise.results.errata import CorrectedFigure, Difference, Erratum, Restatement
from equipoise.results.records import Results
from equipoise.results.run_notes import relabelling
from equipoise.results.sections import Section
from equipoise.results.wording import money
from equipoise.tasks.freeze.errata import figure_name, figure_texts, statement_pattern
from equipoise.tasks.report.markdown import escape, printable

# A page's own words lie between these. What `pre` holds was sent or received, and is never struck.
_NOT_PROSE = re.compile(r"(<(?:pre|script|style|title)\b.*?</(?:pre|script|style|title)>|<[^>]*>)", re.DOTALL)


def figure_line(results: Results, figure: CorrectedFigure) -> str:
    """Return the sentence that corrects or withdraws a figure."""
    place = figure["figure"]
    stored, *new = figure_texts(place, figure["stored"], *([figure["replacement"]] if "replacement" in figure else []))
    name = figure_name(results, place)
    ending = f"should be {new[0]}" if new else "is withdrawn, and has no replacement"
    return f"{name[0].upper()}{name[1:]}, {stored}, {ending}."


def difference_line(results: Results, difference: Difference) -> str:
    """Return the sentence that sets a stored figure beside the one that today's code gives."""
    stored, now = figure_texts(difference["figure"], difference["stored"], difference["now"])
    return f"Today's code gives {now} for {figure_name(results, difference['figure'])}; the stored figure is {stored}."


def restated_lines(number: int, restated: Restatement) -> list[str]:
    """Return the lines that give an erratum's labels, the finding under them, and the place of its report."""
    return [
        f"Erratum {number} corrects the labels: {relabelling(restated['labels'])}.",
        f"Restated, with the status {restated['status']}: {' '.join(restated['finding'].splitlines())}",
        f"The restated report is {restated['report']}.",
    ]


def errata_section(errata: Sequence[Erratum], results: Results) -> Section:
    """Return the section that lists a run's errata."""
    lines = []
    for erratum in errata:
        lines += [
            f"Erratum {erratum['number']}, {erratum['at'][:10]}. {erratum['fault']}",
            f"Effect on the conclusions: {erratum['effect']}",
            *(figure_line(results, figure) for figure in erratum["figures"]),
            *(f"Corrected words: {said['statement']}" for said in erratum["statements"]),
        ]
        if restated := erratum.get("restated"):
            lines += restated_lines(erratum["number"], restated)
        if erratum["needs_new_calls"]:
            lines.append(f"Only new calls could give a figure: {erratum['needs_new_calls']}")
        if rerun := erratum["rerun"]:
            lines.append(
                f"A re-run of {', '.join(rerun['arms'])} would cost about {money(rerun['usd'])}, "
                "by recorded usage. It was not ordered."
            )
    return Section("Errata", "\n".join(lines))


def struck_patterns(errata: Sequence[Erratum]) -> list[str]:
    """Return a regular expression for each statement that these errata correct."""
    return [statement_pattern(said["statement"]) for erratum in errata for said in erratum["statements"]]


def _striker(errata: Sequence[Erratum], safe: Callable[[str], str], form: str) -> Callable[[str], str]:
    """Return a function that makes text `safe`, and puts each false statement and its correction into `form`."""
    corrections: dict[str, str] = {}
    for erratum in errata:
        for said in erratum["statements"]:
            *earlier, last = filter(str.strip, said["statement"].split("\n"))
            corrections |= dict.fromkeys(earlier, f"[erratum {erratum['number']}]")
            corrections[last] = f"{said['correction']} [erratum {erratum['number']}]".lstrip()
    if not corrections:
        return safe
    statements = sorted(corrections, key=len, reverse=True)
    false = re.compile("|".join(f"({statement_pattern(statement)})" for statement in statements))

    def strike(text: str) -> str:
        pieces, end = [], 0
        for found in false.finditer(text):
            correction = corrections[statements[(found.lastindex or 1) - 1]]
            pieces += [safe(text[end : found.start()]), form.format(safe(found[0]), safe(correction))]
            end = found.end()
        return "".join([*pieces, safe(text[end:])])

    return strike


def markdown_striker(errata: Sequence[Erratum]) -> Callable[[str], str]:
    """Return a function that escapes text for Markdown, and strikes what is false in it."""
    return _striker(errata, escape, "~~{}~~ **{}**")


def struck_page(page: str, errata: Sequence[Erratum]) -> str:
    """Return a finished HTML page, with false statements struck wherever they stand."""
    if not any(erratum["statements"] for erratum in errata):
        return page
    strike = _striker(errata, lambda text: html.escape(printable(text)), "<del>{}</del> <ins>{}</ins>")
    return "".join(part if at % 2 else strike(html.unescape(part)) for at, part in enumerate(_NOT_PROSE.split(page)))


def page_texts(page: str) -> list[str]:
    """Return the texts of a page that `struck_page` can strike."""
    return [text for part in _NOT_PROSE.split(page)[::2] if (text := html.unescape(part).strip())]


def struck_sections(sections: Iterable[Section], errata: Sequence[Erratum]) -> Iterator[Section]:
    """Return the sections with false statements marked as withdrawn, since plain text cannot be struck through."""
    strike = _striker(errata, str, "[withdrawn: {}] {}")
    return (replace(section, text=strike(section.text)) for section in sections)
