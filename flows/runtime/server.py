"""Finds a Prefect server, or starts one. Importing this loads no Prefect, so a server can start meanwhile."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock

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
    "PREFECT__SERVER_FINAL": "1",
}


def silence_telemetry() -> None:
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def known_server() -> str | None:
    """The API that Prefect is configured for, or else the one that `equipoise serve` is running."""
    silence_telemetry()
    from prefect.settings import get_current_settings

    if configured := get_current_settings().api.url:
        return configured
    try:
        url = str(json.loads((home() / "server.json").read_text())["api_url"])
    except (OSError, ValueError, KeyError):
        return None
    return url if answers(f"{url}/health") else None


@contextmanager
def own_server(*, host: str = "127.0.0.1", port: int | None = None, lasting: bool = False) -> Iterator[str]:
    """A server over Prefect's usual database, which keeps the history. A `lasting` one has the UI and schedules."""
    port = port or free_port()
    reached_at = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    url = f"http://{reached_at}:{port}/api"
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
    command += [
        "--host",
        host,
        "--port",
        str(port),
        "--log-level",
        "warning",
        "--timeout-graceful-shutdown",
        "2",
    ]
    env = _TUNING | NO_TELEMETRY | ({} if lasting else {"PREFECT_UI_ENABLED": "0", "PREFECT__SERVER_EPHEMERAL": "1"})
    with ExitStack() as stack:
        log = home("logs") / f"prefect-{port}.log"
        try:
            with FileLock(home() / "server.lock"):  # Two first starts would race on the database's migrations.
                stack.enter_context(child(command, log=log, env=env, ready=lambda: answers(f"{url}/health")))
        except ChildFailed as failure:
            raise InputError(f"Prefect's server did not start. Its log, {log}, ends:\n{failure}") from None
        if lasting:
            write_json(home() / "server.json", {"api_url": url})
            stack.callback((home() / "server.json").unlink, missing_ok=True)
        else:
            stack.callback(log.unlink, missing_ok=True)
        yield url
