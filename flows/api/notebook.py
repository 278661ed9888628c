"""A study from Python values, and a run's tables as frames."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import polars as pl
import tomli_w

from equipoise.design.loading import load_study
from equipoise.errors import InputError
from equipoise.io.dataframes import Frame, is_frame, plain, records_of
from equipoise.io.files import parse_json, read_bytes, sha256, write_whole
from equipoise.io.study_file import STUDY_FILE

ITEMS_FILE = "items.jsonl"
DIGESTS_FILE = ".make_study.json"
"""Holds the digest of each file as `make_study` left it, so that an edit can be noticed."""


def make_study(
    folder: str | Path,
    items: Frame | Sequence[Mapping[str, Any]] | Mapping[str, Any] | None = None,
    *,
    id: str | None = None,
    cluster: str | None = None,
    **keys: Any,
) -> Path:
    """Write a study's folder, check it, and give its path. Each keyword is a key or a table of study.toml.

    `items` is a polars or pandas frame, or a list of dicts, whose columns `id` and `cluster` may name. For items that
    are in a file already, give the [items] table, as in {"path": "items.csv"}.

    Called again, it replaces only files that it wrote and that nobody has edited. A faulty study changes no file.
    """
    target, files = Path(folder).expanduser(), {}
    if items is not None:
        if not (isinstance(items, Mapping) and items.keys() & {"path", "dataset"}):
            files[ITEMS_FILE], items = _items_text(items), {"path": ITEMS_FILE}
        keys["items"] = {"id": id, "cluster": cluster, **items}
    settings = _as_toml(plain(keys), "")
    # TOML's strings of several lines cannot keep a carriage return.
    files[STUDY_FILE] = tomli_w.dumps(settings, multiline_strings="\\r" not in json.dumps(settings))
    try:
        _write_checked(target, {name: text.encode("utf-8", "backslashreplace") for name, text in files.items()})
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}. Choose another folder.") from None
    return target


def _items_text(items: Any) -> str:
    """Return the items as JSON lines, which keep "007" as text and a list as a list."""
    if is_frame(items):
        records = records_of(items, "items")
    elif isinstance(items, list | tuple) and all(isinstance(item, Mapping) for item in items):
        records = plain(items)
    else:
        raise InputError('items: give a polars or pandas DataFrame, a list of dicts, or {"path": "items.csv"}.')
    lines = []
    for number, record in enumerate(records, 1):
        try:
            lines.append(json.dumps(record, ensure_ascii=False, allow_nan=False) + "\n")
        except (TypeError, ValueError):
            column = next(column for column, value in record.items() if not _is_json(value))
            raise InputError(
                f'items, row {number}: "{column}" holds {repr(record[column])[:40]}, which a file of items cannot. '
                "Make it text, or drop the column."
            ) from None
    return "".join(lines)


def _is_json(value: Any) -> bool:
    with suppress(TypeError, ValueError):
        return bool(json.dumps(value, allow_nan=False))
    return False


def _as_toml(value: Any, place: str) -> Any:
    """Return a value as TOML can hold it. TOML has no None, so such a key is left out, and takes its default."""
    if isinstance(value, dict):
        return {
            key: _as_toml(member, f"{place}.{key}".lstrip(".")) for key, member in value.items() if member is not None
        }
    if isinstance(value, list):
        return [_as_toml(member, f"{place}[{at}]") for at, member in enumerate(value)]
    if isinstance(value, str | int | float):
        return value
    cure = "Give text, a number, a list or a dict."
    if callable(value):
        cure = 'Code is frozen with the study, so put it in a file in the folder, and name it as "my_file.py:name".'
    raise InputError(f"{place}: a study file cannot hold a {type(value).__name__}. {cure}")


def _write_checked(folder: Path, files: Mapping[str, bytes]) -> None:
    record = folder / DIGESTS_FILE
    digests = parse_json(record.read_text("utf-8"), str(record)) if record.exists() else {}
    before = {name: read_bytes(folder / name) for name in files if (folder / name).exists()}
    changed = [name for name in files if before.get(name) != files[name]]
    if edited := [name for name in changed if name in before and sha256(before[name]) != digests.get(name)]:
        cure = "Move it away, or choose another folder."
        raise InputError(
            *(f"{folder / name}: this file was written or edited by other means. {cure}" for name in edited)
        )
    try:
        for name in changed:
            write_whole(folder / name, files[name])
        load_study(folder)
    except BaseException:
        for name in changed:
            if name in before:
                write_whole(folder / name, before[name])
            else:
                (folder / name).unlink(missing_ok=True)
        raise
    write_whole(record, json.dumps(digests | {name: sha256(content) for name, content in files.items()}))


def export_frame(
    folder: str | Path,
    *,
    table: Literal["units", "attempts", "contrasts"] = "units",
    run: int | str | None = None,
    unblind: bool = False,
) -> pl.DataFrame:
    """Return the table that `export` writes as a polars frame.

    An unfinished run's scores are withheld unless `unblind`.
    """
    from equipoise.flows.api.review import look_early
    from equipoise.flows.runs import stored_run
    from equipoise.tasks.report.export import COLUMNS, frame_of_records, table_records

    if table not in COLUMNS:
        raise InputError('The table must be "units", "attempts" or "contrasts".')
    with stored_run(folder, run) as (stored, _):
        records = table_records(stored, table, blind=not look_early(stored, "export", unblind and table != "contrasts"))
        return frame_of_records(records, COLUMNS[table])
