"""Preflight: render, check and price a study, with no network."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from equipoise.adapter import Check
from equipoise.errors import EquipoiseError, InputError, counted, describe
from equipoise.files import canonical
from equipoise.records import Verdict
from equipoise.study import STUDY_FILE, Study, check_units
from equipoise.tasks.preflight.blocks import BlockAudit
from equipoise.tasks.preflight.looks import plan_looks
from equipoise.tasks.preflight.pricing import Quote
from equipoise.tasks.preflight.rehearsal import rehearse, synthetic_row
from equipoise.tasks.preflight.reuse import plan_reuse
from equipoise.tasks.preflight.slips import slip_checks
from equipoise.tasks.preflight.trial import scorer_faults
from equipoise.tasks.render.units import Rendered, layered, render_stage, stage_digest, treatment
from equipoise.tasks.treatment.application import start_application
from equipoise.tasks.wire.environment import environment_faults, network_faults
from equipoise.tasks.wire.quirks import quirks, schema_checks
from equipoise.tasks.wire.requests import output_cap

if TYPE_CHECKING:
    from equipoise.tasks.reuse import Earlier

KEPT_BYTES = 64_000_000


class Preflight(NamedTuple):
    verdict: Verdict
    requests: list[Rendered]
    """The first stage's, kept so that they are not rendered twice. Empty if they are too large to hold."""


def preflight_study(
    study: Study, *, pilot: bool = False, more: Sequence[Check] = (), earlier: "Earlier | None" = None
) -> Preflight:
    """Bad input is raised; a check that says no makes `go` false. What `earlier` can supply is not priced."""
    first, *later = study.stages
    needs = [(stage, need) for stage in later for need in stage.needs]
    check_units(sum(need.units for _, need in needs))
    reused, reuse, of_reuse = plan_reuse(study, earlier)
    audit, quote, random = BlockAudit(study, first), Quote(study), study.random("rehearsal", first.name)
    shapes: dict[tuple[Any, ...], tuple[Mapping[str, Any], bool, int]] = {}
    schemas: dict[tuple[str, str], Mapping[str, Any]] = {}
    digests, rows = [], []
    twins, size = _Twins(), 0
    kept: list[Rendered] = []
    for position, one in enumerate(render_stage(study, first, {})):
        digests.append(one.digest)
        if (size := size + len(one.body) + 1000) <= KEPT_BYTES:
            kept.append(one)
        else:
            kept.clear()
        rows.append(synthetic_row(study, first, one, position, random))
        if one.body and (prompt := one.unit.prompt):
            twins.add(one)
            quote.add(first.name, one.unit.seat, one.prompt_bound, one.params, units=one.id not in reused)
            shape = (
                one.unit.seat,
                one.unit.arm,
                *one.unit.params,
                bool(prompt.require_tool),
                len(prompt.tools),
            )
            shapes.setdefault(shape, (one.params, bool(prompt.require_tool), len(prompt.tools)))
            if prompt.schema:
                schemas.setdefault((one.unit.seat, one.unit.arm), prompt.schema)
        if not first.whole:
            audit.add(one)
    for one in render_stage(study, replace(first, plan=first.whole), {}) if first.whole else ():
        audit.add(one)
    audit.finish()
    if not rows:
        raise InputError(f'{STUDY_FILE}: the stage "{first.name}" plans no unit. Check the items, arms and seats.')
    for stage, need in needs:
        by_arm = [
            layered(study.spec.seats[need.seat].params, treatment(study, stage, arm, need.seat), need.params)
            for arm in study.arms
        ]
        shapes |= {(need.seat, canonical(params)): (params, False, 0) for params in by_arm}
        quote.add(
            stage.name,
            need.seat,
            need.prompt_tokens,
            max(by_arm, key=lambda params: output_cap(params) or 2**31),
            need.units,
        )

    checks = [
        *of_reuse,
        *quote.checks(),
        *audit.checks(),
        *twins.checks(),
        *slip_checks(study, digests, items_alike=len(twins.items) == len(study.items) - 1 > 0),
        *(Check("scorer", False, fault) for fault in scorer_faults(study)),
        *_adapter_checks(study),
    ]
    for (name, *_), (params, requires_tool, tools) in shapes.items():
        checks += quirks(name, study.spec.seats[name], params, requires_tool=requires_tool, tools=tools)
    for (name, _), schema in schemas.items():
        checks += schema_checks(name, study.spec.seats[name], schema)
    checks += [*_key_checks(study), *_application_checks(study), *rehearse(study, rows, pilot=pilot)]
    looks, of_looks = plan_looks(study, rows, quote.worst_case_usd)
    checks = list(dict.fromkeys([*checks, *of_looks, *more]))
    failed = [check for check in checks if check.passed is False]
    worst, by_stratum = quote.worst_case_usd, Counter(row.stratum for row in rows)
    stages = [{"stage": first.name, "units": len(rows)}]
    stages += [
        {"stage": stage.name, "units": sum(need.units for need in stage.needs)} for stage in later if stage.needs
    ]
    verdict: Verdict = {
        "study": study.spec.name,
        "go": all(check.warning for check in failed),
        "units": len(rows) + sum(need.units for _, need in needs),
        "blocks": audit.blocks.total(),
        "worst_case_usd": worst,
        "worst_case_with_retries_usd": None if worst is None else 2 * worst,
        "ceiling_usd": study.spec.dispatch.ceiling_usd,
        "network_calls": study.materials.downloads,
        "problems": [f"{check.name}: {check.detail}" for check in failed if not check.warning],
        "warnings": [f"{check.name}: {check.detail}" for check in failed if check.warning],
        "checks": [asdict(check) for check in checks],
        "stages": [
            one | {"worst_case_usd": None if worst is None else quote.by_stage.get(str(one["stage"]), 0) / 1e12}
            for one in stages
        ],
        "seats": [
            one | {"blocks": audit.blocks.get(one["seat"]) if one["seat"] in by_stratum else None}
            for one in quote.seats()
        ],
        "treatment_bytes": {
            name: {"least": min(sizes), "most": max(sizes), "total": sum(sizes)}
            for name, sizes in audit.span_bytes.items()
        },
        "diffs": audit.diffs,
        "captures": audit.captures(),
        "requests_digest": stage_digest(digests),
    }
    if looks:
        verdict["stopping"] = looks
    if reuse:
        verdict["reuse"] = reuse
    return Preflight(verdict, kept)


class _Twins:
    """Finds items whose requests are the same: a slip in a template or in the items, and no independent evidence."""

    def __init__(self) -> None:
        self._first: dict[int, str] = {}
        self.items: dict[str, str] = {}
        """For each item that repeats a request, the item that made it first."""

    def add(self, one: Rendered) -> None:
        if (other := self._first.setdefault(hash(one.body), one.unit.item)) != one.unit.item:
            self.items[one.unit.item] = other

    def checks(self) -> Iterator[Check]:
        for item, other in list(self.items.items())[:1]:
            repeat = counted(len(self.items), "repeats", "repeat")
            text = f'{repeat} the request of another, as "{item}" does that of "{other}".'
            yield Check("items differ", False, f"{text} Check the template and the items.", warning=True)


def _adapter_checks(study: Study) -> list[Check]:
    try:
        return list(study.adapter.checks(study))
    except EquipoiseError:
        raise
    except Exception as error:
        return [Check("the adapter's checks", False, f"they raised {describe(error)}")]


def _application_checks(study: Study) -> Iterator[Check]:
    for name, seat in study.spec.seats.items():
        if seat.function:
            child = start_application(study, name, {})
            try:
                child(None)
                yield Check("application", True, f"seats.{name}: {seat.function} loads")
            except InputError as error:
                yield Check("application", False, f"seats.{name}: {error}")
            finally:
                child.end()


def _key_checks(study: Study) -> Iterator[Check]:
    for name, seat in study.spec.seats.items():
        if seat.api_key_env and not seat.api_key_secret and not os.environ.get(seat.api_key_env, "").strip():
            yield Check("keys", False, f"seats.{name}: {seat.api_key_env} is not set. A run needs it.", warning=True)
        for fault in (*environment_faults(seat), *network_faults(seat)):
            yield Check("environment", False, f"seats.{name}: {fault}", warning=True)
