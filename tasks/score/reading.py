"""Turns a stage's record into a unit's outcome. Dispatch and rescoring both go through here."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from equipoise.design.adapter import Stage
from equipoise.errors import counted, describe
from equipoise.io.files import canonical
from equipoise.scoring.scorers import SCORER_FAILED
from equipoise.tasks.render.units import mismatch
from equipoise.units.messages import Reply
from equipoise.units.rows import Outcome, Record, Rows, Unit

LONGEST_TEXT = 200_000
REFUSED, CUT_OFF = "the model refused", "the output cap cut it off"
CURES = {
    "cut_off": "Raise max_tokens",
    "refusal": "Reword the prompt",
    "unreadable": "Ask for the form of answer that the scorer reads",
    "application_failed": "Fix the application",
    "harness_error": "Fix the scorer",
    "scorer_failed": "Fix the scorer",
    "max_steps": "Read those transcripts, and raise agent.max_steps if they were not going in circles",
    "too_long": "Shorten the prompts",
    "no_row": "Add the missing rows to the table",
}


class Reading(NamedTuple):
    """A unit's outcome, with the cause, the score and the record that the ledger stores for it."""

    outcome: Outcome
    cause: str
    score: float | None
    record: dict[str, Any]


def harness_error(reason: str, **kept: Any) -> Reading:
    """Return the reading of a unit that has no score through a fault of the study's own code."""
    return Reading(Outcome.HARNESS_ERROR, "ok", None, {"reason": reason, **kept})


def scorer_failure(stage: Stage, reply: Reply, fault: str) -> Reading:
    """Return the reading of a reply that made the user's scorer hang or crash, which is a model failure."""
    record = {"text": reply.content[:LONGEST_TEXT], "reason": f"{SCORER_FAILED}: {fault}"}
    return Reading(Outcome.FAILED, "scorer_failed", stage.worst, record)


def scorer_failures(rows: Rows) -> Iterator[str]:
    """Yield a flag if any replies broke the user's scorer, since the fault may be the scorer's."""
    broken = [row.reason for stage in rows.values() for row in stage if row.cause == "scorer_failed"]
    if broken:
        yield f"Errors in the scorer give {counted(len(broken), 'unit')} the worst score. The first: {broken[0]}."


def read_reply(stage: Stage, unit: Unit, reply: Reply) -> Reading:
    """Return the reading of a reply. One that is refused, malformed or cut off never reaches the scorer."""
    read = stage.read
    assert read is not None
    if reply.failure:
        return _reading(stage, unit, lambda: Record(failure=reply.failure), "application_failed")
    if reply.refused:
        return _reading(stage, unit, lambda: Record(reply.text, failure=REFUSED), "refusal")
    if reply.malformed:
        return _reading(stage, unit, lambda: Record(reply.text, failure="its output was malformed"), "unreadable")
    if reply.episode and reply.episode.out_of_steps:
        return _reading(stage, unit, lambda: Record(reply.text, failure="it needed more than max_steps"), "max_steps")
    if reply.cut_off and stage.cut_off_fails:
        return _reading(stage, unit, lambda: Record(reply.text, failure=CUT_OFF), "cut_off")
    return _reading(stage, unit, lambda: _with_fields(read(unit, reply), reply), "unreadable")


def _with_fields(record: Record, reply: Reply) -> Record:
    """Return a record with the fields that an application returned beside its reply."""
    return replace(record, fields={**reply.fields, **record.fields}) if reply.fields else record


def compute(stage: Stage, unit: Unit) -> Reading:
    """Return the reading of a unit of a stage that runs in code, with no call."""
    work = stage.compute
    assert work is not None
    return _reading(stage, unit, lambda: work(unit), "unreadable")


def _reading(stage: Stage, unit: Unit, make: Callable[[], Record], failure_cause: str) -> Reading:
    """Return the outcome and score of the record that `make` gives. Any error in it is a harness error."""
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
            return Reading(
                Outcome.FAILED, record.cause or failure_cause, stage.worst, kept | {"reason": str(record.failure)}
            )
        score = None if record.score is None else float(record.score)
        if score is not None and not (stage.score_range and stage.score_range[0] <= score <= stage.score_range[1]):
            return harness_error(f"the score {score} is outside the range {stage.score_range}", **kept)
        return Reading(Outcome.SCORED, "ok", None if score is None else score + 0.0, kept)
    except (Exception, SystemExit) as error:  # The reply is paid for, so no fault in reading it may lose it.
        return harness_error(f"reading it raised {describe(error)}")
