"""Holds a run to the rules that its study registers."""

from collections.abc import Iterator

from equipoise.design.study import Study
from equipoise.results.records import RuleResult
from equipoise.results.run_notes import ceiling_detail, dropped_detail, floor_detail
from equipoise.tasks.analysis.frames import SCORE, mean_of
from equipoise.tasks.analysis.from_tables import treatment_rule
from equipoise.units.rows import Rows


def rule_results(study: Study, rows: Rows, dropped: int) -> Iterator[RuleResult]:
    """Yield each registered rule, and whether the run kept it. `dropped` counts the units of all stages."""
    rules = study.spec.rules
    for floor in rules.void_under:
        stage = study.stage(floor.stage)
        members = [row for row in rows[stage.name] if floor.arm in (None, row.arm)]
        mean = mean_of(members, study.measure(stage, floor.measure))
        passed = None if mean is None else mean >= floor.floor - 1e-12
        detail = floor_detail(floor.measure, floor.arm, mean, floor.floor, passed=passed)
        yield {"rule": "void_under", "breaks": "void", "value": mean, "passed": passed, "detail": detail}
    stage = study.stage()
    if rules.void_if_all_best and stage.score_range:
        scores = [score for score in map(SCORE.of, rows[stage.name]) if score is not None]
        short = sum(score != stage.score_range[stage.better == "higher"] for score in scores)
        passed, detail = short > 0 if scores else None, ceiling_detail(short, len(scores))
        yield {"rule": "void_if_all_best", "breaks": "void", "value": short, "passed": passed, "detail": detail}
    if rules.max_dropped is not None:
        passed, detail = dropped <= rules.max_dropped, dropped_detail(dropped, rules.max_dropped)
        yield {"rule": "max_dropped", "breaks": "unreliable", "value": dropped, "passed": passed, "detail": detail}
    yield from treatment_rule(study, rows)
