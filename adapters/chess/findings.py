"""What lies behind the regret: how often a move was legal, how good the legal ones were, and what went wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, Literal, TypedDict

from equipoise.design.adapter import Findings
from equipoise.design.study import Study
from equipoise.results.sections import Plot, Section
from equipoise.units.rows import Outcome, Row


class Cell(TypedDict):
    """The figures of one seat in one arm."""

    seat: str
    arm: str
    answered: int
    regret: float | None
    legal_rate: float | None
    best_rate: float | None
    legal_regret: float | None
    illegal: int
    null: int
    missing: int


class Figures(TypedDict):
    """A chess study's own figures, as the results store them."""

    positions: int
    games: int
    random_move_regret: float | None
    cells: list[Cell]


def regret(expected: Mapping[str, float], move: str) -> float:
    """Return the best move's expected score less this move's. It is rounded, so that equal regrets tie in a test."""
    return round(max(expected.values()) - expected[move], 12)


def chess_findings(study: Study, rows: Sequence[Row], engine: Mapping[str, Any]) -> Findings:
    """Return a chess study's figures, sections and cautions."""
    grouped: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        grouped[row.seat, row.arm].append(row)
    cells = [_cell(seat, arm, members) for (seat, arm), members in sorted(grouped.items())]
    tables = [study.items[item].fields["expected"] for item in sorted({row.item for row in rows})]
    chance = _mean([fmean(regret(table, move) for move in table) for table in tables])
    figures: Figures = {
        "positions": len(tables),
        "games": len({row.cluster for row in rows}),
        "random_move_regret": chance,
        "cells": cells,
    }
    scorer = f"{engine['name']} at depth {engine['depth']}" if engine.get("name") and "depth" in engine else "the table"
    text = (
        f"{figures['positions']:,} positions from {figures['games']:,} games, scored by {scorer}. "
        "Regret is the best move's expected score less the chosen move's, and 1 for an illegal, null or missing move. "
        "Legal regret leaves those failures out, so it compares different positions in different arms."
    )
    plots = [
        _bars(cells, "regret", "Mean regret", {} if chance is None else {"a random legal move": chance}),
        _bars(cells, "legal_rate", "Share of answers that were legal moves", {}),
    ]
    methods = (
        f"The items are {figures['positions']:,} chess positions, and the clusters their {figures['games']:,} source "
        "games. Each prompt had the full FEN, a board and a list of the legal moves, and an arm showed or masked each "
        "of these two panels, byte for byte. The score is regret: the best legal move's expected score less the chosen "
        f"move's, by {scorer}, and 1 for an illegal, null or missing move."
    )
    sections = [Section("Moves", text, cells, plots)]
    return Findings(figures, sections, flags=[*_flags(cells), *_unproven(study)], methods=methods)


def _unproven(study: Study) -> Iterator[str]:
    """Yield a warning for each application whose own requests were not held to the masks."""
    for name in study.seats:
        seat = study.spec.seats[name]
        if seat.wire.application and not seat.path and (not seat.uses or study.spec.contract.programs == "unchecked"):
            yield f"Nothing shows that {name} kept the masks: the requests that it made to its model were not checked."


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _cell(seat: str, arm: str, rows: Sequence[Row]) -> Cell:
    """Return the regret, the rates and the counts of faults of one seat in one arm."""
    legal = [row.score for row in rows if row.usable and row.score is not None]
    # A refusal or a reply that was cut off never reaches the adapter, so it has no fields.
    faults = Counter(row.fields.get("fault", "missing") for row in rows if row.outcome is Outcome.FAILED)
    failed = faults.total()
    return {
        "seat": seat,
        "arm": arm,
        "answered": len(legal) + failed,
        "regret": _mean(legal + [1.0] * failed),
        "legal_rate": _mean([1.0] * len(legal) + [0.0] * failed),
        "best_rate": _mean([float(score == 0) for score in legal] + [0.0] * failed),
        "legal_regret": _mean(legal),
        "illegal": faults["illegal"],
        "null": faults["null"],
        "missing": faults["missing"],
    }


def _bars(
    cells: Sequence[Cell], figure: Literal["regret", "legal_rate"], title: str, marks: Mapping[str, float]
) -> Plot:
    """Return a bar chart of one figure, by arm and seat."""
    values = {(cell["seat"], cell["arm"]): cell[figure] for cell in cells}
    arms = sorted({arm for _, arm in values})
    series = {seat: [values.get((seat, arm)) for arm in arms] for seat, _ in values}
    return Plot("bars", title, arms, series, marks=marks)


def _flags(cells: Sequence[Cell]) -> Iterator[str]:
    """Yield a caution for each seat that made no legal move."""
    for seat in sorted({cell["seat"] for cell in cells}):
        rates = [cell["legal_rate"] for cell in cells if cell["seat"] == seat and cell["answered"]]
        if rates and not any(rates):
            yield f"The seat {seat} made no legal move in any arm, so its regret cannot show an effect."
