"""What a flow run shows in Prefect's UI."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from equipoise.adapter import Section
from equipoise.flows.report_server import address_of
from equipoise.flows.runs import summary_of
from equipoise.flows.runtime.outbox import Outbox
from equipoise.ledger import events
from equipoise.ledger.run import Run, list_runs
from equipoise.ledger.schema import outcomes
from equipoise.records import Json, Verdict
from equipoise.tasks.analysis.stored import attrition_log
from equipoise.tasks.job import Progress
from equipoise.tasks.report.history import history_sections, write_history
from equipoise.tasks.report.markdown import escape, markdown_of, printable
from equipoise.tasks.report.preflight import preflight_sections
from equipoise.tasks.report.sections import summary_sections, verification_text

MOST_ROWS = 2000


def show_verdict(outbox: Outbox, verdict: Verdict) -> None:
    sections = sorted(preflight_sections(verdict), key=lambda one: {"Verdict": 0, "Cost": 1, "": 1}.get(one.title, 2))
    line = sections[0].text.splitlines()[-1]
    _show(outbox, verdict["study"], "preflight", "markdown", markdown_of(sections), escape(line))


def show_run(outbox: Outbox, run: Run, folder: Path, advise: Callable[[str], str]) -> None:
    """The attrition table, the spend and the results, or how far a stopped run got."""
    if run.kind == "run" and run.last(events.Finished) and len(runs := list_runs(run.ledger, run.study)) > 1:
        history = write_history(runs, folder)
        text = f"{_link('Open the history, with its plots', folder, history['report'])}\n\n"
        _show(
            outbox, run.study, "history", "markdown", text + markdown_of(history_sections(history)), "Across the runs"
        )

    rows = _attrition(run)
    title = f"The first {MOST_ROWS:,} dead calls" if len(rows) == MOST_ROWS else f"Dead calls: {len(rows):,}"
    _show(outbox, run.study, "attrition", "table", json.dumps(rows), title)

    summary = summary_of(run, folder)
    first, *rest = summary_sections(summary | {"report": None, "attrition": [], "verification": None}, folder)
    checked = [Section("", verification_text(summary["verification"]))] if "verification" in summary else []
    text = markdown_of(replace(one, text=advise(one.text)) for one in (first, *checked, *rest))
    if summary["report"]:
        text = f"{_link('Open the report', folder, summary['report'])}\n\n{text}"
        outbox.log(f"Report: {address_of(folder, summary['report']) or folder / summary['report']}")
    verified = ", verified" * summary.get("verification", {"verified": False})["verified"]
    _show(outbox, run.study, "results", "markdown", text, f"{name_of(run).capitalize()}: {summary['status']}{verified}")


def name_of(run: Run) -> str:
    return f"{run.kind} {run.number}"


def _link(words: str, folder: Path, page: str) -> str:
    path = escape(str(folder / page))
    if address := address_of(folder, page):
        return f"**[{words}]({address})**, or its file, {path}"
    return f"The page is the file {path}"


def _attrition(run: Run) -> list[Json]:
    log = attrition_log(run, MOST_ROWS)
    ours = outcomes.c.run == run.id, outcomes.c.unit.in_({call["unit"] for call in log})
    found = run.ledger.rows(sa.select(outcomes.c.unit, outcomes.c.outcome).where(*ours))
    ended = {row.unit: row.outcome for row in found}
    fates = {"scored": "recovered", "failed": "recovered", None: "to be sent again"}
    return [
        {"item": printable(call["item"]), "arm": call["arm"], "cause": call["cause"]}
        | {"outcome": fates.get(outcome := ended.get(call["unit"]), outcome)}
        | {name: call[name] for name in ("attempt", "http_status")}
        | {"excerpt": printable(call["excerpt"] or "")}
        | {name: call[name] for name in ("seat", "stage", "unit")}
        for call in log
    ]


class ProgressBar:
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
        """Only the latest is sent, however many have gathered."""
        if (now := self._latest) is None or now == self._shown:
            return
        bar = {
            "data": round(100 * now.done / max(now.planned, 1), 1),
            "description": escape(f"Stage {now.stage}: {now}"),
        }
        if self._artifact:
            self._outbox.ask("PATCH", f"/artifacts/{self._artifact}", bar)
        else:
            self._artifact = _create(self._outbox, bar | {"type": "progress"})["id"]
        self._shown = now


def _show(outbox: Outbox, study: str, what: str, kind: str, data: str, description: str) -> None:
    key = re.sub(r"[^a-z0-9]+", "-", f"{study}-{what}".lower()).strip("-")
    outbox.later(lambda: _create(outbox, {"key": key, "type": kind, "data": data, "description": description}))


def _create(outbox: Outbox, artifact: Json) -> Any:
    return outbox.ask("POST", "/artifacts/", artifact | {"flow_run_id": outbox.flow_run["id"]})
