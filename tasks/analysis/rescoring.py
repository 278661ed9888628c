"""Reads a run's stored replies anew, under the study as it is now. Each change is used, or refused by name."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from equipoise.differences import ABSENT, pairs, place
from equipoise.errors import CheckFailed, InputError
from equipoise.ledger.run import Run
from equipoise.study import Study, load_study
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.render.units import render_stage, treatment_fault
from equipoise.tasks.score.reader import Reader
from equipoise.tasks.wire import FORMATS
from equipoise.tasks.wire.replies import RawReply, parse
from equipoise.units import NOTHING, Outcome, Row, Rows

_NOT_FIGURES = {"sections", "flags", "sentence", "headline", "detail", "notes", "reasons", "rulebook", "measure_words"}
_NOT_WHOLE = {"in_flight", "lost", "deadline", "broken_connection", "too_large", "cached_reply"}


def rescored(study: Study, run: Run, changes: Sequence[str] = ()) -> Rows:
    """The run's rows, with its stored replies read anew by the study as it is now, after these `changes`."""
    with ExitStack() as stack:
        readers = {stage.name: stack.enter_context(Reader(study, stage)) for stage in study.stages if stage.read}
        return _rescored(study, run, readers, changes)


def _rescored(study: Study, run: Run, readers: Mapping[str, Reader], changes: Sequence[str]) -> Rows:
    frozen = [stage["name"] for stage in run.lock["stages"]]
    stored: Rows = {name: run.rows(name) for name in frozen}
    if lacking := [stage.name for stage in study.stages if stage.name not in stored]:
        raise InputError(
            f'Run {run.label} has no stage "{lacking[0]}", and only new calls could give one. Start a new run.'
        )
    stored = _rows_under(study, run, stored, changes) if changes else stored
    apis = {name: seat["api"] for name, seat in run.lock["design"]["seats"].items()}
    stages = {stage.name: stage for stage in study.stages if stage.read}
    earlier = graded(study.stages, stored)
    units = {one.id: one.unit for stage in stages.values() for one in render_stage(study, stage, earlier)}
    rows: Mapping[str, dict[str, Row]] = {name: {row.unit: row for row in found} for name, found in stored.items()}
    ended: set[str] = set()
    for call in run.attempts(bodies=True):
        stage, unit = stages.get(call["stage"]), units.get(call["unit"])
        if stage is None or unit is None or call["unit"] in ended or not call["counts"] or call["cause"] in _NOT_WHOLE:
            continue
        row, raw = rows[stage.name][call["unit"]], RawReply(call["http_status"], {}, call["reply"])
        if row.outcome is Outcome.HARNESS_ERROR and treatment_fault(study, stage, unit, call["request"]):
            continue
        # A newer rulebook may find that an answer was a dead call, or the reverse.
        parsed = parse(FORMATS[apis[call["seat"]]], raw, study.rulebook)
        reading = parsed.reply and readers[stage.name].read(unit, parsed.reply)
        retried = study.on_model_failure(stage) == "retry"
        if reading and not (retried and reading.outcome is Outcome.FAILED):
            ended.add(row.unit)
            fresh = replace(row, outcome=reading.outcome, score=reading.score, fields=NOTHING, reason=None)
            rows[stage.name][row.unit] = replace(fresh, data=unit.data, **reading.record)
        elif row.outcome not in (Outcome.PENDING, Outcome.DROPPED, Outcome.SKIPPED):
            reason = reading.record["reason"] if reading else parsed.cause
            rows[stage.name][row.unit] = replace(
                row, outcome=Outcome.DROPPED, score=None, fields=NOTHING, reason=reason
            )
    return {stage.name: list(rows[stage.name].values()) for stage in study.stages}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each figure that both results have, and give differently. Wording is not a figure."""
    for path, stored, now in pairs(old, new):
        close = isinstance(stored, float) and isinstance(now, float) and abs(stored - now) <= 1e-9 * abs(stored)
        if stored != now and not close and ABSENT not in (stored, now) and _NOT_FIGURES.isdisjoint(path):
            yield {"figure": place(path), "stored": stored, "now": now}


def _rows_under(study: Study, run: Run, stored: Rows, changes: Sequence[str]) -> Rows:
    """The stored rows that the study still plans, in the clusters that it now gives."""
    frozen = load_study(study.folder, run.materials())
    items, arms = frozen.items.keys() - study.items.keys(), frozen.arms.keys() - study.arms.keys()
    seats, draws = {*frozen.seats} - {*study.seats}, range(study.spec.draws + 1, frozen.spec.draws + 1)

    def still_planned(row: Row) -> bool:
        return not (row.item in items or row.arm in arms or row.stratum in seats or row.draw in draws)

    def regrouped(row: Row) -> Row:
        return replace(row, cluster=study.items[row.item].cluster) if row.item in study.items else row

    rows = {name: [regrouped(row) for row in members if still_planned(row)] for name, members in stored.items()}
    then, now = graded(frozen.stages, stored), graded(study.stages, rows)
    for stage in study.stages:
        if stage.read and run.is_planned(stage.name):
            sent = {one.id: hash(one.body) for one in render_stage(frozen, frozen.stage(stage.name), then)}
            if any(one.body and sent.get(one.id) != hash(one.body) for one in render_stage(study, stage, now)):
                raise CheckFailed(
                    f'The study now makes other requests in the stage "{stage.name}" than run {run.label} made, so '
                    "its stored replies cannot answer them. It has changed in these ways:",
                    *changes[:20],
                    'Undo what changes the requests, or pay for new calls: equipoise run --new --reason "..."',
                )
    return rows
