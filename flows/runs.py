"""Finds a study's ledger and its runs. This loads no Prefect."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from equipoise.adapter import Check
from equipoise.errors import CheckFailed, InputError, Stopped, suggest
from equipoise.files import write_json
from equipoise.ledger import events
from equipoise.ledger.database import Ledger, locate
from equipoise.ledger.run import Run, list_runs
from equipoise.materials import Materials
from equipoise.records import Results, Verification
from equipoise.spec import Seat
from equipoise.study import Study, adapter_class, read_study_file, study_folder
from equipoise.tasks.analysis.stored import restore_results, status_of
from equipoise.tasks.freeze import open_run
from equipoise.tasks.reuse import Earlier
from equipoise.tasks.wire.requests import CAP_NAMES

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PILOT_CAP = 512


def study_ledger(folder: Path, url: str | None) -> Ledger:
    return Ledger(locate(folder, url))


@contextmanager
def stored_runs(folder: Path) -> Iterator[list[Run]]:
    """The study's runs, then its pilots. A SQLite ledger opens whatever state study.toml is in."""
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
    """A run by its label, such as 2 or "pilot-1", or else the latest; and the study's folder."""
    folder = study_folder(path)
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
    summary = status_of(run) | {"errata": run.events(events.Erratum)}
    if (verification := run.folder(folder) / "verification.json").exists():
        summary["verification"] = json.loads(verification.read_bytes())
    return summary


def stopped_summary(folder: Path, kind: str, stop: Stopped) -> Results:
    """How far the latest run or pilot got. If there is none to read, the stop is raised again."""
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
    """A warning, if `run` would refuse the study as it now is."""
    try:
        with study_ledger(study.folder, None) as ledger:
            open_run(study, ledger)
    except CheckFailed as refusal:
        return [Check("freeze", False, " ".join(refusal.problems), warning=True)]
    return []


def earlier_runs(study: Study, ledger: Ledger) -> Earlier:
    """What a new run may reuse. Pilots are kept apart."""
    return Earlier(study, [run for run in list_runs(ledger, study.spec.name) if run.has_calls])


def require_new_for_reuse(new: bool, reuse: bool) -> None:
    if reuse and not new:
        raise InputError("Only a new run can reuse replies, so use --new. A run that began with reuse keeps it.")


def pilot_study(study: Study, blocks: int, local: bool | str) -> Study:
    """The study, cut down to about so many blocks a seat, and with `local`, moved to a local model."""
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
    """A seat that is local already keeps its own model, unless another is named."""
    if seat.wire.application:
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
