"""The functions that lead up to a run, and make it.

Imports stand inside the functions so that no step pays for another's: Prefect alone takes over a second.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from equipoise.errors import InputError, Stopped, suggest
from equipoise.flows.api.result import Result
from equipoise.records import Json

if TYPE_CHECKING:
    from equipoise.flows.runtime.drive import Work
    from equipoise.study import Study
    from equipoise.tasks.job import Control

TEMPLATES = (
    "prompt",
    "judged",
    "application",
    "text-arms",
    "chess",
    "rerolls",
    "lora-gate",
    "pipeline",
    "rerolls-local",
    "pipeline-local",
)


def init(template: str, folder: str | Path) -> Json:
    """Lay out a ready study in a folder. No file that is there is overwritten."""
    import tomllib
    from importlib.resources import files

    from equipoise.files import write_json, write_whole
    from equipoise.study import STUDY_FILE, study_schema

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
        adapter = tomllib.loads((source / STUDY_FILE).read_text("utf-8")).get("adapter", "prompt")
        write_json(target / "study.schema.json", study_schema(adapter))
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}. Choose another folder.") from None
    return {"template": template, "folder": str(target), "files": [name.as_posix() for name in names]}


def preflight(folder: str | Path, *, flow: bool = False, reuse: bool = False) -> Json:
    """Render, check and price a study, with no network. With `flow`, do it as a local Prefect flow.

    With `reuse`, price only what the study's earlier runs have no reply to.
    """
    from equipoise.study import load_study
    from equipoise.tasks.preflight.verdict import preflight_study

    study, earlier = load_study(folder), None
    if reuse:
        from equipoise.flows.runs import earlier_runs, stored_runs
        from equipoise.tasks.reuse import Earlier

        with stored_runs(study.folder) as runs:
            earlier = earlier_runs(study, runs[0].ledger) if runs else Earlier(study, [])
    if flow:
        from equipoise.flows.protocol import check_study

        return _drive("preflight", study, lambda steps: check_study(study, steps, earlier))
    if earlier or not (study.folder / "runs" / "ledger.sqlite").exists():  # A PostgreSQL ledger would need the network.
        return dict(preflight_study(study, earlier=earlier).verdict)
    from equipoise.flows.runs import freeze_checks

    return dict(preflight_study(study, more=freeze_checks(study)).verdict)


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
            run = freeze_next(study, ledger, preflight_study(study).verdict, reason)
    lock = {
        "lock": f"runs/{run.label}/lock.json",
        "frozen_at": run.lock["frozen_at"],
        "digests": run.lock["digests"],
    }
    return {"study": study.spec.name, "run": run.number, **lock}


def run(
    folder: str | Path,
    *,
    new: bool = False,
    reason: str = "",
    reuse: bool = False,
    detach: bool = False,
    control: "Control | None" = None,
) -> Json:
    """Take a study from its file to a verified report. Given again, it resumes.

    A run that stops early is no error: its `status` is "stopped", and `reasons` says why. `control` is the command
    line's way to follow and stop it. With `reuse`, a new run takes from earlier ones each reply whose request is
    unchanged. With `detach`, it stops where it would wait for a batch.
    """
    from equipoise.study import load_study

    study = load_study(folder)  # First, so that a large table is not read on top of the imports' memory.
    from equipoise.flows.protocol import run_study
    from equipoise.flows.runs import reissue, require_new_for_reuse, stored_runs, summary_of
    from equipoise.ledger import events
    from equipoise.tasks.dispatch.seats import read_keys
    from equipoise.tasks.freeze import open_run
    from equipoise.tasks.job import Control

    require_new_for_reuse(new, reuse)
    control = replace(control or Control(), detach=detach)
    # What needs no sending needs no Prefect: a changed design, a finished run, a missing key.
    with stored_runs(study.folder) as runs:
        current = open_run(study, runs[0].ledger, new=new, reason=reason) if runs else None
        if current and current.last(events.Finished):
            control.on_message(f"Run {current.number} had already finished, so nothing was sent. --new starts another.")
            reissue(current, study.folder, only_if_missing=True)
            return Result(summary_of(current, study.folder), study.folder)
    if not study.spec.dispatch.work_pool:
        read_keys(study, None)
    work = partial(run_study, study, new=new, reason=reason, reuse=reuse)
    return until_stopped("run", study, work, control, new=new, reason=reason, reuse=reuse)


def require_claims(folder: str | Path) -> None:
    """A gate with nothing to decide must not pass, nor cost anything."""
    from equipoise.study import STUDY_FILE, load_study

    if not any(contrast.claim for contrast in load_study(folder).spec.contrasts):
        cure = 'Give one a claim, such as claim = "no-worse" with margin = 0.02.'
        raise InputError(f"{STUDY_FILE}: contrasts: --gate needs a claim, and no contrast makes one. {cure}")


def pilot(folder: str | Path, *, blocks: int = 8, local: bool | str = False, control: "Control | None" = None) -> Json:
    """Run a few blocks on each seat, apart from the registered runs. `local` is True, or a local model's name."""
    from equipoise.flows.protocol import run_apart
    from equipoise.flows.runs import LOCAL_MODEL, pilot_study
    from equipoise.study import load_study

    model = LOCAL_MODEL if local is True else local or None
    study = pilot_study(load_study(folder), blocks, local)
    return until_stopped("pilot", study, partial(run_apart, study, kind="pilot"), control, blocks=blocks, local=model)


def critique(folder: str | Path, *, seats: Sequence[str] = (), answers: Mapping[str, str] | None = None) -> Json:
    """Send the design to the critics. Or, with `answers`, record what each finding changed and send nothing."""
    from equipoise.flows.protocol import run_apart
    from equipoise.flows.runs import study_ledger
    from equipoise.ledger.run import list_runs
    from equipoise.study import load_study
    from equipoise.tasks.critic import critique_study, critiques, record_answers

    study = load_study(folder)
    if answers is None:
        asking = critique_study(study, seats)
        _drive("critique", asking, partial(run_apart, asking, kind="critique"), seats=list(asking.spec.seats))
    with study_ledger(study.folder, study.spec.dispatch.ledger) as ledger:
        runs = list_runs(ledger, study.spec.name, "critique")
        record_answers(runs, answers or {})
        return critiques(runs)


def _drive(title: str, study: "Study", work: "Work", control: "Control | None" = None, **parameters: object) -> Json:
    from equipoise.flows.runtime.server import server_for_run

    with server_for_run() as server:
        from equipoise.flows.runtime.drive import drive_here
        from equipoise.tasks.job import Control

        return drive_here(title, study, work, control or Control(), server, parameters)


def until_stopped(kind: str, study: "Study", work: "Work", control: "Control | None", **parameters: object) -> Json:
    from equipoise.flows.runs import stopped_summary
    from equipoise.tasks.report.painter import painting_apart

    is_large = study.materials.item_table or len(study.items) > 20_000
    try:
        # A large study has more need of the memory than of half a second.
        with nullcontext() if is_large else painting_apart():
            return Result(_drive(kind, study, work, control, **parameters), study.folder)
    except Stopped as stop:
        return Result(stopped_summary(study.folder, kind, stop), study.folder)


def status(folder: str | Path, *, run: int | str | None = None) -> Json:
    """How far a run is, with its attrition log, and its results once it has finished."""
    from equipoise.flows.runs import stored_run, summary_of

    with stored_run(folder, run) as (found, source):
        return Result(summary_of(found, source), source)


def export(
    folder: str | Path,
    *,
    table: Literal["units", "attempts"] = "units",
    format: Literal["csv", "jsonl", "parquet", "folder"] = "csv",
    output: str | Path | None = None,
    run: int | str | None = None,
    unblind: bool = False,
) -> Mapping[str, Any]:
    """Write a table to `output`, or to standard output. An unfinished run's scores are withheld unless `unblind`.

    The format "folder" copies a whole finished run to `output`, for `verify`.
    """
    from equipoise.flows.api.review import export_run, look_early
    from equipoise.flows.runs import stored_run
    from equipoise.tasks.report.export import COLUMNS, table_records, write_table

    if format == "folder":
        if output is None:
            raise InputError('The format "folder" needs a place. Give `output` a path.')
        return export_run(folder, output, run=run)
    if table not in COLUMNS or format not in ("csv", "jsonl", "parquet"):
        raise InputError('The table must be "units" or "attempts", and the format csv, jsonl, parquet or folder.')
    with stored_run(folder, run) as (found, _):
        blind = not look_early(found, "export", unblind)
        records = table_records(found, table, blind=blind)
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
