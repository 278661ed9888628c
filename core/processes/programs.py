"""What runs in the process of a user's function or command, and the envelope in which its answer is stored.

A run may start many such processes, so this file imports little.
"""

import asyncio
import inspect
import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from equipoise.errors import InputError, describe
from equipoise.processes.user_modules import import_callable, require_unchanged

Answerer = Callable[[bytes | None], tuple[bytes, float] | None]
"""Takes a request's bytes, and returns a reply's bytes and its latency. Given None, it does nothing."""


def load_command(folder: Path, command: Sequence[str], digests: Mapping[str, str], most_bytes: int) -> Answerer:
    """Return the function that runs the user's command on a request."""
    require_unchanged(folder, digests)
    os.chdir(folder)
    words = [sys.executable if command[0] == "python" else command[0], *command[1:]]
    if shutil.which(words[0]) is None:
        raise InputError(f'there is no program "{command[0]}". Install it, or give its path from the study\'s folder.')

    def call(body: bytes | None) -> tuple[bytes, float] | None:
        if body is None:
            return None
        began = time.perf_counter()
        # Files, since a pipe would stay open for as long as anything that the program has started.
        with TemporaryFile() as output, TemporaryFile() as errors:
            code = subprocess.run(words, input=body, stdout=output, stderr=errors).returncode
            seconds = time.perf_counter() - began
            output.seek(0)
            errors.seek(max(errors.seek(0, os.SEEK_END) - 500, 0))
            printed, said = (file.read(most_bytes + 1).decode(errors="replace").strip() for file in (output, errors))
        if code:
            return failure(f"{' '.join(command)} exited with {code}: {said}"), seconds
        parts = _parts_of(printed)
        return answered(parts["text"], parts.get("cost_usd"), parts.get("fields")), seconds

    return call


def _parts_of(printed: str) -> Mapping[str, Any]:
    """Return a command's output as its text, cost and fields. Anything but a JSON object of those is all text."""
    with suppress(ValueError, RecursionError):
        parts = json.loads(printed, parse_constant=lambda _: None)
        if isinstance(parts, dict) and "text" in parts and parts.keys() <= {"text", "cost_usd", "fields"}:
            return parts
    return {"text": printed}


def load_function(folder: Path, reference: str, digests: Mapping[str, str]) -> Answerer:
    """Import the user's function, and return the function that calls it on a request."""
    require_unchanged(folder, digests)
    function, loop = import_callable(folder, reference), asyncio.Runner()
    try:
        with suppress(ValueError):  # Compiled code may not say what it takes.
            inspect.signature(function, follow_wrapped=False).bind([], {})
    except TypeError:
        name = reference.rpartition(":")[2]
        raise InputError(f"{reference}: it must take two arguments. Write {name}(messages, params).") from None

    def call(body: bytes | None) -> tuple[bytes, float] | None:
        if body is None:
            return None
        request = json.loads(body)
        ran_under = {"params": json.loads(body)["params"], "process": os.getpid()}
        began = time.perf_counter()
        try:
            answer = function(request["messages"], request["params"])
            if inspect.iscoroutine(answer):
                answer = loop.run(answer)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return failure(f"{reference} raised {describe(error)}", ran_under=ran_under), time.perf_counter() - began
        seconds = time.perf_counter() - began
        parts = answer if isinstance(answer, Mapping) else {"text": answer}
        return answered(parts.get("text"), parts.get("cost_usd"), parts.get("fields"), ran_under=ran_under), seconds

    return call


def answered(text: Any, cost_usd: Any, fields: Any, **kept: Any) -> bytes:
    """Return an answer's envelope. A Decimal or a NumPy number beside the reply must not make it a failure."""
    with suppress(TypeError, ValueError):  # The envelope reports whatever is still not JSON, or not an amount.
        fields = json.loads(json.dumps(fields, default=as_json), parse_constant=lambda _: None)
    with suppress(ValueError):
        cost_usd = float(str(cost_usd))
    return envelope(text, cost_usd, fields, **kept)


def as_json(value: Any) -> Any:
    """Return a value that `json` cannot write as a dict, a list or text."""
    if hasattr(value, "tolist"):  # NumPy's and pandas' values.
        return value.tolist()
    return dict(value) if hasattr(value, "keys") and hasattr(value, "__getitem__") else str(value)


def envelope(text: Any, cost_usd: Any = None, fields: Any = None, **kept: Any) -> bytes:
    """Return an application's answer as a reply's body. One of the wrong shape is a failure, but its cost counts."""
    priced = type(cost_usd) in (int, float) and math.isfinite(cost_usd) and 0 <= cost_usd < 10**5
    kept |= {"usage": {"cost": cost_usd}} if priced else {}
    if text is None:
        return failure('the application gave no text. A dict needs the key "text", and a service its text_path', **kept)
    if not isinstance(text, str):
        return failure(f"the application gave {type(text).__name__} in place of text", **kept)
    if not (priced or cost_usd is None):
        return failure(f"the application gave the cost {cost_usd!r:.50}, which is no amount of USD", **kept)
    try:
        return json.dumps({"text": text, "fields": dict(fields or {}), **kept}, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        return failure(f"the application's fields are not a JSON object ({error})", **kept)


def failure(why: str, **kept: Any) -> bytes:
    """Return the body of a reply in which the application failed."""
    return json.dumps({"failure": why[:2000], **kept}).encode()
