"""Finds a study's ledger and its runs. This loads no Prefect."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from equipoise.design.adapter import Check
from equipoise.design.loading import adapter_class, read_study_file, study_folder
from equipoise.design.study import Study
from equipoise.errors import CheckFailed, InputError, Stopped, suggest
from equipoise.io.files import write_json
from equipoise.io.materials import Materials
from equipoise.ledger import events
from equipoise.ledger.database import Ledger, locate
from equipoise.ledger.reuse import reusable_runs
from equipoise.ledger.run import Run, list_runs
from equipoise.results.records import Results, Verification
from equipoise.spec.seats import Seat
from equipoise.tasks.analysis.results import total_units
from equipoise.tasks.analysis.stored import restore_results, status_of
from equipoise.tasks.dispatch.reuse import Earlier
from equipoise.tasks.freeze.latest import LATEST
from equipoise.tasks.freeze.resume import open_run
from equipoise.tasks.preflight.unchanged import unchanged_reason
from equipoise.tasks.wire.requests import CAP_NAMES

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PILOT_CAP = 512


def study_ledger(folder: Path, url: str | None) -> Ledger:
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
    summary = status_of(run)
    summary["errata"] = list(run.events(events.Erratum))
    if (verification := run.folder(folder) / "verification.json").exists():
        summary["verification"] = json.loads(verification.read_bytes())
    return summary


def unchanged_summary(study: Study) -> Results | None:
    """Return what stands for a run where the arms' files are as git has them, so that there is nothing to compare."""
    reason = unchanged_reason(study)
    if reason is None:
        return None
    nothing: Results = {
        "run": None,
        "contrasts": [],
        "reasons": [],
        "flags": [],
        "units": total_units([]),
        "spend_usd": 0,
    }
    return nothing | {"study": study.spec.name, "status": "complete", "unchanged": True, "headline": reason}


def stopped_summary(folder: Path, kind: str, stop: Stopped) -> Results:
    """Return how far the latest run or pilot got. If there is none to read, raise the stop again."""
    try:
        with stored_runs(folder) as runs:
            summary = summary_of([run for run in runs if run.kind == kind][-1], folder)
    except (InputError, Stopped, IndexError):
        raise stop from None
    return summary | {"status": "stopped", "reasons": stop.problems}


def verify_stored(run: Run, folder: Path, *, run_code: bool = False) -> Verification:
    """Verify a run, with its adapter's independent check. A study's own adapter is loaded only with `run_code`."""
    from equipoise.tasks.verify.run import verify_run

    name, check = run.lock["design"]["adapter"], None
    own = ":" in name
    if run_code or not own:
        with suppress(InputError):  # The verifier then names the adapter's figures as unchecked.
            kind = adapter_class(name, Materials(folder, run.materials() if own else {}))
            check = vars(kind).get("independent_check")
    verification = verify_run(run.ledger, run.id, run.folder(folder), check)
    if own and check and verification["mismatches"] and not run.last(events.OwnCheckFailed):
        others = verify_run(run.ledger, run.id, run.folder(folder), None)["mismatches"]
        if not others:
            run.note(events.OwnCheckFailed, mismatches=verification["mismatches"])
    elif not check and (failed := run.last(events.OwnCheckFailed)):
        verification |= {"verified": False, "mismatches": [*verification["mismatches"], *failed["mismatches"]]}
    return verification


def reissue(run: Run, folder: Path, *, only_if_missing: bool = False) -> None:
    """Verify a finished run, and write its report."""
    from equipoise.tasks.report.write import write_run_report

    restore_results(run, folder)
    verification = verify_stored(run, folder)
    if only_if_missing and (run.folder(folder) / "report.html").exists():
        write_json(run.folder(folder) / "verification.json", verification)
    else:
        write_run_report(run, folder, verification)


def freeze_checks(study: Study) -> list[Check]:
    """Return a warning if `run` would refuse the study as it now is."""
    try:
        with stored_runs(study.folder) as runs:
            if runs:
                open_run(study, runs[0].ledger)
    except CheckFailed as refusal:
        return [Check("freeze", False, " ".join(refusal.problems), warning=True)]
    return []


def earlier_runs(study: Study, ledger: Ledger) -> Earlier:
    """Return the runs whose replies a new run may reuse. Pilots are not among them."""
    return Earlier(study, reusable_runs(ledger, study.spec.name))


def require_writable(folder: Path) -> None:
    """Refuse a study whose runs cannot be stored, before anything is frozen or sent."""
    runs = folder / "runs"
    for path in (runs, runs / "ledger.sqlite", runs / ".locks") if runs.exists() else (folder,):
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"{path}: it is read-only, so no run can be stored. Make it writable, or work on a copy.")


def pilot_study(study: Study, blocks: int, local: bool | str) -> Study:
    """Return the study cut down to about `blocks` blocks a seat, and with `local`, moved to a local model."""
    if blocks < 1:
        raise InputError("A pilot needs at least one block.")
    sample = min(len(study.items), blocks)
    changes: dict[str, Any] = {"draws": min(study.spec.draws, math.ceil(blocks / sample))}
    changes["dispatch"] = study.spec.dispatch.model_copy(update={"work_pool": None, "workers": 1})
    # A pilot has no resume, so it cannot wait for a batch.
    changes["seats"] = {name: seat.model_copy(update={"batch": False}) for name, seat in study.spec.seats.items()}
    if local:
        changes["seats"] = {name: _as_local(seat, local) for name, seat in study.spec.seats.items()}
    return replace(study, spec=study.spec.model_copy(update=changes), sample=sample)


def _as_local(seat: Seat, model: bool | str) -> Seat:
    """Return the seat with a local model. One that is local already keeps its own, unless another is named."""
    if seat.wire.application and not seat.path:
        return seat
    if seat.wire.local:
        return seat.model_copy(update={"model": model}) if isinstance(model, str) else seat
    params = {name: value for name, value in seat.params.items() if name in ("temperature", "top_p", "seed", "stop")}
    caps = [cap for name in CAP_NAMES if isinstance(cap := seat.params.get(name), int)]
    return Seat(
        api="local",
        model=model if isinstance(model, str) else LOCAL_MODEL,
        context=8192,
        loras=seat.loras,
        params=params | {"max_tokens": min([*caps, PILOT_CAP])},
    )
