"""Builds each unit's request."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from equipoise.adapter import Stage
from equipoise.differences import ABSENT, pairs, place
from equipoise.errors import EquipoiseError, InputError, describe
from equipoise.files import canonical, sha256
from equipoise.study import Study, check_units, unknown
from equipoise.tasks.render.lora import select_lora
from equipoise.tasks.wire.prices import prompt_bound
from equipoise.tasks.wire.requests import CAP_NAMES, build_body, settings
from equipoise.units import Rows, Unit, unit_id


class Rendered(NamedTuple):
    id: str
    unit: Unit
    stratum: str
    params: Mapping[str, Any]
    body: bytes
    """Empty for a unit that is skipped, or done in code."""
    data: str

    @property
    def block(self) -> tuple[str, str, str, int]:
        return self.unit.item, self.unit.variant, self.stratum, self.unit.draw

    @property
    def prompt_bound(self) -> int:
        return prompt_bound(self.body, tools=bool(self.unit.prompt and self.unit.prompt.tools))

    @property
    def digest(self) -> bytes:
        """Covers the unit's place, its seat, its request and its data."""
        return hashlib.sha256(f"{self.id} {self.unit.seat} {sha256(self.body)} {self.data}".encode()).digest()


def stage_digest(digests: Iterable[bytes]) -> str:
    return sha256(b"".join(sorted(digests)))


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters laid over one another. An output cap replaces one under any of its names."""
    params: dict[str, Any] = {}
    for layer in layers:
        if any(name in layer for name in CAP_NAMES):
            params = {name: value for name, value in params.items() if name not in CAP_NAMES}
        params.update(layer)
    return params


def treatment(study: Study, stage: Stage, arm: str, seat: str) -> dict[str, Any]:
    """The parameters that an arm's definition asks of a seat."""
    defined = study.arms.get(arm) if stage.treated else None
    lora = select_lora(seat, study.spec.seats[seat], defined.lora if defined else None)
    return {**(defined.params if defined else {}), **lora}


def render_stage(study: Study, stage: Stage, rows: Rows) -> Iterator[Rendered]:
    seen: set[str] = set()
    standing: dict[tuple[str, str], dict[str, Any]] = {}
    try:
        for unit in stage.plan(rows):
            stratum = unit.seat if unit.stratum is None else unit.stratum
            if {type(unit.item), type(unit.arm), type(unit.variant), type(stratum)} != {str} or type(
                unit.draw
            ) is not int:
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
                    standing[cell] = layered(seat.params, treatment(study, stage, *cell))
                params = layered(standing[cell], unit.params) if unit.params else standing[cell]
                body = build_body(seat, unit.prompt, params)
            yield Rendered(id, unit, stratum, params, body, canonical(dict(unit.data)))
    except EquipoiseError:
        raise
    except Exception as error:
        raise InputError(f'Planning the stage "{stage.name}" raised {describe(error)}. Mend the adapter.') from error


def treatment_fault(study: Study, stage: Stage, unit: Unit, body: bytes) -> str | None:
    """Proof of treatment: the arm's settings are read back from the bytes that went out."""
    asked = treatment(study, stage, unit.arm, unit.seat)
    return mismatch(settings(study.spec.seats[unit.seat], asked), json.loads(body)) if asked else None


def mismatch(expected: Mapping[str, Any], applied: Mapping[str, Any] | None) -> str | None:
    """How the settings that a unit was made under differ from its arm's. No record at all fails too."""
    if applied is None:
        return "there is no record of the settings that were applied"
    for path, wanted, found in pairs(expected, applied):
        if found is ABSENT:
            return f"{place(path)} is not in the record of what was applied"
        if wanted is not ABSENT and wanted != found:
            return f"{place(path)} was {json.dumps(found)}, and the arm says {json.dumps(wanted)}"
    return None
