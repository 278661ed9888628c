"""Stores a stage's plan: its requests, in their seeded order, cut into slices."""

import math
from collections.abc import Iterator
from itertools import groupby
from sys import intern
from typing import Any, NamedTuple

from equipoise.adapter import Stage
from equipoise.errors import CheckFailed
from equipoise.files import sha256
from equipoise.stopping import NOT_SENT, Wave
from equipoise.study import Study
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.job import Job
from equipoise.tasks.render.units import render_stage, stage_digest
from equipoise.tasks.wire.requests import output_cap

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


def plan_stage(job: Job, stage: Stage, wave: Wave | None = None) -> None:
    """Build a stage's requests from the stages before it, and store them. Only what is stored here is ever sent.

    With a `wave`, only its units are stored, and those that a look has stopped are skipped.
    """
    study, run = job.study, job.run
    earlier = study.stages[: study.stages.index(stage)]
    rows = graded(earlier, {one.name: run.rows(one.name) for one in earlier})
    waves = study.waves.of_cluster if study.waves else {}
    if wave and study.waves:
        rows = study.waves.rows_in(wave.number, rows)
    placed, digests, skips, held = [], [], {}, 0
    bodies: dict[str, bytes] = {}
    for one in (not earlier and job.requests) or render_stage(study, stage, rows):
        belongs = wave is None or waves[study.cluster_of(one.unit.item)] == wave.number
        if belongs or not earlier:  # Each wave holds the whole of the first stage against its frozen digest.
            digests.append(one.digest)
        if not belongs:
            continue
        unit, request = one.unit, sha256(one.body) if one.body else None
        block_rank, unit_rank = int(study.rank(stage.name, *one.block)[:15], 16), int(study.rank(one.id)[:15], 16)
        place = (block_rank, unit_rank, one.id, unit.item, unit.arm, unit.variant, unit.seat, one.stratum, unit.draw)
        placed.append(_Placed(*place, request, one.prompt_bound, output_cap(one.params), intern(one.data)))
        if wave and not wave.sends(unit.arm):
            skips[one.id] = NOT_SENT
        elif unit.skip is not None:
            skips[one.id] = unit.skip
        if request:
            bodies[request], held = one.body, held + len(one.body)
        if len(bodies) >= 5000 or held >= HELD_BYTES:
            run.ledger.store(bodies)
            bodies, held = {}, 0
    run.ledger.store(bodies)
    if wave is None:
        job.requests.clear()
    digest = stage_digest(digests)
    if stage is study.stages[0] and digest != run.lock["digests"]["requests"]:
        raise CheckFailed(
            f'The stage "{stage.name}" now gives other requests than those frozen. Its plan must not vary.'
        )
    placed.sort()
    single = stage.read is not None and len(placed) * max(waves.values(), default=1) <= SINGLE_CALL_SLICES
    in_slices = _in_slices(study, placed, *run.planned_so_far(stage.name), single=single)
    run.plan(stage.name, in_slices, skips, digest, wave.number if wave else None)


def _in_slices(
    study: Study, placed: list[_Placed], position: int, blocks: int, slices: int, *, single: bool
) -> Iterator[dict[str, Any]]:
    """Cut each stratum's blocks into slices. A Prefect task run costs some 50 ms, so their number is bounded."""
    # Small stages get small slices, which read better in the UI. Large ones get about ten, until that would hold
    # over 2,000 requests in memory, or too many bytes.
    alone = max(math.sqrt(len(placed)) * 6, min(len(placed) / 10, 2000))
    alone = min(alone, HELD_BYTES * len(placed) / max(sum(one.prompt_bound for one in placed), 1))
    size = max(math.ceil(alone / study.spec.dispatch.workers), len(placed) // 200)
    filling: dict[str, list[int]] = {}
    for block, (_, members) in enumerate(groupby(placed, key=lambda unit: unit.block_rank), blocks):
        for at, one in enumerate(members):
            if single or one.stratum not in filling or (at == 0 and filling[one.stratum][1] >= size):
                filling[one.stratum] = [slices := slices + 1, 0]
            filling[one.stratum][1] += 1
            order = {"position": position, "block": block, "slice": filling[one.stratum][0]}
            yield (dict(zip(one._fields[2:], one[2:], strict=True)) | order | {"cluster": study.cluster_of(one.item)})
            position += 1
