"""What every tool's results are read into, and the reading that they share."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from equipoise.errors import InputError, suggest
from equipoise.study import abridge

_WORDS = {"c": 1.0, "i": 0.0, "p": 0.5, "n": 0.0, "true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")


@dataclass(frozen=True)
class Columns:
    item: str = "item"
    arm: str = "arm"
    score: str | None = None
    cluster: str | None = None


@dataclass(frozen=True)
class Sample:
    item: str
    score: float | None
    arm: str | None = None
    """None where the source is the arm."""
    cluster: str | None = None
    question: str | None = None
    text: str = ""
    error: str | None = None
    targets: Sequence[Any] = ()
    """The expected answers."""
    invalid: bool = False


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
    """Its arms are its own: those of another source are other arms, whatever their names."""


def flattened(fields: Mapping[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    """Each field, with a nested one under a name such as "scores.accuracy"."""
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{start}{name}.")
        else:
            yield f"{start}{name}", value


def as_score(value: Any) -> float | None:
    """A number, a truth value, one of Inspect's letters, or the mean of a list of those.

    None is missing, and anything else a ValueError.
    """
    if isinstance(value, list):
        parts = [score for part in value if (score := as_score(part)) is not None]
        return fmean(parts) if parts and len(parts) == len(value) else None
    text = "" if value is None else str(value).strip().casefold()
    if text in _MISSING:
        return None
    number = _WORDS[text] if text in _WORDS else float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not math.isfinite(number) or abs(number) > 1e100 or "_" in text:
        raise ValueError(text)
    return number


def read_scores(name: str, metric: str, values: Iterable[tuple[str, Any]]) -> list[float | None]:
    """`values` has the place of each, for a message."""
    scores, faults = [], []
    for place, value in values:
        try:
            scores.append(as_score(value))
        except ValueError:
            faults.append(
                f'{name}, {place}: {metric} is "{str(value)[:40]}". Give a number with a decimal point, or nothing.'
            )
    if faults:
        raise InputError(*abridge(faults))
    return scores


def list_notes(metric: str, values: Iterable[Any]) -> list[str]:
    note = f"{metric} holds lists. Each counts as its mean, so a long list weighs no more than a short one."
    return [note] if any(isinstance(value, list) for value in values) else []


def choose_metric(name: str, metrics: Iterable[Iterable[str]], wanted: str | None) -> str:
    """Among the samples' metrics, the one whose name is `wanted`, or has it between commas or points."""
    if not (known := list(dict.fromkeys(metric for of_sample in metrics for metric in of_sample))):
        raise InputError(f"{name}: its samples have no scores. Score the log first, with its own tool.")
    fitting = [one for one in known if wanted == one] or [
        one for one in known if wanted is None or re.search(rf"(^|[,.]){re.escape(wanted)}($|[,.])", one)
    ]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise InputError(f"{name}: it has several metrics. Say which, with --metric: {' or '.join(fitting)}")
    raise InputError(f'{name}: there is no metric "{wanted}". {suggest(wanted or "", known)}')


def label_of(name: str, column: str | None, purpose: str, **holders: Mapping[str, Any] | None) -> str | None:
    """A sample's field, which `column` names with or without its holder, as in "doc.topic" or "topic"."""
    if column is None:
        return None
    fields = {key: value for holder in holders.values() for key, value in (holder or {}).items()}
    known = dict(flattened(fields)) | dict(flattened(holders))
    if (value := fields.get(column, known.get(column))) in (None, ""):
        raise InputError(f'{name}: a sample has no "{column}" to {purpose} by. {suggest(column, known)}')
    return str(value)


def item_id(value: Any) -> str:
    """A tool that rewrites JSON, or a column of floats, gives the item 16 as 16.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}: {spelled(inner)}" for key, inner in sorted(value.items()))
    return " | ".join(map(spelled, value)) if isinstance(value, list) else str(value)


def targets_of(value: Any) -> list[Any]:
    return [one for one in (value if isinstance(value, list) else [value]) if one not in (None, "")]
