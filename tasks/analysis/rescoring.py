"""Reads a run's stored replies anew, under the study as it is now. Each change is used, or refused by name."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from equipoise.design.adapter import Stage
from equipoise.design.loading import load_study
from equipoise.design.study import Study
from equipoise.errors import CheckFailed, InputError
from equipoise.io.differences import ABSENT, pairs, place
from equipoise.ledger import events
from equipoise.ledger.calls import UnitEnd
from equipoise.ledger.history import PastCall, calls_by_unit
from equipoise.ledger.journal import Entries, commit
from equipoise.ledger.run import Run
from equipoise.results.errata import Difference
from equipoise.results.records import Results
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.episodes.reading import breaks_off, cause_of, reading_of_episode, replies_to_read
from equipoise.tasks.render.units import render_stage, treatment_fault
from equipoise.tasks.score.reader import Reader
from equipoise.tasks.score.reading import Reading
from equipoise.tasks.wire import FORMATS
from equipoise.tasks.wire.replies import ParsedReply, RawReply, parse
from equipoise.units.messages import NOTHING, Reply, Transcript
from equipoise.units.rows import Cause, Outcome, Row, Rows, Unit

_NOT_FIGURES = {
    "sections",
    "methods",
    "flags",
    "sentence",
    "headline",
    "detail",
    "notes",
    "reasons",
    "rulebook",
    "measure_words",
}
_NOT_WHOLE = {"lost", "no_row", "deadline", "broken_connection", "too_large", "cached_reply"}


def rescored(study: Study, run: Run, changes: Sequence[str] = ()) -> Rows:
    """Return the run's rows, with its stored replies read anew by the study as it is now, after these `changes`."""
    with ExitStack() as stack:
        readers = {stage.name: stack.enter_context(Reader(study, stage)) for stage in study.stages if stage.read}
        return _rescored(study, run, readers, changes)


def restate_outcomes(study: Study, run: Run) -> None:
    """Score an unfinished run from an earlier release by today's rules, so that one set of rules covers all of it."""
    if run.is_older and run.last(events.Finished) is None:
        _skip_stages_of_turns(study, run)
        stored = {row.unit: row for stage in study.stages for row in run.rows(stage.name)}
        now = (row for rows in rescored(study, run).values() for row in rows)
        run.restate(row for row in now if row != stored[row.unit] and stored[row.unit].outcome is not Outcome.PENDING)


def _skip_stages_of_turns(study: Study, run: Run) -> None:
    """Skip the unsent units of the stages that release 0.2.0 had for each turn. The episodes take over their calls."""
    gone = {stage["name"] for stage in run.lock["stages"]} - {stage.name for stage in study.stages}
    record = {"reason": "its turn is now a step of the conversation's own unit"}
    pending = [row for stage in gone for row in run.rows(stage) if row.outcome is Outcome.PENDING]
    commit(run, Entries(ends=[UnitEnd(row.unit, Outcome.SKIPPED, Cause.NO_INPUT, record=record) for row in pending]))


def _rescored(study: Study, run: Run, readers: Mapping[str, Reader], changes: Sequence[str]) -> Rows:
    """Return a run's rows with its stored replies scored again."""
    frozen = [stage["name"] for stage in run.lock["stages"]]
    stored: Rows = {name: run.rows(name) for name in frozen}
    if lacking := [stage.name for stage in study.stages if stage.name not in stored]:
        raise InputError(
            f'Run {run.label} has no stage "{lacking[0]}", and only new calls could give one. Start a new run.'
        )
    stored = _rows_under(study, run, stored, changes) if changes else stored
    earlier = graded(study.stages, stored)
    rows = {stage.name: {row.unit: row for row in stored[stage.name]} for stage in study.stages}
    for stage in study.stages:
        units = {built.id: built.unit for built in render_stage(study, stage, earlier)} if stage.read else {}
        for id, calls in calls_by_unit(run, stage.name) if units else ():
            if id in units and id in rows[stage.name]:
                rereading = _Rereading(study, run, stage, readers[stage.name], units[id])
                rows[stage.name][id] = rereading.row(rows[stage.name][id], calls)
    return {name: list(found.values()) for name, found in rows.items()}


@dataclass(frozen=True)
class _Rereading:
    """Reads the stored replies of one unit by today's rules, which may find that an answer was a dead call."""

    study: Study
    run: Run
    stage: Stage
    reader: Reader
    unit: Unit

    def row(self, stored: Row, calls: Sequence[PastCall]) -> Row:
        """Return a unit's row with its stored replies scored again, unless its stored outcome stands."""
        turns = [call for call in calls if call.purpose in ("turn", "judge")]
        transcript, replies, failure = stored.transcript() if stored.transcript else None, list[Reply](), None
        if not turns or (transcript and transcript.broke_off) or self._stands(stored, turns):
            return stored
        retried = self.study.on_model_failure(self.stage) == "retry"
        for call in turns:
            for parsed in self._parsed(call):
                reply, failure = parsed.reply, (parsed.cause, parsed.cause)
                if reply and call is not turns[-1] and not breaks_off(self.stage, reply):
                    replies.append(reply)
                    break
                if reply:
                    reading = self._read([*replies, reply], transcript)
                    if not (retried and reading.outcome is Outcome.FAILED):
                        return self._as_read(stored, reading)
                    failure = reading.cause, reading.record["reason"]
            else:
                break
        if failure is None or stored.outcome in (Outcome.PENDING, Outcome.DROPPED, Outcome.SKIPPED):
            return stored
        return replace(stored, outcome=Outcome.DROPPED, score=None, fields=NOTHING, cause=failure[0], reason=failure[1])

    def _stands(self, stored: Row, turns: Sequence[PastCall]) -> bool:
        """Say whether no reading of its replies could change the unit's outcome."""
        if stored.outcome is Outcome.HARNESS_ERROR:
            request = self.run.ledger.blob(turns[0].request)
            return treatment_fault(self.study, self.stage, self.unit, request) is not None
        if self.stage.episodes is None or stored.cause == Cause.FAILED_EARLIER:
            return False
        # An episode that did not reach its end lacks the later replies that another reading would need.
        return stored.outcome in (Outcome.PENDING, Outcome.SKIPPED) or stored.cause == "cut_off"

    def _parsed(self, call: PastCall) -> Iterator[ParsedReply]:
        """Return the call's stored replies that arrived whole, parsed again."""
        wire = FORMATS[self.run.lock["design"]["seats"][call.seat]["api"]]
        whole = (result for result in call.results if result.cause not in _NOT_WHOLE)
        return (parse(wire, RawReply(result.http_status, {}, result.body)) for result in whole)

    def _read(self, replies: Sequence[Reply], transcript: Transcript | None) -> Reading:
        to_read = replies_to_read(self.stage, replies, transcript)
        return reading_of_episode(replies, [self.reader.read(self.unit, reply) for reply in to_read], transcript)

    def _as_read(self, stored: Row, reading: Reading) -> Row:
        """Return a stored row with the outcome, score and fields of a new reading."""
        blank: dict[str, Any] = {"fields": NOTHING, "reason": None, "cut_off": False, "earlier_scores": ()}
        read = blank | {name: value for name, value in reading.record.items() if name != "applied"}
        ended = replace(stored, outcome=reading.outcome, score=reading.score, cause=cause_of(reading))
        return replace(ended, data=self.unit.data, **read)


def differences(old: Results, new: Results) -> Iterator[Difference]:
    """Yield each figure that both results have, and give differently. Wording is not a figure."""
    # Earlier releases pooled the seats in these tables, so their rows do not line up with each seat's own.
    was_pooled = any("seat" not in arm for arm in old.get("arms", ())) and any(
        arm["seat"] for arm in new.get("arms", ())
    )
    for path, stored, now in pairs(old, new):
        if was_pooled and (path[0] in ("arms", "ranking", "pairwise") or path[:3:2] == ("breakdown", "arms")):
            continue
        close = isinstance(stored, float) and isinstance(now, float) and abs(stored - now) <= 1e-9 * abs(stored)
        if stored != now and not close and ABSENT not in (stored, now) and _NOT_FIGURES.isdisjoint(path):
            yield {"figure": place(path), "stored": stored, "now": now}


def _whole(stage: Stage) -> Stage:
    """Return the stage with each unit planned with all of its turns, where the stage has episodes."""
    return replace(stage, plan=stage.whole or stage.plan)


def _rows_under(study: Study, run: Run, stored: Rows, changes: Sequence[str]) -> Rows:
    """Return the stored rows that the study still plans, in the clusters that it now gives."""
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
            sent = {
                built.id: hash(built.body) for built in render_stage(frozen, _whole(frozen.stage(stage.name)), then)
            }
            if any(
                built.body and sent.get(built.id) != hash(built.body)
                for built in render_stage(study, _whole(stage), now)
            ):
                raise CheckFailed(
                    f'The study now makes other requests in the stage "{stage.name}" than run {run.label} made, so '
                    "its stored replies cannot answer them. It has changed in these ways:",
                    *changes[:20],
                    'Undo what changes the requests, or pay for new calls: equipoise run --new --reason "..."',
                )
    return rows
