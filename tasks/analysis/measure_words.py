"""What each measure is called in everyday words."""

from collections.abc import Iterator

from equipoise.measure import OF_THE_CALL
from equipoise.records import MeasureWords
from equipoise.scorers import Judge
from equipoise.study import Study
from equipoise.tasks.analysis.arms import Frames


def measure_words(study: Study, frames: Frames) -> Iterator[MeasureWords]:
    """For the main stage's measures that the study file defines, and those of the call."""
    scorers = study.spec.scorers
    defined = {one.name: scorer for table, scorer in scorers.items() for one in scorer.measures(table)}
    for measure, frame in frames.items():
        if (scorer := defined.get(name := measure.name)) or name in OF_THE_CALL:
            is_rate = measure.range == (0, 1) and bool(frame["score"].drop_nulls().is_in([0.0, 1.0]).all())
            words = name
            if name == "score" and scorer:
                is_accuracy = is_rate and scorer.target and not scorer.graded and measure.better == "higher"
                words = "accuracy" if is_accuracy else "the judge's score" if isinstance(scorer, Judge) else "the score"
            yield {"measure": name, "words": words, "is_rate": is_rate, "better": measure.better}
