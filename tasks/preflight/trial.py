"""Tries the study's own scorers on made-up replies, in a child process, before a real one is paid for."""

import inspect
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
_CURE = "Return a number, True, False, or None for no readable answer."


def scorer_faults(study: "Study") -> Iterator[str]:
    """A scorer may rightly raise on a made-up reply, so only what it returns is held against it."""
    item = next(iter(study.items.values()))
    for scorer in study.spec.scorers.values():
        if function := getattr(scorer, "function", None):
            limit = min(study.spec.dispatch.score_timeout_s or TRIAL_S, TRIAL_S)
            child = Child(function, partial(_load, study.folder, dict(study.materials.files), function), limit)
            try:
                if fault := child(item.fields, scorer.target or "answer", scorer.range):
                    yield f"{function} {fault}"
            except ChildError:
                pass  # A hang or a crash costs one unit in the run, which names the scorer.
            finally:
                child.end()


def _load(folder: Path, files: Mapping[str, bytes], function: str) -> Callable[..., str | None]:
    return partial(_fault, Materials(folder, files).code(function))


def _fault(function: Callable[..., Any], fields: Mapping[str, Any], target: str, bounds: Sequence[float]) -> str | None:
    if inspect.iscoroutinefunction(function):
        return "is async, so it returns a coroutine. Wrap it in a plain function that calls asyncio.run."
    try:
        inspect.signature(function).bind("", fields)
    except TypeError:
        return "cannot be called with the reply's text and the item's fields. Give it those two parameters."
    except ValueError:
        pass  # Compiled code may have no signature.
    for reply in (str(fields.get(target, "1")), "A synthetic reply."):
        try:
            value = function(reply, fields)
        except Exception:
            continue
        try:
            if value is not None and not math.isfinite(float(value)):
                return f"returned {value}. {_CURE}"
            if value is not None and reply == fields.get(target) and not bounds[0] <= float(value) <= bounds[1]:
                return (
                    f"scores the right answer {value}, outside its range {list(bounds)}. Set range, or scale the score."
                )
        except (TypeError, ValueError):
            return f"returned a value of the type {type(value).__name__} ({value!r:.60}). {_CURE}"
    return None
