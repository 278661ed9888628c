"""Carries each judge's grades to the units that it graded, and counts a pairwise judge's verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TypedDict

from equipoise.results.lock import FrozenStage
from equipoise.tasks.verify.looks import unsent
from equipoise.tasks.verify.stored import Row, Stored

Place = tuple[str, str, str, str, int]


class PairCounts(TypedDict):
    """An arm's wins, ties and losses before a pairwise judge."""

    stage: str
    measure: str
    arm: str
    seat: str | None
    against: str
    wins: int
    ties: int
    losses: int
    missing: int


def graded_place(row: Row, judge: FrozenStage) -> Place:
    """Return the place of the unit that a judge's row grades."""
    return row.item, row.arm, row.data["of"] if "against" in judge else row.variant, row.stratum, row.draw


def place(row: Row, arm: str | None = None) -> Place:
    """Return a unit's place in the design, or the same place in another arm."""
    return row.item, arm or row.arm, row.variant, row.stratum, row.draw


def fill_measures(stored: Stored) -> list[PairCounts]:
    """Give each row its grades, and each model failure what its measures' rules say. Return the pairwise counts."""
    tallies: list[PairCounts] = []
    for name, stage in stored.stages.items():
        for measure in stage.get("measures", ()):
            worst = (min if measure["better"] == "higher" else max)(measure["range"]) if measure["range"] else None
            for row in stored.rows[name]:
                if row.outcome == "failed" and not row.has_reply and row.measure(measure["name"]) is None:
                    _give(row, measure["name"], worst if measure["on_failure"] == "worst" else None)
        if stage["grades"] and "against" in stage:
            tallies += _compare(stored, stage, [row for row in stored.rows[stage["grades"]] if not unsent(row)])
        elif stage["grades"]:
            given = {place(row): row for row in stored.rows[name] if row.usable}
            for row in stored.rows[stage["grades"]]:
                grade = given.get(place(row))
                for at, supplied in enumerate(stage.get("supplies", ["score"]) if row.has_reply else ()):
                    _give(row, supplied, (grade.fields[supplied] if at else grade.score) if grade else None)
    return tallies


def _give(row: Row, measure: str, value: float | None) -> None:
    """Set a row's value of a measure."""
    if measure == "score":
        row.score = value
    else:
        row.fields = {**row.fields, measure: value}


def _compare(stored: Stored, judge: FrozenStage, source: list[Row]) -> Iterator[PairCounts]:
    """Give each row its score from a pairwise judge, and yield each arm's wins, ties and losses."""
    measure, against = judge["supplies"][0], judge["against"]
    answered = {place(row): row for row in source if row.outcome in ("scored", "failed")}
    orders: dict[Place, dict[str, float | None]] = defaultdict(dict)
    for row in stored.rows[judge["name"]]:
        if row.usable:
            orders[graded_place(row, judge)][row.data["order"]] = row.score
    counts: dict[tuple[str, str], Counter[float | None]] = defaultdict(Counter)
    for row in source:
        score: float | None = 0.5
        if row.arm != against:
            baseline, given = answered.get(place(row, against)), orders[place(row)]
            score = _score(row, baseline, given)
            counts[row.stratum, row.arm][score if baseline and place(row) in answered else None] += 1
        if place(row) in answered:
            _give(row, measure, score)
    for seat, members in stored.by_seat(str(judge["grades"]), source).items():
        for stratum, arm in sorted({(row.stratum, row.arm) for row in members} & counts.keys()):
            scores = counts[stratum, arm]
            yield {
                "stage": judge["name"],
                "measure": measure,
                "arm": arm,
                "seat": seat,
                "against": against,
                "wins": scores[1.0],
                "ties": scores[0.5],
                "losses": scores[0.0],
                "missing": scores[None],
            }


def _score(row: Row, baseline: Row | None, given: Mapping[str, float | None]) -> float | None:
    """Return a reply's pairwise score: 1 or 0 if both orders agree, 0.5 if not, and None if one is missing."""
    baseline_stands = baseline is None or baseline.has_reply
    if not (row.has_reply and baseline_stands):
        return 0.5 + (row.has_reply - baseline_stands) / 2
    return None if len(given) < 2 else {0.0: 0.0, 2.0: 1.0}.get(sum(filter(None, given.values())), 0.5)
