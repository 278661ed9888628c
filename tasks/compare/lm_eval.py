"""lm-evaluation-harness: a file of samples, or a run's folder with such a file for each subtask."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from equipoise.errors import InputError, listed_in_words
from equipoise.files import decode, parse_json, read_bytes
from equipoise.tables import Table, read_table
from equipoise.tasks.compare.samples import (
    Columns,
    Sample,
    Source,
    choose_metric,
    flattened,
    item_id,
    label_of,
    list_notes,
    read_scores,
    spelled,
    targets_of,
)

_FILE = re.compile(r"samples_(?P<subtask>.+?)(?:_(?P<date>\d{4}-\d\d-\d\dT[\d.:-]+))?\.jsonl")


class _Line(NamedTuple):
    """What is kept of a row, whose prompts are most of its size."""

    place: str
    metrics: Mapping[str, Any]
    sample: Sample


def is_samples(table: Table) -> bool:
    return table.has("doc_id") and table.has("resps")


def read_samples(table: Table, columns: Columns) -> Source:
    return _scored(table.name, {"": _lines(table, columns)}, columns)


def read_folder(folder: Path, columns: Columns) -> list[Source]:
    """A source for each run in the folder, in which an item's id starts with its subtask."""
    if not (runs := list(_runs(folder))):
        raise InputError(
            f"{folder}: this folder holds no samples_*.jsonl, which lm-eval writes with --log_samples. "
            "For another tool, give its files."
        )
    sources = []
    for label, files in runs:
        name = str(folder if len(runs) == 1 else label)
        subtasks = {
            subtask: _lines(read_table(read_bytes(path), str(path)), columns, subtask)
            for subtask, path in files.items()
        }
        sources.append(replace(_scored(name, subtasks, columns), model=_model(next(iter(files.values())))))
    return sources


def refuse_loose_subtasks(sources: Sequence[Source]) -> None:
    """Two files of one run are arms if they ask the same questions, as two prompts for one benchmark do."""
    dated = [(one, (Path(one.name).parent, date)) for one in sources if (date := _named(Path(one.name))[1])]
    for (one, run), (other, other_run) in combinations(dated, 2):
        asked = {sample.question for sample in one.samples} if run == other_run else None
        if asked and asked.isdisjoint(sample.question for sample in other.samples):
            raise InputError(
                f"{one.name} and {other.name} are subtasks of one lm-eval run, and not two arms. "
                "Give each run as its folder."
            )


def _named(path: Path) -> tuple[str, str]:
    """The subtask and the date in a file's name."""
    found = _FILE.fullmatch(path.name)
    return (found["subtask"], found["date"] or "") if found else ("", "")


def _runs(folder: Path) -> Iterator[tuple[Path, dict[str, Path]]]:
    """A name for each run, and its subtasks' files. A folder's files are one run, unless a subtask stands twice."""
    folders = defaultdict(list)
    for path in sorted(folder.rglob("samples_?*.jsonl")):
        folders[path.parent].append(path)
    for parent, paths in folders.items():
        repeats = len({_named(path)[0] for path in paths}) < len(paths)
        runs: dict[str, dict[str, Path]] = defaultdict(dict)
        for path in paths:
            subtask, date = _named(path)
            runs[date if repeats else ""][subtask] = path
        yield from ((parent / date, files) for date, files in sorted(runs.items()))


def _model(samples: Path) -> str | None:
    """From the file of averages beside the samples. Without it, the arm is named after its folder."""
    path = samples.with_name(f"results_{_named(samples)[1]}.json")
    with suppress(InputError):
        return parse_json(decode(read_bytes(path), str(path)), str(path)).get("model_name") or None
    return None


def _lines(table: Table, columns: Columns, subtask: str = "") -> list[_Line]:
    run = {"subtask": subtask or _named(Path(table.name))[0]}
    return [
        _Line(
            f"{subtask}, row {line}" if subtask else f"row {line}",
            _metrics(row),
            Sample(
                (subtask and f"{subtask}/") + item_id(row["doc_id"]),
                None,
                cluster=label_of(table.name, columns.cluster, "cluster", run=run, doc=row["doc"]),
                question=spelled(row["doc"]),
                text=spelled(row["resps"]),
                targets=targets_of(row.get("target")),
            ),
        )
        for line, row in zip(table.lines, table.rows, strict=True)
    ]


def _metrics(row: Mapping[str, Any]) -> dict[str, Any]:
    def is_metric(value: Any) -> bool:
        return all(isinstance(one, int | float) for one in (value if isinstance(value, list) and value else [value]))

    # Older versions do not list their metrics.
    own = ("doc_id", "target", "filtered_resps")
    names = row.get("metrics") or [key for key, value in row.items() if key not in own and is_metric(value)]
    values = flattened({name: row[name] for name in names})
    return {f"{name},{row.get('filter', 'none')}": value for name, value in values}


def _scored(name: str, subtasks: Mapping[str, Sequence[_Line]], columns: Columns) -> Source:
    metric = choose_metric(name, (line.metrics for lines in subtasks.values() for line in lines), columns.score)
    kept = {subtask: [line for line in lines if metric in line.metrics] for subtask, lines in subtasks.items()}
    lines = [line for found in kept.values() for line in found]
    values = [line.metrics[metric] for line in lines]
    if all(isinstance(value, list) and len(value) == 2 and not isinstance(value[0], bool) for value in values):
        raise InputError(
            f"{name}: {metric} holds a pair for each item, from which lm-eval makes one figure for the whole task, "
            "as for F1, BLEU or perplexity. Choose a metric that scores each item, with --metric."
        )
    notes = list_notes(metric, values)
    if lacking := [subtask for subtask, found in kept.items() if not found]:
        notes.append(f"Subtasks that have no {metric} are left out: {listed_in_words(lacking)}.")
    scores = read_scores(name, metric, zip((line.place for line in lines), values, strict=True))
    samples = [replace(line.sample, score=score) for line, score in zip(lines, scores, strict=True)]
    return Source(name, samples, metric, notes=notes)
