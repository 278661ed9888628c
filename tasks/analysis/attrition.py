"""The rule that every study has: a result is unreliable when over a tenth of an arm is missing."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from equipoise.design.study import Study
from equipoise.results.records import RuleResult
from equipoise.results.run_notes import missing_detail
from equipoise.units.rows import Outcome, Rows

MOST_MISSING = Fraction(1, 10)


def attrition_rule(study: Study, rows: Rows) -> Iterator[RuleResult]:
    """Yield the broken rule, for the arm that misses most, if the run broke it."""
    share, arm, measure = max(_missing_shares(study, rows), default=(Fraction(0), "", ""))
    if share > MOST_MISSING:
        detail = missing_detail(arm, float(share), measure)
        yield {"rule": "missing", "breaks": "unreliable", "value": float(share), "passed": False, "detail": detail}


def _missing_shares(study: Study, rows: Rows) -> Iterator[tuple[Fraction, str, str]]:
    """Yield the share of each arm's sent units that lack a tested measure, with the arm and the measure.

    A model failure is a result, and is not missing. A study that registers `max_dropped` judges drops by that alone.
    """
    tested = {(study.stage(contrast.stage).name, contrast.measure) for contrast in study.spec.contrasts}
    tested.add((study.stage().name, study.spec.ranking.measure if study.spec.ranking else "score"))
    lost = {Outcome.HARNESS_ERROR, *([Outcome.DROPPED] if study.spec.rules.max_dropped is None else [])}
    for stage, name in tested:
        measure = study.measures(study.stage(stage)).get(name)
        sent = [row for row in rows[stage] if row.outcome not in (Outcome.SKIPPED, Outcome.PENDING)]
        missing = Counter(
            row.arm
            for row in sent
            if row.outcome in lost or (measure and row.usable and measure.of(row) is None and not measure.failed(row))
        )
        sizes = Counter(row.arm for row in sent)
        yield from ((Fraction(count, sizes[arm]), arm, name) for arm, count in missing.items())
