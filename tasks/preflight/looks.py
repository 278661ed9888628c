"""Checks that a study can go in waves, and says what its looks are expected to save."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from equipoise.design.adapter import Check, Stage
from equipoise.design.study import Study
from equipoise.design.waves import Waves
from equipoise.errors import EquipoiseError, describe
from equipoise.results.preflight import LookPlan
from equipoise.tasks.analysis.contrasts import Comparison, comparisons
from equipoise.tasks.analysis.families import family_size
from equipoise.tasks.analysis.frames import graded, up_to_look
from equipoise.tasks.analysis.looks import fresh_looks
from equipoise.tasks.preflight.rehearsal import synthetic_rows
from equipoise.tasks.render.units import render_stage
from equipoise.tasks.stats.boundaries import thresholds
from equipoise.tasks.stats.expected import expected_share
from equipoise.tasks.stats.sequential import shares_of
from equipoise.units.rows import Outcome, Row, Rows

PROBED_CLUSTERS = 5
CURE = "Take [stopping] out."


def plan_looks(study: Study, first: list[Row], worst_usd: float | None) -> tuple[LookPlan | None, list[Check]]:
    """Return the looks' plan, if there is one, and their checks. `first` are the first stage's synthetic rows."""
    waves = study.waves
    if waves is None or study.spec.stopping is None:
        return None, []
    rows = synthetic_rows(study, first)
    if faults := list(_faults(study, waves, rows, study.spec.stopping.looks)):
        return None, [Check("looks", False, fault) for fault in faults]
    tests = list(comparisons(study, graded(study.stages, rows)))
    without, with_effect = (
        expected_share(partial(fresh_looks, study, tests, waves), effect=case) for case in (False, True)
    )
    plan: LookPlan = {
        "clusters": waves.sizes,
        "shared_arms": _shared_arms(study, waves, rows),
        "expected_share": with_effect,
        "expected_usd": worst_usd and worst_usd * with_effect,
        "expected_share_without_effect": without,
        "expected_usd_without_effect": worst_usd and worst_usd * without,
    }
    passed = Check("looks", True, f"after {', '.join(f'{size:,}' for size in waves.sizes)} clusters")
    return plan, list(_reach(tests, waves)) or [passed]


def _faults(study: Study, waves: Waves, rows: Rows, looks: int) -> Iterator[str]:
    """Yield each reason that the study cannot be sent in waves."""
    if (clusters := len(waves.of_cluster)) < looks:
        yield f"{looks} looks need {looks} or more clusters, and there are {clusters}. Add items, or take fewer looks."
        return
    if idle := waves.of_cluster.keys() - {row.cluster for row in rows[study.stage().name]}:
        yield f'the cluster "{min(idle)}" has no unit to score, and would leave its wave short. Take its items out.'
    for at, stage in enumerate(study.stages):
        if stray := next((row.item for row in rows[stage.name] if row.item not in study.items), None):
            yield f'the stage "{stage.name}" has a unit for "{stray}", an unknown item, which fits no wave. {CURE}'
        elif at and not _goes_in_waves(study, stage, waves, rows):
            yield f'the stage "{stage.name}" needs all items before it can plan any, so it cannot go in waves. {CURE}'
    try:
        study.adapter.findings(study, graded(study.stages, waves.rows_in(1, rows)))
    except Exception as error:
        yield f"the adapter's figures need all items: on the first wave alone they raised {describe(error)}. {CURE}"


def _planned(study: Study, stage: Stage, rows: Rows, clusters: Collection[str]) -> set[tuple[str, bytes]]:
    """Return the arm and digest of each unit that a later stage plans for these clusters, given their rows alone."""
    earlier = study.stages[: study.stages.index(stage)]
    given = {prior.name: [row for row in rows[prior.name] if row.cluster in clusters] for prior in earlier}
    rendered = render_stage(study, stage, graded(earlier, given))
    return {
        (request.unit.arm, request.planned().digest)
        for request in rendered
        if study.cluster_of(request.unit.item) in clusters
    }


def _goes_in_waves(study: Study, stage: Stage, waves: Waves, rows: Rows) -> bool:
    """Return whether a stage plans the same units wave by wave as it does all at once."""
    members = [{name for name, at in waves.of_cluster.items() if at == wave} for wave in set(waves.of_cluster.values())]
    try:
        in_waves = {unit for clusters in members for unit in _planned(study, stage, rows, clusters)}
    except EquipoiseError:
        return False
    return in_waves == _planned(study, stage, rows, waves.of_cluster)


def _shared_arms(study: Study, waves: Waves, rows: Rows) -> list[str]:
    """Return the arms whose replies other arms' units need, as a pairwise judge needs the baseline's."""
    clusters = set(list(waves.of_cluster)[: min(PROBED_CLUSTERS, waves.sizes[0])])
    few = {stage: [row for row in stage_rows if row.cluster in clusters] for stage, stage_rows in rows.items()}
    usual = [(stage, _planned(study, stage, few, clusters)) for stage in study.stages[1:]]

    def needed(arm: str) -> bool:
        without = {
            stage: [replace(row, outcome=Outcome.SKIPPED, score=None) if row.arm == arm else row for row in stage_rows]
            for stage, stage_rows in few.items()
        }
        changed = (units ^ _planned(study, stage, without, clusters) for stage, units in usual)
        return any(other != arm for units in changed for other, _ in units)

    return sorted(filter(needed, study.arms))


def _reach(tests: Sequence[Comparison], waves: Waves) -> Iterator[Check]:
    """Check that each look has the data to reach its threshold. A margin has a check of its own."""
    for test in (test for test in tests if not test.contrast.margin):
        sides, planned = test.contrast.sides, test.frame.with_columns(score=pl.lit(0.0))
        limits = thresholds(shares_of(waves.sizes), test.contrast.alpha / sides / family_size(tests, test))
        least = (test.method.run(up_to_look(planned, at + 1), with_interval=False).least_p for at in range(len(limits)))
        first = next((at for at, p in enumerate(least) if p is not None and p <= sides * limits[at]), None)
        if first is None:
            text = f"{test.name}: no look has the data to reach significance. Add items."
            yield Check("looks", False, f"{text} {test.method.more_data}")
        elif first:
            text = f"{test.name}: no effect, however large, can stop it before look {first + 1}."
            yield Check("looks", False, f"{text} {test.method.more_data}", warning=True)
