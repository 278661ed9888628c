"""What a flow run shows in Prefect's UI."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from equipoise.flows.report_server import address_of
from equipoise.flows.runs import summary_of
from equipoise.flows.runtime.advice import RETRY
from equipoise.flows.runtime.outbox import Outbox
from equipoise.flows.runtime.privacy import WITHHELD
from equipoise.ledger import events
from equipoise.ledger.run import Run, list_runs
from equipoise.ledger.schema import outcomes
from equipoise.results.conclusions import verification_text
from equipoise.results.preflight import Verdict
from equipoise.results.records import Json, total_units
from equipoise.results.sections import Section
from equipoise.results.wording import units_text
from equipoise.tasks.analysis.status import attrition_log
from equipoise.tasks.dispatch.control import Progress
from equipoise.tasks.report.history import history_of, history_sections
from equipoise.tasks.report.markdown import escape, markdown_of
from equipoise.tasks.report.preflight import preflight_sections
from equipoise.tasks.report.sections import summary_sections

MOST_ROWS = 2000


def as_text(text: str) -> str:
    """Return Markdown that shows the text as it is, with no image, link or emphasis.

    The UI makes a link of an address even if it is escaped, so an empty comment is put into each.
    """
    return re.sub(r"(?i)(?<=\\:)(?=//)|(?<=www)(?=\.)|(?<=\w\\@)", "<!---->", escape(text))


def show_verdict(outbox: Outbox, verdict: Verdict) -> None:
    """Show preflight's verdict, with its warnings first."""
    order = {"Verdict": 0, "Cost": 1, "": 1}
    first, *rest = sorted(preflight_sections(verdict), key=lambda section: order.get(section.title, 2))
    line = first.text.splitlines()[-1]
    if outbox.shares_text:
        warnings = [f"Warning: {warning}" for warning in verdict["warnings"]]
        sections = [replace(first, text="\n".join([first.text, *warnings])), *rest]
    else:
        sections = [replace(first, text=f"{line}\n{WITHHELD}"), *(part for part in rest if part.title == "Cost")]
    _show(outbox, verdict["study"], "preflight", markdown_of(sections, as_text), line)


def show_run(outbox: Outbox, run: Run, folder: Path, is_deployed: bool) -> None:
    """Show the attrition table, the spend and the results, or how far a stopped run got."""
    if run.kind == "run" and run.last(events.Finished) and len(runs := list_runs(run.ledger, run.study)) > 1:
        history = history_of(runs)
        link = _link("Open the history, with its plots", folder, history["report"])
        _show(
            outbox,
            run.study,
            "history",
            f"{link}\n\n{markdown_of(history_sections(history), as_text)}",
            "Across the runs",
        )

    # Some of Prefect's UIs read a table artifact's cells as Markdown and some do not, so no escaping would suit all.
    rows = _attrition(run, excerpts=outbox.shares_text)
    title = f"The first {MOST_ROWS:,} dead calls" if len(rows) == MOST_ROWS else f"Dead calls: {len(rows):,}"
    table = Section("", "" if rows else "No call has died.", rows)
    _show(outbox, run.study, "attrition", markdown_of([table], as_text), title)

    summary = summary_of(run, folder)
    brief = summary | {"report": None, "attrition": []}
    brief.pop("verification", None)
    first, *rest = summary_sections(brief, folder)
    checked = [Section("", verification_text(summary["verification"]))] if "verification" in summary else []
    sections = [first, *checked, *rest]
    if not outbox.shares_text:
        contrasts = [section for section in rest if section.title == "Contrasts"]
        sections = [Section(first.title, f"{units_text(summary)}\n{WITHHELD}"), *contrasts]
    text = markdown_of(sections, as_text)
    if is_deployed and summary["status"] == "stopped":
        text = f"{text}\n\n{RETRY}"
    outbox.log(units_text(summary), may_quote=False)
    if summary["report"]:
        text = f"{_link('Open the report', folder, summary['report'])}\n\n{text}"
        outbox.log(f"Report: {address_of(folder, summary['report']) or folder / summary['report']}", may_quote=False)
    verified = ", verified" * summary.get("verification", {"verified": False})["verified"]
    _show(outbox, run.study, "results", text, f"{name_of(run).capitalize()}: {summary['status']}{verified}")


def clear_artifacts(outbox: Outbox) -> None:
    """Delete the artifacts that the flow run has so far, which Retry or a changed study has outdated."""

    def clear() -> None:
        ours = {"artifacts": {"flow_run_id": {"any_": [outbox.flow_run["id"]]}}}
        for artifact in outbox.ask("POST", "/artifacts/filter", ours):
            outbox.ask("DELETE", f"/artifacts/{artifact['id']}")

    outbox.later(clear)


def name_of(run: Run) -> str:
    """Return words such as "run 2" or "pilot 1"."""
    return f"{run.kind} {run.number}"


def _link(words: str, folder: Path, page: str) -> str:
    """Return Markdown that links to a page if it is served, and names its file."""
    path = as_text(str(folder / page))
    if address := address_of(folder, page):
        return f"**[{words}]({address})**, or its file, {path}"
    return f"The page is the file {path}"


def _attrition(run: Run, *, excerpts: bool) -> list[Json]:
    """Return the table of a run's dead calls, each with what became of its unit."""
    log = attrition_log(run, MOST_ROWS)
    ours = outcomes.c.run == run.id, outcomes.c.unit.in_({call["unit"] for call in log})
    found = run.ledger.rows(sa.select(outcomes.c.unit, outcomes.c.outcome).where(*ours))
    ended = {row.unit: row.outcome for row in found}
    fates = {"scored": "recovered", "failed": "recovered", None: "to be sent again"}
    rows = []
    for call in log:  # In three columns, since a wider table runs under the page's side panel.
        outcome = ended.get(call["unit"])
        status = f", HTTP {call['http_status']}" if call["http_status"] else ""
        excerpt = f": {call['excerpt']}" if excerpts and call["excerpt"] else ""
        rows.append(
            {
                "call": " · ".join(call[name] for name in ("stage", "item", "arm", "seat")),
                "outcome": fates.get(outcome, outcome),
                "cause": f"{call['cause']}{status}, attempt {call['attempt']}{excerpt}",
            }
        )
    return rows


def progress_of(run: Run, stage: str) -> Progress:
    """Return a stage's progress as the ledger has it."""
    units = total_units([cell for cell in run.cells() if cell["stage"] == stage])
    totals = run.totals()
    return Progress(
        stage,
        units["planned"] - units["pending"],
        units["planned"],
        totals["retried"] or 0,
        units["dropped"],
        totals["spend_usd"],
    )


class ProgressBar:
    """A stage's progress, as an artifact in the Prefect UI."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._artifact: str | None = None
        self._latest: Progress | None = None
        self._shown: Progress | None = None

    def show(self, now: Progress | None) -> None:
        if now and now != self._latest:
            self._latest = now
            self._outbox.later(self._send)

    def _send(self) -> None:
        """Create or update Prefect's progress artifact with the latest progress, if that has changed."""
        if (now := self._latest) is None or now == self._shown:
            return
        bar = {
            "data": round(100 * now.done / max(now.planned, 1), 1),
            "description": as_text(f"Stage {now.stage}: {now}"),
        }
        if self._artifact:
            self._outbox.ask("PATCH", f"/artifacts/{self._artifact}", bar)
        else:
            self._artifact = _create(self._outbox, bar | {"type": "progress"})["id"]
        self._shown = now


def _show(outbox: Outbox, study: str, what: str, markdown: str, description: str) -> None:
    """Queue a Markdown artifact for the flow run."""
    key = re.sub(r"[^a-z0-9]+", "-", f"{study}-{what}".lower()).strip("-")
    artifact = {"key": key, "type": "markdown", "data": markdown, "description": as_text(description)}
    outbox.later(lambda: _create(outbox, artifact))


def _create(outbox: Outbox, artifact: Json) -> Any:
    """Create an artifact of the flow run on Prefect's server."""
    return outbox.ask("POST", "/artifacts/", artifact | {"flow_run_id": outbox.flow_run["id"]})
