"""Builds each unit's request."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from equipoise.design.adapter import Stage
from equipoise.design.study import Study, check_units
from equipoise.errors import EquipoiseError, InputError, describe, unknown
from equipoise.io.differences import ABSENT, pairs, place
from equipoise.io.files import canonical, sha256
from equipoise.scoring.options import as_shown
from equipoise.spec.contract import SPANS_OF_UNIT
from equipoise.tasks.render.contracts import ContractChecker
from equipoise.tasks.render.lora import select_lora
from equipoise.tasks.wire.prices import prompt_bound
from equipoise.tasks.wire.requests import CAP_NAMES, build_body, merge, output_cap, settings
from equipoise.units.rows import Rows, Unit, unit_id


class Rendered(NamedTuple):
    """A unit with the request that is sent for it."""

    id: str
    unit: Unit
    stratum: str
    params: Mapping[str, Any]
    body: bytes
    """The request's bytes, which are empty for a unit that is skipped or done in code."""
    data: str

    @property
    def block(self) -> tuple[str, str, str, int]:
        """The key that this unit shares with the units that differ from it in arm alone."""
        return self.unit.item, self.unit.variant, self.stratum, self.unit.draw

    @property
    def prompt_bound(self) -> int:
        """An upper bound on the request's prompt tokens."""
        return prompt_bound(self.body, tools=bool(self.unit.prompt and self.unit.prompt.tools))

    def planned(self) -> "PlannedUnit":
        """Return what the ledger stores of the unit."""
        unit, request = self.unit, sha256(self.body)
        digest = hashlib.sha256(f"{self.id} {unit.seat} {request} {self.data}".encode()).digest()
        place = self.id, unit.item, unit.arm, unit.variant, unit.seat, self.stratum, unit.draw
        size = self.prompt_bound, output_cap(self.params)
        return PlannedUnit(*place, request if self.body else None, *size, self.data, self.body, unit.skip, digest)


class PlannedUnit(NamedTuple):
    """A unit as the ledger stores it: its place in the design, and its request without the prompt that built it."""

    unit: str
    item: str
    arm: str
    variant: str
    seat: str
    stratum: str
    draw: int
    request: str | None
    """The digest of `body`, or None if the unit sends nothing."""
    prompt_bound: int
    output_cap: int | None
    data: str
    body: bytes
    skip: str | None
    digest: bytes
    """A digest of the unit's place, its seat, its request and its data."""


def stage_digest(digests: Iterable[bytes]) -> str:
    """Return one digest for a stage's units, whatever their order."""
    return sha256(b"".join(sorted(digests)))


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters with each layer laid over the last. An output cap replaces one under any of its names."""
    params: dict[str, Any] = {}
    for layer in layers:
        if any(name in layer for name in CAP_NAMES):
            params = {name: value for name, value in params.items() if name not in CAP_NAMES}
        params.update(layer)
    return params


def treatment(study: Study, stage: Stage, arm: str, seat: str) -> dict[str, Any]:
    """Return the parameters that an arm's definition asks of a seat."""
    defined = study.arms.get(arm) if stage.treated else None
    lora = select_lora(seat, study.spec.seats[seat], defined.lora if defined else None)
    return {**(defined.params if defined else {}), **lora}


def standing_params(study: Study, stage: Stage, arm: str, seat: str) -> dict[str, Any]:
    """Return the parameters of an arm's calls to a seat, before a unit adds its own.

    Where arms differ in a parameter, all of them tell the endpoint not to ignore any, if it can be told.
    """
    seats = study.spec.seats
    params = layered(seats[seat].params, treatment(study, stage, arm, seat))
    if not (stage.treated and seats[seat].wire.enforcing_params):
        return params
    by_arm = [layered(seats[other.seat or seat].params, other.params) for other in study.arms.values()]
    names = {name for other in by_arm for name in other} - {"model", "provider"}
    differ = any(other.get(name) != by_arm[0].get(name) for other in by_arm for name in names)
    return merge(seats[seat].wire.enforcing_params, params) if differ else params


def is_held_to_spans(study: Study, stage: Stage, seat: str) -> bool:
    """Return whether a seat is a program whose own requests in this stage must keep the contract's spans."""
    is_checked = study.spec.seats[seat].uses and study.spec.contract.programs != "unchecked"
    return bool(is_checked) and stage.name == study.stages[0].name


def render_stage(study: Study, stage: Stage, rows: Rows) -> Iterator[Rendered]:
    """Plan a stage from the rows of the earlier stages, and yield each unit with its request."""
    return _render(study, stage, lambda: stage.plan(rows))


def render_call(study: Study, stage: Stage, unit: Unit) -> Rendered:
    """Build the request of one call within a unit's episode. The unit holds that call's prompt."""
    [rendered] = _render(study, stage, lambda: [unit])
    return rendered


def _render(study: Study, stage: Stage, plan: Callable[[], Iterable[Unit]]) -> Iterator[Rendered]:
    """Yield each unit of a plan with its request. An error in the adapter's plan becomes a message."""
    seen: set[str] = set()
    checker = None
    standing: dict[tuple[str, str], dict[str, Any]] = {}
    try:
        for unit in plan():
            stratum = unit.seat if unit.stratum is None else unit.stratum
            labels = {type(unit.item), type(unit.arm), type(unit.variant), type(stratum)}
            if labels != {str} or type(unit.draw) is not int:
                raise TypeError("a unit's item, arm, variant and seat must be text, and its draw a whole number")
            id = unit_id(stage.name, unit.item, unit.arm, unit.variant, stratum, unit.draw)
            if id in seen:
                raise ValueError(f'two units for the item "{unit.item}" have the same arm, variant, seat and draw')
            seen.add(id)
            check_units(len(seen))
            body, params = b"", {}
            if stage.read and unit.skip is None:
                if unit.seat not in study.spec.seats:
                    raise ValueError(*unknown("a unit", "seat", [unit.seat], study.spec.seats))
                if unit.prompt is None:
                    raise ValueError(f'a unit for the item "{unit.item}" has no prompt')
                seat, cell = study.spec.seats[unit.seat], (unit.arm, unit.seat)
                if cell not in standing:
                    standing[cell] = standing_params(study, stage, *cell)
                params = layered(standing[cell], unit.params) if unit.params else standing[cell]
                body = build_body(seat, unit.prompt, params)
            data = dict(unit.data)
            if body and SPANS_OF_UNIT not in data and is_held_to_spans(study, stage, unit.seat):
                checker = checker or ContractChecker(study.adapter.contract(study))
                item = study.items.get(unit.item)
                if spans := checker.patterns(as_shown(item, unit.data).fields if item else {}):
                    data[SPANS_OF_UNIT] = spans
            yield Rendered(id, unit, stratum, params, body, canonical(data))
    except EquipoiseError:
        raise
    except Exception as error:
        raise InputError(f'Planning the stage "{stage.name}" raised {describe(error)}. Fix the adapter.') from error


def treatment_fault(study: Study, stage: Stage, unit: Unit, body: bytes) -> str | None:
    """Return how the bytes that went out differ from the arm's settings, or None. This is the proof of treatment."""
    asked = treatment(study, stage, unit.arm, unit.seat)
    return mismatch(settings(study.spec.seats[unit.seat], asked), json.loads(body)) if asked else None


def mismatch(expected: Mapping[str, Any], applied: Mapping[str, Any] | None) -> str | None:
    """Return how the settings that a unit was made under differ from its arm's. Having no record is a mismatch too."""
    if applied is None:
        return "there is no record of the settings that were applied"
    for path, wanted, recorded in pairs(expected, applied):
        if recorded is ABSENT:
            return f"{place(path)} is not in the record of what was applied"
        if wanted is not ABSENT and wanted != recorded:
            return f"{place(path)} was {json.dumps(recorded)}, and the arm says {json.dumps(wanted)}"
    return None
