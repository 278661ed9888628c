"""What must be said before any finding: that nothing was scored, or that many units failed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from equipoise.design.study import Study
from equipoise.results.cautions import commonest_cause, failed_share, nothing_scored
from equipoise.tasks.analysis.frames import rows_by_seat
from equipoise.tasks.score.reading import CURES
from equipoise.units.measure import FAILURES
from equipoise.units.rows import Outcome, Row, Rows

MANY = 0.1


def unscored(study: Study, rows: Rows) -> Iterator[str]:
    """Yield a reason to void the run for each stage that its answer rests on, and in which every unit was lost."""
    contrasts = study.spec.contrasts
    tested = {(study.stage().name, "score"), *((study.stage(test.stage).name, test.measure) for test in contrasts)}
    judges = [judge.name for judge in study.stages if tested & {(judge.grades, name) for name in judge.supplies}]
    for stage in sorted({*(name for name, _ in tested), *judges}):
        outcomes = {row.outcome for row in rows[stage]} - {Outcome.SKIPPED}
        if outcomes <= set(FAILURES) and (outcomes or stage not in judges):
            yield nothing_scored(stage)


def many_failures(study: Study, rows: Rows) -> Iterator[str]:
    """Yield a warning for each stage in which an arm lost over a tenth of its units on some seat."""
    for stage, members in rows.items():
        sent = [
            (f"{row.arm} on {seat}" if seat else row.arm, row)
            for seat, own in rows_by_seat(study, members).items()
            for row in own
            if row.outcome not in (Outcome.SKIPPED, Outcome.PENDING)
        ]
        lost = [row for _, row in sent if row.outcome in FAILURES]
        sizes, losses = Counter(arm for arm, _ in sent), Counter(arm for arm, row in sent if row.outcome in FAILURES)
        shares = {arm: count / sizes[arm] for arm, count in sorted(losses.items())}
        if shares and shares[worst := max(shares, key=shares.__getitem__)] > MANY:
            kinds = Counter(row.outcome for row in lost)
            share = failed_share(kinds, len(sent), worst, shares[worst], stage if len(rows) > 1 else None)
            yield f"{share} {_commonest(lost)}"


def _commonest(lost: Sequence[Row]) -> str:
    """Return the commonest cause among these failures, counted by its code, and its cure."""
    cause, count = Counter(row.cause for row in lost).most_common(1)[0]
    alike = [row for row in lost if row.cause == cause]
    reason, times = Counter(row.reason for row in alike).most_common(1)[0]
    table = "attempts" if alike[0].outcome is Outcome.DROPPED else "units"
    return commonest_cause(count, reason, cause if times < count else None, CURES.get(cause or ""), table)
