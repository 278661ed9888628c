"""Writes the report: one HTML file that opens offline, and its Markdown twin."""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from equipoise.adapter import Plot, Section
from equipoise.files import write_json, write_whole
from equipoise.ledger.events import Erratum
from equipoise.ledger.run import Run, list_runs
from equipoise.tasks.analysis.stored import attrition_log, stored_results
from equipoise.tasks.render.contracts import readable
from equipoise.tasks.report import sections as parts
from equipoise.tasks.report.browser import pick_blocks
from equipoise.tasks.report.decisions import looks_section, ranking_section
from equipoise.tasks.report.errata import errata_section, markdown_striker, struck_page
from equipoise.tasks.report.labels import label_notes
from equipoise.tasks.report.markdown import cell_text, columns_of, markdown_of, marked_cell, printable
from equipoise.tasks.report.measures import arms_section, breakdown_sections, guesses_section, pairwise_section
from equipoise.tasks.report.pointers import pointed, with_plot_pointers
from equipoise.units import Row, Rows

Json = Mapping[str, Any]
MOST_ROWS = 300
WITHHELD = "[Not printed here. `equipoise export` has this reply.]"


@dataclass(frozen=True)
class Dossier:
    """All that a report rests on. Results from another tool come with no lock, events or verification."""

    results: Json
    rows: Rows
    lock: Json | None = None
    events: Sequence[Json] = ()
    verification: Json | None = None
    attrition: Sequence[Json] = ()
    prompt_of: Callable[[Row], str] = field(default=lambda row: "")

    @property
    def errata(self) -> list[Json]:
        return [event for event in self.events if event["event"] == "erratum"]


def run_dossier(run: Run, results: Json, verification: Json | None, rows: Rows | None = None) -> Dossier:
    def prompt_of(row: Row) -> str:
        return readable(body) if (body := run.request(row.unit)) else ""

    rows = dict(rows or {stage["name"]: run.rows(stage["name"]) for stage in run.lock["stages"]})
    if withheld := set(results.get("adapter", {}).get("withheld", ())):
        rows = {
            stage: [replace(row, text=WITHHELD) if row.unit in withheld else row for row in found]
            for stage, found in rows.items()
        }
    events = [event for event in run.history() if results["label"] != "exploratory" or event["event"] != "erratum"]
    return Dossier(results, rows, _shown_lock(run), events, verification, attrition_log(run, MOST_ROWS), prompt_of)


def _shown_lock(run: Run) -> Json:
    """An amendment quotes the figures of earlier runs, which may since have been corrected."""
    if not (amendment := run.lock["amendment"]):
        return run.lock
    errata = {one.number: one.events(Erratum) for one in list_runs(run.ledger, run.study)}
    seen = [pointed(one, errata.get(one["run"], ()), f"see run {one['run']}'s erratum") for one in amendment["seen"]]
    return {**run.lock, "amendment": {**amendment, "seen": seen}}


def write_run_report(run: Run, study_folder: Path, verification: Json) -> Path:
    folder = run.folder(study_folder)
    write_json(folder / "verification.json", verification)
    return write_report(run_dossier(run, stored_results(run) or {}, verification), folder / "report.html")


def write_report(dossier: Dossier, path: Path) -> Path:
    corrections = errata_section(dossier.errata, dossier.results)
    dossier = replace(dossier, results=pointed(dossier.results, dossier.errata))
    results, verification = dossier.results, dossier.verification
    before, after = (
        [_shortened(one) for one in group if one.text or one.table or one.plots]
        for group in (_findings(dossier, corrections), _provenance(dossier))
    )
    cautions = [
        *results["reasons"],
        *(f"Erratum {one['number']}: {one['fault']} {one['effect']}" for one in dossier.errata),
        *(label_notes(dossier.events) if results["label"] != "exploratory" else ()),
        *results["flags"],
    ]
    if verification and not verification["verified"]:
        cautions.insert(0, "Verification failed, so these figures must not be used. The end of this report says why.")
    title, answer = results["question"] or results["study"], parts.headline(results)
    diffs = dossier.lock["preflight"]["diffs"] if dossier.lock else []

    in_markdown = markdown_striker(dossier.errata)
    opening = [Section("", answer), *([Section("Mind", "\n".join(cautions))] if cautions else [])]
    changed = [Section(f"Requests: {one['control']} → {one['treatment']}", parts.diff_text(one)) for one in diffs]
    write_whole(
        path.with_suffix(".md"),
        f"# {in_markdown(title)}\n\n" + markdown_of([*opening, *before, *changed, *after], in_markdown),
    )

    blocks, total = pick_blocks(dossier.rows, dossier.prompt_of)
    opening_facts = {"answer": answer, "cautions": cautions, "results": results, "verification": verification}
    body = {"after": after, "diffs": diffs, "blocks": blocks, "total_blocks": total}
    write_page(title, before, path, dossier.errata, **opening_facts, **body)
    return path


def write_page(title: str, sections: Sequence[Section], path: Path, errata: Sequence[Json] = (), **more: Any) -> None:
    """A page of sections in the report's dress. `more` holds the parts that only a report has."""
    script, style, page = (
        files(__package__).joinpath(f"report.{kind}").read_text("utf-8") for kind in ("js", "css", "html.jinja")
    )
    jinja = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {
        "text": printable,
        "image": _image,
        "pointed": with_plot_pointers,
        "cell": cell_text,
        "marked": lambda value: Markup(
            marked_cell(value, lambda text: Markup.escape(printable(text)), "<mark>{}</mark>")
        ),
        "columns": columns_of,
    }
    script_hash = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    dress = {"script": Markup(script), "style": Markup(style), "script_hash": script_hash}
    write_whole(
        path, struck_page(jinja.from_string(page).render(title=title, before=sections, **dress, **more), errata)
    )


def _findings(dossier: Dossier, corrections: Section) -> Iterator[Section]:
    results = dossier.results
    yield from parts.contrast_sections(results)
    yield corrections
    yield ranking_section(results)
    yield looks_section(results)
    yield pairwise_section(results)
    yield arms_section(results)
    yield from breakdown_sections(results)
    yield parts.flow_section(results)
    for one in results["adapter"]["sections"]:
        yield Section(one["title"], one["text"], one["table"], [Plot(**plot) for plot in one["plots"]])


def _provenance(dossier: Dossier) -> Iterator[Section]:
    results = dossier.results
    yield parts.sensitivity_section(results)
    yield guesses_section(results)
    yield Section("Dead calls", table=dossier.attrition)
    yield from parts.cost_sections(results, dossier.events)
    yield Section(
        "The study's own rules",
        table=[
            {"rule": one["rule"], "result": parts.check_word(one["passed"]), "detail": one["detail"]}
            for one in results["rules"]
        ],
    )
    if dossier.lock:
        yield from parts.frozen_sections(dossier.lock, dossier.events)
    yield Section(
        "Limits of the claims",
        "\n".join(
            [
                *results["limits"],
                "The result holds for these items, prompts and models, at the time of the run.",
            ]
        ),
    )
    yield Section(
        "Verification",
        parts.verification_text(dossier.verification)
        if dossier.verification
        else "Not evaluated: only a registered analysis of stored replies can be verified.",
    )


def _shortened(section: Section) -> Section:
    if len(section.table) <= MOST_ROWS:
        return section
    note = f"The first {MOST_ROWS} of {len(section.table):,} rows. results.json has them all."
    return replace(section, text=f"{section.text}\n{note}", table=section.table[:MOST_ROWS])


def _image(plot: Plot) -> str:
    from equipoise.tasks.report.plots import draw

    return "data:image/svg+xml;base64," + b64encode(draw(plot).encode()).decode()
