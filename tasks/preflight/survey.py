"""One pass over the first stage's requests, which renders, audits and prices each of them once."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from equipoise.design.adapter import Check
from equipoise.design.study import Study
from equipoise.errors import InputError, counted
from equipoise.io.study_file import STUDY_FILE
from equipoise.tasks.preflight.blocks import BlockAudit
from equipoise.tasks.preflight.ignored import IgnoredTreatments
from equipoise.tasks.preflight.pricing import Quote
from equipoise.tasks.preflight.ranges import WorstCase
from equipoise.tasks.preflight.rehearsal import synthetic_row
from equipoise.tasks.preflight.slips import slip_checks
from equipoise.tasks.render.spool import Spool
from equipoise.tasks.render.units import Rendered, render_stage, stage_digest
from equipoise.units.rows import Row

Shapes = dict[tuple[Any, ...], tuple[Mapping[str, Any], bool, int]]
"""For each kind of request, by its seat first: its parameters, whether it requires a tool, and how many it offers."""


class Survey(NamedTuple):
    """What preflight keeps of the first stage's requests."""

    digest: str
    rows: list[Row]
    """A synthetic outcome for each unit."""
    audit: BlockAudit
    checks: list[Check]
    worst_unit: WorstCase
    shapes: Shapes
    schemas: Mapping[tuple[str, str], Mapping[str, Any]]
    """The JSON schema that each seat and arm asks for."""


def survey_requests(study: Study, quote: Quote, reused: Collection[str], spool: Spool | None) -> Survey:
    """Render and check the first stage. Add each unit to the spool, and to the quote unless it is `reused`."""
    first = study.stages[0]
    audit, twins, ignored = BlockAudit(study, first), _Twins(), IgnoredTreatments(study)
    random, digests, rows = study.random("rehearsal", first.name), [], []
    limits: set[tuple[int | None, int | None]] = set()
    shapes: Shapes = {}
    schemas: dict[tuple[str, str], Mapping[str, Any]] = {}
    for position, request in enumerate(render_stage(study, first, {})):
        unit, prompt, planned = request.unit, request.unit.prompt, request.planned()
        digests.append(planned.digest)
        rows.append(synthetic_row(study, first, request, position, random))
        if spool:
            spool.add(planned)
        if request.body and prompt:
            if not study.spec.agent:
                twins.add(request)
            ignored.add(request)
            if not first.episodes:  # Otherwise its needs price all of its calls.
                is_sent = request.id not in reused
                reserved = quote.add(first.name, unit.seat, planned.prompt_bound, [request.params], is_sent)
                limits.add((reserved, planned.output_cap))
            tools = bool(prompt.require_tool), len(prompt.tools)
            shapes.setdefault((unit.seat, unit.arm, *unit.params, *tools), (request.params, *tools))
            if prompt.schema:
                schemas.setdefault((unit.seat, unit.arm), prompt.schema)
        if not first.whole:
            audit.add(request)
    for request in render_stage(study, replace(first, plan=first.whole), {}) if first.whole else ():
        audit.add(request)
        if study.spec.agent:  # Its items may differ in the simulated user's brief alone.
            twins.add(request)
    audit.finish()
    if not rows:
        raise InputError(f'{STUDY_FILE}: the stage "{first.name}" plans no unit. Check the items, arms and seats.')
    items_alike = len(twins.items) == len(study.items) - 1 > 0
    checks = [
        *audit.checks(),
        *twins.checks(),
        *ignored.checks(),
        *slip_checks(study, digests, items_alike=items_alike),
    ]
    worst_unit = reduce(WorstCase.covering, (WorstCase(*limit, calls=1) for limit in limits), WorstCase())
    return Survey(stage_digest(digests), rows, audit, checks, worst_unit, shapes, schemas)


class _Twins:
    """Finds items whose requests are the same: a slip in a template or in the items, and no independent evidence."""

    def __init__(self) -> None:
        self._first: dict[int, str] = {}
        self.items: dict[str, str] = {}
        """For each item that repeats a request, the item that made it first."""

    def add(self, request: Rendered) -> None:
        other = self._first.setdefault(hash(request.body), request.unit.item)
        if other != request.unit.item:
            self.items[request.unit.item] = other

    def checks(self) -> Iterator[Check]:
        """Yield a warning if some items make the same request."""
        for item, other in list(self.items.items())[:1]:
            repeat = counted(len(self.items), "repeats", "repeat")
            text = f'{repeat} the request of another, as "{item}" does that of "{other}".'
            yield Check("items differ", False, f"{text} Check the template and the items.", warning=True)
