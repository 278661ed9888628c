"""What an author publishes of a run: its tables and its methods paragraph, as Markdown or LaTeX."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from equipoise.results.claims import label_notes
from equipoise.results.conclusions import NOT_VERIFIED
from equipoise.results.methods import methods_paragraph
from equipoise.results.records import Results
from equipoise.results.scales import scale_of
from equipoise.results.sections import Section
from equipoise.results.wording import contrast_table
from equipoise.tasks.report.decisions import ranking_section
from equipoise.tasks.report.dossier import Dossier
from equipoise.tasks.report.errata import errata_section, struck_sections
from equipoise.tasks.report.markdown import cell_text, columns_of, markdown_of, printable
from equipoise.tasks.report.means import adapter_sections, means_section
from equipoise.tasks.report.pointers import pointed
from equipoise.tasks.report.sections import CAUTIONS

_LATEX = {mark: f"\\{mark}" for mark in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "−": "$-$",
    "–": "--",
}


def publication(dossier: Dossier) -> list[Section]:
    """Return the run's tables, its methods, and whatever a reader must be told with them."""
    assert dossier.lock and dossier.verification
    results, first_stage = pointed(dossier.results, dossier.errata), next(iter(dossier.rows.values()))
    counts = len({row.item for row in first_stage}), len({row.cluster for row in first_stage})
    warnings = [] if dossier.verification["verified"] else [NOT_VERIFIED]
    warnings += [f"This run is {results['status']}. {reason}" for reason in results["reasons"]]
    warnings += [f"Erratum {erratum['number']} corrects this run. {erratum['fault']}" for erratum in dossier.errata]
    tables = list(_tables(results))
    on_labels = list(label_notes(dossier.label_sets, results["contrasts"]))
    if restated := dossier.restated:
        on_labels = [f"With the arms under their old labels: {note}" for note in on_labels]
        warnings.append(
            " ".join([f"Under the right labels, its status is {restated['status']}.", *restated["reasons"]])
        )
        tables = [*_titled(_tables(restated), "right"), *_titled(tables, "old")]
    methods = methods_paragraph(results, dossier.lock, dossier.verification, *counts, dossier.with_sheets())
    sections = [
        Section("", "\n".join(warnings)),
        *tables,
        Section("Methods", methods),
        Section(CAUTIONS, "\n".join([*on_labels, *results["flags"]])),
        Section("Limits", " ".join(results["limits"])),
        errata_section(dossier.errata, dossier.results),
    ]
    return [section for section in struck_sections(sections, dossier.errata) if section.text or section.table]


def _titled(tables: Iterable[Section], labels: str) -> Iterator[Section]:
    """Return the tables with titles that say whether they use the right labels or the old ones."""
    return (replace(section, title=f"{section.title}, under the {labels} labels") for section in tables)


def _tables(results: Results) -> Iterator[Section]:
    """Yield the tables to publish: the means, the contrasts, the ranking, and the adapter's own."""
    yield replace(means_section(results), title="Results")
    score = scale_of(results, "score").words.removeprefix("the ")
    named = [row | {"measure": score} if row["measure"] == "score" else row for row in contrast_table(results)]
    yield Section("Contrasts", table=named)
    yield ranking_section(results)
    yield from (section for section in adapter_sections(results) if section.published and not section.leads)


def latex_of(sections: Sequence[Section]) -> str:
    """Return the sections as LaTeX, with tables for the package booktabs."""
    parts = []
    for section in sections:
        if section.title:
            parts.append(f"\\paragraph{{{_latex(section.title)}}}")
        parts += [_latex(line) for line in section.text.split("\n") if line]
        if section.table:
            columns = columns_of(section.table)
            head = " & ".join(_latex(name.replace("_", " ")) for name in columns)
            rows = [" & ".join(_latex(cell_text(row.get(name))) for name in columns) + r" \\" for row in section.table]
            opening = [f"\\begin{{tabular}}{{{'l' * len(columns)}}}", r"\toprule", head + r" \\", r"\midrule"]
            parts.append("\n".join([*opening, *rows, r"\bottomrule", r"\end{tabular}"]))
    return "\n\n".join(parts) + "\n"


def _latex(text: str) -> str:
    """Return a text escaped for LaTeX, on one line."""
    return re.sub(".", lambda found: _LATEX.get(found[0], found[0]), printable(text).replace("\n", " "))


WRITERS: dict[str, Callable[[Sequence[Section]], str]] = {"markdown": markdown_of, "latex": latex_of}
