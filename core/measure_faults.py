"""What can be wrong with a study's `[measures]` and `breakdown`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from equipoise.errors import suggest
from equipoise.measure import OF_THE_CALL, UNREADABLE, category_of
from equipoise.scorers import table_of
from equipoise.spec import Spec

if TYPE_CHECKING:
    from equipoise.study import Study

MOST_CATEGORIES = 100


def measure_name_faults(spec: Spec) -> Iterator[str]:
    if "score" in spec.measures:
        yield "measures.score: the measure of that name is the table [score]. Head it so."
    if spec.score and spec.score.on_failure != "worst":
        yield "score.on_failure: the score follows on_model_failure under [rules]. Take it out, or use [measures]."
    taken = {"score", "answer", "marked", UNREADABLE, *OF_THE_CALL}
    for table, scorer in spec.scorers.items():
        for name in [one.name for one in scorer.measures(table)][table == "score" :]:
            if name in taken or "." in name or not (name.strip() and name.isprintable()):
                yield f'{table_of(table)}: "{name}" is taken, is empty or has a dot. Give the measure another name.'
            taken.add(name)


def measure_faults(study: "Study") -> Iterator[str]:
    """Those that show once the items and the stages are known."""
    spec, declared = study.spec, {one.name for stage in study.stages for one in stage.measures}
    if not declared >= spec.measures.keys() - {"score"}:
        yield f'measures: the adapter "{study.adapter.name}" scores in its own way. Take them out.'
    if spec.adapter in ("rerolls", "pipeline") and any(one.needs_logprobs for one in spec.scorers.values()):
        yield f'score.kind: the adapter "{spec.adapter}" asks for no log-probabilities. Use kind = "choice".'
    for at, contrast in enumerate(spec.contrasts):
        stage = study.stage(contrast.stage)
        if stage.measures and contrast.measure == "score" and not stage.score_range:
            yield f"contrasts[{at}].measure: there is no [score], so name one of: {', '.join(study.measures(stage))}."
    for field in spec.breakdown:
        values = {category_of(item.fields.get(field)) for item in study.items.values()}
        if values == {category_of(None)}:
            near = suggest(field, next(iter(study.items.values())).fields)
            yield f'breakdown: the items have no "{field}". {near}'
        elif len(values) > MOST_CATEGORIES:
            yield f'breakdown: "{field}" has {len(values):,} values. Group them into {MOST_CATEGORIES} or fewer.'
