"""Runs a Python application in a child process."""

import asyncio
import inspect
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

from equipoise.apart import Child
from equipoise.applications import freeze_files
from equipoise.errors import STUDY_CODE, InputError, describe, suggest
from equipoise.files import read_bytes, sha256
from equipoise.study import Study
from equipoise.tasks.wire.application import envelope, failure


def start_application(study: Study, name: str, addresses: Mapping[str, str]) -> Child:
    """The child takes a request's bytes, and gives the reply's with its latency. Given None, it only loads."""
    seat = study.spec.seats[name]
    assert seat.function
    digests = {file: sha256(study.materials.content(file)) for file in freeze_files(name, seat, study.materials)}
    # Before a run no local seat is up, and the discard port stands in.
    env = {f"EQUIPOISE_URL_{used.upper()}": addresses.get(used, "http://127.0.0.1:9/v1") for used in seat.uses}
    load = partial(_load, study.folder, seat.function, digests)
    return Child(seat.function, load, study.spec.dispatch.timeout_s, env)


def _load(folder: Path, reference: str, digests: Mapping[str, str]) -> Callable[[bytes | None], Any]:
    for file, digest in digests.items():
        if sha256(read_bytes(folder / file, file)) != digest:
            raise InputError(f"{file}: it has changed since the run began. Put it back.")
    function, loop = _import(folder, reference), asyncio.Runner()

    def call(body: bytes | None) -> tuple[bytes, float] | None:
        if body is None:
            return None
        request = json.loads(body)
        ran_under = {"params": json.loads(body)["params"], "process": os.getpid()}
        began = time.perf_counter()
        try:
            if inspect.iscoroutine(answer := function(request["messages"], request["params"])):
                answer = loop.run(answer)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return failure(f"{reference} raised {describe(error)}", ran_under=ran_under), time.perf_counter() - began
        seconds, parts = time.perf_counter() - began, answer if isinstance(answer, Mapping) else {"text": answer}
        return answered(parts.get("text"), parts.get("cost_usd"), parts.get("fields"), ran_under=ran_under), seconds

    return call


def answered(text: Any, cost_usd: Any, fields: Any, **kept: Any) -> bytes:
    """The envelope of an answer. A reply must not score as a failure for a Decimal or a NumPy number beside it."""
    with suppress(TypeError, ValueError):  # What is still no JSON, or no amount, the envelope names.
        fields = json.loads(json.dumps(fields, default=_as_json), parse_constant=lambda _: None)
    with suppress(ValueError):
        cost_usd = float(str(cost_usd))
    return envelope(text, cost_usd, fields, **kept)


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _import(folder: Path, reference: str) -> Any:
    """As a program of its own would: from the study's folder, and as part of its package if it has one."""
    file, _, attribute = reference.rpartition(":")
    path = PurePosixPath(file).with_suffix("")
    os.chdir(folder)
    sys.path[:0] = [str(folder), str(folder / path.parent)]
    sys.dont_write_bytecode = True  # A stale .pyc could run other code than the frozen source.
    in_package = all(part.isidentifier() for part in path.parts)
    try:
        module = import_module(".".join(path.parts) if in_package else path.name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{file}: importing it raised {describe(error)}. Mend the file.") from None
    if not (folder / file).samefile(getattr(module, "__file__", None) or folder):
        raise InputError(f"{file}: Python has another module of that name. Rename the file.")
    setattr(module, STUDY_CODE, True)
    functions = {name: value for name, value in vars(module).items() if callable(value)}
    if attribute not in functions:
        raise InputError(f'{file}: there is no "{attribute}". {suggest(attribute, functions)}')
    try:
        with suppress(ValueError):  # Compiled code may not say what it takes.
            inspect.signature(functions[attribute], follow_wrapped=False).bind([], {})
    except TypeError:
        raise InputError(f"{reference}: it must take two arguments. Write {attribute}(messages, params).") from None
    return functions[attribute]
