"""Carries each judge's grades to the units that it graded, and counts a pairwise judge's verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from equipoise.records import FrozenStage
from equipoise.tasks.verify.looks import unsent
from equipoise.tasks.verify.stored import Row, Stored

Place = tuple[str, str, str, str, int]
TALLIED = ("wins", "ties", "losses", "missing", "judged", "first_won_twice", "second_won_twice")
_RESULTS = {1.0: "wins", 0.5: "ties", 0.0: "losses", None: "missing"}


def graded_place(row: Row, judge: FrozenStage) -> Place:
    """The place of the unit that a judge's row grades."""
    return row.item, row.arm, row.data["of"] if "against" in judge else row.variant, row.stratum, row.draw


def place(row: Row, arm: str | None = None) -> Place:
    return row.item, arm or row.arm, row.variant, row.stratum, row.draw


def fill_measures(stored: Stored) -> list[dict[str, Any]]:
    """Give each row its grades, and each model failure what its measures' rules say. Returns the pairwise counts."""
    tallies: list[dict[str, Any]] = []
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
                    _give(row, supplied, grade and (grade.fields[supplied] if at else grade.score))
    return tallies


def _give(row: Row, measure: str, value: Any) -> None:
    if measure == "score":
        row.score = value
    else:
        row.fields = {**row.fields, measure: value}


def _compare(stored: Stored, judge: FrozenStage, source: list[Row]) -> Iterator[dict[str, Any]]:
    measure, against = judge["supplies"][0], judge["against"]
    answered = {place(row): row for row in source if row.outcome in ("scored", "failed")}
    orders: dict[Place, dict[str, float | None]] = defaultdict(dict)
    for row in stored.rows[judge["name"]]:
        if row.usable:
            orders[graded_place(row, judge)][row.data["order"]] = row.score
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in source:
        score: float | None = 0.5
        if row.arm != against:
            baseline, given = answered.get(place(row, against)), orders[place(row)]
            score = _score(row, baseline, given)
            counts[row.arm][_RESULTS[score if baseline and place(row) in answered else None]] += 1
            if baseline and len(given) == 2:
                counts[row.arm].update(_signs(given, score, len(row.text.strip()) - len(baseline.text.strip())))
        if place(row) in answered:
            _give(row, measure, score)
    for arm in sorted(counts):
        figures = {name: counts[arm][name] for name in (*TALLIED, "longer_won", "shorter_won")}
        yield {"stage": judge["name"], "measure": measure, "arm": arm, "against": against} | figures


def _score(row: Row, baseline: Row | None, given: Mapping[str, float | None]) -> float | None:
    baseline_stands = baseline is None or baseline.has_reply
    if not (row.has_reply and baseline_stands):
        return 0.5 + (row.has_reply - baseline_stands) / 2
    return None if len(given) < 2 else {0.0: 0.0, 2.0: 1.0}.get(sum(filter(None, given.values())), 0.5)


def _signs(given: Mapping[str, float | None], score: float | None, lead: int) -> Iterator[str]:
    yield "judged"
    if set(given.values()) == {0, 1}:
        yield "first_won_twice" if given["shown first"] else "second_won_twice"
    if lead and score in (0, 1):
        yield "longer_won" if lead * (1 if score else -1) > 0 else "shorter_won"
