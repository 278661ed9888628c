"""What a user's scoring function must be like, and its trial on made-up replies.

The trial runs in a child process that preflight waits for, so this file imports little.
"""

import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from equipoise.errors import describe
from equipoise.io.materials import Materials

Fields = Mapping[str, Any]
_CURE = "Return a number, True, False, or None for no readable answer."
_SAMPLE_REPLIES = ("A synthetic reply.", "1", "A", "yes", "Answer: 1", "{}", "[]", "```python\npass\n```")


def takes_episode(function: Callable[..., Any]) -> bool:
    """Say whether a scoring function has a third parameter that is required, or is called `episode`."""
    try:
        third = list(inspect.signature(function).parameters.values())[2]
    except (IndexError, ValueError):
        return False
    positional = third.kind in (third.POSITIONAL_ONLY, third.POSITIONAL_OR_KEYWORD)
    return positional and (third.name == "episode" or third.default is third.empty)


def load_trial(folder: Path, files: Mapping[str, bytes], function: str) -> Callable[..., str | None]:
    """In the child: load the user's scorer, and return the function that tries it."""
    return partial(_fault, Materials(folder, files).code(function))


def _fault(function: Callable[..., Any], items: Sequence[Fields], target: str, bounds: Sequence[float]) -> str | None:
    """Return what is wrong with a scoring function. It may rightly raise on some made-up replies, but not on all."""
    if fault := _signature_fault(function):
        return fault
    if takes_episode(function):  # No made-up episode would have the state that it reads.
        return None
    first_error = None
    for fields in items:
        right = str(fields.get(target, "1"))
        returned = 0
        for reply in (right, *_SAMPLE_REPLIES, json.dumps({target: right}), *map(str, fields.values())):
            try:
                value = function(reply, fields)
            except (Exception, SystemExit) as error:
                first_error = first_error or describe(error)
                continue
            if fault := _value_fault(value, bounds if reply == fields.get(target) else None):
                return fault
            returned += 1
            if returned == 2:
                break
        if returned:
            return None
    return f"raised on every sample reply, first {first_error}. Fix it, or return None for a reply that it cannot read."


def _signature_fault(function: Callable[..., Any]) -> str | None:
    """Return why a user's scorer cannot be called with a reply and an item, or None if it can."""
    if inspect.iscoroutinefunction(function):
        return "is async, so it returns a coroutine. Wrap it in a plain function that calls asyncio.run."
    try:
        inspect.signature(function).bind("", {}, *[None] * takes_episode(function))
    except TypeError:
        return "cannot be called with the reply's text and the item's fields. Give it those two parameters."
    except ValueError:
        pass  # Compiled code may have no signature.
    return None


def _value_fault(value: Any, bounds: Sequence[float] | None) -> str | None:
    """Return why a value is no score. `bounds` is given for the right answer, whose score must be within them."""
    if value is None:
        return None
    try:
        score = float(value)
    except (TypeError, ValueError):
        return f"returned a value of the type {type(value).__name__} ({value!r:.60}). {_CURE}"
    if not math.isfinite(score):
        return f"returned {value}. {_CURE}"
    if bounds and not bounds[0] <= score <= bounds[1]:
        return f"scores the right answer {value}, outside its range {list(bounds)}. Set range, or scale the score."
    return None
