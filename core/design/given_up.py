"""Which of the seats that were given up at the ceiling leave the analysis."""

from collections.abc import Sequence

from equipoise.design.study import Study
from equipoise.units.rows import Cause, Row


def given_up_seats(study: Study, rows: Sequence[Row]) -> list[str]:
    """Return the seats that leave a stage's pooled tests. A seat that a look has counted stays, as does the last."""
    if not study.spec.rules.give_up or study.waves:
        return []
    gone = {row.seat for row in rows if row.cause == Cause.GIVEN_UP and row.seat == row.stratum}
    return sorted(gone) if any(row.stratum not in gone for row in rows) else []


def abandoned_seats(study: Study, rows: Sequence[Row]) -> list[str]:
    """Return the given-up seats that no result rests on. A contrast with `by = "seat"` still tests each seat."""
    return [] if any(contrast.by for contrast in study.spec.contrasts) else given_up_seats(study, rows)


def counted_rows(study: Study, rows: Sequence[Row]) -> Sequence[Row]:
    """Return a stage's rows without those of abandoned seats."""
    abandoned = abandoned_seats(study, rows)
    return [row for row in rows if row.stratum not in abandoned] if abandoned else rows
