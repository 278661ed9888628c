"""Loads a study's folder, and reports all of its faults at once."""

import math
from collections.abc import Mapping
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any, Union

from pydantic import create_model

from equipoise.design.adapter import Adapter
from equipoise.design.faults import name_faults, stage_faults
from equipoise.design.study import Study
from equipoise.errors import InputError, suggest
from equipoise.io.materials import Materials
from equipoise.io.study_file import STUDY_FILE, read_study_file, study_folder
from equipoise.io.validation import salvage
from equipoise.scoring.scorers import Scorer
from equipoise.spec.measures import RegisteredRange
from equipoise.spec.study_file import Spec

MAX_ARMS = 1024
BUILT_IN = {
    "prompt": "PromptAdapter",
    "text_arms": "TextArms",
    "chess": "Chess",
    "rerolls": "Rerolls",
    "lora_gate": "LoraGate",
    "pipeline": "Pipeline",
}


def load_study(folder: str | Path, frozen: Mapping[str, bytes] | None = None) -> Study:
    """Read and check a study. Files in `frozen` stand in for those on disk."""
    materials = Materials(study_folder(folder) if frozen is None else Path(folder), frozen)
    raw = read_study_file(materials)
    faults: list[str] = []
    kind = adapter = None
    try:
        kind = adapter_class(str(raw.get("adapter", "prompt")), materials)
    except InputError as error:
        faults += error.problems
        raw = {key: value for key, value in raw.items() if key in Spec.model_fields or not isinstance(value, dict)}
    # A misspelt table is not reported again as missing.
    if kind and (kind.name in raw or not get_close_matches(kind.name, raw.keys() - Spec.model_fields.keys())):
        adapter, found = salvage(kind, raw.pop(kind.name, {}), file=STUDY_FILE, prefix=[kind.name])
        faults += found
    spec, found = salvage(Spec, raw, file=STUDY_FILE, beside=[kind.name] if kind else [])
    faults += found
    if spec is None or math.prod(map(len, spec.factors.values())) > MAX_ARMS:
        raise InputError(*faults or [f"{STUDY_FILE}: factors: they cross to over {MAX_ARMS} arms. Use fewer."])
    study = Study(spec, adapter or Adapter(), materials)
    faults += [f"{STUDY_FILE}: {fault}" for fault in name_faults(study, raw)]
    # A table that was too faulty to keep would only be reported again, as missing.
    lost = any(
        key in raw and not getattr(spec, key) for key in ("items", "score", "measures", "seats", "arms", "factors")
    )
    if spec.items or not lost:
        faults += stage_faults(study, whole=adapter is not None and not (lost and faults))
    if faults:
        raise InputError(*faults)
    return study


def adapter_class(name: str, materials: Materials) -> type[Adapter]:
    """Return the adapter class that a name gives: built in, in the study's own file, or installed."""
    if name in BUILT_IN:
        kind = getattr(import_module(f"equipoise.adapters.{name}"), BUILT_IN[name])
    elif ":" in name:
        kind = materials.code(name)
    else:
        from importlib.metadata import entry_points

        installed = entry_points(group="equipoise.adapters")
        if name not in installed.names:
            known = [*BUILT_IN, *installed.names]
            raise InputError(f'{STUDY_FILE}: adapter: there is no adapter "{name}". {suggest(name, known)}')
        kind = installed[name].load()
    if not (isinstance(kind, type) and issubclass(kind, Adapter) and hasattr(kind, "name")):
        raise InputError(f'{STUDY_FILE}: adapter: "{name}" must be a subclass of equipoise.Adapter, with a `name`.')
    return kind


def study_schema(*adapters: str) -> dict[str, Any]:
    """Return a JSON Schema of the study file, with the options of these built-in or installed adapters."""
    kinds = [adapter_class(adapter, Materials(Path())) for adapter in adapters]
    scorer: Any = Union[*Scorer.kinds.values()]
    options: dict[str, Any] = {
        **{kind.name: (kind, None) for kind in kinds},
        "score": (scorer | None, None),
        "measures": (dict[str, scorer | RegisteredRange], {}),
    }
    return create_model("Study", __base__=Spec, **options).model_json_schema()
