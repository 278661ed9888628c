"""Finds a Prefect server, or starts one. Importing this loads no Prefect, so a server can start meanwhile."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from equipoise.children import ChildFailed, answers, child, free_port
from equipoise.errors import InputError
from equipoise.files import write_json
from equipoise.home import home

NO_TELEMETRY = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
# Recording task runs in batches costs the server a fifth as much.
_TUNING = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
# A run creates no block, and registering their types takes seconds.
_TEMPORARY = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}


class Server(NamedTuple):
    api: str
    log: Path | None = None
    """Only a temporary server has one."""
    alive: Callable[[], bool] = lambda: False
    """Whether it is a temporary server whose process lives, so that it may yet come up."""


def silence_telemetry() -> None:
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def known_server() -> str | None:
    """The API that Prefect is configured for, or else the one that `equipoise serve` is running."""
    silence_telemetry()
    from prefect.settings import get_current_settings

    if api := get_current_settings().api.url or _served():
        keep_from_proxy(api)
    return api


def _served() -> str | None:
    try:
        url = str(json.loads((home() / "server.json").read_text())["api_url"])
    except (OSError, ValueError, KeyError):
        return None
    return url if answers(f"{url}/health") else None


def keep_from_proxy(api: str, *, ours: bool = False) -> None:
    """Name a server on this machine in NO_PROXY, with its port, so that calls to providers still take the proxy."""
    from urllib.request import getproxies_environment

    proxies, place = getproxies_environment(), urlsplit(api)
    host, listed = place.hostname or "", proxies.get("no", "")
    if proxies and listed != "*" and (ours or host in ("127.0.0.1", "localhost", "::1")):
        entry = host if ":" in host or not place.port else f"{host}:{place.port}"
        if entry not in listed.split(","):
            os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{listed},{entry}".lstrip(",")


@contextmanager
def server_for_run() -> Iterator[Server]:
    """The known server, or else a temporary one, which may still be starting."""
    with ExitStack() as stack:
        # Only Prefect can read its profiles, and it is slow to load. So a server that is likely needed starts now.
        likely = not ("prefect.settings" in sys.modules or os.environ.get("PREFECT_API_URL") or _served())
        early = stack.enter_context(_started(wait=False)) if likely else None
        if api := known_server():
            stack.close()
            yield Server(api)
        else:
            yield early or stack.enter_context(_started(wait=False))


@contextmanager
def own_server(*, host: str = "127.0.0.1", port: int | None = None, lasting: bool = False) -> Iterator[str]:
    """A server over Prefect's usual database, which keeps the history. A `lasting` one has the UI and schedules."""
    with _started(host, port, lasting=lasting, wait=True) as server, ExitStack() as stack:
        if lasting:
            write_json(home() / "server.json", {"api_url": server.api})
            stack.callback((home() / "server.json").unlink, missing_ok=True)
        yield server.api


@contextmanager
def _started(
    host: str = "127.0.0.1", port: int | None = None, *, lasting: bool = False, wait: bool
) -> Iterator[Server]:
    port = port or free_port()
    reached_at = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    api, log = f"http://{reached_at}:{port}/api", home("logs") / f"prefect-{port}.log"
    keep_from_proxy(api, ours=True)
    kind = "lasting" if lasting else "temporary"
    command = [sys.executable, "-P", "-m", "equipoise.flows.runtime.server_process", host, str(port), kind]
    env = _TUNING | NO_TELEMETRY | ({} if lasting else _TEMPORARY)
    try:
        with child(command, log=log, env=env, ready=lambda: not wait or answers(f"{api}/health")) as keeper:
            yield Server(api, log, lambda: keeper.poll() is None)
            lived = keeper.poll() in (None, 0)
    except ChildFailed as failure:
        raise InputError(f"Prefect's server did not start. Its log, {log}, ends:\n{failure}") from None
    if lived and not lasting:
        log.unlink(missing_ok=True)
