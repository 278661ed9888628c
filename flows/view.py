"""Serves a study's reports from its ledger, with every item."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from equipoise.design.loading import study_folder
from equipoise.errors import InputError
from equipoise.flows.report_server import listing, serving_pages
from equipoise.flows.runs import stored_runs, verify_stored
from equipoise.ledger import events
from equipoise.ledger.run import Run
from equipoise.tasks.analysis.stored import stored_results
from equipoise.tasks.report.dossier import run_dossier
from equipoise.tasks.report.write import Report


@contextmanager
def viewing(path: str | Path, port: int = 0) -> Iterator[str]:
    """Serve a study's reports, and yield the latest's address. Unfinished runs are blind, so they are not served."""
    folder = study_folder(path)
    with stored_runs(folder) as runs:
        if not (latest := next(iter(_by_path(runs)), None)):
            raise InputError(f"{path}: no run has finished, so there is no report. Go on with: equipoise run {path}")
    with ExitStack() as stack:
        try:
            port = stack.enter_context(serving_pages(partial(_page, folder), port=port))
        except OSError as error:
            raise InputError(f"Port {port}: {error.strerror}. Give another, with --port.") from None
        yield f"http://127.0.0.1:{port}{latest}"


def _by_path(runs: list[Run]) -> dict[str, Run]:
    """Return the finished runs by their reports' paths: registered runs first, and the latest first."""
    ordered = sorted(runs, key=lambda run: (run.kind != "run", -run.number))
    return {f"/runs/{run.label}/report.html": run for run in ordered if run.last(events.Finished)}


def _page(folder: Path, path: str) -> bytes | None:
    with stored_runs(folder) as runs:
        finished = _by_path(runs)
        if (run := finished.get(path)) is None:
            return listing(finished) if path == "/" else None
        return Report(run_dossier(run, stored_results(run) or {}, verify_stored(run, folder))).page(math.inf).encode()
