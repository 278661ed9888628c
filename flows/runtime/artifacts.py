"""What a flow run shows in Prefect's UI."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from uuid import UUID

from httpx import HTTPError
from prefect.artifacts import (
    acreate_progress_artifact,
    aupdate_progress_artifact,
    create_markdown_artifact,
    create_table_artifact,
)

from equipoise.ledger import events
from equipoise.ledger.run import Run, list_runs
from equipoise.records import Verdict
from equipoise.tasks.analysis.stored import attrition_log, status_of
from equipoise.tasks.job import Progress
from equipoise.tasks.report.history import history_sections, write_history
from equipoise.tasks.report.markdown import escape, markdown_of
from equipoise.tasks.report.sections import preflight_sections, summary_sections

MOST_ROWS = 2000


def show_verdict(verdict: Verdict) -> None:
    _markdown(verdict["study"], "preflight", markdown_of(preflight_sections(verdict)))


def show_run(run: Run, folder: Path) -> None:
    """The attrition table, the spend and the results, or how far a stopped run got."""
    if run.kind == "run" and run.number > 1 and run.last(events.Finished):
        history = write_history(list_runs(run.ledger, run.study), folder)
        plots = f"\nThe plots are in {escape(str(folder / history['report']))}"
        _markdown(run.study, "history", markdown_of(history_sections(history)) + plots)
    log = attrition_log(run, MOST_ROWS)
    more = f", the first {MOST_ROWS:,}. `equipoise export` has them all" if len(log) == MOST_ROWS else ""
    _table(run.study, "attrition", log, f"Attrition: dead calls{more}" if log else "Attrition: no call came back dead")
    _markdown(run.study, "results", markdown_of(summary_sections(status_of(run), folder)))


@dataclass(frozen=True)
class ProgressBar:
    artifact: UUID

    @classmethod
    async def create(cls, stage: str) -> Self:
        return cls(await acreate_progress_artifact(0, description=f"Stage {stage}"))

    async def show(self, now: Progress | None) -> None:
        with suppress(HTTPError):  # A run must not stop for want of a progress bar.
            if now:
                share = 100 * now.done / max(now.planned, 1)
                await aupdate_progress_artifact(self.artifact, share, description=f"Stage {now.stage}: {now}")


def _key(study: str, what: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{study}-{what}".lower()).strip("-")


def _markdown(study: str, what: str, markdown: str) -> None:
    create_markdown_artifact(markdown, key=_key(study, what), description=what.capitalize(), _sync=True)  # type: ignore[call-arg]


def _table(study: str, what: str, table: Sequence[Mapping[str, Any]], description: str) -> None:
    # Prefect's UI reads a table's cells as Markdown.
    rows = [{name: escape(value) if isinstance(value, str) else value for name, value in row.items()} for row in table]
    create_table_artifact(rows, key=_key(study, what), description=description, _sync=True)  # type: ignore[call-arg]
