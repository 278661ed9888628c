"""The steps of a study as Python functions. Each gives what its command prints with `--json`.

Imports stand inside the functions so that no step pays for another's: Prefect alone takes over a second.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from equipoise.errors import InputError, Stopped, suggest

if TYPE_CHECKING:
    from equipoise.study import Study
    from equipoise.tasks.job import Control

Json = dict[str, Any]
TEMPLATES = ("prompt", "text-arms", "chess", "rerolls", "lora-gate", "pipeline")


def init(template: str, folder: str | Path) -> Json:
    """Lay out a ready study in a folder. No file that is there is overwritten."""
    from importlib.resources import files

    from equipoise.files import write_json, write_whole
    from equipoise.study import study_schema

    if template not in TEMPLATES:
        raise InputError(f'There is no template "{template}". {suggest(template, TEMPLATES)}')
    source, target = Path(str(files("equipoise.experiments") / template.replace("-", "_"))), Path(folder)
    names = [path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file()]
    names = [name for name in names if not {"runs", "__pycache__"} & set(name.parts)]
    if taken := [name for name in names if (target / name).exists()]:
        raise InputError(f"{target / taken[0]}: this file is already there. Choose another folder.")
    try:
        for name in names:
            write_whole(target / name, (source / name).read_bytes())
        write_json(target / "study.schema.json", study_schema(template.replace("-", "_")))
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}. Choose another folder.") from None
    return {"template": template, "folder": str(target), "files": [name.as_posix() for name in names]}


def preflight(folder: str | Path, *, flow: bool = False) -> Json:
    """Render, check and price a study, with no network. With `flow`, do it as a local Prefect flow."""
    from equipoise.study import load_study
    from equipoise.tasks.preflight.verdict import preflight_study

    study = load_study(folder)
    if flow:
        return drive_flow("preflight_flow", study, None)
    if not (study.folder / "runs" / "ledger.sqlite").exists():  # A PostgreSQL ledger would need the network.
        return preflight_study(study)
    from equipoise.flows.runs import freeze_checks

    return preflight_study(study, more=freeze_checks(study))


def freeze(folder: str | Path, *, new: bool = False, reason: str = "") -> Json:
    """Write the lock of the study's next run, and send nothing."""
    from equipoise.flows.runs import study_ledger
    from equipoise.study import load_study
    from equipoise.tasks.freeze import freeze_next, open_run
    from equipoise.tasks.preflight.verdict import preflight_study

    study = load_study(folder)
    with (
        study_ledger(study.folder, study.spec.dispatch.ledger) as ledger,
        ledger.hold_study(study.spec.name) as free,
    ):
        if not free:
            raise InputError(f"{folder}: another process is running this study. Wait for it to end.")
        if (run := open_run(study, ledger, new=new, reason=reason)) is None:
            run = freeze_next(study, ledger, preflight_study(study), reason)
    lock = {
        "lock": f"runs/{run.label}/lock.json",
        "frozen_at": run.lock["frozen_at"],
        "digests": run.lock["digests"],
    }
    return {"study": study.spec.name, "run": run.number, **lock}


def run(folder: str | Path, *, new: bool = False, reason: str = "") -> Json:
    """Take a study from its file to a verified report. Given again, it resumes.

    A run that stops early is no error: its `status` is "stopped", and `reasons` says why.
    """
    return watched_run(folder, new=new, reason=reason)


def watched_run(folder: str | Path, *, new: bool, reason: str, control: "Control | None" = None) -> Json:
    from equipoise.flows.review import reissue
    from equipoise.flows.runs import stored_runs, summary_of
    from equipoise.study import load_study
    from equipoise.tasks.dispatch.seats import read_keys
    from equipoise.tasks.freeze import open_run

    study = load_study(folder)
    # What needs no sending needs no Prefect: a changed design, a finished run, a missing key.
    with stored_runs(study.folder) as runs:
        current = open_run(study, runs[0].ledger, new=new, reason=reason) if runs else None
        if current and current.last("finished"):
            reissue(current, study.folder, only_if_missing=True)
            return summary_of(current, study.folder)
    if not study.spec.dispatch.work_pool:
        read_keys(study, None)
    return _until_stopped(study.folder, "run", lambda: drive_flow("run_flow", study, control, new=new, reason=reason))


def pilot(folder: str | Path, *, blocks: int = 8, local: bool | str = False) -> Json:
    """Run a few blocks on each seat, apart from the registered runs. `local` is True, or a local model's name."""
    return watched_pilot(folder, blocks=blocks, local=local)


def watched_pilot(folder: str | Path, *, blocks: int, local: bool | str, control: "Control | None" = None) -> Json:
    from equipoise.flows.runs import LOCAL_MODEL
    from equipoise.study import load_study

    study, model = load_study(folder), LOCAL_MODEL if local is True else local or None
    return _until_stopped(
        study.folder, "pilot", lambda: drive_flow("pilot_flow", study, control, blocks=blocks, local=model)
    )


def critique(folder: str | Path, *, seats: Sequence[str] = (), answers: Mapping[str, str] | None = None) -> Json:
    """Send the design to the critics. Or, with `answers`, record what each finding changed and send nothing."""
    from equipoise.flows.runs import study_ledger
    from equipoise.ledger.run import list_runs
    from equipoise.study import load_study
    from equipoise.tasks.critic import critique_study, critiques, record_answers

    study = load_study(folder)
    if answers is None:
        asked = list(critique_study(study, seats).spec.seats)
        drive_flow("critique_flow", study, None, seats=asked)
    with study_ledger(study.folder, study.spec.dispatch.ledger) as ledger:
        runs = list_runs(ledger, study.spec.name, "critique")
        record_answers(runs, answers or {})
        return critiques(runs)


def drive_flow(flow: str, study: "Study", control: "Control | None", **parameters: Any) -> Json:
    from equipoise.flows.server import silence_telemetry

    silence_telemetry()
    from equipoise.flows import study as flows
    from equipoise.flows.drive import drive
    from equipoise.tasks.job import Control

    control = control or Control()
    control.study = study
    return drive(getattr(flows, flow), control, study.spec.name, folder=str(study.folder), **parameters)


def _until_stopped(folder: Path, kind: str, work: Callable[[], Json]) -> Json:
    from equipoise.flows.runs import stored_runs, summary_of

    try:
        return work()
    except Stopped as stop:
        try:
            with stored_runs(folder) as runs:
                summary = summary_of([run for run in runs if run.kind == kind][-1], folder)
        except (InputError, Stopped, IndexError):
            raise stop from None
        return summary | {"status": "stopped", "reasons": stop.problems}


def status(folder: str | Path, *, run: int | str | None = None) -> Json:
    """How far a run is, with its attrition log, and its results once it has finished."""
    from equipoise.flows.runs import stored_run, summary_of

    with stored_run(folder, run) as (found, source):
        return summary_of(found, source)


def export(
    folder: str | Path,
    *,
    table: Literal["units", "attempts"] = "units",
    format: Literal["csv", "jsonl", "parquet"] = "csv",
    output: str | Path | None = None,
    run: int | str | None = None,
    unblind: bool = False,
) -> Mapping[str, Any]:
    """Write a table to `output`, or to standard output. An unfinished run's scores are withheld unless `unblind`."""
    from equipoise.flows.review import look_early
    from equipoise.flows.runs import stored_run
    from equipoise.tasks.report.export import COLUMNS, attempt_records, unit_records, write_table

    if table not in COLUMNS or format not in ("csv", "jsonl", "parquet"):
        raise InputError('The table must be "units" or "attempts", and the format "csv", "jsonl" or "parquet".')
    with stored_run(folder, run) as (found, _):
        blind = not look_early(found, "export", unblind)
        records = (unit_records if table == "units" else attempt_records)(found, blind=blind)
        if output is None:
            if not hasattr(sys.stdout, "buffer"):
                raise InputError("Standard output takes no bytes here. Give `output` a path.")
            write_table(records, COLUMNS[table], format, sys.stdout.buffer)
        else:
            try:
                with Path(output).open("wb") as target:
                    write_table(records, COLUMNS[table], format, target)
            except OSError as error:
                raise InputError(f"{output}: {error.strerror}. Choose another place.") from None
    return {"table": table, "format": format, "output": output and str(output), "blind": blind}
