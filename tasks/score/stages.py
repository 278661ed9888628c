"""Stages that are scored as the study's `[score]` table says, by a rule or by a judge."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from equipoise.adapter import Need, Stage
from equipoise.errors import InputError, suggest
from equipoise.scorers import Judge, Scorer
from equipoise.study import STUDY_FILE, Study, abridge
from equipoise.tasks.render.templates import Template
from equipoise.tasks.wire.prices import TEMPLATE_TOKENS
from equipoise.tasks.wire.requests import output_cap
from equipoise.units import Item, Prompt, Record, Reply, Row, Rows, Unit

# One model's token can be several of another's.
REPLY_TOKENS_EACH = 2


def reply_bound(study: Study, seats: Iterable[str]) -> int:
    """The most prompt tokens that a reply from one of these seats can add to a later call."""
    layers = [study.spec.seats[seat].params for seat in seats] + [arm.params for arm in study.arms.values()]
    return REPLY_TOKENS_EACH * max((cap for params in layers if (cap := output_cap(params))), default=4096)


def scorer_reader(study: Study, score: Scorer) -> Callable[[Unit, Reply], Record]:
    """A stage's `read`, once each item's target has been found fit for the scorer."""
    read, items = score.reader(study), study.items.values()
    if score.target and all(item.fields.get(score.target) is None for item in items):
        near = suggest(score.target, next(iter(items)).fields)
        raise InputError(f'{STUDY_FILE}: score.target: the items have no "{score.target}". {near}')
    source = study.spec.items.path if study.spec.items else "the items"
    if faults := [f'{source}, item "{item.id}": {fault}' for item in items if (fault := _fault(study, score, item))]:
        raise InputError(*abridge(faults))
    return lambda unit, reply: read(unit, reply.content)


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
    **more: Any,
) -> list[Stage]:
    """A stage whose replies are scored, and after it the judge's stage if there is a judge.

    `units` is the most that it plans. `score` is by default the study's. `more` goes to `Stage`.
    """
    score = score or study.spec.score
    if score is None:
        raise InputError(f'{STUDY_FILE}: score: this table is required. Add [score] with kind = "exact" and a target.')
    read = scorer_reader(study, score)

    def with_targets(rows: Rows) -> Iterator[Unit]:
        for unit in plan(rows):
            yield replace(unit, data={**score.data(study.items[unit.item]), **unit.data})

    stage = Stage(
        name=name,
        plan=with_targets,
        read=read_text if isinstance(score, Judge) else read,
        seats=seats,
        score_range=score.range,
        better=score.better,
        **more,
    )
    if not isinstance(score, Judge):
        return [stage]
    judge = judge_stage(study, score, f"{name}_judge", name, units=units, reply_tokens=reply_bound(study, seats))
    return [stage, replace(judge, grades=name)]


def read_text(unit: Unit, reply: Reply) -> Record:
    """For a stage whose reply is material for another: any text will do."""
    text = reply.content.strip()
    return Record(text, failure=None if text else "no text")


def judge_stage(
    study: Study,
    score: Judge,
    name: str,
    source: str,
    *,
    units: int,
    reply_tokens: int,
    extra: Callable[[Row], Mapping[str, Any]] = lambda row: {},
) -> Stage:
    """A judge's number for each usable row of the `source` stage. It never sees the arm.

    Its template gets `reply`, the item's fields and what `extra` adds. Its failure is missing data.
    """
    seat, template = score.seat or "", Template(score.prompt, "score.prompt")
    if "reply" not in template.names:
        raise InputError(f"{template.place}: the judge would not see what it grades. Add {{{{ reply }}}}.")

    def plan(rows: Rows) -> Iterator[Unit]:
        for row in rows[source]:
            unit = Unit(row.item, row.arm, seat, row.draw, row.variant, stratum=row.stratum)
            if row.usable:
                text = template.render({"reply": row.text}, extra(row), study.items[row.item].fields, item=row.item)
                yield replace(unit, prompt=Prompt.of(text))
            else:
                yield replace(unit, skip=f"there is no reply to judge ({row.outcome})")

    known = max(
        sum(len(str(item.fields.get(one, "")).encode()) for one in template.names) for item in study.items.values()
    )
    tokens = len(score.prompt.encode()) + known + reply_tokens + TEMPLATE_TOKENS
    return Stage(
        name=name,
        plan=plan,
        read=scorer_reader(study, score),
        seats=[seat],
        needs=[Need(seat, units, tokens)],
        score_range=score.range,
        better=score.better,
        on_model_failure="retry",
        treated=False,
        judge=True,
    )
