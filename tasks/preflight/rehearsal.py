"""Runs the whole analysis on synthetic outcomes, before any real one is paid for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

import polars as pl

from equipoise.design.adapter import Check, Stage
from equipoise.design.study import Study
from equipoise.errors import EquipoiseError, describe, suggest
from equipoise.tasks.analysis.claims import at_most
from equipoise.tasks.analysis.contrasts import Comparison, comparisons
from equipoise.tasks.analysis.families import adjusted, family_label
from equipoise.tasks.analysis.ranking import Contest
from equipoise.tasks.analysis.results import analyse
from equipoise.tasks.preflight.claims import claim_checks, ranking_checks
from equipoise.tasks.render.units import Rendered, render_stage
from equipoise.tasks.wire.prices import Tariff
from equipoise.units.measure import Measure
from equipoise.units.messages import NOTHING
from equipoise.units.rows import Outcome, Record, Row, Rows

_NO_RECORD = Record()
_CALLS = [(tokens / 1e5, tokens / 10, tokens) for tokens in range(10, 21)]
"""The cost, latency and output tokens of made-up calls."""


def synthetic_row(study: Study, stage: Stage, request: Rendered, position: int, random: Random) -> Row:
    """Return a made-up outcome. About one call in twenty is a model failure, and one in thirty a drop."""
    unit, outcome, record = request.unit, Outcome.SCORED, _NO_RECORD
    if unit.skip is not None:
        outcome = Outcome.SKIPPED
    elif stage.read and position % 29 == 11:
        outcome = Outcome.DROPPED
    elif stage.read and position % 19 == 5:
        outcome, record = Outcome.FAILED, Record(score=stage.worst)
    elif stage.rehearse:
        record = stage.rehearse(unit, random)
    else:
        record = Record("A synthetic reply.", random.choice(stage.score_range) if stage.score_range else None)
    if outcome is Outcome.SCORED and stage.measures:
        record = replace(record, fields={**_made_up(stage.measures, random), **record.fields})
    elif outcome is Outcome.SCORED and stage.grades:
        record = replace(record, fields={**_made_up(study.stage(stage.grades).measures, random), **record.fields})
    if outcome is Outcome.SCORED and (reported := _reported_fields(study, stage)):
        record = replace(record, fields={**dict.fromkeys(reported, random.random()), **record.fields})
    place = unit.item, study.cluster_of(unit.item), unit.arm, unit.variant, unit.seat, request.stratum, unit.draw
    data = unit.data if len(study.stages) > 1 or stage.rehearse else NOTHING
    call = None, None, *_CALLS[position * 7 % len(_CALLS)]
    return Row(request.id, stage.name, *place, position, outcome, record.score, record.text, record.fields, data, *call)


def _reported_fields(study: Study, stage: Stage) -> set[str]:
    """Return the measures that contrasts name, and that only an application's own fields can supply."""
    if not any(study.spec.seats[seat].wire.application for seat in stage.seats):
        return set()
    return {contrast.measure for contrast in study.spec.contrasts} - {*study.measures(stage)}


def _made_up(measures: Sequence[Measure], random: Random) -> dict[str, float]:
    """Return a synthetic value for each measure, at one end of its range."""
    return {measure.name: random.choice(measure.range or (0, 1)) for measure in measures}


def synthetic_rows(study: Study, first: list[Row] | None = None) -> Rows:
    """Return rows for every stage, each planned from the made-up rows before it."""
    rows = {} if first is None else {study.stages[0].name: first}
    for stage in study.stages[len(rows) :]:
        random = study.random("rehearsal", stage.name)
        rendered = render_stage(study, stage, rows)
        rows[stage.name] = [synthetic_row(study, stage, request, at, random) for at, request in enumerate(rendered)]
    return rows


def rehearse(study: Study, first: list[Row], *, pilot: bool) -> Iterator[Check]:
    """Run the analysis on synthetic outcomes, and yield the checks of the design that rest on it."""
    try:
        rows = synthetic_rows(study, first)
        results = analyse(study, rows, strict=True)
    except EquipoiseError:
        raise
    except Exception as error:
        cure = "If it needs a record's fields, give the stage a `rehearse`."
        yield Check("rehearsal", False, f"on synthetic outcomes the analysis raised {describe(error)}. {cure}")
        return
    yield Check(
        "rehearsal",
        True,
        f"the analysis ran on {results['units']['planned']:,} synthetic outcomes, failures among them",
    )
    tests = list(comparisons(study, rows))
    yield from _coverage(study, rows, tests)
    if not pilot:
        yield from _reach(tests)
        yield from claim_checks(tests)
        if study.spec.ranking:
            yield from ranking_checks(Contest.of(study, rows), list(study.arms), study.spec.ranking.alpha)


def _coverage(study: Study, rows: Rows, tests: Sequence[Comparison]) -> Iterator[Check]:
    """Yield a failed check for each contrast or ranking that lacks the items or the measure that it needs."""
    for test in tests:
        items = test.frame.select("item", "arm").filter(pl.col("arm").is_in(test.arms))
        for arm in test.arms:
            lacking = items.join(items.filter(pl.col("arm") == arm), on="item", how="anti")["item"]
            if len(lacking):
                text = f'{test.name}: its arms do not cover the same items: {arm} lacks "{lacking.sort()[0]}".'
                yield Check("coverage", False, text)
        stage, measure = study.stage(test.stage), test.contrast.measure
        near = suggest(measure, study.measures(stage))
        if test.frame["score"].count() == 0 and measure != "score":
            yield Check("measure", False, f'{test.name}: the stage\'s records have no number "{measure}". {near}')
        elif measure in _reported_fields(study, stage):
            text = f'{test.name}: "{measure}" is not a measure, so the application must return it as a field. {near}'
            yield Check("measure", False, text, warning=True)
        yield from _measurable(study, test.name, measure, [row for row in rows[stage.name] if row.arm in test.arms])
        for name, members in test.subsets.items():
            if not members:
                yield Check("subsets", False, f'{test.name}: no item is in the subset "{name}". Check its fields.')
    if study.spec.ranking:
        yield from _measurable(study, "ranking", study.spec.ranking.measure, rows[study.stage().name])


def _measurable(study: Study, name: str, measure: str, rows: Sequence[Row]) -> Iterator[Check]:
    """Check that the seats of these rows can give a built-in measure."""
    for seat in sorted({row.seat for row in rows} & study.spec.seats.keys()):
        if measure == "cost_usd" and Tariff.of(study.spec.seats[seat]).worst(1, 1) is None:
            text = f"{name}: the seat {seat} has no price, so a cost is known only where its reply states one."
            yield Check("measure", False, text, warning=True)
        if measure == "latency_s" and study.spec.seats[seat].batch:
            text = f'{name}: a batched call\'s latency is unknown. Take "batch" out of seats.{seat}.'
            yield Check("measure", False, text)


def _reach(tests: Sequence[Comparison]) -> Iterator[Check]:
    """Yield the checks that each test could reach its threshold on the planned units."""
    best = [test.method.run(test.frame.with_columns(score=pl.lit(0.0)), with_interval=False) for test in tests]
    reachable = True
    for test, result, p in zip(tests, best, adjusted(tests, [result.least_p for result in best]), strict=True):
        if not at_most(p, test.contrast.alpha):
            reachable = False
            least = "it cannot be computed" if p is None else f"its smallest possible p is {p:.3g}"
            holm, size = " after Holm" if family_label(tests, test) else "", test.method.size(result)
            text = f"{test.name}: with {size} {least}{holm}, so it can never reach {test.contrast.alpha:g}."
            # A design that only the default family holds back still runs, as that family was not its author's choice.
            by_default = not test.contrast.family and at_most(result.least_p, test.contrast.alpha)
            cure = test.method.more_data + (" Or give it a family of its own." if by_default else "")
            yield Check("reach", False, f"{text} {cure}", warning=by_default)
    if reachable:
        yield Check(
            "reach",
            True if tests else None,
            "each test can reach its threshold" if tests else "no contrast is registered",
        )
