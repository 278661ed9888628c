"""Stages that are scored as the study's `[score]` and `[measures]` say, by a rule or by a judge."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from equipoise.adapter import Stage
from equipoise.choices import SHUFFLED, as_shown
from equipoise.errors import InputError, suggest
from equipoise.measure import with_measures
from equipoise.scorers import Judge, Scorer, table_of
from equipoise.study import STUDY_FILE, Study, abridge
from equipoise.tasks.score.judges import judge_stage
from equipoise.tasks.wire.requests import output_cap
from equipoise.units import Item, Record, Reply, Rows, Unit

# One model's token can be several of another's.
REPLY_TOKENS_EACH = 2


def reply_bound(study: Study, seats: Iterable[str]) -> int:
    """The most prompt tokens that a reply from one of these seats can add to a later call."""
    layers = [study.spec.seats[seat].params for seat in seats] + [arm.params for arm in study.arms.values()]
    return REPLY_TOKENS_EACH * max((cap for params in layers if (cap := output_cap(params))), default=4096)


def scorer_reader(study: Study, score: Scorer, measure: str = "score") -> Callable[[Unit, Reply], Record]:
    """A stage's `read`, once each item's target has been found fit for the scorer."""
    read, items = score.reader(study), study.items.values()
    if score.target and all(item.fields.get(score.target) is None for item in items):
        near = suggest(score.target, next(iter(items)).fields)
        raise InputError(f'{STUDY_FILE}: {table_of(measure)}.target: the items have no "{score.target}". {near}')
    source = study.spec.items.path if study.spec.items else "the items"
    if faults := [f'{source}, item "{item.id}": {fault}' for item in items if (fault := _fault(study, score, item))]:
        cause = (fault.replace("Set score.", f"Set {table_of(measure)}.") for fault in faults)
        raise InputError(*abridge(list(cause)))
    return read


def _fault(study: Study, score: Scorer, item: Item) -> str | None:
    data, rules = score.data(item), study.rulebook
    targets = data.get("targets", ())
    if data and (item.fields.get(score.target or "") in (None, "", []) or not all(map(rules.plain, targets))):
        return f'"{score.target}" is empty. Give the right answer.'
    for target in targets:
        if fault := score.target_fault(target, data, rules):
            return f'the target "{target[:40]}" {fault}'
    return None


def scored_stages(
    study: Study,
    name: str,
    plan: Callable[[Rows], Iterable[Unit]],
    *,
    seats: Sequence[str],
    units: int,
    score: Scorer | None = None,
    needs_score: bool = True,
    **more: Any,
) -> list[Stage]:
    """A stage whose replies are scored and measured, and after it a stage for each judge.

    `units` is the most that it plans. `score` stands in for the study's `[score]` and `[measures]`. Without
    `needs_score`, `[measures]` alone will do. `more` goes to `Stage`.
    """
    scorers = {"score": score} if score else study.spec.scorers
    if (score := scorers.get("score")) is None and (needs_score or not scorers):
        raise InputError(f'{STUDY_FILE}: score: this table is required. Add [score] with kind = "exact" and a target.')
    by_rule = {measure: one for measure, one in scorers.items() if not isinstance(one, Judge)}
    readers = {measure: scorer_reader(study, one, measure) for measure, one in by_rule.items()}
    read_score = readers.pop("score", read_text)

    def with_targets(rows: Rows) -> Iterator[Unit]:
        for unit in plan(rows):
            item = as_shown(study.items[unit.item], unit.data)
            data = {measure: one.data(item) for measure, one in by_rule.items()}
            yield replace(unit, data={**data.pop("score", {}), **({"measures": data} if data else {}), **unit.data})

    def read_all(unit: Unit, reply: Reply) -> Record:
        if not reply.content.strip():
            return read_score(unit, reply)
        shuffled = {SHUFFLED: unit.data[SHUFFLED]} if SHUFFLED in unit.data else {}
        readings = {
            scorers[measure].measures(measure)[0]: read(
                replace(unit, data={**unit.data["measures"][measure], **shuffled}), reply
            )
            for measure, read in readers.items()
        }
        return with_measures(read_score(unit, reply), readings)

    measures = [one for table, scorer in scorers.items() for one in scorer.measures(table) if one.name != "score"]
    stage = Stage(
        name=name,
        plan=with_targets,
        read=read_all if measures else read_score,
        seats=seats,
        score_range=score.range if score else None,
        better=score.better if score else "higher",
        measures=measures,
        **more,
    )
    sizes: dict[str, Any] = {"units": units, "reply_tokens": reply_bound(study, seats)}
    judges = [
        judge_stage(study, one, f"{name}_judge" + f"_{measure}" * (measure != "score"), name, measure=measure, **sizes)
        for measure, one in scorers.items()
        if isinstance(one, Judge)
    ]
    return [stage, *(replace(judge, grades=name) for judge in judges)]


def read_text(unit: Unit, reply: Reply) -> Record:
    """For a stage whose reply is material for another: any text will do."""
    text = reply.content.strip()
    return Record(text, failure=None if text else "no text")
