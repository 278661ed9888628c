"""Finds a Prefect server, or starts one. Importing this loads no Prefect, so a server can start meanwhile."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from equipoise.errors import InputError
from equipoise.flows.runtime.access import PASSWORD_VARIABLE, announced, announced_api, lasting_password, new_password
from equipoise.io.home import home
from equipoise.processes.children import ChildFailed, answers, child, free_port

NO_TELEMETRY = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}


class Server(NamedTuple):
    """The Prefect server that a run reports to."""

    api: str
    log: Path | None = None
    """Only a temporary server has one."""
    alive: Callable[[], bool] = lambda: False
    """Whether it is a temporary server whose process lives, so that it may yet come up."""
    password: str | None = None
    """The password that we generated for a server of our own. It counts only if the user has set none."""

    def __repr__(self) -> str:
        return f"Server({self.api!r})"

    def auth_string(self) -> str | None:
        """Return the "user:password" that a client must send, in which the user's own settings come first."""
        from prefect.settings import get_current_settings

        settings = get_current_settings()
        chosen = settings.api.auth_string
        if self.password:
            chosen = settings.server.api.auth_string or chosen
        return chosen.get_secret_value() if chosen else self.password


def silence_telemetry() -> None:
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def known_server() -> Server | None:
    """Return the server that Prefect is configured for, or else the one that `equipoise serve` is running."""
    silence_telemetry()
    from prefect.settings import get_current_settings

    served = _served()
    if (api := get_current_settings().api.url or served) is None:
        return None
    keep_from_proxy(api)
    is_ours = api.rstrip("/").replace("//localhost:", "//127.0.0.1:") == served
    return Server(api, password=lasting_password() if is_ours else None)


def _served() -> str | None:
    """Return the API of the server that `equipoise serve` is running, or None if none answers."""
    api = announced_api()
    return api if api and answers(f"{api}/health") else None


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
    """Yield the known server, or else a temporary one, which may still be starting."""
    with ExitStack() as stack:
        # Only Prefect can read its profiles, and it is slow to load. So a server that is likely needed starts now.
        likely = not ("prefect.settings" in sys.modules or os.environ.get("PREFECT_API_URL") or _served())
        early = stack.enter_context(_started(wait=False)) if likely else None
        if known := known_server():
            stack.close()
            yield known
        else:
            yield early or stack.enter_context(_started(wait=False))


@contextmanager
def lasting_server(*, host: str = "127.0.0.1", port: int | None = None) -> Iterator[Server]:
    """Run a server with the UI and schedules, over Prefect's usual database. The user's other commands find it."""
    with _started(host, port, lasting=True, wait=True) as server, announced(server.api):
        yield server._replace(log=None)


@contextmanager
def _started(
    host: str = "127.0.0.1", port: int | None = None, *, lasting: bool = False, wait: bool
) -> Iterator[Server]:
    """Start a Prefect server in a child process, and stop it when the block ends."""
    silence_telemetry()
    port = port or free_port()
    reached_at = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    api, log = f"http://{reached_at}:{port}/api", home("logs") / f"prefect-{port}.log"
    keep_from_proxy(api, ours=True)
    kind = "lasting" if lasting else "temporary"
    command = [sys.executable, "-P", "-m", "equipoise.flows.runtime.server_process", host, str(port), kind]
    password = lasting_password() if lasting else new_password()
    env = {PASSWORD_VARIABLE: password}
    try:
        with child(command, log=log, env=env, ready=lambda: not wait or answers(f"{api}/health")) as keeper:
            yield Server(api, log, lambda: keeper.poll() is None, password)
            lived = keeper.poll() in (None, 0)
    except ChildFailed as failure:
        raise InputError(f"Prefect's server did not start. Its log, {log}, ends:\n{failure}") from None
    if lived and not lasting:
        log.unlink(missing_ok=True)
