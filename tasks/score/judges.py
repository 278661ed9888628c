"""The stages in which a judge grades the replies of an earlier stage."""

from collections.abc import Iterator
from dataclasses import replace

from equipoise.adapter import Need, Stage
from equipoise.choices import as_shown
from equipoise.errors import InputError
from equipoise.judges import ORDERS, Pairwise
from equipoise.measure import has_reply
from equipoise.scorers import Judge, table_of
from equipoise.study import STUDY_FILE, Study, unknown
from equipoise.tasks.render.templates import Template
from equipoise.tasks.wire.prices import TEMPLATE_TOKENS
from equipoise.units import Prompt, Row, Rows, Unit


def judge_stage(
    study: Study,
    score: Judge,
    name: str,
    source: str,
    *,
    units: int,
    reply_tokens: int,
    measure: str = "score",
) -> Stage:
    """A judge's grade for each reply of the `source` stage. It never sees the arm.

    Its template gets the reply and the item's fields. Its failure is missing data.
    """
    seat, template = score.seat or "", Template(score.prompt, f"{table_of(measure)}.prompt", study.materials)
    study.templates[template.place] = template
    if unseen := [f"{{{{ {one} }}}}" for one in score.sees if one not in template.names]:
        raise InputError(f"{template.place}: the judge would not see what it grades. Add {' and '.join(unseen)}.")
    against = _baseline(study, score, measure) if isinstance(score, Pairwise) else None

    def asking(row: Row, *shown: Row) -> Prompt:
        replies = {name: one.text for name, one in zip(score.sees, shown, strict=True)}
        item = as_shown(study.items[row.item], row.data)
        return score.asking(template.render(replies, item.fields, item=row.item))

    def each_reply(rows: Rows) -> Iterator[Unit]:
        for row in rows[source]:
            unit = Unit(row.item, row.arm, seat, row.draw, row.variant, stratum=row.stratum)
            yield replace(unit, prompt=asking(row, row)) if has_reply(row) else _skipped(unit, row)

    def each_pair(rows: Rows) -> Iterator[Unit]:
        baselines = {row.block: row for row in rows[source] if row.arm == against}
        for row in rows[source]:
            if row.arm != against and (baseline := baselines.get(row.block)):
                lacking = next((one for one in (row, baseline) if not has_reply(one)), None)
                for order, shown in zip(ORDERS, [(row, baseline), (baseline, row)], strict=True):
                    variant, data = f"{row.variant} {order}".lstrip(), {"order": order, "of": row.variant}
                    unit = Unit(row.item, row.arm, seat, row.draw, variant, data=data, stratum=row.stratum)
                    yield _skipped(unit, lacking) if lacking else replace(unit, prompt=asking(row, *shown))

    known = max(
        sum(len(str(item.fields.get(one, "")).encode()) for one in template.names) for item in study.items.values()
    )
    bare = score.asking(template.source)
    fixed = len(bare.messages[0].content.encode()) + len(str(bare.schema or "").encode())
    if against:
        units = len(ORDERS) * (units - units // len(study.arms))
    return Stage(
        name=name,
        plan=each_pair if against else each_reply,
        read=score.reader(study),
        seats=[seat],
        needs=[Need(seat, units, fixed + known + len(score.sees) * reply_tokens + TEMPLATE_TOKENS)],
        score_range=score.range,
        better=score.better,
        on_model_failure="retry",
        treated=False,
        judge=True,
        supplies=tuple(one.name for one in score.measures(measure)),
        against=against,
    )


def _skipped(unit: Unit, row: Row) -> Unit:
    return replace(unit, skip=f"there is no reply to judge ({row.outcome})")


def _baseline(study: Study, score: Pairwise, measure: str) -> str:
    place = f"{STUDY_FILE}: {table_of(measure)}.against"
    tested = [one for one in study.spec.contrasts if one.measure == measure]
    arms = {score.against} if score.against else {arm for one in tested for arm in study.side(one, one.control)}
    if len(arms) != 1:
        raise InputError(f"{place}: name the arm that the others are compared with, or give the contrasts one control.")
    if faults := unknown(place, "arm", arms, study.arms):
        raise InputError(*faults)
    return arms.pop()
