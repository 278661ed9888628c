"""Reads a finished run of our own as a source, and pairs each arm with its namesake in an earlier run."""

from collections.abc import Iterator, Sequence

from equipoise.errors import InputError, suggest
from equipoise.io.files import canonical
from equipoise.ledger import events
from equipoise.ledger.run import Run
from equipoise.results.records import Results
from equipoise.tasks.analysis.status import stored_results
from equipoise.tasks.analysis.stored import frozen_stages, graded_rows
from equipoise.tasks.compare.pairing import arm_name, source_names
from equipoise.tasks.compare.samples import Columns, Sample, Source
from equipoise.units.measure import OF_THE_CALL, CallMeasure, Measure
from equipoise.units.rows import Outcome


def read_run(name: str, run: Run, columns: Columns) -> Source:
    """Return a run's units, with the measure that `columns.score` names. `name` is its path, as the user gave it."""
    results = stored_results(run)
    if results is None:
        raise InputError(f"{name}: this run has not finished, so its scores are withheld. Finish it first.")
    if results["status"] == "void":
        raise InputError(f"{name}: this run is void, so it supports no conclusion. Give another run.")
    if columns.cluster:
        raise InputError(f"{name}: a run keeps the clusters that its study registered. Leave --cluster out.")
    stages = frozen_stages(run)
    stage = next((stage for stage in stages if stage.is_scored), stages[0])
    score = [Measure("score", stage.score_range, stage.better)] if stage.score_range else []
    known = [*(CallMeasure(built_in, better="lower") for built_in in OF_THE_CALL), *stage.measures, *score]
    measures, metric = {measure.name: measure for measure in known}, columns.score or "score"
    if metric not in measures:
        raise InputError(f'{name}: there is no measure "{metric}". Name one with --metric. {suggest(metric, measures)}')
    measure, design = measures[metric], run.lock["design"]
    if any(judge.against and metric in judge.supplies for judge in stages):
        raise InputError(
            f"{name}: a pairwise judge's scores hold only against that run's baseline. Use another metric."
        )
    table = design["score"] if metric == "score" else design.get("measures", {}).get(metric)
    kind = table and table.get("kind")
    rows = [row for row in graded_rows(run)[stage.name] if row.outcome is not Outcome.SKIPPED]
    withheld = set(results["adapter"].get("withheld", ()))
    has_seats = len({row.stratum for row in rows}) > 1
    samples = [
        Sample(
            row.item,
            # A failed call is not cheap.
            None if isinstance(measure, CallMeasure) and measure.failed(row) else measure.of(row),
            f"{row.arm} on {row.stratum}" if has_seats else row.arm,
            row.cluster,
            text="" if row.unit in withheld else row.text,
            error=None if row.outcome is Outcome.FAILED else row.reason,
            targets=row.data.get("targets", ()),
            assertions=canonical([kind, row.data.get("targets")]) if kind else None,
        )
        for row in rows
    ]
    notes = list(_notes(name, run, results))
    return Source(
        name,
        samples,
        metric,
        f"run {run.label}",
        notes,
        whole_run=True,
        better=measure.better,
        is_ours=True,
        range=measure.range and (measure.range[0], measure.range[1]),
    )


def _notes(name: str, run: Run, results: Results) -> Iterator[str]:
    """Yield the cautions about comparing one of Equipoise's own runs."""
    if results.get("simulated"):
        yield f"{name} has simulated replies. This says nothing about any real model."
    if results["status"] == "unreliable":
        yield f"{name} is unreliable. {' '.join(results['reasons'])}"
    if results.get("reused"):
        yield f"{name} reused earlier replies. Where two runs share a reply, they cannot differ."
    if run.events(events.Erratum):
        yield f"{name} has an erratum. Its scores are compared as they were stored."
    if run.is_older:
        yield f"An earlier release scored {name}, by its own rules."


def namesakes(sources: Sequence[Source]) -> dict[str, str]:
    """Return each later run's arms with the first run's arm of the same name, if all sources are runs of ours."""
    if not all(source.is_ours for source in sources):
        return {}
    (first, first_name), *later = zip(sources, source_names(sources), strict=True)
    controls = {sample.arm for sample in first.samples}
    return {
        arm_name(name, arm): arm_name(first_name, arm)
        for source, name in later
        for arm in sorted({sample.arm for sample in source.samples if sample.arm and sample.arm in controls})
    }
