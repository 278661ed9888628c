"""Stages that are scored as the study's `[score]` and `[measures]` say, by a rule or by a judge."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from equipoise.design.adapter import Stage
from equipoise.design.study import Study, abridge
from equipoise.errors import InputError, suggest
from equipoise.io.fields import field_names
from equipoise.io.study_file import STUDY_FILE
from equipoise.scoring.options import SHUFFLED, as_shown
from equipoise.scoring.scorers import Scorer, table_of
from equipoise.tasks.render.templates import Template, Templates
from equipoise.tasks.score.judges import judge_stage
from equipoise.tasks.wire.requests import output_cap
from equipoise.units.measure import with_measures
from equipoise.units.messages import Reply
from equipoise.units.rows import Item, Record, Rows, Unit

# One model's token can be several of another's.
REPLY_TOKENS_EACH = 2


def reply_bound(study: Study, seats: Iterable[str]) -> int:
    """Return the most prompt tokens that a reply from one of these seats can add to a later call."""
    layers = [study.spec.seats[seat].params for seat in seats] + [arm.params for arm in study.arms.values()]
    return REPLY_TOKENS_EACH * max((cap for params in layers if (cap := output_cap(params))), default=4096)


def scorer_reader(study: Study, score: Scorer, measure: str = "score") -> Callable[[Unit, Reply], Record]:
    """Return a stage's `read` for a scorer. Raise InputError if any item's target does not suit the scorer."""
    read, items = score.reader(study), study.items.values()
    if score.target and all(item.fields.get(score.target) is None for item in items):
        near = suggest(score.target, field_names(next(iter(items)).fields))
        raise InputError(f'{STUDY_FILE}: {table_of(measure)}.target: the items have no "{score.target}". {near}')
    source = study.spec.items.name if study.spec.items else "the items"
    faults = [
        f'{source}, item "{item.id}": {fault}' for item in items if (fault := score.item_fault(item, table_of(measure)))
    ]
    if faults:
        raise InputError(*abridge(faults))
    return read


def data_maker(study: Study, scorer: Scorer, measure: str) -> Callable[[Item], dict[str, Any]]:
    """Return the function that gives what a scorer needs of an item, with the scorer's templates filled in."""
    templates = {
        key: Template(source, f"{table_of(measure)}.{key}", study.materials) for key, source in scorer.templates.items()
    }
    if faults := [fault for template in templates.values() for fault in template.faults(Templates(study).fields)]:
        raise InputError(*faults)
    return lambda item: (
        scorer.data(item) | {key: template.render(item.fields, item=item.id) for key, template in templates.items()}
    )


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
    """Return a stage whose replies are scored and measured, followed by a stage for each judge.

    `units` is the most units planned. `score` stands in for the study's `[score]` and `[measures]`. Without
    `needs_score`, `[measures]` alone will do. `more` goes to `Stage`.
    """
    scorers = {"score": score} if score else study.spec.scorers
    if (score := scorers.get("score")) is None and (needs_score or not scorers):
        raise InputError(f'{STUDY_FILE}: score: this table is required. Add [score] with kind = "exact" and a target.')
    by_rule = {measure: scorer for measure, scorer in scorers.items() if not scorer.as_judge}
    readers = {measure: scorer_reader(study, scorer, measure) for measure, scorer in by_rule.items()}
    data_makers = {measure: data_maker(study, scorer, measure) for measure, scorer in by_rule.items()}
    read_score = readers.pop("score", read_text)

    def with_targets(rows: Rows) -> Iterator[Unit]:
        for unit in plan(rows):
            item = as_shown(study.items[unit.item], unit.data)
            data = {measure: data_of(item) for measure, data_of in data_makers.items()}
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

    measures = [
        measure for table, scorer in scorers.items() for measure in scorer.measures(table) if measure.name != "score"
    ]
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
        judge_stage(study, judge, _judge_stage_name(name, measure), name, measure=measure, **sizes)
        for measure, scorer in scorers.items()
        if (judge := scorer.as_judge)
    ]
    return [stage, *(replace(judging, grades=name) for judging in judges)]


def _judge_stage_name(graded: str, measure: str) -> str:
    return f"{graded}_judge" if measure == "score" else f"{graded}_judge_{measure}"


def read_text(unit: Unit, reply: Reply) -> Record:
    """Return the record of a reply that is material for a later stage, where any text will do."""
    text = reply.content.strip()
    return Record(text, failure=None if text else "no text")
