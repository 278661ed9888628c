"""Compares the settings that units made elsewhere were really made under with their arms' definitions."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from equipoise.design.study import abridge
from equipoise.errors import InputError, suggest
from equipoise.io.files import canonical, check_nesting, decode, parse_json, read_bytes
from equipoise.io.tables import Fields, Table
from equipoise.tasks.render.units import mismatch

Definitions = Mapping[str, Mapping[str, Any]]


def read_definitions(text: str, name: str) -> Definitions:
    """Return each arm's settings, from TOML or JSON: under `arms`, or else at the top."""
    try:
        whole = parse_json(text, name) if text.lstrip().startswith("{") else tomllib.loads(text)
        check_nesting(whole, name)
        canonical(whole)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name}: this is not valid TOML or JSON ({error}). Fix it there.") from None
    except (TypeError, ValueError):
        raise InputError(f"{name}: a value is a date, nan or inf. Put it in quotes, or use a number.") from None
    arms = whole.get("arms", whole)
    if not (isinstance(arms, dict) and arms):
        raise InputError(f"{name}: it defines no arm. Add a table such as [arms.gated], with that arm's settings.")
    # Any record would agree with an empty definition.
    if empty := [arm for arm, settings in arms.items() if not (isinstance(settings, dict) and settings)]:
        raise InputError(*(f'{name}: the arm "{arm}" has no settings. Give it a table of them.' for arm in empty))
    return arms


def read_folder(folder: Path) -> tuple[Table, list[str]]:
    """Return the JSON files of a folder and those within it as a table with a row for each, and their names."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() == ".json" and path.is_file())
    names = [path.relative_to(folder).as_posix() for path in paths]
    names = [name for name in names if not re.search(r"(^|/)(\.|__MACOSX/)", name)]
    if not names:
        raise InputError(f"{folder}: there is no .json file here. Give a folder with one for each unit, or a table.")
    rows, faults = [], []
    for path in (folder / name for name in names):
        try:
            record = parse_json(decode(read_bytes(path), str(path)), str(path))
            if not isinstance(record, dict):
                raise InputError(f'{path}: a unit\'s record must be one object, such as {{"arm": "gated"}}.')
            rows.append(Fields(record))
        except InputError as error:
            faults += error.problems
    if faults:
        raise InputError(*abridge(faults))
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return Table(str(folder), columns, rows, list(range(1, len(rows) + 1))), names


def audit_records(
    table: Table, arms: Definitions, *, arm: str, applied: str | None, id: str | None, files: Sequence[str] = ()
) -> dict[str, Any]:
    """Compare each row's recorded settings with its arm's definition, and return the counts and mismatches.

    A record that is missing, or whose arm has no definition, is a mismatch too. `files` names each row's file.
    """
    table.require(*(column for column in (arm, applied, id) if column is not None))
    id = id or next(filter(table.has, ("unit", "id")), None)
    applied = applied or ("applied" if table.has("applied") else None)
    counts = Counter(dict.fromkeys(arms, 0))
    mismatches = []
    for row, line in zip(table.rows, table.lines, strict=True):
        label = "" if row.get(arm) is None else str(row[arm])
        counts[label] += 1
        if label in arms:
            reason = mismatch(arms[label], recorded_settings(arms[label], row.get(applied) if applied else row))
        else:
            reason = f'the arm "{label}" has no definition. {suggest(label, arms)}'
        if reason:
            unit = None if id is None or row.get(id) is None else str(row[id])
            mismatches.append({"row": line, "unit": unit, "arm": label, "reason": reason})
            mismatches[-1] |= {"file": files[line - 1]} if files else {}
    wrong = Counter(mismatch["arm"] for mismatch in mismatches)
    return {
        "passed": not mismatches,
        "units": len(table.rows),
        "mismatched": len(mismatches),
        "arms": [
            {"arm": name, "units": count, "mismatched": wrong[name], "passed": not wrong[name] if count else None}
            | {"settings": arms.get(name)}
            for name, count in counts.items()
        ],
        "mismatches": mismatches,
    }


def recorded_settings(expected: Mapping[str, Any], source: Any) -> dict[str, Any] | None:
    """Return what a record says of the expected settings: in columns such as "gate.enabled", or in an object."""
    source = _parsed(source) if isinstance(source, str) else source
    return (_picked(expected, Fields(source), "") or None) if isinstance(source, dict) else None


def _picked(expected: Mapping[str, Any], fields: Fields, prefix: str) -> dict[str, Any]:
    """Return a row's values for the settings that an arm defines."""
    picked: dict[str, Any] = {}
    for name, wanted in expected.items():
        value = fields.get(prefix + name, ...)
        if value is ... and isinstance(wanted, Mapping):
            value = _picked(wanted, fields, f"{prefix}{name}.") or ...
        elif isinstance(value, str) and not isinstance(wanted, str):
            value = _parsed(value) if value else ...  # A cell is text, and an empty one records nothing.
        if value is not ...:
            picked[name] = value
    return picked


def _parsed(cell: str) -> Any:
    """Return a cell as the JSON value that it spells, or else as text."""
    try:
        return json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    except (ValueError, RecursionError):
        return cell
