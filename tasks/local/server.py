"""Starts llama.cpp's server: the one inside the `xllamacpp` binding, or the program `llama-server`."""

import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from equipoise.errors import InputError
from equipoise.processes.children import ChildFailed, answers, child, free_port

if TYPE_CHECKING:
    from equipoise.tasks.local.models import LocalFiles

PROGRAM, BINDING = "llama-server", "xllamacpp"
OWN_PROGRAM = "EQUIPOISE_LLAMA_SERVER"


def _program(earlier: str | None) -> str | None:
    """Return the path of the `llama-server` to start, or None for the binding, which is usually faster."""
    if own := os.environ.get(OWN_PROGRAM):
        if program := shutil.which(Path(own).expanduser()):
            return program
        raise InputError(f'{OWN_PROGRAM}: there is no program "{own}". Give the path of {PROGRAM}, or unset it.')
    program, bound = shutil.which(PROGRAM), find_spec(BINDING)
    if not (program or bound):
        raise InputError(
            f'A local seat needs llama.cpp. Install the extra with pip install ".[local]", or put {PROGRAM} on PATH.'
        )
    return program if earlier == PROGRAM or not bound else None


@contextmanager
def llama_server(
    files: "LocalFiles", alias: str, context: int, slots: int, earlier: str | None = None
) -> Iterator[tuple[str, str]]:
    """Serve the files until the block ends, and yield the base URL and the server's name.

    `earlier` names the server that a run began on, which it keeps if it can: servers round differently.
    """
    port, loras = free_port(), [str(path) for path in files.loras]
    url = f"http://127.0.0.1:{port}"
    if program := _program(earlier):
        options = {"model": files.model, "alias": alias, "host": "127.0.0.1", "port": port, "parallel": slots}
        # The cache of past prompts does not know which adapter made them.
        options |= {"ctx-size": context * slots, "cache-ram": 0}
        command = [
            program,
            "--jinja",
            *(str(part) for name, value in options.items() for part in (f"--{name}", value)),
        ]
        command += ["--lora", ",".join(loras)] if loras else []
    else:
        command = [
            sys.executable,
            "-P",
            "-m",
            __name__,
            json.dumps([str(files.model), alias, port, context, slots, loras]),
        ]
    # llama.cpp takes settings from these, such as a key that our calls would lack.
    env: dict[str, str | None] = dict.fromkeys(name for name in os.environ if name.startswith("LLAMA_"))
    # By default its threads spin for so long that a busy machine makes each call some ten times slower.
    env["GOMP_SPINCOUNT"] = os.environ.get("GOMP_SPINCOUNT", "1000")
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "llama.log"
        try:
            stack.enter_context(child(command, log=log, env=env, ready=lambda: answers(f"{url}/health")))
        except ChildFailed as failure:
            raise InputError(
                f"llama.cpp could not load {alias}. Check the model's file. Its log ends:\n{failure}"
            ) from None
        yield f"{url}/v1", PROGRAM if program else BINDING


def _serve_binding(model: str, alias: str, port: int, context: int, slots: int, loras: list[str]) -> None:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path, params.model_alias, params.port, params.hostnames = model, {alias}, port, ["127.0.0.1"]
    params.n_ctx, params.n_parallel, params.cache_ram_mib = context * slots, slots, 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = min(cores, 8)
    params.lora_adapters = [xllamacpp.CommonAdapterLoraInfo(path, 1.0) for path in loras]
    server = xllamacpp.Server(params)  # noqa: F841  It serves for as long as it is referred to.
    threading.Event().wait()


if __name__ == "__main__":
    _serve_binding(*json.loads(sys.argv[1]))
