"""The functions that lead up to a run, and make it.

Imports stand inside the functions so that no step pays for another's: Prefect alone takes over a second.
"""

import sys
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

from equipoise.errors import InputError, Stopped, listed_in_words, suggest
from equipoise.flows.api.gate import commenting_on_failure, gated, require_claims, write_comment
from equipoise.flows.api.result import Result
from equipoise.results.records import Json

if TYPE_CHECKING:
    from equipoise.design.study import Study
    from equipoise.flows.drive import Work
    from equipoise.flows.protocol import Steps
    from equipoise.tasks.dispatch.control import Control
    from equipoise.tasks.freeze.resume import RunChoice

SCHEMA_FILE = "study.schema.json"
TEMPLATES = (
    "prompt",
    "judged",
    "application",
    "agent",
    "own_agent",
    "text-arms",
    "chess",
    "rerolls",
    "lora-gate",
    "pipeline",
    "rerolls-local",
    "pipeline-local",
)


def init(
    template: str,
    folder: str | Path,
    *,
    items: str | Path | None = None,
    target: str | None = None,
    arms: Mapping[str, str | Path] | None = None,
    model: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    question: str | None = None,
    margin: float | None = None,
    simulated: bool = False,
) -> Json:
    """Lay out a study in a folder. No file that is there is overwritten.

    With `items`, `target`, `arms` (each name's prompt file, the control first) and `model`, it is written for those.
    Otherwise it is the ready study that `template` names.
    """
    if not (items or target or arms or model or base_url or api_key_env or question or simulated) and margin is None:
        return _copy_template(template, folder)
    from equipoise.flows.api.first_study import Request, write_first_study

    if template != "prompt":
        raise InputError(
            f'Only the template "prompt" is made from your own files. Take the options out for "{template}".'
        )
    if not (items and target and model and arms and len(arms) > 1):
        needs = {"--items FILE": items, "--target COLUMN": target, "--model NAME": model}
        lacking = [option for option, given in needs.items() if not given]
        lacking += ["--arm NAME=FILE for each of two arms or more"] * (len(arms or ()) < 2)
        raise InputError(f"A study from your own files also needs {listed_in_words(lacking)}.")
    files = {name: Path(file).expanduser() for name, file in arms.items()}
    request = Request(
        Path(items).expanduser(), target, files, model, base_url, api_key_env, question, margin, simulated
    )
    written = write_first_study(Path(folder), request)
    write_schema(Path(folder))
    return written


def _copy_template(template: str, folder: str | Path) -> Json:
    from importlib.resources import files

    from equipoise.io.files import write_whole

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
        write_schema(target)
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}. Choose another folder.") from None
    return {"template": template, "folder": str(target), "files": [name.as_posix() for name in names]}


def write_schema(folder: Path) -> None:
    """Give a study the schema with which an editor completes its keys. It comes ready made, as it is slow to build."""
    from importlib.resources import files

    from equipoise.io.files import write_whole

    write_whole(folder / SCHEMA_FILE, (files("equipoise.experiments") / SCHEMA_FILE).read_bytes())


def preflight(folder: str | Path, *, flow: bool = False, reuse: bool = False) -> Json:
    """Render, check and price a study, with no network. With `flow`, do it as a local Prefect flow.

    With `reuse`, price only what the study's earlier runs have no reply to.
    """
    from equipoise.design.loading import load_study
    from equipoise.tasks.preflight.verdict import preflight_study

    study, earlier = load_study(folder), None
    if reuse:
        from equipoise.flows.preparing import earlier_runs
        from equipoise.flows.runs import stored_runs
        from equipoise.tasks.dispatch.reuse import Earlier

        with stored_runs(study.folder) as runs:
            earlier = earlier_runs(study, runs[0].ledger) if runs else Earlier(study, [])
    if flow:
        from equipoise.flows.protocol import check_study

        return _drive("preflight", study, lambda steps: check_study(study, steps, earlier))
    if earlier or not (study.folder / "runs" / "ledger.sqlite").exists():  # A PostgreSQL ledger would need the network.
        return dict(preflight_study(study, earlier=earlier).verdict)
    from equipoise.flows.preparing import freeze_checks

    return dict(preflight_study(study, more=freeze_checks(study)).verdict)


def freeze(folder: str | Path, *, new: bool = False, reason: str = "", abandon: bool = False) -> Json:
    """Write the lock of the study's next run, and send nothing. `new` and `abandon` are as for `run`."""
    from equipoise.design.loading import load_study
    from equipoise.flows.runs import require_writable, study_ledger
    from equipoise.tasks.freeze.lock import freeze_next
    from equipoise.tasks.freeze.resume import RunChoice, open_run
    from equipoise.tasks.preflight.verdict import preflight_study

    study = load_study(folder)
    require_writable(study.folder)
    with (
        study_ledger(study.folder, study.spec.dispatch.ledger) as ledger,
        ledger.hold_study(study.spec.name) as free,
    ):
        if not free:
            raise InputError(f"{folder}: another process is running this study. Wait for it to end.")
        run = open_run(study, ledger, RunChoice(new, reason, abandon=abandon))
        if run is None:
            run = freeze_next(study, ledger, preflight_study(study).verdict, reason)
        continued = new and run.has_calls
    lock = {
        "lock": f"runs/{run.label}/lock.json",
        "frozen_at": run.lock["frozen_at"],
        "digests": run.lock["digests"],
    }
    return {"study": study.spec.name, "run": run.number, "continued": continued, **lock}


def run(
    folder: str | Path,
    *,
    new: bool = False,
    reason: str = "",
    reuse: bool = False,
    abandon: bool = False,
    detach: bool = False,
    baseline: str | Path | None = None,
    gate: bool = False,
    summary: str | Path | None = None,
    control: "Control | None" = None,
) -> Json:
    """Take a study from its file to a verified report. Given again, it resumes.

    A run that stops early is no error: its `status` is "stopped", and `reasons` says why. `control` is the command
    line's way to follow and stop it. With `reuse`, a new run takes from earlier ones each reply whose request is
    unchanged. With `detach`, it stops where it would wait for a batch. `new` continues an unfinished run of the same
    design, unless `abandon`. `baseline` is another study folder to reuse replies from. With `gate`, the result has
    the decision on all claims together. `summary` is a file for the result as short Markdown.
    """
    from equipoise.design.loading import load_study

    with commenting_on_failure(Path(summary)) if summary else nullcontext():
        study = load_study(folder)  # First, so that a large table is not read on top of the imports' memory.
        from equipoise.flows.baseline import baseline_folder
        from equipoise.flows.preparing import unchanged_summary
        from equipoise.tasks.dispatch.control import Control
        from equipoise.tasks.freeze.resume import RunChoice

        if gate:
            require_claims(study)
        choice = RunChoice(new, reason, reuse, abandon, None if baseline is None else str(baseline_folder(baseline)))
        control = replace(control or Control(), detach=detach)
        unchanged = unchanged_summary(study)
        result = dict(unchanged) if unchanged else _run(study, choice, control)
        result.update(gated(result) if gate else {})
        if summary:
            write_comment(Path(summary), result, study.folder)
        return result


def _run(study: "Study", choice: "RunChoice", control: "Control") -> Json:
    """Run or resume a study, and return its results or how far it got."""
    from equipoise.flows.runs import require_writable, stored_runs, summary_of
    from equipoise.ledger import events
    from equipoise.tasks.dispatch.keys import read_keys
    from equipoise.tasks.freeze.latest import link_latest
    from equipoise.tasks.freeze.resume import open_run

    # What needs no sending needs no Prefect: a changed design, a finished run, a missing key.
    with stored_runs(study.folder) as runs:
        current = open_run(study, runs[0].ledger, choice) if runs else None
        if current:
            link_latest(current.folder(study.folder))  # An earlier release made no link.
        if current and current.last(events.Finished):
            from equipoise.flows.verifying import reissue

            control.on_message(f"Run {current.number} had already finished, so nothing was sent. --new starts another.")
            reissue(current, study.folder, only_if_missing=True)
            return Result(summary_of(current, study.folder), study.folder)
    require_writable(study.folder)
    if not study.spec.dispatch.work_pool:
        read_keys(study, None)

    def work(steps: "Steps") -> Awaitable[Mapping[str, Any]]:
        from equipoise.flows.protocol import run_study  # Only now, so that a temporary server starts meanwhile.

        return run_study(study, steps, **asdict(choice))

    return until_stopped("run", study, work, control, **asdict(choice))


def pilot(folder: str | Path, *, blocks: int = 8, local: bool | str = False, control: "Control | None" = None) -> Json:
    """Run a few blocks on each seat, apart from the registered runs. `local` is True, or a local model's name."""
    from equipoise.design.loading import load_study
    from equipoise.flows.pilots import LOCAL_MODEL, pilot_study
    from equipoise.flows.protocol import run_unregistered

    model = LOCAL_MODEL if local is True else local or None
    study = pilot_study(load_study(folder), blocks, local)
    return until_stopped(
        "pilot", study, partial(run_unregistered, study, kind="pilot"), control, blocks=blocks, local=model
    )


def critique(folder: str | Path, *, seats: Sequence[str] = (), answers: Mapping[str, str] | None = None) -> Json:
    """Send the design to the critics. Or, with `answers`, record what each finding changed and send nothing."""
    from equipoise.design.loading import load_study
    from equipoise.flows.protocol import run_unregistered
    from equipoise.flows.runs import study_ledger
    from equipoise.ledger.run import list_runs
    from equipoise.tasks.critic import critique_study, critiques, record_answers

    study = load_study(folder)
    if answers is None:
        asking = critique_study(study, seats)
        _drive("critique", asking, partial(run_unregistered, asking, kind="critique"), seats=list(asking.spec.seats))
    with study_ledger(study.folder, study.spec.dispatch.ledger) as ledger:
        runs = list_runs(ledger, study.spec.name, "critique")
        record_answers(runs, answers or {})
        return critiques(runs)


def _drive(title: str, study: "Study", work: "Work", control: "Control | None" = None, **parameters: object) -> Json:
    """Do the work as a Prefect flow in this process, with a temporary server if none is known."""
    from equipoise.flows.runtime.server import server_for_run

    with server_for_run() as server:
        from equipoise.flows.drive import drive_here
        from equipoise.tasks.dispatch.control import Control

        return drive_here(title, study, work, control or Control(), server, parameters)


def until_stopped(kind: str, study: "Study", work: "Work", control: "Control | None", **parameters: object) -> Json:
    """Do the work as a flow, and return its results, or a summary of how far it got if it is stopped."""
    from equipoise.flows.runs import stopped_summary

    try:
        return Result(_drive(kind, study, work, control, **parameters), study.folder)
    except Stopped as stop:
        return Result(stopped_summary(study.folder, kind, stop), study.folder)


def status(folder: str | Path, *, run: int | str | None = None) -> Json:
    """Return how far a run is, with its attrition log, and its results once it has finished."""
    from equipoise.flows.runs import is_running, stored_run, summary_of

    with stored_run(folder, run) as (stored, source):
        summary = summary_of(stored, source)
        if summary["status"] == "stopped":
            summary["running"] = is_running(stored)
        return Result(summary, source)


def export(
    folder: str | Path,
    *,
    table: Literal["units", "attempts", "contrasts"] = "units",
    format: Literal["csv", "jsonl", "parquet", "markdown", "latex", "folder"] = "csv",
    output: str | Path | None = None,
    run: int | str | None = None,
    unblind: bool = False,
) -> Mapping[str, Any]:
    """Write a table to `output`, or to standard output. An unfinished run's scores are withheld unless `unblind`.

    The formats "markdown" and "latex" verify a finished run, and write the tables and the methods paragraph to publish.
    The format "folder" copies a whole finished run to `output`, for `verify`.
    """
    from equipoise.flows.api.review import export_run, look_early
    from equipoise.flows.runs import stored_run
    from equipoise.flows.verifying import verify_stored
    from equipoise.tasks.analysis.status import finished_results
    from equipoise.tasks.report.dossier import run_dossier
    from equipoise.tasks.report.export import COLUMNS, table_records, write_table
    from equipoise.tasks.report.publication import WRITERS, publication

    if format == "folder":
        if output is None:
            raise InputError('The format "folder" needs a place. Give `output` a path.')
        return export_run(folder, output, run=run)
    if table not in COLUMNS or format not in ("csv", "jsonl", "parquet", *WRITERS):
        raise InputError(
            'The table must be "units", "attempts" or "contrasts", '
            "and the format csv, jsonl, parquet, markdown, latex or folder."
        )
    with stored_run(folder, run) as (stored, source):
        written = {"table": table, "format": format, "output": output and str(output)}
        if format in WRITERS:
            results, verification = finished_results(stored), verify_stored(stored, source)
            text = WRITERS[format](publication(run_dossier(stored, results, verification)))
            with _export_target(output) as target:
                target.write(text.encode())
            return written | {"table": None, "blind": False, "verified": verification["verified"]}
        blind = not look_early(stored, "export", unblind and table != "contrasts")
        records = table_records(stored, table, blind=blind)
        with _export_target(output) as target:
            write_table(records, COLUMNS[table], format, target)
    return written | {"blind": blind}


@contextmanager
def _export_target(output: str | Path | None) -> Iterator[IO[bytes]]:
    if output is None:
        if not hasattr(sys.stdout, "buffer"):
            raise InputError("Standard output takes no bytes here. Give `output` a path.")
        yield sys.stdout.buffer
        return
    try:
        with Path(output).open("wb") as target:
            yield target
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}. Choose another place.") from None
