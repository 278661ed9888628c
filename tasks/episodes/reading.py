"""Reads the replies of an episode. Dispatch and a later analysis both go through here."""

from collections.abc import Sequence
from dataclasses import replace

from equipoise.design.adapter import Stage
from equipoise.tasks.score.reading import Reading
from equipoise.units.messages import Reply, Transcript
from equipoise.units.rows import Cause, Outcome


def breaks_off(stage: Stage, reply: Reply) -> bool:
    """Say whether a reply is a model failure whatever its text, so that no further turn can follow it."""
    return bool(reply.failure or reply.refused or reply.malformed or (reply.cut_off and stage.cut_off_fails))


def replies_to_read(stage: Stage, replies: Sequence[Reply], transcript: Transcript | None) -> list[Reply]:
    """Return an episode's last reply, after the earlier ones if the stage scores each turn."""
    *earlier, last = replies
    earlier = earlier if stage.episodes and stage.episodes.scores_each_turn else []
    return [*earlier, replace(last, episode=transcript) if transcript else last]


def reading_of_episode(replies: Sequence[Reply], readings: Sequence[Reading], transcript: Transcript | None) -> Reading:
    """Return the reading of the last reply, with what the earlier turns add to it."""
    *earlier, reading = readings
    if any(reply.cut_off for reply in replies):
        reading.record["cut_off"] = True
    if transcript and transcript.is_agent:
        counts = {"steps": transcript.steps, "tool_calls": len(transcript.tool_calls)}
        if transcript.errors_are_marked:
            counts["tool_errors"] = transcript.tool_errors
        reading.record["fields"] = counts | reading.record.get("fields", {})
    if earlier:
        reading.record["earlier_scores"] = [turn.score for turn in earlier]
    return reading


def cause_of(reading: Reading) -> str | None:
    """Return the code that a unit with this reading is stored with."""
    if reading.outcome is Outcome.HARNESS_ERROR:
        return Cause.HARNESS_ERROR
    return reading.cause if reading.outcome is Outcome.FAILED else None
