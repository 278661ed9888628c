"""Errata as readers see them: each entry in words, and false statements struck through."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from equipoise.adapter import Section
from equipoise.tasks.analysis.wording import money
from equipoise.tasks.errata import figure_name, figure_texts, statement_pattern
from equipoise.tasks.report import Json
from equipoise.tasks.report.markdown import escape, printable

# A page's own words lie between these. What `pre` holds was sent or received, and is never struck.
_NOT_PROSE = re.compile(r"(<(?:pre|script|style|title)\b.*?</(?:pre|script|style|title)>|<[^>]*>)", re.DOTALL)


def figure_line(results: Json, figure: Json) -> str:
    place = figure["figure"]
    stored, *new = figure_texts(place, *(figure[key] for key in ("stored", "replacement") if key in figure))
    name = figure_name(results, place)
    ending = f"should be {new[0]}" if new else "is withdrawn, and has no replacement"
    return f"{name[0].upper()}{name[1:]}, {stored}, {ending}."


def difference_line(results: Json, difference: Json) -> str:
    stored, now = figure_texts(difference["figure"], difference["stored"], difference["now"])
    return f"Today's code gives {now} for {figure_name(results, difference['figure'])}; the stored figure is {stored}."


def errata_section(errata: Sequence[Json], results: Json) -> Section:
    lines = []
    for one in errata:
        lines += [
            f"Erratum {one['number']}, {one['at'][:10]}. {one['fault']}",
            f"Effect on the conclusions: {one['effect']}",
            *(figure_line(results, figure) for figure in one["figures"]),
            *(f"Corrected words: {said['statement']}" for said in one["statements"]),
        ]
        if one["needs_new_calls"]:
            lines.append(f"Only new calls could give a figure: {one['needs_new_calls']}")
        if rerun := one["rerun"]:
            lines.append(
                f"A re-run of {', '.join(rerun['arms'])} would cost about {money(rerun['usd'])}, "
                "by recorded usage. It was not ordered."
            )
    return Section("Errata", "\n".join(lines))


def _striker(errata: Sequence[Json], safe: Callable[[str], str], form: str) -> Callable[[str], str]:
    """Makes text `safe`, and gives each false statement in it the `form`, with its correction."""
    corrections: dict[str, str] = {}
    for one in errata:
        for said in one["statements"]:
            *earlier, last = filter(str.strip, said["statement"].split("\n"))
            corrections |= dict.fromkeys(earlier, f"[erratum {one['number']}]")
            corrections[last] = f"{said['correction']} [erratum {one['number']}]".lstrip()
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


def markdown_striker(errata: Sequence[Json]) -> Callable[[str], str]:
    """Escapes text for Markdown, and strikes what is false in it."""
    return _striker(errata, escape, "~~{}~~ **{}**")


def struck_page(page: str, errata: Sequence[Json]) -> str:
    """A finished HTML page, with false statements struck wherever they stand."""
    if not any(one["statements"] for one in errata):
        return page
    strike = _striker(errata, lambda text: html.escape(printable(text)), "<del>{}</del> <ins>{}</ins>")
    return "".join(part if at % 2 else strike(html.unescape(part)) for at, part in enumerate(_NOT_PROSE.split(page)))


def page_texts(page: str) -> list[str]:
    """All that `struck_page` can strike."""
    return [text for part in _NOT_PROSE.split(page)[::2] if (text := html.unescape(part).strip())]


def struck_sections(sections: Iterable[Section], errata: Sequence[Json]) -> Iterator[Section]:
    """For plain text, in which nothing can be struck through."""
    strike = _striker(errata, str, "[withdrawn: {}] {}")
    return (replace(section, text=strike(section.text)) for section in sections)
