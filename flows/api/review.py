"""The steps that work on stored runs, and send nothing."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

from equipoise.design.loading import load_study
from equipoise.errors import DesignChanged, InputError, counted
from equipoise.flows.api.result import Result
from equipoise.flows.runs import stored_run, stored_runs, summary_of
from equipoise.flows.verifying import reissue, verify_stored
from equipoise.io.files import sha256, write_json, write_whole
from equipoise.io.study_file import STUDY_FILE, study_folder
from equipoise.ledger import events
from equipoise.ledger.copying import copy_run
from equipoise.ledger.database import Ledger
from equipoise.ledger.run import Run, list_runs
from equipoise.results.errata import Restatement
from equipoise.results.finding import finding
from equipoise.results.records import RULEBOOK, Json, Results, total_units
from equipoise.results.run_notes import relabelling
from equipoise.tasks.analysis.relabelling import changed_figures, labels_after, restated_results
from equipoise.tasks.analysis.rescoring import differences, rescored
from equipoise.tasks.analysis.status import finished_results, stored_results
from equipoise.tasks.analysis.stored import results_of
from equipoise.tasks.freeze.changes import changes
from equipoise.tasks.freeze.errata import make_erratum
from equipoise.tasks.preflight.verdict import with_frozen_ranges
from equipoise.tasks.replies.frozen import table_changes
from equipoise.tasks.report.dossier import run_dossier
from equipoise.tasks.report.errata import errata_section, page_texts, struck_sections
from equipoise.tasks.report.history import write_history
from equipoise.tasks.report.write import write_report

_CORRECTED = re.compile(
    "contrasts|arms|turns|breakdown|pairwise|guesses|rules|cells|units|adapter|status|ranking|stopping"
)
"""The parts of the results that an erratum takes from a new analysis."""
_NONE_IS_AN_ANSWER = re.compile(r"^ranking|^stopping|\.more_items$")
"""Where None means "beaten by no arm" or "no more items are needed", and withdraws no figure."""


def look_early(run: Run, how: str, unblind: bool) -> bool:
    """Return whether scores by arm may be shown. Looking before the grid is sealed is recorded."""
    if run.kind != "run" or run.last(events.Sealed):
        return True
    if unblind:
        run.note(events.Looked, how=how, pending=total_units(run.cells())["pending"])
    return unblind


def verify(folder: str | Path, *, run: int | str | None = None, run_code: bool = False) -> Json:
    """Recompute a finished run's results from the stored bytes. This needs no key and no network.

    The study's own Python is run only with `run_code`, for the independent check of its own adapter.
    """
    with stored_run(folder, run) as (stored, source):
        finished_results(stored)
        return {"study": stored.study, "run": stored.number, **verify_stored(stored, source, run_code=run_code)}


def report(folder: str | Path, *, run: int | str | None = None) -> Json:
    """Write a finished run's report again, from its stored results."""
    with stored_run(folder, run) as (stored, source):
        finished_results(stored)
        reissue(stored, source)
        return Result(summary_of(stored, source), source)


def analyze(folder: str | Path, *, run: int | str | None = None, unblind: bool = False) -> Json:
    """Score the stored replies anew, and analyse them as the study now says.

    If the design is unchanged this gives the stored results, with any `differences` that today's rules find.
    Otherwise the analysis is labelled exploratory, and is kept beside the registered one.
    """
    study = load_study(folder)
    with stored_run(folder, run) as (stored, source):
        if not look_early(stored, "analyze", unblind):
            return Result(summary_of(stored, source), source)
        if stored.kind == "pilot":
            study = replace(study, sample=len(study.items))  # A study with a sample takes no looks.
        planned = {stage["name"] for stage in stored.lock["stages"] if stored.is_planned(stage["name"])}
        if study.stage().name not in planned:
            raise InputError(f"Run {stored.label} has not reached its scored stage. `equipoise run` resumes it.")
        if replaced := list(islice(table_changes(stored, source), 20)):
            cure = 'Undo the change, or read the table again in a new run: equipoise run --reuse --reason "..."'
            raise DesignChanged(f"A table of replies has changed since run {stored.label} froze it.", *replaced, cure)
        registered, changed = stored_results(stored), list(changes(study, stored))
        rows = rescored(study, stored, changed)
        study = with_frozen_ranges(study, stored.lock["preflight"])
        then, now = (registered or stored.lock).get("rulebook", 1), RULEBOOK
        newer = [f"This analysis uses rulebook {now}. The run was made under rulebook {then}."] if then != now else []
        if registered and not changed:
            fresh = results_of(study, stored, rows, registered["label"])
            summary = summary_of(stored, source)
            summary["flags"] = [*newer, *summary["flags"]]
            anew = {"differences": list(differences(registered, fresh)), "analysis_rulebook": fresh["rulebook"]}
            return Result({**summary, **anew}, source)
        results = results_of(study, stored, rows, "exploratory")
        place = f"runs/{stored.label}/exploratory-{len(stored.events(events.Explored)) + 1}"
        results["report"] = page = f"{place}/report.html"
        results |= {"changes": changed, "exploratory": True}
        results["flags"] += [*newer, *(f"Changed since the freeze: {change}" for change in changed[:10])]
        results["flags"] += [
            f"Erratum {noted['number']} corrects this run, and this analysis does not apply it: {noted['fault']}"
            for noted in stored.events(events.Erratum)
        ]
        if registered is None:
            results["flags"].insert(
                0, f"The run has not finished: {counted(results['units']['pending'], 'unit is', 'units are')} pending."
            )
            results["status"] = "stopped"
        stored.note(events.Explored, report=page, changes=changed)
        write_json(source / place / "results.json", results)
        write_report(run_dossier(stored, results, None, rows), source / page)
        return Result(results, source)


def erratum(
    folder: str | Path,
    *,
    fault: str = "",
    effect: str = "",
    figures: Mapping[str, Any] | None = None,
    statements: Mapping[str, str] | None = None,
    needs_new_calls: str | None = None,
    rerun: Sequence[str] = (),
    from_analysis: bool = False,
    relabel: Mapping[str, str] | None = None,
    run: int | str | None = None,
) -> Json:
    """Add a numbered, dated correction to a finished run, whose results stay as they are.

    `figures` maps a place in results.json, such as "contrasts[0].p", to its replacement, or to None where
    `needs_new_calls` says why there is none. `statements` maps a false statement to its correction. `rerun`
    names arms whose re-run is to be priced. `from_analysis` takes the figures that today's code gives.
    `relabel` maps an arm's stored label to the right one, and restates the results. Only then may `fault` and
    `effect` be left out.
    """
    figures = dict(figures or {})
    if from_analysis:
        analysis = analyze(folder, run=run)
        with stored_run(folder, run) as (stored, _):
            differing = analysis.get("differences") or differences(finished_results(stored), cast(Results, analysis))
            figures = {
                change["figure"]: change["now"]
                for change in differing
                if _CORRECTED.match(change["figure"])
                and not (change["now"] is None and _NONE_IS_AN_ANSWER.search(change["figure"]))
            } | figures
    with stored_run(folder, run) as (stored, source):
        number = len(stored.events(events.Erratum)) + 1
        reissue(stored, source, only_if_missing=True)
        results, printed = (
            finished_results(stored),
            page_texts((stored.folder(source) / "report.html").read_text("utf-8")),
        )
        restated = None
        if relabel:
            restated, changed = _restate(stored, source, relabel, number)
            figures = changed | figures
            fault = fault or f"The arms were mislabelled: {relabelling(restated['labels'])}."
            effect = effect or "The results are restated under the right labels."
            if None in changed.values():
                needs_new_calls = needs_new_calls or "Under the right labels, an arm has no units."
        entry = make_erratum(
            stored, results, number, fault, effect, figures, statements or {}, needs_new_calls, rerun, printed, restated
        )
        # The report as it stood is kept, since a finished run's files are never rewritten.
        for issued in stored.folder(source).glob("report.*"):
            write_whole(issued.with_name(f"before-erratum-{number}{issued.suffix}"), issued.read_bytes())
        stored.note(events.Erratum, **entry)
        reissue(stored, source)
        if stored.kind == "run":
            _reissue_quotations(stored, source)
        noted = stored.events(events.Erratum)[-1]
        [section] = struck_sections([errata_section([noted], results)], [noted])
        return {**noted, "text": section.text, "report": f"runs/{stored.label}/report.html"}


def _restate(run: Run, source: Path, relabel: Mapping[str, str], number: int) -> tuple[Restatement, Json]:
    """Store a run's results under corrected labels. Return their record, and the figures that they change."""
    study = with_frozen_ranges(load_study(source, run.materials()), run.lock["preflight"])
    labels = labels_after(run, study, relabel)
    results = restated_results(study, run, labels, number)
    content = (json.dumps(results, indent=1) + "\n").encode()
    run.ledger.store({sha256(content): content})
    people_corrected = any(label_set.get("corrected") for label_set in run.events(events.Agreement))
    caveat = " This is on the judge's scores alone, without people's labels." if people_corrected else ""
    record = Restatement(
        labels=labels,
        status=results["status"],
        finding=finding(results) + caveat,
        report=results["report"] or "",
        results=sha256(content),
    )
    return record, dict(changed_figures(finished_results(run), results))


def _reissue_quotations(run: Run, source: Path) -> None:
    """Write again the reports of amended runs, which quote this run's figures."""
    for later in list_runs(run.ledger, run.study):
        if later.number > run.number and later.lock["amendment"] and later.last(events.Finished):
            reissue(later, source)


def export_run(folder: str | Path, target: str | Path, *, run: int | str | None = None) -> Json:
    """Copy a finished run, from either kind of ledger, to a new folder that `verify` accepts."""
    target = Path(target)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target}: this is not an empty folder. Choose a new one.")
    with stored_run(folder, run) as (stored, _), Ledger(target / "runs" / "ledger.sqlite") as ledger:
        finished_results(stored)
        copy_run(stored, ledger)
        stored.write_materials(target)
        write_json(stored.folder(target) / "lock.json", stored.lock)
    return report(target) | {"folder": str(target)}


def history(folder: str | Path, *, accept: bool = False, reason: str = "") -> Json:
    """Return each finished run's levels, contrasts, drift, attrition and served models, and write runs/history.html.

    With `accept` and a `reason`, the runs from here on form a new baseline for the drift alarm.
    """
    if accept != bool(reason.strip()):
        raise InputError('A new baseline needs both options, as in: equipoise history --accept --reason "..."')
    source = study_folder(folder)
    with stored_runs(source) as stored:
        runs = [run for run in stored if run.kind == "run"]
        if accept:
            _accept(runs, reason.strip())
        return dict(write_history(runs, source))


def _accept(runs: Sequence[Run], reason: str) -> None:
    """Record that the models' present behaviour is accepted, so that the next runs form a new baseline."""
    last = next((run for run in reversed(runs) if run.last(events.Finished)), None)
    if last is None or "monitor" not in last.lock["design"]:
        raise InputError("--accept: there is no baseline to replace. Finish a run with [monitor] in study.toml first.")
    with last.ledger.hold_study(last.study) as free:
        if not free:
            raise InputError("--accept: another process is running this study. Wait for it to end.")
        last.note(events.Accepted, reason=reason)


def power(
    folder: str | Path,
    *,
    contrast: str | None = None,
    rate: float | None = None,
    effects: Sequence[float] = (),
    items: Sequence[int] = (),
    draws: Sequence[int] = (),
    pilot: bool = False,
    correlation: float | None = None,
    attrition: float | None = None,
    simulations: int = 200,
    cluster_correlation: float | None = None,
) -> Json:
    """Simulate a registered contrast: its power against effect, items and draws, with the cost of each.

    The control's `rate` of right answers is assumed, or with `pilot`, scores are like the latest pilot's.
    """
    from equipoise.tasks.power import Assumptions, power_table

    study = load_study(folder)
    if not study.spec.contrasts:
        raise InputError(f"{STUDY_FILE}: contrasts: power needs one. Add a [[contrasts]] table.")
    rows = None
    if pilot:
        with stored_runs(study.folder) as runs:
            pilots = [run for run in runs if run.kind == "pilot" and run.last(events.Finished)]
            if not pilots:
                raise InputError(f"{folder}: there is no finished pilot. Run one with: equipoise pilot {folder}")
            rows = {stage.name: pilots[-1].rows(stage.name) for stage in study.stages}
    assumed = Assumptions(rate, correlation, attrition, cluster_correlation)
    return power_table(
        study, contrast, assumed, rows, effects=effects, items=items, draws=draws, simulations=simulations
    )
