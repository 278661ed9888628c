"""The stages in which a judge grades the replies of an earlier stage."""

from collections.abc import Container, Iterator
from dataclasses import replace

from equipoise.design.adapter import Need, Stage
from equipoise.design.given_up import abandoned_seats
from equipoise.design.study import Study
from equipoise.errors import InputError, unknown
from equipoise.io.study_file import STUDY_FILE
from equipoise.scoring.judges import ORDERS
from equipoise.scoring.options import as_shown
from equipoise.scoring.scorers import Judge, table_of
from equipoise.tasks.render.templates import Template
from equipoise.tasks.wire.prices import TEMPLATE_TOKENS
from equipoise.units.measure import has_reply
from equipoise.units.messages import Prompt
from equipoise.units.rows import Row, Rows, Unit

TRANSCRIPTS = {("reply",): ("transcript",), ("first", "second"): ("first_transcript", "second_transcript")}
"""For the names under which a judge's template gets replies, those under which it gets their whole episodes."""
USUAL_STEPS = 20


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
    """Return the stage in which a judge grades each reply of the `source` stage.

    The judge's template gets the reply and the item's fields, and never the arm. The judge's failure is missing data.
    """
    seat, template = score.seat or "", Template(score.prompt, f"{table_of(measure)}.prompt", study.materials)
    study.templates[template.place] = template
    transcripts = TRANSCRIPTS[score.sees]
    shown_by = zip(score.sees, transcripts, strict=True)
    if unseen := [f"{{{{ {names[0]} }}}}" for names in shown_by if template.names.isdisjoint(names)]:
        raise InputError(f"{template.place}: the judge would not see what it grades. Add {' and '.join(unseen)}.")
    against = _baseline(study, score, measure)

    def request_for(row: Row, *shown: Row) -> Prompt:
        replies = {field: reply.text for field, reply in zip(score.sees, shown, strict=True)}
        for field, judged in zip(transcripts, shown, strict=True):
            if field in template.names and field not in study.items[row.item].fields:
                replies[field] = _episode_of(judged)
        item = as_shown(study.items[row.item], row.data)
        return score.request(template.render(replies, item.fields, item=row.item))

    def each_reply(rows: Rows) -> Iterator[Unit]:
        abandoned = abandoned_seats(study, rows[source])
        for row in rows[source]:
            unit = Unit(row.item, row.arm, seat, row.draw, row.variant, stratum=row.stratum)
            yield _skipped(unit, abandoned, row) or replace(unit, prompt=request_for(row, row))

    def each_pair(rows: Rows) -> Iterator[Unit]:
        baselines = {row.block: row for row in rows[source] if row.arm == against}
        abandoned = abandoned_seats(study, rows[source])
        for row in rows[source]:
            if row.arm != against and (baseline := baselines.get(row.block)):
                for order, shown in zip(ORDERS, [(row, baseline), (baseline, row)], strict=True):
                    variant, data = f"{row.variant} {order}".lstrip(), {"order": order, "of": row.variant}
                    unit = Unit(row.item, row.arm, seat, row.draw, variant, data=data, stratum=row.stratum)
                    yield _skipped(unit, abandoned, row, baseline) or replace(unit, prompt=request_for(row, *shown))

    known = max(
        sum(len(str(item.fields.get(field, "")).encode()) for field in template.names) for item in study.items.values()
    )
    bare = score.request(template.source)
    fixed = len(bare.messages[0].content.encode()) + len(str(bare.schema or "").encode())
    shown_tokens = len(score.sees) * reply_tokens
    shown_tokens += len(template.names.intersection(transcripts)) * _transcript_bound(study, reply_tokens)
    if against:
        units = len(ORDERS) * (units - units // len(study.arms))
    return Stage(
        name=name,
        plan=each_pair if against else each_reply,
        read=score.reader(study),
        seats=[seat],
        needs=[Need(seat, units, fixed + known + shown_tokens + TEMPLATE_TOKENS)],
        score_range=score.range,
        better=score.better,
        on_model_failure="retry",
        treated=False,
        judge=True,
        supplies=tuple(supplied.name for supplied in score.measures(measure)),
        against=against,
    )


def _episode_of(row: Row) -> str:
    """Return a unit's transcript for a judge. A program's answer follows it, unless its model said just that."""
    if row.transcript is None or not (transcript := row.transcript()).messages:
        return row.text
    said = [message.content for message in transcript.messages if message.role == "assistant"]
    return str(transcript) if said[-1].strip() == row.text.strip() else f"{transcript}\nFinal answer: {row.text}"


def _transcript_bound(study: Study, reply_tokens: int) -> int:
    """Return the tokens to price a transcript at. An episode whose steps are not known counts as a usual agent's."""
    agent = study.spec.agent
    steps = agent.max_steps if agent and isinstance(agent.max_steps, int) else USUAL_STEPS
    item = max(len(str(item.fields)) for item in study.items.values())
    return item + steps * (reply_tokens + max(reply_tokens, agent.max_tool_bytes if agent else 0))


def _skipped(unit: Unit, abandoned: Container[str], *judged: Row) -> Unit | None:
    """Return the judge's unit marked as skipped, or None if these replies are to be judged."""
    for row in judged:
        if not has_reply(row):
            return replace(unit, skip=f"there is no reply to judge ({row.outcome})")
    return replace(unit, skip="the seat that it would judge was given up") if unit.stratum in abandoned else None


def _baseline(study: Study, score: Judge, measure: str) -> str | None:
    """Return the arm that a pairwise judge compares the others with, or None for any other judge."""
    place = f"{STUDY_FILE}: {table_of(measure)}.against"
    tested = [contrast for contrast in study.spec.contrasts if contrast.measure == measure]
    arms = score.baselines(arm for contrast in tested for arm in study.side(contrast, contrast.control))
    if arms is None:
        return None
    if len(arms) != 1:
        raise InputError(f"{place}: name the arm that the others are compared with, or give the contrasts one control.")
    if faults := unknown(place, "arm", arms, study.arms):
        raise InputError(*faults)
    return arms.pop()
