"""What every tool's results are read into, and the reading that they share."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from equipoise.errors import InputError, suggest

Direction = Literal["higher", "lower"]


@dataclass(frozen=True)
class Columns:
    """The names of the columns that hold a table's items, arms, scores and clusters."""

    item: str = "item"
    arm: str = "arm"
    score: str | None = None
    cluster: str | None = None


@dataclass(frozen=True)
class Sample:
    """One reply to one item, as another tool scored it."""

    item: str
    score: float | None
    arm: str | None = None
    """The sample's arm, or None where the whole source is one arm."""
    cluster: str | None = None
    question: str | None = None
    text: str = ""
    error: str | None = None
    targets: Sequence[Any] = ()
    """The expected answers."""
    invalid: bool = False
    cached: bool = False
    """The tool replayed an earlier reply, and did not call the model."""
    assertions: str | None = None
    """How the reply was graded, where the tool says. It must be the same in each arm."""
    graded: bool = True
    """False for a test that the metric does not apply to, which is no part of the comparison."""


@dataclass(frozen=True)
class Source:
    """A file, a frame, or the files of one run."""

    name: str
    samples: Sequence[Sample]
    metric: str
    model: str | None = None
    notes: Sequence[str] = ()
    """What the reader of the comparison should know of how this was read."""
    whole_run: bool = False
    """Whether the source's arms are its own, so that another source's arms are others whatever their names."""
    better: Direction | None = None
    """Which scores are better, if the log says."""
    may_be_a_loss: bool = False
    """The tool has metrics of both directions, and this one's name does not show which it has."""
    is_ours: bool = False
    """Whether this is a run of an Equipoise study."""
    range: tuple[float, float] | None = None
    """The lowest and the highest possible score, where the source registers them."""


def flattened(fields: Mapping[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each field, with a nested one under a name such as "scores.accuracy"."""
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{start}{name}.")
        else:
            yield f"{start}{name}", value


def choose_metric(name: str, metrics: Iterable[Iterable[str]], wanted: str | None) -> str:
    """Return the metric whose name is `wanted`, or has it between commas or points."""
    known = list(dict.fromkeys(metric for of_sample in metrics for metric in of_sample))
    if not known:
        raise InputError(f"{name}: its samples have no scores. Score the log first, with its own tool.")
    fitting = [metric for metric in known if wanted == metric] or [
        metric for metric in known if wanted is None or re.search(rf"(^|[,.]){re.escape(wanted)}($|[,.])", metric)
    ]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise InputError(f"{name}: it has several metrics. Say which, with --metric: {' or '.join(fitting)}")
    raise InputError(f'{name}: there is no metric "{wanted}". {suggest(wanted or "", known)}')


def label_of(name: str, column: str | None, purpose: str, **holders: Mapping[str, Any] | None) -> str | None:
    """Return a sample's field, which `column` names with or without its holder, as in "doc.topic" or "topic"."""
    if column is None:
        return None
    fields = {key: value for holder in holders.values() for key, value in (holder or {}).items()}
    known = dict(flattened(fields)) | dict(flattened(holders))
    value = fields.get(column, known.get(column))
    if value in (None, ""):
        raise InputError(f'{name}: a sample has no "{column}" to {purpose} by. {suggest(column, known)}')
    return str(value)


def item_id(value: Any) -> str:
    """Return an id as text. A tool that rewrites JSON, or a column of floats, gives the item 16 as 16.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def spelled(value: Any) -> str:
    """Return a JSON value as readable text, with an object's keys in order."""
    if isinstance(value, dict):
        return "\n".join(f"{key}: {spelled(inner)}" for key, inner in sorted(value.items()))
    return " | ".join(map(spelled, value)) if isinstance(value, list) else str(value)


def targets_of(value: Any) -> list[Any]:
    """Return a target, or a list of targets, as a list without the empty ones."""
    return [target for target in (value if isinstance(value, list) else [value]) if target not in (None, "")]
