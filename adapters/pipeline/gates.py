"""Each arm's gate: its definition, its verdicts, and its canary."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StrictBool

from equipoise.adapters.pipeline.copying import CopySettings, copy_gate
from equipoise.design.adapter import Check
from equipoise.design.study import Study
from equipoise.errors import InputError
from equipoise.io.study_file import STUDY_FILE
from equipoise.io.validation import Strict, salvage
from equipoise.tasks.score.reading import compute
from equipoise.tasks.treatment.isolation import isolate
from equipoise.units.rows import Outcome, Record, Unit

CANARIES = 3
GATE_KEYS = ("gate", "env")
"""The keys of an arm that set its gate. Any other is a value for the maker's prompt."""
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]
_VERDICT = '{"reason": text or None, "applied": {...}}, and optionally "measures": {...}'


class OwnSettings(Strict):
    """An arm's settings for a gate that is the user's own code."""

    model_config = ConfigDict(extra="allow")

    enabled: StrictBool


class CopyArm(Strict):
    """An arm's keys when the gate is the built-in check of copying."""

    gate: CopySettings


class OwnArm(Strict):
    """An arm's keys when the gate is the user's own code."""

    gate: OwnSettings
    env: dict[Variable, Annotated[str, Field(pattern=r"^[^\x00]*$")]] = Field(default={})


class Gates:
    """Each arm's gate, which runs in a process of its own if the arm sets environment variables."""

    def __init__(self, study: Study, reference: str | None) -> None:
        """Check each arm's gate settings, and load the gate, in child processes if an arm sets `env`."""
        self._arms: dict[str, dict[str, Any]] = {}
        faults: list[str] = []
        for name, arm in study.arms.items():
            if not isinstance(arm.values.get("gate"), dict):
                cure = "Add gate = { enabled = true }, or false."
                faults.append(f"{STUDY_FILE}: arms.{name}.gate: each arm needs this table. {cure}")
                continue
            own = {key: value for key, value in arm.values.items() if key in GATE_KEYS}
            parsed, arm_faults = salvage(OwnArm if reference else CopyArm, own, file=STUDY_FILE, prefix=["arms", name])
            faults += arm_faults
            self._arms[name] = parsed.model_dump() if parsed else {}
        if faults:
            raise InputError(*faults)
        environments = {name: arm.pop("env", {}) for name, arm in self._arms.items()}
        self._children = {}
        if reference and any(environments.values()):
            timeout_s = study.spec.dispatch.timeout_s
            self._children = isolate(study.materials, reference, environments, timeout_s=timeout_s)
            for name, child in self._children.items():
                self._arms[name]["env"] = child.env
        else:
            self._function = study.materials.code(reference) if reference else copy_gate

    def definition(self, arm: str) -> Mapping[str, Any]:
        """Return the settings that an arm defines, against which each check is held."""
        return self._arms[arm]

    def is_on(self, arm: str) -> bool:
        return bool(self._arms[arm]["gate"]["enabled"])

    def check(self, unit: Unit) -> Record:
        """Return the gate's verdict.

        The applied settings are the gate's own word, and are never filled in from the arm.
        """
        arm, source, product = unit.arm, unit.data["source"], unit.data["product"]
        # The gate gets a copy, so that it cannot change the definition that it is held to.
        settings, seen = deepcopy(self._arms[arm]["gate"]), {}
        if self._children:
            verdict, seen["env"] = self._children[arm](source, product, settings)
        else:
            verdict = self._function(source, product, settings)
        reason = verdict.get("reason", False) if isinstance(verdict, dict) else False
        if not isinstance(reason, str | None):
            raise TypeError(f"a gate must return {_VERDICT}")
        applied = deepcopy(verdict.get("applied"))
        return Record(
            reason or "",
            fields={**verdict.get("measures", {}), "rejected": reason is not None},
            applied=None if applied is None else {"gate": applied, **seen},
        )


def makers_differ(study: Study) -> bool:
    """Say whether the arms give the maker's prompt different values."""
    first, *others = (
        {key: arm.values[key] for key in arm.values if key not in GATE_KEYS} for arm in study.arms.values()
    )
    return any(values != first for values in others)


def canaries(study: Study, field: str) -> Iterator[Check]:
    """Yield a check of each arm's gate on an unchanged source, which it must reject if it is on.

    Without something to reject, a gate that is off looks just like one that is on.
    """
    stage = study.stage("gate")
    assert stage.settings is not None
    items = sorted(study.items, key=lambda item: study.rank("canary", item))[:CANARIES]
    for arm in study.arms:
        on, faults = stage.settings(arm)["gate"]["enabled"], []
        for item in items:
            source = str(study.items[item].fields[field])
            reading = compute(stage, Unit(item, arm, data={"source": source, "product": source}))
            if reading.outcome is not Outcome.SCORED:
                faults.append(f'the canary of the item "{item}" is a harness error: {reading.record["reason"]}')
            elif reading.record["fields"]["rejected"] != on:
                did = "on, and it passed" if on else "off, and it rejected"
                faults.append(f'the gate should be {did} the source of the item "{item}", unchanged')
        kept = f"the gate is {'on, and rejects' if on else 'off, and passes'} the source unchanged"
        yield Check(f"canary ({arm})", not faults, f"{faults[0].rstrip('.')}. Fix the gate." if faults else kept)
