"""lm-evaluation-harness: a file of samples, or a run's folder with such a file for each subtask."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from equipoise.errors import InputError, listed_in_words
from equipoise.io.files import decode, parse_json, read_bytes
from equipoise.io.tables import Table, read_table
from equipoise.tasks.compare.samples import (
    Columns,
    Direction,
    Sample,
    Source,
    choose_metric,
    flattened,
    item_id,
    label_of,
    spelled,
    targets_of,
)
from equipoise.tasks.compare.scores import list_notes, read_scores

_FILE = re.compile(r"samples_(?P<subtask>.+?)(?:_(?P<date>\d{4}-\d\d-\d\dT[\d.:-]+))?\.jsonl")
_GAIN = re.compile(r"(^|_)(acc|accuracy|exact|em|f1|pass|mc[12]|bleu|rouge\w+|math_verify)($|[_@])")
_LOG_PERPLEXITY = "log-perplexity"


class _Filter(BaseModel):
    """One of a task's filters in lm-eval's results file."""

    name: str


class _Task(BaseModel):
    """A task's settings in lm-eval's results file."""

    filter_list: list[_Filter] | None = None
    metric_list: list[dict[str, Any]] | None = None


class _Averages(BaseModel):
    """What a run's results_*.json says of its samples."""

    model_name: str | None = None
    configs: dict[str, _Task] = {}
    higher_is_better: dict[str, dict[str, bool | None]] = {}


class _Subtask(NamedTuple):
    """The samples of one lm-eval subtask, and the model that gave them."""

    lines: "Sequence[_Line]"
    model: str | None
    higher_is_better: Mapping[str, bool | None]
    """Whether a higher score is better, by the metric's name without its filter."""


class _Line(NamedTuple):
    """The parts of a row that are kept. Its prompts, which are most of its size, are not."""

    place: str
    metrics: Mapping[str, Any]
    sample: Sample


def is_samples(table: Table) -> bool:
    return table.has("doc_id") and table.has("resps")


def read_samples(path: Path, table: Table, columns: Columns) -> Source:
    return _scored(table.name, {"": _subtask(path, table, columns)}, columns)


def read_folder(folder: Path, columns: Columns) -> list[Source]:
    """Return a source for each run in the folder, in which an item's id starts with its subtask."""
    runs = list(_runs(folder))
    if not runs:
        raise InputError(
            f"{folder}: this folder holds no samples_*.jsonl, which lm-eval writes with --log_samples. "
            "For another tool, give its files."
        )
    sources = []
    for label, files in runs:
        name = str(folder if len(runs) == 1 else label)
        subtasks = {
            subtask: _subtask(path, read_table(read_bytes(path), str(path)), columns, subtask)
            for subtask, path in files.items()
        }
        sources.append(replace(_scored(name, subtasks, columns), model=next(iter(subtasks.values())).model or None))
    return sources


def refuse_loose_subtasks(sources: Sequence[Source]) -> None:
    """Refuse two files of one run unless they ask the same questions, as two prompts for one benchmark do."""
    dated = [(source, (Path(source.name).parent, date)) for source in sources if (date := _named(Path(source.name))[1])]
    for (first, run), (other, other_run) in combinations(dated, 2):
        asked = {sample.question for sample in first.samples} if run == other_run else None
        if asked and asked.isdisjoint(sample.question for sample in other.samples):
            raise InputError(
                f"{first.name} and {other.name} are subtasks of one lm-eval run, and not two arms. "
                "Give each run as its folder."
            )


def _named(path: Path) -> tuple[str, str]:
    """Return the subtask and the date in a file's name."""
    match = _FILE.fullmatch(path.name)
    return (match["subtask"], match["date"] or "") if match else ("", "")


def _runs(folder: Path) -> Iterator[tuple[Path, dict[str, Path]]]:
    """Yield each run's name and its subtasks' files. A folder's files are one run, unless a subtask stands twice."""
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


def _averages(samples: Path) -> _Averages:
    """Return the file of averages beside the samples, or an empty one if they were moved away from it."""
    path = samples.with_name(f"results_{_named(samples)[1]}.json")
    if not path.exists():
        return _Averages()
    try:
        return _Averages.model_validate(parse_json(decode(read_bytes(path), str(path)), str(path)))
    except ValidationError:
        raise InputError(f"{path}: this is not a file of results as lm-eval writes them. Copy it again.") from None


def _subtask(path: Path, table: Table, columns: Columns, subtask: str = "") -> _Subtask:
    """Read one subtask from its samples, and from the results file beside them."""
    averages, name = _averages(path), _named(path)[0]
    task = averages.configs.get(name, _Task())
    # Older versions give the direction only in the task's settings.
    configured = {str(metric.get("metric")): metric.get("higher_is_better") for metric in task.metric_list or ()}
    directions = configured | averages.higher_is_better.get(name, {})
    return _Subtask(_lines(table, columns, task, subtask), averages.model_name, directions)


def _filters(table: Table, task: _Task) -> Iterator[str]:
    """Yield each row's filter. Older versions name none, and write all the documents again for each filter in turn."""
    names = [listed.name for listed in task.filter_list or ()]
    times = max(Counter(item_id(row["doc_id"]) for row in table.rows).values())
    if times == 1 or len(names) == 1:
        names = ["none"] * times
    elif len(names) != times:
        names = [f"filter-{number}" for number in range(1, times + 1)]
    seen: Counter[str] = Counter()
    for row in table.rows:
        document = item_id(row["doc_id"])
        yield row.get("filter") or names[seen[document]]
        seen[document] += 1


def _lines(table: Table, columns: Columns, task: _Task, subtask: str) -> list[_Line]:
    """Return each row of a samples file, with its metrics and its sample."""
    run = {"subtask": subtask or _named(Path(table.name))[0]}
    return [
        _Line(
            f"{subtask}, row {line}" if subtask else f"row {line}",
            _metrics(row, filter_name),
            Sample(
                (subtask and f"{subtask}/") + item_id(row["doc_id"]),
                None,
                cluster=label_of(table.name, columns.cluster, "cluster", run=run, doc=row["doc"]),
                question=spelled(row["doc"]),
                text=spelled(row["resps"]),
                targets=targets_of(row.get("target")),
            ),
        )
        for line, row, filter_name in zip(table.lines, table.rows, _filters(table, task), strict=True)
    ]


def _metrics(row: Mapping[str, Any], filter_name: str) -> dict[str, Any]:
    """Return a row's values, each named "metric,filter"."""

    def is_metric(value: Any) -> bool:
        return all(isinstance(part, int | float) for part in (value if isinstance(value, list) and value else [value]))

    # Older versions do not list their metrics.
    own = ("doc_id", "target", "filtered_resps")
    names = row.get("metrics") or [key for key, value in row.items() if key not in own and is_metric(value)]
    values = flattened({name: row[name] for name in names})
    return {f"{name},{filter_name}": value for name, value in values}


def _scored(name: str, subtasks: Mapping[str, _Subtask], columns: Columns) -> Source:
    """Return lm-eval's samples as a source, scored on one per-item metric."""
    wanted = columns.score and columns.score.replace(_LOG_PERPLEXITY, "perplexity")
    metric = choose_metric(name, (line.metrics for subtask in subtasks.values() for line in subtask.lines), wanted)
    kept = {label: [line for line in subtask.lines if metric in line.metrics] for label, subtask in subtasks.items()}
    lines = [line for of_subtask in kept.values() for line in of_subtask]
    values = [line.metrics[metric] for line in lines]
    if all(isinstance(value, list) and len(value) == 2 and not isinstance(value[0], bool) for value in values):
        raise InputError(
            f"{name}: {metric} holds a pair for each item, from which lm-eval makes one figure for the whole task, "
            "as for F1, BLEU or word perplexity. Choose a metric that scores each item, with --metric."
        )
    notes = list_notes(metric, values)
    if lacking := [subtask for subtask, of_subtask in kept.items() if not of_subtask]:
        notes.append(f"Subtasks that have no {metric} are left out: {listed_in_words(lacking)}.")
    scores = read_scores(name, metric, zip((line.place for line in lines), values, strict=True))
    unfiltered = metric.rpartition(",")[0]
    better: Direction | None = "lower"
    if unfiltered != "perplexity":
        better = _direction(
            name, unfiltered, {label: subtasks[label] for label, of_subtask in kept.items() if of_subtask}
        )
    elif all(score is None or score <= 0 for score in scores):
        # These are log-likelihoods, of which lm-eval reports exp(-mean).
        metric = metric.replace("perplexity", _LOG_PERPLEXITY, 1)
        scores = [None if score is None else abs(score) for score in scores]
    samples = [replace(line.sample, score=score) for line, score in zip(lines, scores, strict=True)]
    return Source(name, samples, metric, notes=notes, better=better, may_be_a_loss=not _GAIN.search(unfiltered))


def _direction(name: str, metric: str, subtasks: Mapping[str, _Subtask]) -> Direction | None:
    """Return which way a metric is better, or None if no subtask says. Subtasks that disagree are refused."""
    stated = {subtask.higher_is_better.get(metric.partition(".")[0]): label for label, subtask in subtasks.items()}
    if True in stated and False in stated:
        raise InputError(
            f"{name}: a higher {metric} is better in {stated[True]}, and a lower one in {stated[False]}. "
            "Compare those subtasks apart, by their samples_*.jsonl files."
        )
    return "higher" if True in stated else "lower" if False in stated else None
