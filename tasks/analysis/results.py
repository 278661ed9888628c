"""Puts the results together: the registered analysis, the adapter's findings, and the study's own rules."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeVar, cast

from equipoise.design.adapter import Findings
from equipoise.design.study import Study
from equipoise.design.waves import sent_rows
from equipoise.errors import describe
from equipoise.results import cautions
from equipoise.results.conclusions import ranking_sentence
from equipoise.results.contrasts import ContrastResult
from equipoise.results.records import (
    RESULTS_FORMAT,
    RULEBOOK,
    AdapterResults,
    Cell,
    Results,
    RuleResult,
    Status,
    StoredSection,
    total_units,
)
from equipoise.results.sections import Section
from equipoise.results.wording import headline
from equipoise.tasks.analysis.arms import arm_means, breakdown_of, measure_frames
from equipoise.tasks.analysis.attrition import attrition_rule
from equipoise.tasks.analysis.contrasts import is_staged, merged_flags, run_contrasts
from equipoise.tasks.analysis.cut_off import cut_off_doubts, cut_off_flags
from equipoise.tasks.analysis.failures import many_failures, unscored
from equipoise.tasks.analysis.frames import graded, mean_of, was_cut_off
from equipoise.tasks.analysis.guesses import guess_flags, guesses_of
from equipoise.tasks.analysis.looks import follow, stop_of
from equipoise.tasks.analysis.measure_words import measure_words
from equipoise.tasks.analysis.pairwise import pairwise_tallies
from equipoise.tasks.analysis.ranking import ranking_flags, ranking_of
from equipoise.tasks.analysis.reliability import reliability_of
from equipoise.tasks.analysis.rules import rule_results
from equipoise.tasks.analysis.turns import turn_means
from equipoise.tasks.score.reading import scorer_failures
from equipoise.units.measure import ANSWERED
from equipoise.units.rows import Outcome, Row, Rows

Record = TypeVar("Record")


def analyse(
    study: Study, rows: Rows, *, strict: bool = False, of_calls: Sequence[RuleResult] = (), own_figures: bool = True
) -> Results:
    """Return every figure that rests on the outcomes.

    `strict` is for a rehearsal: a fault in the adapter's findings is raised, and the arms' means are left out.
    `of_calls` has the rules that rest on the stored requests, which the rows do not hold.
    Without `own_figures`, the adapter's findings can void the run, but give no headline.
    """
    planned = graded(study.stages, rows)
    rows, cells = sent_rows(planned), list(cells_of(planned))
    units = total_units(cells)
    findings, adapter = _adapter_findings(study, rows, strict=strict)
    if not own_figures:  # Flags that come with no figures say that the adapter failed, and so could not void the run.
        findings = Findings(void=findings.void, flags=() if findings.figures else findings.flags)
    rules = [*rule_results(study, rows, units["dropped"]), *of_calls, *attrition_rule(study, rows)]
    broken = [rule for rule in rules if rule["passed"] is False]
    nothing_scored = list(unscored(study, rows))
    void = [*(rule["detail"] for rule in broken if rule["breaks"] == "void"), *findings.void, *nothing_scored]
    unreliable = [rule["detail"] for rule in broken if rule["breaks"] == "unreliable"]
    status: Status = "void" if void else "unreliable" if unreliable else "complete"
    tests, looks = follow(study, planned)
    contrasts = run_contrasts(tests, "stopped" if units["pending"] else status)
    guesses, pairwise = guesses_of(rows), list(pairwise_tallies(study, rows))
    flags = [
        *cut_off_flags(study, rows),
        *cautions.pairwise_flags(pairwise),
        *merged_flags(contrasts),
        *guess_flags(guesses),
    ]
    frames = {} if strict else measure_frames(study, rows)
    arms, ranking, stop = list(arm_means(study, frames)), None, None
    if study.spec.ranking and arms:
        ranking = ranking_of(study, study.spec.ranking, rows, arms, looks)
        flags += ranking_flags(ranking, study, rows)
    if study.waves and looks:
        stop = stop_of(study, study.waves, looks, planned)
        flags += cautions.look_flags(stop, contrasts, own_figures=bool(findings.figures))
    elif any(len(rows[stage]) < len(planned[stage]) for stage in rows):
        flags.append(cautions.STOPPED_WITHOUT_LOOKS)
    flags += scorer_failures(rows)
    if errors := [row for stage in rows.values() for row in stage if row.outcome is Outcome.HARNESS_ERROR]:
        flags.insert(0, cautions.harness_errors(len(errors), errors[0].reason))
    winner = ranking_sentence(ranking, study.stage().name if is_staged(study) else None) if ranking else None
    answer = nothing_scored or [
        *cut_off_doubts(study, rows, tests, contrasts, ranking or ()),
        _headline(findings, contrasts, winner),
    ]
    results: Results = {
        "format": RESULTS_FORMAT,
        "rulebook": RULEBOOK,
        "study": study.spec.name,
        "question": study.spec.question,
        "status": status,
        "headline": "\n".join([*many_failures(study, rows), *answer]),
        "reasons": void + unreliable,
        "flags": [*findings.flags, *flags],
        "units": units,
        "contrasts": contrasts,
        "cells": cells,
        "stopping": stop,
        "ranking": ranking,
        "arms": arms,
        "reliability": [] if strict else list(reliability_of(study, rows)),
        "turns": list(turn_means(study, rows)),
        "measure_words": list(measure_words(study, frames)),
        "breakdown": list(breakdown_of(study, rows, frames)),
        "pairwise": pairwise,
        "guesses": guesses,
        "rules": rules,
        "limits": study.spec.rules.limits,
        "adapter": adapter,
    }
    stage = study.stage()
    if stage.episodes or study.needs_proxy(stage):
        results["unit_kind"] = "episode_with_user" if stage.episodes and stage.episodes.other_seats else "episode"
    return as_json(results)


def _adapter_findings(study: Study, rows: Rows, *, strict: bool) -> tuple[Findings, AdapterResults]:
    """Return the adapter's findings, and the part of them that results.json stores."""
    name = study.adapter.name
    try:
        findings = study.adapter.findings(study, rows)
        sections = list(map(stored_section, findings.sections))
        adapter: AdapterResults = {"name": name, "figures": dict(findings.figures), "sections": sections}
        if findings.methods:
            adapter["methods"] = findings.methods
        if findings.withheld:
            adapter["withheld"] = list(findings.withheld)
        return findings, as_json(adapter)
    except Exception as error:
        if strict:
            raise
        # The registered tests must not be lost to a fault in the adapter's extras.
        return Findings(flags=[cautions.adapter_failed(describe(error))]), {"name": name, "figures": {}, "sections": []}


def stored_section(section: Section) -> StoredSection:
    """Return a section as results.json stores it."""
    table, plots = list(map(dict, section.table)), list(map(asdict, section.plots))
    stored: StoredSection = {"title": section.title, "text": section.text, "table": table, "plots": plots}
    if section.leads:
        stored["leads"] = True
    if section.published:
        stored["published"] = True
    return stored


def _headline(findings: Findings, contrasts: Sequence[ContrastResult], ranking: str | None) -> str:
    """Return the headline. An adapter's own replaces the contrasts' sentences, but not a decision or a ranking."""
    lines = list(findings.lead)
    if findings.headline:
        lines += [findings.headline, *(entry["sentence"] for entry in contrasts if entry["decision"])]
    elif contrasts or not (ranking or lines):
        lines.append(headline(contrasts))
    return "\n".join([*lines, ranking] if ranking else lines)


def as_json(record: Record) -> Record:
    """Return the record as it reads back from JSON: with lists for tuples, and Python's numbers for numpy's."""

    def plain(other: Any) -> Any:
        return other.item() if hasattr(other, "item") else dict(other) if isinstance(other, Mapping) else list(other)

    return cast(Record, json.loads(json.dumps(record, allow_nan=False, default=plain)))


def cells_of(rows: Rows) -> Iterator[Cell]:
    """Yield the outcomes and the mean score of each stage, arm and seat."""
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
                "scored": counts[Outcome.SCORED],
                "failed": counts[Outcome.FAILED],
                "dropped": counts[Outcome.DROPPED],
                "skipped": counts[Outcome.SKIPPED],
                "harness_error": counts[Outcome.HARNESS_ERROR],
                "pending": counts[Outcome.PENDING],
                "cut_off": sum(map(was_cut_off, members)),
                "mean": mean_of(members),
                "distinct_replies": len({row.text for row in members if row.outcome in ANSWERED}),
            }
