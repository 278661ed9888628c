"""What an adapter gives the verifier: a second way to its scores and figures, from the stored run alone."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from equipoise.scoring.scorers import Scorer
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units.measure import UNREADABLE
from equipoise.units.messages import Reply


class Expected(NamedTuple):
    """What a reply, or a check in code, should have given. Only the `fields` and `text` given here are compared."""

    score: float | None = None
    """The score that the unit should have."""
    fields: Mapping[str, Any] | None = None
    """The fields that its record should have."""
    text: str | None = None
    """The text that its record should have."""
    failed: bool = False
    """Whether the unit should be a model failure. Its score is then the stage's worst, whatever `score` says."""


class Step(NamedTuple):
    """One call of an episode."""

    purpose: str
    request: bytes | None
    reply: Reply | None


def read_text(reply: Reply) -> Expected:
    """Return what is expected of a reply that is material for a later stage, where any text will do."""
    text = reply.content.strip()
    return Expected(text=text, failed=not text)


def read_with(scorer: Scorer, stored: Stored, row: Row, reply: Reply) -> Expected:
    record = scorer.read_reply(reply, row.data)
    return Expected(record.score, record.fields, record.text, record.failure is not None)


def read_by_score(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    """Read a reply again as the study's scorers say. Return None where running code gave the score."""
    stage, scorer = stored.stages[row.stage], stored.scorer
    if stage["grades"]:
        judge = stored.scorers.get(stage.get("supplies", ["score"])[0])
        return read_with(judge, stored, row, reply) if judge and judge.as_judge else None
    if (scorer and scorer.runs_code) or not (
        (scorer and stage["score_range"]) or ("measures" in stage and stored.scorers)
    ):
        return None
    found = read_text(reply) if scorer is None or scorer.as_judge else read_with(scorer, stored, row, reply)
    return _with_measures(found, stored, row, reply) if "measures" in stage and reply.content.strip() else found


def _with_measures(found: Expected, stored: Stored, row: Row, reply: Reply) -> Expected:
    """Return the expected record with the values of the further measures added."""
    fields, unreadable = dict(found.fields or {}), ["score"] if found.failed else []
    for name, data in sorted(row.data.get("measures", {}).items()):
        scorer = stored.scorers[name]
        if scorer.runs_code:
            stored.unchecked += {f'the values of the measure "{name}"'}.difference(stored.unchecked)
            unreadable += [name] * row.failed(name)
            continue
        record = scorer.read_reply(reply, data)
        worst = (min if scorer.better == "higher" else max)(scorer.range) if scorer.on_failure == "worst" else None
        fields[name] = worst if record.failure else record.score
        fields |= {f"{name}.{key}": value for key, value in record.fields.items()}
        unreadable += [name] * bool(record.failure)
    return found._replace(fields=fields | {UNREADABLE: unreadable or None})


def conversation_faults(stored: Stored, row: Row, steps: Sequence[Step], turns: int) -> Iterator[str]:
    """Check that a conversation took each turn, and that each request holds the reply before it."""
    steps = [step for step in steps if step.purpose != "inner"]
    if len(steps) > turns or (len(steps) < turns and row.outcome != "failed"):
        yield f"it took {len(steps)} turns, and the study has {turns}"
    if json.loads(steps[0].request or b"null") != stored.request(row):
        yield "its first request is not the frozen one"
    for before, step in pairwise(steps):
        said = json.dumps(before.reply.text.strip() if before.reply else None)[1:-1]
        if said not in json.dumps(json.loads(step.request or b"null")):
            yield "its request does not hold the replies of its earlier turns"


@dataclass(frozen=True, kw_only=True)
class IndependentCheck:
    """An adapter's second computation of its scores and figures, which `verify` compares with the stored ones.

    What a part leaves out, or gives None for, is named as unchecked. An exception in a part is a mismatch.
    """

    read: Callable[[Stored, Row, Reply], Expected | None] = read_by_score
    """Reads again a reply that was not refused or cut off. `stored.rows` is still empty when it is called."""
    episode: Callable[[Stored, Row, Sequence[Step]], Iterable[str]] = lambda stored, row, steps: ()
    """For a unit that ran as an episode of several calls: what is wrong with the way from each call to the next."""
    compute: Callable[[Stored, Row], Expected | None] | None = None
    """Recomputes a unit of a stage that runs in code."""
    figures: Callable[[Stored], Mapping[str, Any]] | None = None
    """Recomputes the findings' figures. Numbers are compared to 9 digits."""
    void: Callable[[Stored], bool] | None = None
    """Whether the findings void the run."""
    items: Callable[[Stored], Mapping[str, Item]] | None = None
    """Gives the items for registered subsets, where the adapter's items are not those of `[items]`."""
    check: Callable[[Stored], Iterable[str]] = lambda stored: ()
    """Any further mismatches, each starting with its place."""
