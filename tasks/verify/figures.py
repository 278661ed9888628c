"""Recomputes results.json from the rows, and compares the two."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from equipoise.results.records import RULEBOOK, Json
from equipoise.tasks.verify.arms import recompute_arms, recompute_turns
from equipoise.tasks.verify.attrition import attrition_rule
from equipoise.tasks.verify.breakdown import recompute_breakdown
from equipoise.tasks.verify.check import IndependentCheck
from equipoise.tasks.verify.contrasts import recompute_contrasts, registered
from equipoise.tasks.verify.drift import recompute_drift
from equipoise.tasks.verify.looks import Replay, unsent
from equipoise.tasks.verify.queries import Queries
from equipoise.tasks.verify.ranking import recompute_ranking
from equipoise.tasks.verify.reliability import recompute_reliability
from equipoise.tasks.verify.statistics.calls import capped, slack_of
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.tasks.verify.tally import About, Tally

OUTCOMES = ("scored", "failed", "dropped", "skipped", "harness_error", "pending")
PROSE = {
    "withheld",
    "methods",
    "format",
    "study",
    "report",
    "headline",
    "sentence",
    "reasons",
    "flags",
    "notes",
    "detail",
    "measure_words",
    "unit_kind",
}
DESCRIPTIVE = {
    "guesses",
    "distinct_replies",
    "detectable",
    "judged",
    "first_won_twice",
    "second_won_twice",
    "longer_won",
    "shorter_won",
}
"""No decision, mean or bill rests on these keys. Like prose, they are compared only with the ledger's copy."""


def check_figures(
    tally: Tally,
    stored: Stored,
    checks: IndependentCheck | None,
    results: Any,
    known: Mapping[str, Any],
    queries: Queries,
) -> None:
    """Recompute the results and compare them with the stored ones. `known` has those that the rows do not give."""
    cells = [cell for name, rows in stored.rows.items() for cell in _cells(name, rows)]
    units = {name: sum(cell[name] for cell in cells) for name in ("planned", *OUTCOMES)}
    with tally.reading("the adapter's check"):
        for fault in checks.check(stored) if checks else ():
            tally.mismatch(fault)
    replay, stop = _replayed(tally, stored, results, queries) if stored.waves else (None, None)
    rules = [*_rules(stored, units["dropped"]), *known["rules"], *attrition_rule(stored)]
    found = {
        **known,
        "rulebook": RULEBOOK,
        "question": stored.design["question"],
        "limits": stored.design["rules"]["limits"],
        "simulated": any(seat["simulated"] for seat in stored.design["seats"].values()),
        "units": units,
        "cells": cells,
        "rules": rules,
        "adapter": {"name": stored.lock["adapter"]},
    }
    if "stopping" in results or stop:
        found["stopping"] = stop
    with tally.reading("results.json: ranking"):
        if "ranking" in stored.design:
            found["ranking"] = list(recompute_ranking(stored, results, replay.dropped if replay else {}))
        elif "ranking" in results:
            found["ranking"] = None
    with tally.reading("results.json: arms"):
        found["arms"] = list(recompute_arms(stored, stored.rows[stored.main_stage]))
        found["reliability"] = list(recompute_reliability(stored))
        found["turns"] = list(recompute_turns(stored))
        if "breakdown" in stored.design and (items := _items(stored, checks)) is not None:
            found["breakdown"] = list(recompute_breakdown(stored, results["breakdown"], items))
    with tally.reading("results.json: drift"):
        if "monitor" in stored.design and known["label"] == "registered":
            found["drift"] = recompute_drift(stored, results, known["served"], queries)
    void = None
    with tally.reading("results.json: adapter.figures"):
        if results["adapter"]["figures"] == {} and checks and checks.figures:
            tally.unchecked("adapter.figures, which the adapter failed to give")
        elif checks:
            void = checks.void(stored) if checks.void else None
            if checks.figures:
                stored.reported = results["adapter"]["figures"]
                found["adapter"]["figures"] = checks.figures(stored)
    broken = {rule["breaks"] for rule in rules if rule["passed"] is False} | ({"void"} if void else set())
    if _nothing_scored(stored):
        broken.add("void")
    if void is not None or "void" in broken or results["status"] != "void":
        found["status"] = "void" if "void" in broken else "unreliable" if broken else "complete"
    with tally.reading("results.json: contrasts"):
        status = found.get("status", "void")
        tests = replay.tests if replay else list(registered(stored))
        found["contrasts"] = recompute_contrasts(
            stored, tests, results["contrasts"], lambda: _items(stored, checks), status
        )
    for what in stored.unchecked:
        tally.unchecked(what)
    tally.compare(results, found, PROSE | DESCRIPTIVE)


def _replayed(tally: Tally, stored: Stored, results: Any, queries: Queries) -> tuple[Replay, Json]:
    """Take the looks again, and return them with their figures. This removes the unsent units from `stored`."""
    planned = [row for rows in stored.rows.values() for row in rows]
    stored.rows = {name: [row for row in rows if not unsent(row)] for name, rows in stored.rows.items()}
    replay = Replay(stored, results["contrasts"])
    replay.check_run(tally, planned, queries.events("look"), queries.arms())
    return replay, replay.figures(planned)


def _nothing_scored(stored: Stored) -> bool:
    """Return whether nothing was scored in the main stage, in a tested stage, or by a judge of either."""
    needed = [(test["stage"] or stored.main_stage, test["measure"]) for test in stored.design["contrasts"]]
    for source, measure in [(stored.main_stage, "score"), *needed]:
        if not any(row.usable for row in stored.rows[source]):
            return True
        for name, judge in stored.stages.items():
            if judge["grades"] == source and measure in judge.get("supplies", ["score"]):
                sent = [row.usable for row in stored.rows[name] if row.outcome != "skipped"]
                if sent and not any(sent):
                    return True
    return False


def _items(stored: Stored, checks: IndependentCheck | None) -> Mapping[str, Item] | None:
    """Return the study's items as the verifier can know them, or None if it cannot."""
    if checks and checks.items:
        return checks.items(stored)
    return stored.items if checks and stored.design["items"] else None


def _mean(rows: Iterable[Row], measure: str = "score", cap: Sequence[float] | None = None) -> float | None:
    """Return the rows' mean of a measure, with its rounding tolerance, or None if they have no value."""
    values = [value for row in rows if (value := capped(row.measure(measure), cap)) is not None]
    return About(math.fsum(values) / len(values), slack_of(values)) if values else None


def _cells(stage: str, rows: Iterable[Row]) -> Iterator[Json]:
    """Yield the counts of outcomes and the mean score of each arm and seat in a stage."""
    cells = defaultdict(list)
    for row in rows:
        cells[row.arm, row.seat].append(row)
    for arm, seat in sorted(cells):
        members = cells[arm, seat]
        counts = Counter([row.outcome for row in members])
        yield (
            {"stage": stage, "arm": arm, "seat": seat, "planned": len(members)}
            | {outcome: counts[outcome] for outcome in OUTCOMES}
            | {"cut_off": sum(row.was_cut_off for row in members), "mean": _mean(members)}
        )


def _rules(stored: Stored, dropped: int) -> Iterator[Json]:
    """Yield the recomputed result of each rule that the study registers."""
    rules = stored.design["rules"]
    for floor in rules["void_under"]:
        rows = stored.rows[floor["stage"] or stored.main_stage]
        cap = stored.measure(floor["stage"] or stored.main_stage, floor["measure"]).range
        mean = _mean([row for row in rows if floor["arm"] in (None, row.arm)], floor["measure"], cap)
        passed = None if mean is None else floor["floor"] - mean <= 1e-12
        yield {"rule": "void_under", "breaks": "void", "value": mean, "passed": passed}
    stage = stored.stages[stored.main_stage]
    if rules["void_if_all_best"] and stage["score_range"]:
        best = (max if stage["better"] == "higher" else min)(stage["score_range"])
        scores = [score for row in stored.rows[stored.main_stage] if (score := row.measure()) is not None]
        short = len(scores) - scores.count(best)
        yield {"rule": "void_if_all_best", "breaks": "void", "value": short, "passed": short > 0 if scores else None}
    if (most := rules["max_dropped"]) is not None:
        yield {"rule": "max_dropped", "breaks": "unreliable", "value": dropped, "passed": dropped <= most}
