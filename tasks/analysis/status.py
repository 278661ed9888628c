"""Reads a run's stored results, or its progress before it has any. This loads no statistics."""

import json
from itertools import islice
from pathlib import Path
from typing import cast

from equipoise.errors import InputError
from equipoise.io.files import write_whole
from equipoise.ledger import events
from equipoise.ledger.run import Run
from equipoise.results import run_notes
from equipoise.results.records import RESULTS_FORMAT, DeadCall, Results, total_units


def attrition_log(run: Run, most: int | None = None) -> list[DeadCall]:
    """Return the run's dead calls, or the first `most` of them."""
    calls = islice(run.attempts(dead=True), most)
    return [cast(DeadCall, {name: call.get(name) for name in DeadCall.__annotations__}) for call in calls]


def stored_results(run: Run) -> Results | None:
    """Return the results that the run stored when it finished, or None if it has not."""
    if (finished := run.last(events.Finished)) is None:
        return None
    results: Results = json.loads(run.ledger.blob(finished["results"]))
    if results["format"] > RESULTS_FORMAT:
        raise InputError(f"Run {run.label}: a newer Equipoise wrote its results. Upgrade to open them.")
    return results


def finished_results(run: Run) -> Results:
    """Return the results of a run that must have finished."""
    results = stored_results(run)
    if results is None:
        raise InputError(f"Run {run.label} has not finished, so it has no results. `equipoise run` resumes it.")
    return results


def restore_results(run: Run, folder: Path) -> None:
    """Write results.json if it is missing. A file that is there is never touched."""
    path, finished = run.folder(folder) / "results.json", run.last(events.Finished)
    if finished and not path.exists():
        write_whole(path, run.ledger.blob(finished["results"]))


def status_of(run: Run) -> Results:
    """Return a finished run's results, with what its labels say of its judges, or else its progress and no score."""
    log: Results = {"attrition": attrition_log(run, 1000)}
    if results := stored_results(run):
        if label_sets := run.events(events.Agreement):
            from equipoise.results.claims import label_notes
            from equipoise.tasks.analysis.labelled import decided_by_labels

            results = decided_by_labels(results, label_sets)
            results["flags"] = [*label_notes(label_sets, results["contrasts"]), *results["flags"]]
        return results | log
    cells, stop = run.cells(), run.last(events.Stopped)
    was_resumed = stop and "attempts" in stop and stop["attempts"] < run.count_attempts()
    reasons = [stop["reason"]] if stop and not was_resumed else []
    if plan := run.lock["preflight"].get("stopping"):
        reasons.append(run_notes.looks_so_far(len(run.events(events.Look)), len(plan["clusters"])))
    return {
        "study": run.study,
        "run": run.number,
        "status": "stopped",
        "units": total_units(cells),
        **run.totals(),
        "contrasts": [],
        "report": None,
        "cells": cells,
        "reasons": reasons,
        **log,
    }
