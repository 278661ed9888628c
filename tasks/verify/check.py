"""What an adapter gives the verifier: a second way to its scores and figures, from the stored run alone."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from equipoise.scorers import Judge, Python, Scorer, Value
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units import Reply


class Expected(NamedTuple):
    """What a reply, or a check in code, should have given. Only the `fields` and `text` given here are compared."""

    score: float | None = None
    fields: Mapping[str, Any] | None = None
    text: str | None = None
    failed: bool = False
    """A model failure, whose score is the stage's worst whatever `score` says."""


def read_text(reply: Reply) -> Expected:
    """For a reply that is material for a later stage: any text will do."""
    text = reply.content.strip()
    return Expected(text=text, failed=not text)


def read_with(scorer: Scorer, stored: Stored, row: Row, reply: Reply) -> Expected:
    record = scorer.read(reply.content, row.data, stored.rulebook)
    return Expected(record.score, record.fields, record.text, record.failure is not None)


def read_by_score(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    """As a judge's grade, as text for a judge, or by the study's `[score]`, unless that is the study's own code."""
    stage, scorer = stored.stages[row.stage], stored.scorer
    if scorer is None or isinstance(scorer, Python) or stage["score_range"] is None:
        return None
    if stage["grades"]:
        return read_with(Value(range=stage["score_range"]), stored, row, reply)
    return read_text(reply) if isinstance(scorer, Judge) else read_with(scorer, stored, row, reply)


@dataclass(frozen=True, kw_only=True)
class IndependentCheck:
    """What a part leaves out, or gives None for, is named as unchecked. An exception in one is a mismatch."""

    read: Callable[[Stored, Row, Reply], Expected | None] = read_by_score
    """For a reply that was not refused or cut off. `stored.rows` is still empty when this is called."""
    compute: Callable[[Stored, Row], Expected | None] | None = None
    """For a unit of a stage in code."""
    figures: Callable[[Stored], Mapping[str, Any]] | None = None
    """Compared with the findings' figures, numbers to 9 digits."""
    void: Callable[[Stored], bool] | None = None
    """Whether the findings void the run."""
    items: Callable[[Stored], Mapping[str, Item]] | None = None
    """For registered subsets, where the adapter's items are not those of `[items]`."""
    check: Callable[[Stored], Iterable[str]] = lambda stored: ()
    """Any further mismatches, each starting with its place."""
