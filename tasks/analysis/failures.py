"""What must be said before any finding: that nothing was scored, or that many units failed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from equipoise.errors import counted
from equipoise.measure import FAILURES
from equipoise.study import Study
from equipoise.tasks.score.reading import CURES, WAYS
from equipoise.units import Outcome, Row, Rows

MANY = 0.1


def unscored(study: Study, rows: Rows) -> Iterator[str]:
    """A reason to void the run for each stage that its answer rests on, and in which every unit was lost."""
    contrasts = study.spec.contrasts
    tested = {(study.stage().name, "score"), *((study.stage(one.stage).name, one.measure) for one in contrasts)}
    judges = [one.name for one in study.stages if tested & {(one.grades, measure) for measure in one.supplies}]
    for stage in sorted({*(name for name, _ in tested), *judges}) if study.rulebook.voids_unscored else ():
        outcomes = {row.outcome for row in rows[stage]} - {Outcome.SKIPPED}
        if outcomes <= set(FAILURES) and (outcomes or stage not in judges):
            yield f'Nothing was scored in the stage "{stage}", so there is no result.'


def many_failures(study: Study, rows: Rows) -> Iterator[str]:
    """For each stage in which an arm lost over a tenth of its units: their share, commonest cause and cure."""
    for stage, found in rows.items():
        sent = [row for row in found if row.outcome not in (Outcome.SKIPPED, Outcome.PENDING)]
        lost = [row for row in sent if row.outcome in FAILURES]
        sizes = Counter(row.arm for row in sent)
        shares = {arm: count / sizes[arm] for arm, count in sorted(Counter(row.arm for row in lost).items())}
        if shares and shares[worst := max(shares, key=shares.__getitem__)] > MANY:
            where = f' in the stage "{stage}"' if len(rows) > 1 else ""
            share = f"{len(lost) / len(sent):.0%}"
            share += f", and {shares[worst]:.0%} in {worst}" if f"{shares[worst]:.0%}" != share else ""
            yield f"{len(lost):,} of {counted(len(sent), 'unit')} failed{where} ({share}). {_commonest(study, lost)}"


def _commonest(study: Study, lost: Sequence[Row]) -> str:
    def kind(row: Row) -> tuple[Outcome, str]:
        """What follows a colon is one call's detail."""
        return row.outcome, (row.reason or "").partition(":")[0]

    (outcome, cause), count = Counter(map(kind, lost)).most_common(1)[0]
    example = next(row for row in lost if kind(row) == (outcome, cause))
    if outcome is Outcome.FAILED and (seat := study.spec.seats.get(example.seat)) and seat.wire.application:
        cause = cause if cause in WAYS else "application_failed"
    cure = CURES.get(outcome if outcome is Outcome.HARNESS_ERROR else WAYS.get(cause, cause))
    otherwise = (
        f"Look them over with `equipoise export --table {'attempts' if outcome is Outcome.DROPPED else 'units'}`"
    )
    said = " ".join((example.reason or "none was recorded").split())[:200].rstrip(".")
    return f"The commonest cause, in {count:,} of them: {said}. {cure or otherwise}."
