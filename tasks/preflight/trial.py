"""Tries the study's own scorers on made-up replies, in a child process, before a real one is paid for."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from equipoise.apart import Child, ChildError
from equipoise.materials import Materials

if TYPE_CHECKING:  # The child imports this file, and should start quickly.
    from equipoise.study import Study

TRIAL_S = 5


def scorer_faults(study: "Study") -> Iterator[str]:
    """A scorer may rightly raise on a made-up reply, so only what it returns is held against it."""
    item = next(iter(study.items.values()))
    for scorer in study.spec.scorers.values():
        if function := getattr(scorer, "function", None):
            replies = [str(item.fields.get(scorer.target or "answer", "1")), "A synthetic reply."]
            limit = min(study.spec.dispatch.score_timeout_s or TRIAL_S, TRIAL_S)
            child = Child(function, partial(_load, study.folder, dict(study.materials.files), function), limit)
            try:
                if wrong := child(replies, item.fields):
                    yield f"{function} returned {wrong}. Return a number, True, False, or None for no readable answer."
            except ChildError:
                pass  # A hang or a crash costs one unit in the run, which names the scorer.
            finally:
                child.end()


def _load(folder: Path, files: Mapping[str, bytes], function: str) -> Callable[..., str | None]:
    return partial(_wrong_value, Materials(folder, files).code(function))


def _wrong_value(function: Callable[..., Any], replies: Sequence[str], fields: Mapping[str, Any]) -> str | None:
    for reply in replies:
        try:
            value = function(reply, fields)
        except Exception:
            continue
        try:
            if value is not None and not math.isfinite(float(value)):
                return str(value)
        except (TypeError, ValueError):
            return f"a value of the type {type(value).__name__} ({value!r:.60})"
    return None
