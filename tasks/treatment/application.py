"""Runs a user's function or command in a child process."""

import asyncio
import inspect
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import quote

from equipoise.design.study import Study
from equipoise.errors import InputError, describe
from equipoise.io.files import sha256
from equipoise.processes.user_code import Child
from equipoise.processes.user_modules import import_callable, require_unchanged
from equipoise.spec.applications import freeze_files
from equipoise.tasks.wire.application import envelope, failure
from equipoise.tasks.wire.values import loads, table

TRACING_OFF = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING_V2": "false",
    "ANTHROPIC_OPEN_TELEMETRY": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
"""The frameworks would send prompts to their vendors. A program can still switch tracing on in its own code."""
_AT_V1 = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_AT_ROOT = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
NO_PROXY_YET = "http://127.0.0.1:9"
"""Before a run there is no proxy, and the discard port stands in."""
Answerer = Callable[[bytes | None], tuple[bytes, float] | None]


def start_application(study: Study, name: str, proxy: str = NO_PROXY_YET, token: str = "eq-none") -> Child:
    """Start a child that answers a request's bytes with a reply's and its latency. Given None, it only loads."""
    seat, rules = study.spec.seats[name], study.spec.dispatch
    digests = {file: sha256(study.materials.content(file)) for file in freeze_files(name, seat, study.materials)}
    if seat.function:
        load = partial(_load_function, study.folder, seat.function, digests)
    else:
        load = partial(_load_command, study.folder, seat.command, digests, rules.max_reply_bytes)
    env = _proxy_environment(study, seat.uses, proxy, token) if seat.uses else {}
    return Child(seat.function or seat.model, load, rules.timeout_s, env)


def _proxy_environment(study: Study, used: Sequence[str], proxy: str, token: str) -> dict[str, str | None]:
    """Return the variables that lead the SDKs to the proxy, and that hide the study's real keys."""
    models = [seat for seat in study.spec.seats.values() if not seat.wire.application]
    secrets = [variable for seat in models for variable in (seat.api_key_env, *seat.headers_env.values()) if variable]
    direct = ",".join(filter(None, [os.environ.get("NO_PROXY") or os.environ.get("no_proxy"), "127.0.0.1"]))
    return {
        **dict.fromkeys([*secrets, "ANTHROPIC_AUTH_TOKEN"]),
        **TRACING_OFF,
        **dict.fromkeys(_AT_V1, f"{proxy}/v1"),
        **dict.fromkeys(_AT_ROOT, proxy),
        **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], token),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], direct),
        **{f"EQUIPOISE_URL_{seat.upper()}": f"{proxy}/{token}/{quote(seat, safe='')}/v1" for seat in used},
    }


def _load_command(folder: Path, command: Sequence[str], digests: Mapping[str, str], most_bytes: int) -> Answerer:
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
        parts = table(loads(printed))
        parts = parts if "text" in parts and parts.keys() <= {"text", "cost_usd", "fields"} else {"text": printed}
        return answered(parts["text"], parts.get("cost_usd"), parts.get("fields")), seconds

    return call


def _load_function(folder: Path, reference: str, digests: Mapping[str, str]) -> Answerer:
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
        fields = json.loads(json.dumps(fields, default=_as_json), parse_constant=lambda _: None)
    with suppress(ValueError):
        cost_usd = float(str(cost_usd))
    return envelope(text, cost_usd, fields, **kept)


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
