"""What can be wrong with a study's `[measures]` and `breakdown`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from equipoise.errors import suggest
from equipoise.scoring.scorers import table_of
from equipoise.spec.contrasts import Contrast
from equipoise.spec.study_file import Spec
from equipoise.units.measure import OF_THE_CALL, UNREADABLE, category_of

if TYPE_CHECKING:
    from equipoise.design.study import Study

MOST_CATEGORIES = 100


def measure_name_faults(spec: Spec) -> Iterator[str]:
    """Yield the faults in the names and tables of `[measures]`."""
    if "score" in spec.measures:
        yield "measures.score: this name is reserved for the main score. Rename this table to [score]."
    if spec.score and spec.score.on_failure != "worst":
        yield "score.on_failure: the score follows on_model_failure under [rules]. Take it out, or use [measures]."
    taken = {"score", "answer", "marked", UNREADABLE, *OF_THE_CALL}
    for table, scorer in spec.scorers.items():
        for name in [measure.name for measure in scorer.measures(table)][table == "score" :]:
            if name in taken or "." in name or not (name.strip() and name.isprintable()):
                yield f'{table_of(table)}: "{name}" is taken, is empty or has a dot. Give the measure another name.'
            taken.add(name)
    tested = {contrast.measure for contrast in spec.contrasts}
    for name, registered in spec.registered_ranges.items():
        if name in OF_THE_CALL and registered.range and registered.range[0] != 0:
            yield f"measures.{name}.range: a cap starts at 0. Write range = [0, {registered.range[1]:g}]."
        elif name not in OF_THE_CALL and (name in taken or name not in tested):
            yield (
                f'measures.{name}: a table with no "kind" gives the range of a built-in measure, or of a field that a '
                f"contrast tests. Add a kind, or fix the name. {suggest(name, [*OF_THE_CALL, *tested - {'score'}])}"
            )


def measure_faults(study: "Study") -> Iterator[str]:
    """Yield the faults that show only once the items and the stages are known."""
    spec, declared = study.spec, {measure.name for stage in study.stages for measure in stage.measures}
    if not declared >= spec.scorers.keys() - {"score"}:
        yield f'measures: the adapter "{study.adapter.name}" scores in its own way. Take them out.'
    if spec.adapter in ("rerolls", "pipeline") and any(scorer.needs_logprobs for scorer in spec.scorers.values()):
        yield f'score.kind: the adapter "{spec.adapter}" asks for no log-probabilities. Use kind = "choice".'
    for at, contrast in enumerate(spec.contrasts):
        stage = study.stage(contrast.stage)
        if stage.measures and contrast.measure == "score" and not stage.score_range:
            yield f"contrasts[{at}].measure: there is no [score], so name one of: {', '.join(study.measures(stage))}."
        if contrast.over_draws != "mean":
            yield from (f"contrasts[{at}].over_draws: {fault}" for fault in _over_draws_faults(study, contrast))
        if contrast.quantile:
            yield from (f"contrasts[{at}].statistic: {fault}" for fault in _quantile_faults(study, contrast))
    for field in spec.breakdown:
        values = {category_of(item.fields.get(field)) for item in study.items.values()}
        if values == {category_of(None)}:
            near = suggest(field, next(iter(study.items.values())).fields)
            yield f'breakdown: the items have no "{field}". {near}'
        elif len(values) > MOST_CATEGORIES:
            yield f'breakdown: "{field}" has {len(values):,} values. Group them into {MOST_CATEGORIES} or fewer.'


def _quantile_faults(study: "Study", contrast: Contrast) -> Iterator[str]:
    of_means = {
        "minus": contrast.minus,
        "over_draws": contrast.over_draws != "mean",
        "test": contrast.test != "sign_flip",
        "interval": contrast.interval != "default",
        "[stopping]": study.spec.stopping,
        'the adapter "text_arms"': study.spec.adapter == "text_arms",
    }
    for key in filter(of_means.get, of_means):
        yield f"a {contrast.statistic} has a test of its own, which does not work with {key}. Take one of them out."
    if any(judge.grades and contrast.measure in judge.supplies for judge in study.stages):
        yield "people's labels can correct only the mean of a judge's grades. Test the mean."


def _over_draws_faults(study: "Study", contrast: Contrast) -> Iterator[str]:
    measure = study.measure(study.stage(contrast.stage), contrast.measure)
    if study.spec.draws < 2:
        yield "it needs several draws of each item. Add draws = 4, or another number, at the top of the file."
    if contrast.test != "sign_flip":
        yield 'an item\'s draws become one score, so it needs test = "sign_flip".'
    if study.spec.adapter == "text_arms":
        yield 'the figures of the adapter "text_arms" rest on the mean score. Take it out.'
    if measure.name in OF_THE_CALL or measure.range is None:
        yield f'a draw passes when it has the best possible score, and "{measure.name}" has none. Test another measure.'
    elif any(judge.against and measure.name in judge.supplies for judge in study.stages):
        yield "a pairwise judge's baseline always ties, so it could never pass. Test the mean, or another measure."
