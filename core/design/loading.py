"""Loads a study's folder, and reports all of its faults at once."""

import math
import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any, Union

from pydantic import create_model

from equipoise.design.adapter import Adapter
from equipoise.design.faults import name_faults, stage_faults
from equipoise.design.study import STUDY_FILE, Study
from equipoise.errors import InputError, suggest
from equipoise.io.files import check_nesting
from equipoise.io.materials import Materials
from equipoise.io.validation import not_json, salvage
from equipoise.scoring.scorers import Scorer
from equipoise.spec.study_file import Spec
from equipoise.units.measure import RegisteredRange

MAX_ARMS = 1024
BUILT_IN = {
    "prompt": "PromptAdapter",
    "text_arms": "TextArms",
    "chess": "Chess",
    "rerolls": "Rerolls",
    "lora_gate": "LoraGate",
    "pipeline": "Pipeline",
}


def study_folder(path: str | Path) -> Path:
    folder = Path(path).expanduser().resolve()
    folder = folder.parent if folder.name == STUDY_FILE else folder
    if not (folder / STUDY_FILE).is_file():
        raise InputError(f"{path}: there is no {STUDY_FILE} here. Start one with: equipoise init prompt {path}")
    return folder


def read_study_file(materials: Materials) -> dict[str, Any]:
    try:
        raw = tomllib.loads(materials.text(STUDY_FILE))
        check_nesting(raw, STUDY_FILE)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{STUDY_FILE}: this is not valid TOML: {error}. Mend it there.") from None
    except RecursionError:
        raise InputError(f"{STUDY_FILE}: nested too deeply. Flatten it.") from None
    except ValueError:
        raise InputError(f"{STUDY_FILE}: a number has too many digits. Put it in quotes.") from None
    if faults := [f"{STUDY_FILE}: {fault}" for fault in not_json(raw)]:
        raise InputError(*faults)
    return {"name": re.sub(r"[^\w.-]+", "-", materials.folder.name).strip(".-")[:100] or "study", **raw}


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


def study_schema(adapter: str) -> dict[str, Any]:
    """A JSON Schema of the study file, with a built-in or installed adapter's options."""
    kind = adapter_class(adapter, Materials(Path()))
    scorer: Any = Union[*Scorer.kinds.values()]
    options: dict[str, Any] = {
        kind.name: (kind, None),
        "score": (scorer | None, None),
        "measures": (dict[str, scorer | RegisteredRange], {}),
    }
    return create_model("Study", __base__=Spec, **options).model_json_schema()
