"""Puts each judge's grades on the units that it graded."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from equipoise.design.adapter import Stage
from equipoise.scoring.judges import ORDERS
from equipoise.units.measure import ANSWERED, has_reply
from equipoise.units.rows import Row

Place = tuple[str, str, str, str, int]


class Pair(NamedTuple):
    """An arm's unit and the baseline's, with the arm's score in each order that the judge answered."""

    row: Row
    baseline: Row | None
    scores: Mapping[str, float | None]

    @property
    def score(self) -> float | None:
        """The arm's score against the baseline: 1 or 0 if both orders agree, and else 0.5.

        A model failure loses to a reply, and ties with another failure.
        """
        baseline_failed = self.baseline and self.baseline.outcome in ANSWERED and not has_reply(self.baseline)
        if not has_reply(self.row):
            return None if self.row.outcome not in ANSWERED else 0.5 if baseline_failed else 0.0
        if baseline_failed:
            return 1.0
        first, second = map(self.scores.get, ORDERS)
        return None if first is None or second is None else first if first == second else 0.5


def place(row: Row, variant: str | None = None) -> Place:
    """Return a unit's place in the design, which a judge's unit shares with the unit that it grades."""
    return row.item, row.arm, row.variant if variant is None else variant, row.stratum, row.draw


def pairs_of(judge: Stage, source: Sequence[Row], verdicts: Sequence[Row]) -> Iterator[Pair]:
    """Return each unit of `source` outside the baseline arm, with the baseline's unit and the judge's verdicts."""
    baselines = {row.block: row for row in source if row.arm == judge.against}
    scores: dict[Place, dict[str, float | None]] = defaultdict(dict)
    for row in verdicts:
        if row.usable:
            scores[place(row, row.data["of"])][row.data["order"]] = row.score
    return (Pair(row, baselines.get(row.block), scores[place(row)]) for row in source if row.arm != judge.against)


def with_grades(judge: Stage, source: Sequence[Row], grades: Sequence[Row]) -> list[Row]:
    """Return the rows of `source` with the judge's grades. An ungraded reply has no value for its measures."""
    own, *criteria = judge.supplies
    if judge.against:
        scores = {pair.row.unit: pair.score for pair in pairs_of(judge, source, grades)}
        return [_given(row, {own: scores.get(row.unit, 0.5)}) if row.outcome in ANSWERED else row for row in source]
    given = {
        place(row): {own: row.score} | {name: row.fields[name] for name in criteria} for row in grades if row.usable
    }
    return [
        _given(row, given.get(place(row), dict.fromkeys(judge.supplies))) if has_reply(row) else row for row in source
    ]


def _given(row: Row, values: Mapping[str, float | None]) -> Row:
    """Return a row with a judge's grades as its score and fields."""
    fields = {name: value for name, value in values.items() if name != "score"}
    return replace(row, score=values.get("score", row.score), fields={**row.fields, **fields} if fields else row.fields)
