"""A paired test between runs: those that other tools made, or our own."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from equipoise.errors import InputError, counted, listed_in_words, suggest
from equipoise.flows.api.result import Result
from equipoise.io.dataframes import Frame
from equipoise.io.files import write_json
from equipoise.io.study_file import STUDY_FILE
from equipoise.io.validation import salvage
from equipoise.results.arms import MeasureWords
from equipoise.results.contrasts import ContrastResult
from equipoise.results.records import RESULTS_FORMAT, Cell, Json, Results, total_units
from equipoise.results.sections import Section
from equipoise.results.wording import headline
from equipoise.spec.contrasts import Contrast
from equipoise.tasks.analysis.arms import arm_mean
from equipoise.tasks.analysis.contrasts import Comparison, merged_flags, run_contrasts
from equipoise.tasks.analysis.frames import frame_of
from equipoise.tasks.analysis.reliability import arms_reliability, is_right_or_wrong
from equipoise.tasks.analysis.results import as_json, cells_of, stored_section
from equipoise.tasks.compare.own_runs import namesakes, read_run
from equipoise.tasks.compare.pairing import STAGE, accounts, by_arm, paired_rows
from equipoise.tasks.compare.readers import read_sources
from equipoise.tasks.compare.samples import Columns, Direction, Source
from equipoise.tasks.compare.scores import direction, score_range
from equipoise.tasks.report.dossier import Dossier, Prompts
from equipoise.tasks.report.write import write_report
from equipoise.units.measure import Measure
from equipoise.units.rows import Row

UNREGISTERED = "This comparison was not registered in advance: its test was chosen with the results in hand."
_QUESTIONS = {
    None: "Does any arm differ from",
    "better": "Is each arm better than",
    "no-worse": "Is each arm no worse than",
    "equivalent": "Is each arm equivalent to",
}
_ACCOUNTS = {
    "missing": ("lacks {} that another arm has", "item"),
    "errored": ("has {} with an error or no score", "sample"),
    "repeated": ("has {}, whose scores are averaged", "repeated item"),
    "invalid": ("has {} marked invalid, and so left out", "sample"),
    "scored_with_error": ("has {} that had an error and a score, which counts", "sample"),
    "cached": ("has {} replayed from promptfoo's cache", "call"),
}
_ACCURACIES = ("acc", "accuracy", "correct", "exact_match", "match", "exact", "includes", "choice", "answer")
"""What the tools call a score for the right answer."""


def compare(
    *files: str | Path | Frame,
    item: str = "item",
    arm: str = "arm",
    score: str | None = None,
    cluster: str | None = None,
    control: str | None = None,
    better: Direction | None = None,
    alpha: float = 0.05,
    output: str | Path = "comparison",
    claim: Literal["better", "no-worse", "equivalent"] | None = None,
    margin: float | None = None,
    range: tuple[float, float] | None = None,
    allow_cached: bool = False,
) -> dict[str, Any]:
    """Test each arm against the control, under Holm. `worse` names those that are significantly so, two-sided.

    Each of `files` is a tool's file, an lm-eval run's folder, a polars or pandas frame, or the folder of one of
    our runs. Between our runs, each arm is tested against its namesake in the first, unless `control` is given.
    `may_be_worse` names those that the missing scores could make worse, where over a tenth of either arm is missing.
    With a `claim`, and its `margin`, each arm's contrast tests that claim, and has a `decision`.
    A claim needs the scores' `range`, unless all are 0 or 1. `better` is what the log says, or else "higher".
    An arm with replies from promptfoo's cache may be worse and decides no claim, unless `allow_cached` is set.
    """
    if not files or not 0 < alpha < 1:
        raise InputError("compare needs a file, and an alpha between 0 and 1.")
    columns = Columns(item, arm, score, cluster)
    sources = read_sources([_own_run(file, columns) or file for file in files], columns)
    controls = namesakes(sources) if control is None else {}
    arms = by_arm(sources)
    names = [str(file) if isinstance(file, str | Path) else f"frame {number}" for number, file in enumerate(files, 1)]
    by_file = dict(zip(names, arms, strict=True)) if len(files) == len(arms) else {}
    control = next(iter(arms)) if control is None else str(control)  # A frame's arms may be numbers.
    control = control if control in arms else by_file.get(control, control)
    if control not in arms:
        raise InputError(f'--control: there is no arm "{control}". {suggest(control, arms)}')
    against = "its namesake in the first run" if controls else control
    controls = controls or {name: control for name in arms if name != control}
    for name, other in controls.items():
        if not arms[name].keys() & arms[other].keys():
            raise InputError(f"The arms {name} and {other} share no item. Compare runs over the same items.")
    rows = paired_rows(arms)
    frame, known = frame_of(rows), [row.score for row in rows if row.score is not None]
    measure = Measure("score", score_range(sources, range), direction(sources, better))
    if claim and measure.range is None:
        raise InputError(
            "--claim needs --range LOW HIGH, since not all of these scores are 0 or 1. Give the lowest and the highest "
            f"score that an item could get. Those seen, from {min(known):g} to {max(known):g}, do not rule out a rare "
            "one beyond them."
        )
    shared: dict[str, Any] = {"alpha": alpha, "family": "arms" if len(controls) > 1 else None}
    # An arm's name is another tool's, and need not keep to our rule for names.
    tests = [
        Comparison(
            Contrast.model_construct(name=name, treatment=name, control=other, **shared),
            frame,
            [name],
            [other],
            ordered=False,
            measure=measure,
        )
        for name, other in controls.items()
    ]
    contrasts = differences = run_contrasts(tests)
    if claim or margin is not None:
        contrasts = run_contrasts([_claiming(test, claim, margin) for test in tests])
    if uncomputed := [difference["name"] for difference in differences if difference["p"] is None]:
        raise InputError(
            f"No item has a score in both {uncomputed[0]} and {controls[uncomputed[0]]}. Check those runs for errors."
        )
    table, cells = accounts(arms), list(cells_of({STAGE: rows}))
    flags = [
        f"{account['arm']} {text.format(counted(account[name], noun))}."
        for account in table
        for name, (text, noun) in _ACCOUNTS.items()
        if account.get(name)
    ]
    flags += dict.fromkeys(note for source in sources for note in source.notes)
    if untested := sorted(arms.keys() - {*controls, *controls.values()}):
        flags.append(f"Not tested, for want of a namesake: {listed_in_words(untested)}. --control tests every arm.")
    replayed = {} if allow_cached else dict(_replayed(table, control))
    doubts = dict(_doubts(differences, cells)) | replayed
    if claim:
        contrasts = [_undecided(contrast) if contrast["name"] in replayed else contrast for contrast in contrasts]
    report = Path(output) / "report.html"
    results: Results = {
        "format": RESULTS_FORMAT,
        "study": "comparison",
        "run": None,
        "status": "complete",
        "registered": False,
        "label": "not registered",
        "question": f"{_QUESTIONS[claim]} {against}, on {sources[0].metric}?",
        "headline": "\n".join([*doubts.values(), headline(contrasts)]),
        "may_be_worse": list(doubts),
        "worse": [
            difference["name"]
            for difference in differences
            if difference["significant"] and ((difference["estimate"] or 0) < 0) == (measure.better == "higher")
        ],
        "flags": [UNREGISTERED, *flags, *merged_flags(contrasts)],
        "units": total_units(cells),
        "retried": None,
        "spend_usd": None,
        "assumed_usd": None,
        "contrasts": contrasts,
        # As in its contrasts, a comparison names no stage.
        "arms": [arm_mean(frame.filter(arm=arm), measure, arm, None) for arm in sorted(frame["arm"].unique())],
        "reliability": list(arms_reliability({None: rows}, measure)) if is_right_or_wrong(measure, rows) else [],
        "measure_words": [_words(sources[0].metric, measure, known)],
        "cells": cells,
        "reasons": [],
        "rules": [],
        "limits": [],
        "report": str(report),
        "files": names,
        "adapter": {
            "name": "compare",
            "figures": {"arms": table},
            "sections": [stored_section(Section("Pairing", table=table))],
        },
    }
    results = as_json(results)
    earlier = report.with_name("lock.json")
    if earlier.exists():
        raise InputError(f"{earlier.parent}: this folder holds a registered run. Give another, with --output.")
    write_json(report.with_name("results.json"), results)
    write_report(Dossier(results, {STAGE: rows}, _questions), report)
    return Result(results)


def _own_run(file: str | Path | Frame, columns: Columns) -> Source | None:
    """Read the folder of one of our runs, or a study's folder for its latest run. Return None for anything else."""
    if not isinstance(file, str | Path):
        return None
    path = Path(file).resolve()
    is_run = path.parent.name == "runs" and (path / "lock.json").is_file()
    if not (is_run or (path / STUDY_FILE).is_file()):
        return None
    from equipoise.flows.runs import stored_run

    with stored_run(path.parent.parent if is_run else path, path.name if is_run else None) as (run, folder):
        return read_run(os.path.relpath(run.folder(folder)), run, columns)


def _words(metric: str, measure: Measure, scores: Sequence[float]) -> MeasureWords:
    """Return how the report speaks of another tool's metric, such as "accuracy"."""
    name, is_rate = metric.removesuffix(",none"), set(scores) <= {0, 1}
    is_accuracy = is_rate and measure.better == "higher" and name.partition(",")[0].casefold() in _ACCURACIES
    words = "accuracy" if is_accuracy else {"score": "the score", "pass": "the pass rate"}.get(name.casefold(), name)
    return {"measure": measure.name, "words": words, "is_rate": is_rate, "better": measure.better}


def _doubts(contrasts: Sequence[ContrastResult], cells: Sequence[Cell]) -> Iterator[tuple[str, str]]:
    """Yield each arm with too many missing scores to be cleared, and why. With no range, they could be anything."""
    missing = {cell["arm"]: 1 - Fraction(cell["scored"], cell["planned"]) for cell in cells}
    for contrast in contrasts:
        arm, (low, high) = contrast["name"], contrast["bounds"] or (None, None)
        [control] = contrast["control"]
        gappy = max(arm, control, key=missing.__getitem__)
        cleared = low is not None and high is not None and (low if contrast["better"] == "higher" else -high) >= -1e-12
        if missing[gappy] > Fraction(1, 10) and not cleared:
            why = f"{float(missing[gappy]):.0%} of {gappy} has no score, so {arm} may be worse than {control}."
            yield arm, f"{why} Run the missing items again."


def _replayed(table: Sequence[Json], control: str) -> Iterator[tuple[str, str]]:
    """Yield each treatment whose replies may be older than the change under test, and the warning to give of it."""
    for row in table:
        if row["arm"] != control and row.get("cached"):
            why = f"promptfoo replayed {counted(row['cached'], 'call')} of {row['arm']} from its cache"
            cure = "Run `promptfoo eval --no-cache`, or accept the replays with --allow-cached."
            yield row["arm"], f"{why}, so its scores may be out of date. {cure}"


def _undecided(contrast: ContrastResult) -> ContrastResult:
    """Return a claim's entry as inconclusive, because its replies came from a cache."""
    sentence = f"Inconclusive: cached replies cannot decide a claim about {contrast['name']}."
    return contrast | {"decision": "inconclusive", "more_items": None, "sentence": sentence}


def _claiming(test: Comparison, claim: str | None, margin: float | None) -> Comparison:
    """Return a test with the user's claim and margin added, and raise InputError if they do not fit."""
    names = {"name": "arm", "treatment": "arm", "control": "control"}
    stated = test.contrast.model_dump(exclude_unset=True) | {"claim": claim, "margin": margin}
    checked, faults = salvage(Contrast, stated | names, file="--claim and --margin")
    if checked is None or faults:
        raise InputError(*faults)
    test = replace(test, contrast=checked.model_copy(update={key: stated[key] for key in names}))
    if test.margin_fault:
        raise InputError(f"--margin: {test.margin_fault}")
    return test


def _questions(rows: Sequence[Row]) -> Prompts:
    """Return each unit's question, for the report to show in place of its prompt."""
    return {row.unit: [("question", row.data["question"])] for row in rows if row.data.get("question")}
