"""Finds a study's folder and reads its TOML, without the models that check it."""

import math
import re
import tomllib
from collections.abc import Iterator
from datetime import date, time
from pathlib import Path
from typing import Any

from equipoise.errors import InputError
from equipoise.io.differences import pairs, place
from equipoise.io.files import check_nesting
from equipoise.io.materials import Materials

STUDY_FILE = "study.toml"


def not_json(raw: Any) -> Iterator[str]:
    """Yield a fault for each value that TOML has and JSON lacks."""
    for path, value, _ in pairs(raw, raw):
        if isinstance(value, date | time) or (isinstance(value, float) and not math.isfinite(value)):
            yield f"{place(path)}: this is a date, nan or inf. Put it in quotes, or use a number."


def study_folder(path: str | Path) -> Path:
    """Return the folder of the study at a path, and raise InputError if it has no study file."""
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
        raise InputError(f"{STUDY_FILE}: this is not valid TOML: {error}. Fix it there.") from None
    except RecursionError:
        raise InputError(f"{STUDY_FILE}: nested too deeply. Flatten it.") from None
    except ValueError:
        raise InputError(f"{STUDY_FILE}: a number has too many digits. Put it in quotes.") from None
    if faults := [f"{STUDY_FILE}: {fault}" for fault in not_json(raw)]:
        raise InputError(*faults)
    return {"name": re.sub(r"[^\w.-]+", "-", materials.folder.name).strip(".-")[:100] or "study", **raw}
