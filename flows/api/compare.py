"""A paired test between runs that other tools made."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from equipoise.adapter import Section
from equipoise.dataframes import Frame
from equipoise.errors import InputError, counted, suggest
from equipoise.files import write_json
from equipoise.flows.api.result import Result
from equipoise.measure import Measure
from equipoise.records import ContrastResult, Json, MeasureWords
from equipoise.spec import Contrast
from equipoise.tasks.analysis.arms import means_by_arm
from equipoise.tasks.analysis.contrasts import Comparison, merged_flags, run_contrasts
from equipoise.tasks.analysis.frames import frame_of
from equipoise.tasks.analysis.results import RESULTS_FORMAT, as_json, cells_of, total_units
from equipoise.tasks.analysis.wording import headline
from equipoise.tasks.compare.pairing import STAGE, accounts, by_arm, paired_rows
from equipoise.tasks.compare.readers import read_sources
from equipoise.tasks.compare.samples import Columns
from equipoise.tasks.report.dossier import Dossier, Prompts
from equipoise.tasks.report.write import write_report
from equipoise.units import Row
from equipoise.validation import salvage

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
    better: Literal["higher", "lower"] = "higher",
    alpha: float = 0.05,
    output: str | Path = "comparison",
    claim: Literal["better", "no-worse", "equivalent"] | None = None,
    margin: float | None = None,
) -> dict[str, Any]:
    """Test each arm against the control, under Holm. `worse` names those that are significantly so, two-sided.

    Each of `files` is a tool's file, an lm-eval run's folder, or a polars or pandas frame.
    `may_be_worse` names those that the missing scores could make worse, where over a tenth of either arm is missing.
    With a `claim`, and its `margin`, each arm's contrast tests that claim, and has a `decision`.
    """
    if not files or not 0 < alpha < 1:
        raise InputError("compare needs a file, and an alpha between 0 and 1.")
    sources = read_sources(files, Columns(item, arm, score, cluster))
    arms = by_arm(sources)
    names = [str(one) if isinstance(one, str | Path) else f"frame {number}" for number, one in enumerate(files, 1)]
    by_file = dict(zip(names, arms, strict=True)) if len(files) == len(arms) else {}
    control = next(iter(arms)) if control is None else str(control)  # A frame's arms may be numbers.
    control = control if control in arms else by_file.get(control, control)
    if control not in arms:
        raise InputError(f'--control: there is no arm "{control}". {suggest(control, arms)}')
    if apart := [name for name, samples in arms.items() if not samples.keys() & arms[control].keys()]:
        raise InputError(f"The arms {apart[0]} and {control} share no item. Compare runs over the same items.")
    rows = paired_rows(arms)
    frame, known = frame_of(rows), [row.score for row in rows if row.score is not None]
    measure = Measure("score", (0, 1) if all(0 <= one <= 1 for one in known) else None, better)
    shared: dict[str, Any] = {"control": control, "alpha": alpha, "family": "arms" if len(arms) > 2 else None}
    # An arm's name is another tool's, and need not keep to our rule for names.
    tests = [
        Comparison(
            Contrast.model_construct(name=name, treatment=name, **shared),
            frame,
            [name],
            [control],
            ordered=False,
            measure=measure,
        )
        for name in arms
        if name != control
    ]
    contrasts = differences = run_contrasts(tests)
    if claim or margin is not None:
        contrasts = run_contrasts([_claiming(test, claim, margin) for test in tests])
    if uncomputed := [one["name"] for one in differences if one["p"] is None]:
        raise InputError(f"No item has a score in both {uncomputed[0]} and {control}. Check those runs for errors.")
    table, cells = accounts(arms), list(cells_of({STAGE: rows}))
    flags = [
        f"{one['arm']} {text.format(counted(one[name], noun))}."
        for one in table
        for name, (text, noun) in _ACCOUNTS.items()
        if one.get(name)
    ]
    flags += dict.fromkeys(note for source in sources for note in source.notes)
    doubts = dict(_doubts(differences, cells, control))
    report = Path(output) / "report.html"
    results: dict[str, Any] = as_json(
        {
            "format": RESULTS_FORMAT,
            "study": "comparison",
            "run": None,
            "status": "complete",
            "registered": False,
            "label": "not registered",
            "question": f"{_QUESTIONS[claim]} {control}, on {sources[0].metric}?",
            "headline": "\n".join([*doubts.values(), headline(contrasts)]),
            "may_be_worse": list(doubts),
            "worse": [
                one["name"]
                for one in differences
                if one["significant"] and ((one["estimate"] or 0) < 0) == (better == "higher")
            ],
            "flags": [UNREGISTERED, *flags, *merged_flags(contrasts)],
            "units": total_units(cells),
            "retried": None,
            "spend_usd": None,
            "assumed_usd": None,
            "contrasts": contrasts,
            # As in its contrasts, a comparison names no stage.
            "arms": [{**one, "stage": None} for one in means_by_arm({measure: frame}, STAGE)],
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
                "sections": [asdict(Section("Pairing", table=table))],
            },
        }
    )
    if (earlier := report.with_name("lock.json")).exists():
        raise InputError(f"{earlier.parent}: this folder holds a registered run. Give another, with --output.")
    write_json(report.with_name("results.json"), results)
    write_report(Dossier(results, {STAGE: rows}, _questions), report)
    return Result(results)


def _words(metric: str, measure: Measure, scores: Sequence[float]) -> MeasureWords:
    name, is_rate = metric.removesuffix(",none"), set(scores) <= {0, 1}
    is_accuracy = is_rate and measure.better == "higher" and name.partition(",")[0].casefold() in _ACCURACIES
    words = "accuracy" if is_accuracy else {"score": "the score", "pass": "the pass rate"}.get(name.casefold(), name)
    return {"measure": measure.name, "words": words, "is_rate": is_rate, "better": measure.better}


def _doubts(contrasts: Sequence[ContrastResult], cells: Sequence[Json], control: str) -> Iterator[tuple[str, str]]:
    """Each arm that too much is missing to clear, and why. On a scale with no range, a missing score could be any."""
    missing = {cell["arm"]: 1 - Fraction(cell["scored"], cell["planned"]) for cell in cells}
    for one in contrasts:
        arm, (low, high) = one["name"], one["bounds"] or (None, None)
        gappy = max(arm, control, key=missing.__getitem__)
        cleared = low is not None and high is not None and (low if one["better"] == "higher" else -high) >= -1e-12
        if missing[gappy] > Fraction(1, 10) and not cleared:
            why = f"{float(missing[gappy]):.0%} of {gappy} has no score, so {arm} may be worse than {control}."
            yield arm, f"{why} Run the missing items again."


def _claiming(test: Comparison, claim: str | None, margin: float | None) -> Comparison:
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
    return {row.unit: [("question", row.data["question"])] for row in rows if row.data.get("question")}
