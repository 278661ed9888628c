"""Turns a stage's record into a unit's outcome. Dispatch and rescoring both go through here."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from equipoise.adapter import Stage
from equipoise.errors import describe
from equipoise.files import canonical
from equipoise.scorers import NO_ANSWER
from equipoise.tasks.render.units import mismatch
from equipoise.units import Outcome, Record, Reply, Unit

LONGEST_TEXT = 200_000
REFUSED, CUT_OFF = "the model refused", "the output cap cut it off"
WAYS = {REFUSED: "refusal", CUT_OFF: "cut_off", NO_ANSWER: "unreadable"}
"""The cause that goes with each usual reason for a model failure."""
CURES = {
    "cut_off": "Raise max_tokens",
    "refusal": "Reword the prompt",
    "unreadable": "Ask for the form of answer that the scorer reads",
    "application_failed": "Mend the application",
    "harness_error": "Mend the scorer",
    "too_long": "Shorten the prompts",
}


class Reading(NamedTuple):
    outcome: Outcome
    cause: str
    score: float | None
    record: dict[str, Any]


def harness_error(reason: str, **kept: Any) -> Reading:
    return Reading(Outcome.HARNESS_ERROR, "ok", None, {"reason": reason, **kept})


def read_reply(stage: Stage, unit: Unit, reply: Reply) -> Reading:
    read = stage.read
    assert read is not None
    if reply.failure:
        return _reading(stage, unit, lambda: Record(failure=reply.failure), "application_failed")
    if reply.refused:
        return _reading(stage, unit, lambda: Record(reply.text, failure=REFUSED), "refusal")
    if reply.malformed:
        return _reading(stage, unit, lambda: Record(reply.text, failure="its output was malformed"), "unreadable")
    if reply.cut_off and stage.cut_off_fails:
        return _reading(stage, unit, lambda: Record(reply.text, failure=CUT_OFF), "cut_off")
    return _reading(stage, unit, lambda: _with_fields(read(unit, reply), reply), "unreadable")


def _with_fields(record: Record, reply: Reply) -> Record:
    return replace(record, fields={**reply.fields, **record.fields}) if reply.fields else record


def compute(stage: Stage, unit: Unit) -> Reading:
    work = stage.compute
    assert work is not None
    return _reading(stage, unit, lambda: work(unit), "unreadable")


def _reading(stage: Stage, unit: Unit, make: Callable[[], Record], failure_cause: str) -> Reading:
    try:
        record = make()
        kept: dict[str, Any] = {"text": record.text[:LONGEST_TEXT]}
        for name in ("fields", "applied"):
            if value := getattr(record, name):
                kept[name] = dict(value)
                canonical(kept[name])  # Better to fail for one unit here than for its whole commit.
        if stage.settings and (found := mismatch(stage.settings(unit.arm), record.applied)):
            return harness_error(f"not made as its arm says: {found}", **kept)
        if record.failure is not None:
            return Reading(Outcome.FAILED, failure_cause, stage.worst, kept | {"reason": str(record.failure)})
        score = None if record.score is None else float(record.score)
        if score is not None and not (stage.score_range and stage.score_range[0] <= score <= stage.score_range[1]):
            return harness_error(f"the score {score} is outside the range {stage.score_range}", **kept)
        return Reading(Outcome.SCORED, "ok", None if score is None else score + 0.0, kept)
    except (Exception, SystemExit) as error:  # The reply is paid for, so no fault in reading it may lose it.
        return harness_error(f"reading it raised {describe(error)}")
