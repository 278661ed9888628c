"""A run in a few lines of Markdown, for a comment on a pull request."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from equipoise.errors import counted
from equipoise.results.contrasts import ContrastResult
from equipoise.results.records import Results
from equipoise.results.sections import Section
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.report.dossier import Dossier
from equipoise.tasks.report.markdown import escape, markdown_of, printable
from equipoise.tasks.report.sections import CAUTIONS, summary_sections
from equipoise.units.measure import OF_THE_CALL, Measure
from equipoise.units.rows import Row

MOST_ITEMS, MOST_ROWS, LONGEST_QUOTE = 5, 12, 240


def notice(title: str, lines: Sequence[str]) -> str:
    """Return the comment for a command that made no run."""
    return f"## {escape(title)}\n\n" + "".join(f"{escape(line[:1000])}\n\n" for line in lines[:MOST_ROWS])


def comment(title: str, summary: Results, dossier: Dossier | None) -> str:
    """Return a run's finding, figures, cautions and cost. A finished run's `dossier` gives the items that broke."""
    finding, *others = summary_sections(summary | {"report": None}, None)
    kept = [section for section in others if section.title in (CAUTIONS, "Contrasts", "Ranking", "")]
    shown = [Section("", finding.text, finding.table[:MOST_ROWS])]
    for section in sorted(kept, key=lambda section: section.title == CAUTIONS):
        lines = [line[:1000] for line in section.text.split("\n")[:MOST_ROWS]]
        shown.append(
            Section(section.title if section.title == CAUTIONS else "", "\n".join(lines), section.table[:MOST_ROWS])
        )
    broken = "\n".join(_broken_items(summary["contrasts"], dossier)) if dossier else ""
    return f"## {escape(title)}\n\n{escape(finding.title)}\n\n{markdown_of(shown)}\n{broken}".rstrip() + "\n"


def _broken_items(contrasts: Sequence[ContrastResult], dossier: Dossier) -> Iterator[str]:
    """Yield the lines on the items where the treatment did worse, in the contrast that is furthest from a pass."""
    of_replies = [entry for entry in contrasts if not entry["minus"] and entry["measure"] not in OF_THE_CALL]
    if not of_replies:
        return
    contrast = min(of_replies, key=lambda entry: (entry.get("decision") != "fail", entry.get("decision") == "pass"))
    stage = next(stage for stage in dossier.stages if stage.name == contrast["stage"])
    measures = (
        *stage.measures,
        Measure(contrast["measure"], stage.score_range if contrast["measure"] == "score" else None, contrast["better"]),
    )
    measure = next(measure for measure in measures if measure.name == contrast["measure"])
    sign = 1 if contrast["better"] == "higher" else -1
    sides: dict[str, dict[str, list[tuple[float, Row]]]] = {
        "treatment": defaultdict(list),
        "control": defaultdict(list),
    }
    for row in graded(dossier.stages, dossier.rows)[stage.name]:
        value = measure.of(row)
        if value is not None and contrast["seat"] in (None, row.stratum):
            for side, arms in (("treatment", contrast["treatment"]), ("control", contrast["control"])):
                if row.arm in arms:
                    sides[side][row.item].append((sign * value, row))
    treated, controls = sides["treatment"], sides["control"]
    changes = {
        item: round(fmean(value for value, _ in treated[item]) - fmean(value for value, _ in controls[item]), 12)
        for item in treated.keys() & controls.keys()
    }
    worse = sorted((item for item in changes if changes[item] < 0), key=lambda item: (changes[item], len(item), item))
    if not worse:
        return
    better = sum(change > 0 for change in changes.values())
    yield "## Items that broke\n"
    yield escape(f"In {contrast['name']}, {counted(len(worse), 'item')} got worse and {better:,} got better.") + "\n"
    for item in worse[:MOST_ITEMS]:
        _, before = max(controls[item], key=lambda scored: scored[0])
        _, after = min(treated[item], key=lambda scored: scored[0])
        targets = " or ".join(map(str, after.data.get("targets", ())))
        yield f"- {_quoted(item)}" + (f", which expects {_quoted(targets)}" if targets else "")
        for row in (before, after):
            failure = f" ({_quoted(row.reason)})" if row.reason else ""
            yield f"  - {escape(row.arm)}: {_quoted(row.text)}{failure}"


def _quoted(text: str) -> str:
    """Return a text's two ends as a code span. Only there does GitHub make no link, mention or emoji of it."""
    text, half = " ".join(text.split()), LONGEST_QUOTE // 2
    text = printable(text if len(text) <= LONGEST_QUOTE else f"{text[:half]} … {text[-half:]}")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if text else "no text"
