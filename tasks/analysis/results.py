"""Puts the results together: the registered analysis, the adapter's findings, and the study's own rules."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from math import fsum
from typing import Any

from equipoise.adapter import Findings
from equipoise.errors import counted, describe
from equipoise.measure import ANSWERED, Measure
from equipoise.records import ContrastResult, Results
from equipoise.stopping import sent_rows
from equipoise.study import Study
from equipoise.tasks.analysis.arms import arm_means, breakdown_of, measure_frames
from equipoise.tasks.analysis.contrasts import merged_flags, run_contrasts
from equipoise.tasks.analysis.failures import many_failures, unscored
from equipoise.tasks.analysis.frames import SCORE, graded
from equipoise.tasks.analysis.guesses import guess_flags, guesses_of
from equipoise.tasks.analysis.looks import follow, look_flags, stop_of
from equipoise.tasks.analysis.measure_words import measure_words
from equipoise.tasks.analysis.pairwise import pairwise_flags, pairwise_tallies
from equipoise.tasks.analysis.ranking import ranking_flags, ranking_of, ranking_sentence
from equipoise.tasks.analysis.wording import headline, number
from equipoise.units import Outcome, Row, Rows

RESULTS_FORMAT = 1
COUNTS = ("planned", *(outcome.value for outcome in Outcome))


def total_units(cells: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    return {name: sum(cell[name] for cell in cells) for name in COUNTS}


def mean_of(rows: Sequence[Row], measure: Measure = SCORE) -> float | None:
    values = [value for row in rows if (value := measure.of(row)) is not None]
    return fsum(values) / len(values) if values else None


def analyse(study: Study, rows: Rows, *, strict: bool = False) -> Results:
    """Every figure that rests on the outcomes.

    `strict` is for a rehearsal: a fault in the adapter's findings is raised, and the arms' means are left out.
    """
    planned = graded(study.stages, rows)
    rows, cells = sent_rows(planned), list(cells_of(planned))
    units = total_units(cells)
    try:
        findings = study.adapter.findings(study, rows)
        added = as_json({"figures": findings.figures, "sections": [asdict(one) for one in findings.sections]})
        added |= {"withheld": list(findings.withheld)} if findings.withheld else {}
    except Exception as error:
        if strict:
            raise
        # The registered tests must not be lost to a fault in the adapter's extras.
        findings = Findings(flags=[f"The adapter's own figures are missing: it raised {describe(error)}."])
        added = {"figures": {}, "sections": []}
    rules = list(_rules(study, rows, units))
    void = [rule["detail"] for rule in rules if rule["passed"] is False and rule["breaks"] == "void"] + list(
        findings.void
    )
    void += (empty := list(unscored(study, rows)))
    unreliable = [rule["detail"] for rule in rules if rule["passed"] is False and rule["breaks"] == "unreliable"]
    status = "void" if void else "unreliable" if unreliable else "complete"
    tests, looks = follow(study, planned)
    contrasts = run_contrasts(tests, "stopped" if units["pending"] else status)
    guesses, pairwise = guesses_of(rows), list(pairwise_tallies(study.stages, rows))
    flags = [*pairwise_flags(pairwise), *merged_flags(contrasts), *guess_flags(guesses)]
    frames = {} if strict else measure_frames(study, rows)
    arms, ranking, stop = list(arm_means(study, frames)), None, None
    if study.spec.ranking and arms:
        ranking = ranking_of(study, study.spec.ranking, rows, arms, looks)
        flags += ranking_flags(ranking, study, rows)
    if study.waves and looks:
        stop = stop_of(study, study.waves, looks, planned)
        flags += look_flags(stop, contrasts, own_figures=bool(findings.figures))
    elif any(len(rows[stage]) < len(planned[stage]) for stage in rows):
        flags.append("The run was stopped at a look, and without [stopping] no p or interval here allows for that.")
    if broken := [row for stage in rows.values() for row in stage if row.outcome is Outcome.HARNESS_ERROR]:
        flags.insert(0, f"Harness errors leave out {counted(len(broken), 'unit')}. The first: {broken[0].reason}.")
    answer = _headline(findings, contrasts, ranking_sentence(study, ranking) if ranking else None)
    results: Results = as_json(
        {
            "format": RESULTS_FORMAT,
            "rulebook": study.rulebook.number,
            "study": study.spec.name,
            "question": study.spec.question,
            "status": status,
            "headline": "\n".join([*many_failures(study, rows), *(empty or [answer])]),
            "reasons": void + unreliable,
            "flags": [*findings.flags, *flags],
            "units": units,
            "contrasts": contrasts,
            "cells": cells,
            "stopping": stop,
            "ranking": ranking,
            "arms": arms,
            "measure_words": list(measure_words(study, frames)),
            "breakdown": list(breakdown_of(study, rows, frames)),
            "pairwise": pairwise,
            "guesses": guesses,
            "rules": rules,
            "limits": study.spec.rules.limits,
            "adapter": {"name": study.adapter.name, **added},
        }
    )
    return results


def _headline(findings: Findings, contrasts: Sequence[ContrastResult], ranking: str | None) -> str:
    """The adapter's own headline stands in for the contrasts', but not for a decision or a ranking."""
    lines = list(findings.lead)
    if findings.headline:
        lines += [findings.headline, *(one["sentence"] for one in contrasts if one["decision"])]
    elif contrasts or not (ranking or lines):
        lines.append(headline(contrasts))
    return "\n".join([*lines, ranking] if ranking else lines)


def as_json(value: Any) -> Any:
    def plain(other: Any) -> Any:
        return other.item() if hasattr(other, "item") else dict(other) if isinstance(other, Mapping) else list(other)

    return json.loads(json.dumps(value, allow_nan=False, default=plain))


def cells_of(rows: Rows) -> Iterator[dict[str, Any]]:
    for stage, found in rows.items():
        cells: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in found:
            cells[row.arm, row.seat].append(row)
        for (arm, seat), members in sorted(cells.items()):
            counts = Counter(row.outcome for row in members)
            yield {
                "stage": stage,
                "arm": arm,
                "seat": seat,
                "planned": len(members),
                **{outcome.value: counts[outcome] for outcome in Outcome},
                "mean": mean_of(members),
                "distinct_replies": len({row.text for row in members if row.outcome in ANSWERED}),
            }


def _rules(study: Study, rows: Rows, units: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    """Each registered rule, and whether the run kept it. With no data, `passed` is None."""
    rules = study.spec.rules
    for floor in rules.void_under:
        stage = study.stage(floor.stage)
        measure = study.measure(stage, floor.measure)
        value = mean_of([row for row in rows[stage.name] if floor.arm in (None, row.arm)], measure)
        what = f"The mean of {floor.measure}" + (f" in {floor.arm}" if floor.arm else "")
        passed = None if value is None else value >= floor.floor - 1e-12
        how = "was not evaluated" if value is None else f"is {number(value)}"
        if passed is False and number(value) == number(floor.floor):
            how = f"is {value:.12g}"
        detail = f"{what} {how}, against a floor of {floor.floor:g}."
        yield {"rule": "void_under", "breaks": "void", "value": value, "passed": passed, "detail": detail}
    stage = study.stage()
    if rules.void_if_all_best and stage.score_range:
        scores = [score for row in rows[stage.name] if (score := SCORE.of(row)) is not None]
        below = sum(score != stage.score_range[stage.better == "higher"] for score in scores)
        detail = (
            f"{counted(below, 'unit is', 'units are')} short of the best score."
            if below
            else "Every arm is at the best score."
        )
        passed, detail = (below > 0, detail) if scores else (None, "The ceiling was not evaluated.")
        yield {
            "rule": "void_if_all_best",
            "breaks": "void",
            "value": below,
            "passed": passed,
            "detail": detail,
        }
    if rules.max_dropped is not None:
        dropped = units["dropped"]
        detail = f"{counted(dropped, 'unit was', 'units were')} dropped, and the study allows {rules.max_dropped:,}."
        yield {
            "rule": "max_dropped",
            "breaks": "unreliable",
            "value": dropped,
            "passed": dropped <= rules.max_dropped,
            "detail": detail,
        }
