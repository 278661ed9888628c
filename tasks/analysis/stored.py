"""A run's results, from the ledger to results.json, and its status before it has any."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from equipoise.adapter import Stage
from equipoise.errors import InputError, counted
from equipoise.files import sha256, write_whole
from equipoise.ledger import events
from equipoise.ledger.database import usd
from equipoise.ledger.run import Run
from equipoise.measure import Measure
from equipoise.records import Results
from equipoise.study import Study
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.analysis.results import RESULTS_FORMAT, analyse, total_units
from equipoise.tasks.analysis.reused import reuse_flags
from equipoise.tasks.wire.values import Usage
from equipoise.units import Rows

LOG_COLUMNS = ("unit", "stage", "item", "arm", "seat", "attempt", "cause", "http_status", "excerpt")


def attrition_log(run: Run, most: int | None = None) -> list[dict[str, Any]]:
    return [{name: call.get(name) for name in LOG_COLUMNS} for call in islice(run.attempts(dead=True), most)]


def results_of(study: Study, run: Run, rows: Rows, label: str) -> Results:
    results = analyse(study, rows)
    usage, served = _usage(run)
    simulated = sorted(name for name, seat in study.spec.seats.items() if seat.simulated)
    flags = [*_run_flags(run, label, simulated, served), *reuse_flags(run, served, results["contrasts"])]
    return results | {
        "run": run.number,
        "label": label,
        "simulated": bool(simulated),
        **run.totals(),
        "flags": flags + results["flags"],
        "usage": usage,
        "served": served,
        "seal": run.last(events.Sealed),
        "report": f"runs/{run.label}/report.html",
    }


def finish(study: Study, run: Run) -> None:
    """Seal the grid, analyse it, and store the results, once and for all."""
    if run.last(events.Finished) is None:
        run.seal()
        rows = {stage.name: run.rows(stage.name) for stage in study.stages}
        results = results_of(study, run, rows, "registered" if run.kind == "run" else run.kind)
        content = (json.dumps(results, indent=1) + "\n").encode()
        run.ledger.store({sha256(content): content})
        run.note(events.Finished, status=results["status"], results=sha256(content))
    restore_results(run, study.folder)


def stored_results(run: Run) -> Results | None:
    if (finished := run.last(events.Finished)) is None:
        return None
    results: Results = json.loads(run.ledger.blob(finished["results"]))
    if results["format"] > RESULTS_FORMAT:
        raise InputError(f"Run {run.label}: a newer Equipoise wrote its results. Upgrade to open them.")
    return results


def restore_results(run: Run, folder: Path) -> None:
    """Write results.json if it is missing. One that is there is never touched."""
    path, finished = run.folder(folder) / "results.json", run.last(events.Finished)
    if finished and not path.exists():
        write_whole(path, run.ledger.blob(finished["results"]))


def status_of(run: Run) -> Results:
    """The results of a finished run, or else how far it is, with no score."""
    log: Results = {"attrition": attrition_log(run, 1000)}
    if results := stored_results(run):
        return results | log
    cells, stop = run.cells(), run.last(events.Stopped)
    reasons = [stop["reason"]] if stop else []
    if plan := run.lock["preflight"].get("stopping"):
        taken = f"{len(run.events(events.Look))} of {len(plan['clusters'])} looks have been taken"
        reasons.append(f"{taken}. A wave's units are counted once it is reached.")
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


def _usage(run: Run) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    cells: dict[tuple[str, ...], dict[str, Any]] = {}
    served: Counter[tuple[str, ...]] = Counter()
    names = [f"{name}_tokens" for name in Usage._fields]
    for stage, seat, arm, charged, detail in run.bills():
        if (cell := cells.get((stage, seat, arm))) is None:
            zeros = dict.fromkeys(["attempts", "with_usage", *names, "cost_usd"], 0)
            cell = cells[stage, seat, arm] = {"stage": stage, "seat": seat, "arm": arm} | zeros
        cell["attempts"] += 1
        cell["with_usage"] += "usage" in detail
        for name, tokens in zip(names, detail.get("usage", ()), strict=False):
            cell[name] += tokens
        cell["cost_usd"] = None if None in (cell["cost_usd"], charged) else cell["cost_usd"] + charged
        if "model" in detail:
            served[seat, detail["model"], detail.get("route", ""), detail.get("fingerprint", "")] += 1
    keys = ("seat", "model", "route", "fingerprint", "calls")
    return [cell | {"cost_usd": usd(cell["cost_usd"])} for _, cell in sorted(cells.items())], [
        dict(zip(keys, (*who, count), strict=True)) for who, count in sorted(served.items())
    ]


def _run_flags(run: Run, label: str, simulated: list[str], served: list[dict[str, Any]]) -> Iterator[str]:
    if simulated:
        yield f"Simulated replies, from the seats {', '.join(simulated)}. This says nothing about any real model."
    if label == "pilot":
        yield "This is a pilot, kept apart from the registered runs."
    if label == "exploratory":
        yield "Exploratory: this is not the registered analysis."
    if amendment := run.lock.get("amendment"):
        yield f"The design was amended after run {amendment['after']}: {amendment['reason']}"
    for look in run.events(events.Looked):
        yield f"Scores by arm were looked at early, on {look['at']}, with {counted(look['pending'], 'unit')} pending."
    for event in run.events(events.GaveUp):
        yield f"The seat {event['seat']} was given up, as registered, when the ceiling neared."
    seats = run.lock["design"]["seats"]
    models = {(one["seat"], one["model"]) for one in served if one["model"] not in seats[one["seat"]]["loras"]}
    for seat, count in sorted(Counter(seat for seat, _ in models).items()):
        if count > 1:
            yield f"The seat {seat} was served by {count} different models."


def frozen_stages(run: Run) -> list[Stage]:
    """As much of a run's stages as its lock tells, which is enough to read its rows."""
    return [
        Stage(
            name=one["name"],
            plan=lambda rows: (),
            score_range=one["score_range"],
            better=one["better"],
            judge=one["judge"],
            grades=one["grades"],
            measures=[Measure(**measure) for measure in one.get("measures", ())],
            supplies=one.get("supplies", ["score"]),
            against=one.get("against"),
        )
        for one in run.lock["stages"]
    ]


def graded_rows(run: Run) -> Rows:
    stages = frozen_stages(run)
    return graded(stages, {stage.name: run.rows(stage.name) for stage in stages})
