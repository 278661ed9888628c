"""Finds a study's ledger and its runs. This loads neither Prefect nor the statistics."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from equipoise.errors import InputError, Stopped, suggest
from equipoise.io.materials import Materials
from equipoise.io.study_file import read_study_file, study_folder
from equipoise.ledger import events
from equipoise.ledger.database import Ledger, LedgerFault, locate
from equipoise.ledger.run import Run, list_runs
from equipoise.results.records import Results
from equipoise.tasks.analysis.status import status_of
from equipoise.tasks.freeze.latest import LATEST


def study_ledger(folder: Path, url: str | None) -> Ledger:
    """Open a study's ledger."""
    return Ledger(locate(folder, url))


@contextmanager
def stored_runs(folder: Path) -> Iterator[list[Run]]:
    """Yield the study's runs, followed by its pilots. A SQLite ledger opens whatever state study.toml is in."""
    try:
        raw = read_study_file(Materials(folder))
    except InputError:
        if not (folder / "runs" / "ledger.sqlite").exists():
            raise
        raw = {}
    url = raw["dispatch"].get("ledger") if isinstance(raw.get("dispatch"), dict) else None
    location = locate(folder, url and str(url))
    if isinstance(location, Path) and not location.exists():
        yield []
        return
    with Ledger(location) as ledger:
        yield [*list_runs(ledger, raw.get("name", "")), *list_runs(ledger, raw.get("name", ""), "pilot")]


@contextmanager
def stored_run(path: str | Path, label: int | str | None = None) -> Iterator[tuple[Run, Path]]:
    """Yield the run with a label such as 2 or "pilot-1", or else the latest, and the study's folder."""
    folder, label = study_folder(path), None if label == LATEST else label
    with stored_runs(folder) as runs:
        labelled = {run.label: run for run in runs}
        if not runs:
            raise InputError(f"{path}: this study has no run yet. Start one with: equipoise run {path}")
        if label is not None and str(label) not in labelled:
            raise InputError(f'{path}: there is no run "{label}". {suggest(str(label), labelled)}')
        yield (
            labelled[str(label)] if label is not None else ([run for run in runs if run.kind == "run"] or runs)[-1],
            folder,
        )


def summary_of(run: Run, folder: Path) -> Results:
    """Return a run's results or its progress, with its errata and its stored verification."""
    summary = status_of(run)
    summary["errata"] = list(run.events(events.Erratum))
    if (verification := run.folder(folder) / "verification.json").exists():
        summary["verification"] = json.loads(verification.read_bytes())
    return summary


def is_running(run: Run) -> bool:
    """Return whether a run is the latest of its kind, and another process holds its study's lock."""
    try:
        with run.ledger.hold_study(run.study) as free:
            return not free and list_runs(run.ledger, run.study, run.kind)[-1].id == run.id
    except LedgerFault:  # A read-only copy has no locks.
        return False


def stopped_summary(folder: Path, kind: str, stop: Stopped) -> Results:
    """Return how far the latest run or pilot got. If there is none to read, raise the stop again."""
    try:
        with stored_runs(folder) as runs:
            summary = summary_of([run for run in runs if run.kind == kind][-1], folder)
    except (InputError, Stopped, IndexError):
        raise stop from None
    return summary | {"status": "stopped", "reasons": stop.problems}


def require_writable(folder: Path) -> None:
    """Refuse a study whose runs cannot be stored, before anything is frozen or sent."""
    runs = folder / "runs"
    for path in (runs, runs / "ledger.sqlite", runs / ".locks") if runs.exists() else (folder,):
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"{path}: it is read-only, so no run can be stored. Make it writable, or work on a copy.")
