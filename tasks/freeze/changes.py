"""Names what has changed in a study since a run of it was frozen."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from equipoise.design.study import Study
from equipoise.errors import InputError, counted
from equipoise.io.differences import ABSENT, around_difference, pairs, place
from equipoise.io.files import decode, sha256
from equipoise.io.materials import Materials
from equipoise.io.study_file import STUDY_FILE, read_study_file
from equipoise.io.tables import fold, read_table
from equipoise.ledger.run import Run
from equipoise.spec.study_file import Spec
from equipoise.tasks.freeze.design import design_of
from equipoise.tasks.replies.frozen import table_changes


def changes(study: Study, run: Run) -> Iterator[str]:
    """Yield each way in which the study now differs from the run's.

    Comments, key order, line ends and pace are no change.
    """
    for name, digest in run.lock["digests"]["materials"].items():
        try:
            content = study.materials.content(name, digest if "://" in name else None)
        except InputError:
            yield f"{name}: it is missing"
            continue
        if sha256(content) == digest:
            continue
        frozen = run.ledger.blob(digest)
        if name == STUDY_FILE:
            current = design_of(study.spec, study.adapter.model_dump(mode="json"))
            for change in changes_between(_frozen_design(study, run, frozen), current):
                yield f"{STUDY_FILE}: " + re.sub(r"^options\b", study.adapter.name, change)
        elif difference := _material_change(name, frozen, content):
            yield f"{name}: {difference}"
    yield from (
        f"{name}: it is new" for name in sorted(study.materials.files.keys() - run.lock["digests"]["materials"].keys())
    )
    yield from table_changes(run, study.folder)


def _frozen_design(study: Study, run: Run, frozen: bytes) -> dict[str, Any]:
    """Return the frozen design as today's code reads it, so that a key added by a later release is no change."""
    raw = read_study_file(Materials(study.folder, {STUDY_FILE: frozen}))
    try:
        options = type(study.adapter).model_validate(raw.pop(run.lock["adapter"], {})).model_dump(mode="json")
    except ValueError:
        options = run.lock["design"]["options"]
    return design_of(Spec.model_validate(raw), options)


def changes_between(old: Any, new: Any, *start: str) -> Iterator[str]:
    """Yield a line for each place at which two JSON values differ, with the old value and the new."""
    for path, *values in pairs(old, new, start):
        before, after = (None if value is ABSENT else value for value in values)
        if before is None and isinstance(after, dict):
            yield f"{place(path)}: it is new"
        elif after is None and isinstance(before, dict):
            yield f"{place(path)}: it was removed"
        elif before != after:
            was, is_now = around_difference(*(json.dumps(value, ensure_ascii=False) for value in (before, after)))
            yield f"{place(path)}: was {was}, is now {is_now}"


def _material_change(name: str, frozen: bytes, content: bytes) -> str | None:
    """Return how a file differs from its frozen copy, or None if it means the same."""
    try:
        if name.endswith(".py"):
            return "the code has changed" if _code(frozen) != _code(content) else None
        if name.lower().endswith((".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")):
            old, new = _rows(name, frozen), _rows(name, content)
            at = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), None)
            if at is not None:
                return next(changes_between(old[at], new[at], f"row {at + 1} of the data"))
            return f"it had {counted(len(old), 'row')}, and has {len(new)}" if len(old) != len(new) else None
        before, after = decode(frozen, name, frozen=True), decode(content, name, frozen=True)
        return next(changes_between(before, after, "the text has changed"), None)
    except (InputError, SyntaxError):
        return "the file has changed"


def _rows(name: str, content: bytes) -> list[dict[str, str]]:
    """Return a table's rows as text, so that two savings of it can be compared."""
    rows = read_table(content, name, frozen=True).rows
    return [{fold(key): str(value) for key, value in row.items()} for row in rows]


def _code(source: bytes) -> str:
    """Return Python source as its syntax tree, so that comments and layout do not count."""
    return ast.dump(ast.parse(source))
