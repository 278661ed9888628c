"""What each measure is called in everyday words."""

from collections.abc import Iterator

from equipoise.design.study import Study
from equipoise.results.arms import MeasureWords
from equipoise.scoring.scorers import Scorer
from equipoise.tasks.analysis.arms import Frames
from equipoise.tasks.analysis.contrasts import is_staged
from equipoise.units.measure import OF_THE_CALL, Measure


def measure_words(study: Study, frames: Frames) -> Iterator[MeasureWords]:
    """Yield the everyday name of each built-in measure, and of each that the study file or the adapter names."""
    scorers = study.spec.scorers
    defined = {measure.name: scorer for table, scorer in scorers.items() for measure in scorer.measures(table)}
    for measure, frame in frames.items():
        is_rate = measure.range == (0, 1) and bool(frame["score"].drop_nulls().is_in([0.0, 1.0]).all())
        if (name := measure.name) == "score":
            words = study.stage().score_name or _score_words(study, defined.get(name), measure, is_rate=is_rate)
        else:
            words = name if name in defined or name in OF_THE_CALL else None
        if words:
            said: MeasureWords = {"measure": name, "words": words, "is_rate": is_rate, "better": measure.better}
            yield said | {"stage": study.stage().name} if is_staged(study) else said


def _score_words(study: Study, scorer: Scorer | None, measure: Measure, *, is_rate: bool) -> str | None:
    """Return the report's words for the score, such as "accuracy", or None if the scorer suggests none."""
    if scorer and scorer.as_judge:  # An adapter may have it grade another stage.
        return "the judge's score" if any(stage.grades == study.stage().name for stage in study.stages) else None
    if scorer is None:
        return None
    return "accuracy" if is_rate and scorer.target and not scorer.graded and measure.better == "higher" else "the score"
