"""What a study registers, without the pace and money that may change between resumes."""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from equipoise.design.study import Study
from equipoise.io.files import sha256
from equipoise.scoring.scorers import SHARED_KEYS
from equipoise.spec.study_file import Spec

SEAT_PACE = {
    "requests_per_minute",
    "tokens_per_minute",
    "concurrency",
    "shared_limit",
    "api_key_env",
    "api_key_secret",
    "headers_env",
}
_NOT_DESIGN: dict[str, Any] = {
    "name": True,
    "dispatch": True,
    "critic": True,
    "seats": {"__all__": SEAT_PACE},
}


def design_of(spec: Spec, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that the study registers, with its defaults spelled out."""
    design = spec.model_dump(mode="json", exclude=_NOT_DESIGN)
    return design | {"options": options, "score": design["score"] and SHARED_KEYS | design["score"]}


def pace_of(study: Study) -> dict[str, Any]:
    """Return the settings that may change between resumes: rates, limits on money and the sources of keys."""
    seats = {name: seat.model_dump(include=SEAT_PACE, exclude_none=True) for name, seat in study.spec.seats.items()}
    return study.spec.dispatch.model_dump(mode="json") | {"seats": seats}


def code_digests(study: Study) -> dict[str, str]:
    """Return digests of the installed code that plans and scores. The user's own code is among the materials."""
    module = sys.modules.get(type(study.adapter).__module__)
    names = ["equipoise.tasks.score", "equipoise.scoring.scorers"]
    if module and module.__spec__:
        alone = module.__spec__.parent in ("", "equipoise.adapters", "equipoise.tasks")
        names.append(module.__name__ if alone else module.__spec__.parent or "")
    digests = {}
    for name in names:
        origin = Path(getattr(find_spec(name), "origin", None) or "")
        files = sorted(origin.parent.glob("*.py")) if origin.stem == "__init__" else [origin]
        digests[name] = sha256(b"".join(file.read_bytes() for file in files if file.is_file()))
    return digests
