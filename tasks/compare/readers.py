"""Tells which tool wrote a source, and reads plain tables and frames. No tool need be installed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from equipoise.errors import InputError, describe, suggest
from equipoise.io.dataframes import Frame, is_frame, records_of
from equipoise.io.files import decode, parse_json, read_bytes
from equipoise.io.tables import Fields, Table, fold, read_table
from equipoise.tasks.compare import inspect_ai, lm_eval, promptfoo
from equipoise.tasks.compare.samples import (
    Columns,
    Sample,
    Source,
    flattened,
    item_id,
    targets_of,
)
from equipoise.tasks.compare.scores import list_notes, read_scores


def read_sources(given: Sequence[str | Path | Frame | Source], columns: Columns) -> list[Source]:
    """Return the sources that the files and frames hold. One that has been read already is kept."""
    paths = [Path(path).resolve() for path in given if isinstance(path, str | Path)]
    if len(set(paths)) < len(paths):
        raise InputError("The same file is given twice. Give one file for each run.")
    sources: list[Source] = []
    for number, source in enumerate(given, 1):
        if isinstance(source, Source):
            sources.append(source)
        elif is_frame(source):
            sources.append(_frame(source, f"frame {number}", columns))
        elif not isinstance(source, str | Path):
            raise InputError(
                f"compare takes paths, and DataFrames of polars or pandas. This is a {type(source).__name__}. "
                "Give each as an argument of its own, as in compare(old, new)."
            )
        else:
            try:
                path = Path(source)
                sources += lm_eval.read_folder(path, columns) if path.is_dir() else [_file(path, columns)]
            except (AttributeError, LookupError, TypeError) as error:
                raise InputError(
                    f"{source}: this is not a log as its tool writes them ({describe(error)}). Check the file."
                ) from None
    lm_eval.refuse_loose_subtasks(sources)
    return sources


def _file(path: Path, columns: Columns) -> Source:
    """Read a file of results from Inspect, promptfoo or lm-eval, or a plain table."""
    content, name = read_bytes(path), str(path)
    if path.suffix.lower() == ".eval":
        return inspect_ai.read_log(name, inspect_ai.unpacked(content, name), columns)
    whole = _object_in(content, name) if path.suffix.lower() == ".json" else {}
    if {"results", "configs"} <= whole.keys():
        raise InputError(
            f"{name}: this lm-eval file holds averages alone. "
            "Give the run's folder, or a samples_*.jsonl file that --log_samples writes."
        )
    if "eval" in whole:
        return inspect_ai.read_log(name, whole, columns)
    if isinstance(whole.get("results"), dict) and "results" in whole["results"]:
        return promptfoo.read_results(name, whole["results"]["results"], columns)
    keys = [columns.item, columns.arm, columns.cluster or columns.item]
    table = read_table(content, name, expect=[columns.item], as_typed=keys)
    if promptfoo.is_result(table.rows[0]):
        return promptfoo.read_results(name, table.rows, columns)
    return lm_eval.read_samples(path, table, columns) if lm_eval.is_samples(table) else _table(table, columns)


def _object_in(content: bytes, name: str) -> Mapping[str, Any]:
    """Return a file's JSON object, or an empty one if the file is not one object."""
    try:
        whole = parse_json(decode(content, name), name)
    except InputError:
        return {}  # It may hold a record on each line. The reader of tables says what is wrong, if not.
    return whole if isinstance(whole, dict) else {}


def _frame(frame: object, name: str, columns: Columns) -> Source:
    """Read results from a data frame."""
    rows = list(map(Fields, records_of(frame, name)))
    if not rows:
        raise InputError(f"{name}: it has no rows. Give a row for each item in each arm.")
    ids = next((column for column in rows[0] if fold(column) == fold(columns.item)), None)
    for row in rows:
        if ids and row[ids] is not None:
            row[ids] = item_id(row[ids])
    return _table(Table(name, list(rows[0]), rows, list(range(1, len(rows) + 1))), columns)


def _with_nested(table: Table, metric: str) -> Table:
    """Return the table with a column for each nested field. The metric may lie in a cell of JSON, as in an export."""
    rows, holder = table.rows, metric.partition(".")[0]
    if not table.has(metric) and table.has(holder):
        rows = [
            Fields({**row, holder: _object_in(cell.encode(errors="replace"), table.name)})
            if isinstance(cell := row.get(holder), str)
            else row
            for row in rows
        ]
    if not any(isinstance(cell, dict) for row in rows for cell in row.values()):
        return table
    rows = [Fields(dict(flattened(row)) | row) for row in rows]
    return Table(table.name, list(dict.fromkeys(name for row in rows for name in row)), rows, table.lines)


def _table(table: Table, columns: Columns) -> Source:
    """Return a table of scores as a source, with one sample for each row."""
    metric = columns.score or "score"
    table = _with_nested(table, metric)
    flags = {"--item": columns.item, "--score": metric, "--cluster": columns.cluster}
    flags |= {"--arm": columns.arm} if columns.arm != Columns.arm else {}
    if missing := {flag: column for flag, column in flags.items() if column and not table.has(column)}:
        raise InputError(
            *(
                f'{table.name}: there is no column "{column}". Name one with {flag}. {suggest(column, table.columns)}'
                for flag, column in missing.items()
            )
        )
    keys = [columns.item, columns.arm if table.has(columns.arm) else None, columns.cluster]
    values = [row.get(metric) for row in table.rows]
    scores = read_scores(table.name, metric, zip((f"row {line}" for line in table.lines), values, strict=True))
    question_column = "question" if table.has("question") else None
    reply_column = next(filter(table.has, ("text", "reply", "output", "response", "answer")), None)
    target_column = next(filter(table.has, ("target", "expected", "reference")), None)
    samples = []
    for row, line, score in zip(table.rows, table.lines, scores, strict=True):
        if blank := [key for key in keys if key and row.get(key) in (None, "")]:
            raise InputError(f'{table.name}, row {line}: "{blank[0]}" is empty. Fill it in, or take the row out.')
        item, arm, cluster = (key and str(row[key]).strip() for key in keys)
        text = str(row.get(reply_column) or "") if reply_column else ""
        targets = targets_of(row.get(target_column)) if target_column else ()
        samples.append(
            Sample(
                item or "",
                score,
                arm,
                cluster,
                question_column and str(row.get(question_column)),
                text,
                targets=targets,
            )
        )
    _refuse_mixed_metrics(table, samples)
    return Source(table.name, samples, metric, notes=list_notes(metric, values))


def _refuse_mixed_metrics(table: Table, samples: Sequence[Sample]) -> None:
    """Refuse an item's rows that measure different things, since they would be averaged as repeats."""
    for column in filter(table.has, ("filter", "metric", "scorer", "reducer")):
        first: dict[tuple[str, str | None], Any] = {}
        for sample, row, line in zip(samples, table.rows, table.lines, strict=True):
            earlier = first.setdefault((sample.item, sample.arm), row.get(column))
            if earlier != row.get(column):
                raise InputError(
                    f'{table.name}, row {line}: the item "{sample.item}" has a score for the {column} "{earlier}", and '
                    f'another for "{row.get(column)}". Keep the rows of one {column}.'
                )
