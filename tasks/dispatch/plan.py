"""Stores a stage's plan: its requests, in their seeded order, cut into slices."""

import math
from collections.abc import Iterator
from itertools import groupby
from sys import intern
from typing import Any, NamedTuple, Self

from equipoise.design.adapter import Stage
from equipoise.design.study import Study
from equipoise.design.waves import Wave
from equipoise.errors import CheckFailed
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.render.units import PlannedUnit, Rendered, render_stage, stage_digest
from equipoise.units.rows import SKIP_REASONS, Cause

SINGLE_CALL_SLICES = 100
# The most bytes of requests in one write to the ledger, or in one slice.
HELD_BYTES = 10_000_000


class _Placed(NamedTuple):
    """A unit without its request's bytes, small enough to hold for a whole stage."""

    block_rank: int
    unit_rank: int
    unit: str
    item: str
    arm: str
    variant: str
    seat: str
    stratum: str
    draw: int
    request: str | None
    prompt_bound: int
    output_cap: int | None
    data: str

    @classmethod
    def of(cls, study: Study, stage: Stage, unit: PlannedUnit) -> Self:
        """Return a planned unit with its seeded ranks, and without its request's bytes."""
        block_rank = int(study.rank(stage.name, unit.item, unit.variant, unit.stratum, unit.draw)[:15], 16)
        labels = intern(unit.item), intern(unit.arm), intern(unit.variant), intern(unit.seat), intern(unit.stratum)
        request = unit.request, unit.prompt_bound, unit.output_cap, intern(unit.data)
        return cls(block_rank, int(study.rank(unit.unit)[:15], 16), unit.unit, *labels, unit.draw, *request)


def plan_stage(job: Job, stage: Stage, wave: Wave | None = None) -> None:
    """Build a stage's requests from the stages before it, and store them. Only what is stored here is ever sent.

    With a `wave`, only its units are stored, and those that a look has stopped are skipped.
    """
    study, run = job.study, job.run
    earlier = study.stages[: study.stages.index(stage)]
    rows = graded(earlier, {before.name: run.rows(before.name) for before in earlier})
    waves = study.waves.of_cluster if study.waves else {}
    if wave and study.waves:
        rows = study.waves.rows_in(wave.number, rows)
    placed, digests, skips, held = [], [], {}, 0
    bodies: dict[str, bytes] = {}
    for unit in (not earlier and job.spool) or map(Rendered.planned, render_stage(study, stage, rows)):
        belongs = wave is None or waves[study.cluster_of(unit.item)] == wave.number
        if belongs or not earlier:  # Each wave holds the whole of the first stage against its frozen digest.
            digests.append(unit.digest)
        if not belongs:
            continue
        placed.append(_Placed.of(study, stage, unit))
        if wave and not wave.sends(unit.arm):
            skips[unit.unit] = Cause.STOPPED_EARLY, SKIP_REASONS[Cause.STOPPED_EARLY]
        elif unit.skip is not None:
            skips[unit.unit] = Cause.NO_INPUT, unit.skip
        if unit.request:
            bodies[unit.request], held = unit.body, held + len(unit.body)
        if len(bodies) >= 5000 or held >= HELD_BYTES:
            run.ledger.store(bodies)
            bodies, held = {}, 0
    run.ledger.store(bodies)
    if wave is None:
        job.spool = None
    digest = stage_digest(digests)
    # An earlier release may have built a request otherwise, and its run must still continue.
    if stage is study.stages[0] and digest != run.lock["digests"]["requests"] and not run.is_older:
        raise CheckFailed(
            f'The stage "{stage.name}" now gives other requests than those frozen. Its plan must not vary.'
        )
    placed.sort()
    # The episodes of a block may share calls, so a block stays in one slice.
    small = len(placed) * max(waves.values(), default=1) <= SINGLE_CALL_SLICES
    single = small and stage.read is not None and stage.episodes is None
    in_slices = _in_slices(study, placed, *run.planned_so_far(stage.name), single=single)
    run.plan(stage.name, in_slices, skips, digest, wave.number if wave else None)


def _in_slices(
    study: Study, placed: list[_Placed], position: int, blocks: int, slices: int, *, single: bool
) -> Iterator[dict[str, Any]]:
    """Cut each stratum's blocks into slices. A Prefect task run costs some 50 ms, so their number is bounded."""
    # Small stages get small slices, which read better in the UI. Large ones get about ten, until that would hold
    # over 2,000 requests in memory, or too many bytes.
    alone = max(math.sqrt(len(placed)) * 6, min(len(placed) / 10, 2000))
    alone = min(alone, HELD_BYTES * len(placed) / max(sum(unit.prompt_bound for unit in placed), 1))
    size = max(math.ceil(alone / study.spec.dispatch.workers), len(placed) // 200)
    filling: dict[str, list[int]] = {}
    for block, (_, members) in enumerate(groupby(placed, key=lambda unit: unit.block_rank), blocks):
        for at, unit in enumerate(members):
            if single or unit.stratum not in filling or (at == 0 and filling[unit.stratum][1] >= size):
                filling[unit.stratum] = [slices := slices + 1, 0]
            filling[unit.stratum][1] += 1
            order = {"position": position, "block": block, "slice": filling[unit.stratum][0]}
            columns = dict(zip(unit._fields[2:], unit[2:], strict=True))
            yield columns | order | {"cluster": study.cluster_of(unit.item)}
            position += 1
