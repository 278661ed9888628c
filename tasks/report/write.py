"""Puts the report together: one HTML file, and its Markdown twin."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from equipoise.io.files import write_json, write_whole
from equipoise.ledger import events
from equipoise.ledger.run import Run, list_runs
from equipoise.results.claims import label_notes
from equipoise.results.conclusions import verification_text
from equipoise.results.records import Results, Verification
from equipoise.results.sections import Section
from equipoise.tasks.analysis.relabelling import relabelled_rows, stored_restatement
from equipoise.tasks.analysis.status import stored_results
from equipoise.tasks.report import sections as parts
from equipoise.tasks.report.breakdown import breakdown_sections
from equipoise.tasks.report.decisions import looks_section, ranking_section
from equipoise.tasks.report.dossier import Dossier, run_dossier
from equipoise.tasks.report.errata import errata_section, markdown_striker, struck_patterns
from equipoise.tasks.report.frozen import frozen_sections
from equipoise.tasks.report.history import write_history
from equipoise.tasks.report.items import CHUNK_FORMAT, Items, pack_items
from equipoise.tasks.report.markdown import markdown_of
from equipoise.tasks.report.means import adapter_sections, means_section, tradeoff_section
from equipoise.tasks.report.measures import (
    arms_section,
    category_means_sections,
    guesses_section,
    pairwise_section,
    quantiles_section,
    reliability_section,
    turns_section,
)
from equipoise.tasks.report.monitor import drift_section
from equipoise.tasks.report.opening import opening_of
from equipoise.tasks.report.page import page_of
from equipoise.tasks.report.pointers import pointed
from equipoise.tasks.report.preflight import check_word, diff_text
from equipoise.units.rows import Item

MOST_ROWS = 300
_CHUNK_START, _CHUNK_END = b'<script type="application/gzip">', b"</script>\n"


def pack_run_items(run: Run, items: Mapping[str, Item]) -> Items:
    """Return the items of a finished run as its report holds them. They do not depend on the verification."""
    return pack_items(run_dossier(run, stored_results(run) or {}, None, items=items))


def write_run_report(run: Run, study_folder: Path, verification: Verification, items: Items | None = None) -> Path:
    """Write a finished run's verification and report, and the history that it links to. Return the report's path."""
    folder = run.folder(study_folder)
    write_json(folder / "verification.json", verification)
    if errata := run.events(events.Erratum):
        write_json(folder / "errata.json", errata)
    for erratum in (erratum for erratum in errata if "restated" in erratum):
        results, report = stored_restatement(run, erratum), study_folder / erratum["restated"]["report"]
        write_json(report.with_name("results.json"), results)
        write_report(
            run_dossier(run, results, verification, relabelled_rows(run, erratum["restated"]["labels"])), report
        )
    if run.kind == "run":
        write_history(list_runs(run.ledger, run.study), study_folder)
    return write_report(run_dossier(run, stored_results(run) or {}, verification), folder / "report.html", items)


def write_report(dossier: Dossier, path: Path, items: Items | None = None) -> Path:
    """Write the report at `path`, and its Markdown twin beside it. `items` may be packed already."""
    report = Report(dossier)
    write_whole(path.with_suffix(".md"), report.markdown())
    write_whole(path, report.page(items))
    return path


def chunks_in(report: bytes) -> tuple[list[bytes], bool]:
    """Return the chunks of items that a written report holds in today's format, and whether those are all."""
    heading = re.search(rb'<section id="items" data-format="%d" data-held="(all|some)"' % CHUNK_FORMAT, report)
    if heading is None or not report.endswith(b"</html>"):
        return [], False
    return [part.partition(_CHUNK_END)[0] for part in report.split(_CHUNK_START)[1:]], heading[1] == b"all"


class Report:
    """A report: the answer, the cautions, the arms' means, the details, the items, and the record of the run."""

    def __init__(self, dossier: Dossier) -> None:
        corrections = errata_section(dossier.errata, dossier.results)
        self._dossier = dossier = replace(dossier, results=pointed(dossier.results, dossier.errata))
        results = dossier.results
        self._title = results["question"] or results["study"]
        self._opening = opening = opening_of(dossier, struck_patterns(dossier.errata))
        self._means = means_section(results)
        self._cautions = [
            *results["reasons"],
            *(f"Erratum {erratum['number']}: {erratum['fault']} {erratum['effect']}" for erratum in dossier.errata),
            *label_notes(dossier.label_sets, results["contrasts"]),
            *results["flags"],
        ]
        self._details, self._record = (
            [_shortened(section) for section in group if section.text or section.table or section.plots]
            for group in (_details(results, corrections, f"{opening.answer}\n{opening.rest}"), _record(dossier))
        )
        self._diffs = dossier.lock["preflight"]["diffs"] if dossier.lock else []

    def markdown(self) -> str:
        """Return the report as Markdown, without its plots and items."""
        shown = markdown_striker(self._dossier.errata)
        cautions = [Section(parts.CAUTIONS, "\n".join(self._cautions))] if self._cautions else []
        diffs = [Section(f"Requests: {diff['control']} → {diff['treatment']}", diff_text(diff)) for diff in self._diffs]
        _, answer, rest, facts = self._opening
        first = "\n".join([answer, " ".join(f"{name}: {fact}." for name, fact in facts.items()), rest])
        sections = [Section("", first), self._means, *cautions, *self._details, *diffs, *self._record]
        return f"# {shown(self._title)}\n\n" + markdown_of(
            (section for section in sections if section.text or section.table), shown
        )

    def page(self, items: Items | None = None) -> bytes:
        """Return the report as one HTML file, with these items or else with all that fit."""
        items = items or pack_items(self._dossier)
        start, end, rest = self._html(packed=items).rpartition(b"</body>")
        chunks = (part for chunk in items.chunks for part in (_CHUNK_START, chunk, _CHUNK_END))
        return b"".join([start, *chunks, end, rest])

    def served_page(self) -> bytes:
        """Return the report as a page that fetches its items from `view`."""
        return self._html(served=True)

    def _html(self, **items: object) -> bytes:
        """Return the report's HTML. `items` tells the template where the item browser gets its items."""
        dossier = self._dossier
        return page_of(
            self._title,
            self._details,
            dossier.errata,
            results=dossier.results,
            verification=dossier.verification,
            verdict=self._opening.verdict,
            finding=self._opening.answer,
            facts=self._opening.facts,
            rest=self._opening.rest,
            means=self._means if self._means.leads else replace(self._means, table=()),
            cautions=self._cautions,
            history=dossier.history,
            contents=True,
            diffs=self._diffs,
            record=self._record,
            chunk_format=CHUNK_FORMAT,
            **items,
        ).encode("utf-8", "backslashreplace")


def _details(results: Results, corrections: Section, said: str) -> Iterator[Section]:
    """Yield the sections between the first screen and the items, in the order in which a reader asks for them."""
    yield corrections
    yield drift_section(results)
    yield ranking_section(results)
    yield from parts.contrast_sections(results, said)
    yield from breakdown_sections(results)
    yield looks_section(results)
    yield from (section for section in adapter_sections(results) if not section.leads)
    yield reliability_section(results)
    yield turns_section(results)
    yield pairwise_section(results)
    yield tradeoff_section(results)
    yield arms_section(results)
    yield quantiles_section(results)
    yield from category_means_sections(results)
    yield parts.flow_section(results)
    limits = [*results["limits"], "The result holds for these items, prompts and models, at the time of the run."]
    yield Section("Limits of the claims", "\n".join(limits))


def _record(dossier: Dossier) -> Iterator[Section]:
    """Yield the sections that record how the run was made, from its sensitivity to its verification."""
    results = dossier.results
    yield parts.sensitivity_section(results)
    yield guesses_section(results)
    yield parts.dead_calls_section(dossier.attrition, MOST_ROWS)
    yield from parts.cost_sections(results, dossier.events)
    yield Section(
        "The study's own rules",
        table=[
            {"rule": rule["rule"], "result": check_word(rule["passed"]), "detail": rule["detail"]}
            for rule in results["rules"]
        ],
    )
    if dossier.lock:
        yield from frozen_sections(dossier.lock, dossier.events)
    yield Section("Verification", verification_text(dossier.verification))


def _shortened(section: Section) -> Section:
    """Return a section with a long table cut to its first rows, and a note that says so."""
    if len(section.table) <= MOST_ROWS:
        return section
    note = f"The first {MOST_ROWS} of {len(section.table):,} rows. results.json has them all."
    return replace(section, text=f"{section.text}\n{note}", table=section.table[:MOST_ROWS])
