"""`equipoise serve`: a Prefect server, the studies' deployments, and Prefect's own runner for them."""

import asyncio
import ipaddress
import logging
import os
import signal
import socket
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from prefect import get_client
from prefect.runner import Runner
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

from equipoise.deployments.studies import deployments_of, end_abandoned_runs, file_schedule
from equipoise.design.loading import load_study
from equipoise.design.study import Study
from equipoise.errors import InputError, Stopped, describe
from equipoise.flows.drive import require_server
from equipoise.flows.report_server import note_address, serving_pages, stored_pages
from equipoise.flows.runtime.access import password_file, sign_in_link
from equipoise.flows.runtime.capture import run_settings
from equipoise.flows.runtime.outbox import Outbox
from equipoise.flows.runtime.server import known_server, lasting_server

POLL_S = 2
REPORTS_ABOVE = 100


class Served(NamedTuple):
    """What `serve` tells its caller once it is ready."""

    url: str
    studies: list[str]
    sign_in_link: str | None
    """A link that opens the UI with no password, once. Only a server of our own has one."""
    password_file: Path | None
    """Where the password is, if we generated it."""


def serve(folders: Sequence[str | Path], *, host: str, port: int, on_ready: Callable[[Served], None]) -> None:
    """Serve the studies' deployments and reports until Ctrl-C."""
    studies = _load_all(folders)
    host = "127.0.0.1" if host == "localhost" else host
    with ExitStack() as stack:
        settings = get_current_settings()
        secret = settings.server.api.auth_string or settings.api.auth_string
        own_password = secret.get_secret_value() if secret else ""
        known = known_server()
        if known is None:
            _check_address(host, port, protected=bool(own_password and settings.server.api.auth_string))
        server = known or stack.enter_context(lasting_server(host=host, port=port))
        password, site = server.auth_string() or own_password, server.api.rstrip("/").removesuffix("/api")
        overrides: dict[Any, object] = {PREFECT_API_URL: server.api, PREFECT_API_AUTH_STRING: password or None}
        stack.enter_context(temporary_settings(overrides))
        with run_settings(server):
            require_server(Outbox(server))
        _serve_reports(studies, host, port, own_password, stack)
        served = Served(
            url=(settings.ui_url if settings.api.url else None) or site,
            studies=[study.spec.name for study in studies],
            sign_in_link=sign_in_link(site, password) if server.password else None,
            password_file=password_file() if server.password and not own_password else None,
        )
        asyncio.run(_serve(studies, partial(on_ready, served), alone=known is None))


def _serve_reports(studies: Sequence[Study], host: str, port: int, password: str, stack: ExitStack) -> None:
    """Serve the studies' reports on a port of their own, since Prefect's server may be someone else's.

    The port is the same each time, so that links last.
    """
    host = host if password or host == "::1" else "127.0.0.1"
    pages = partial(stored_pages, {study.spec.name: study.folder for study in studies})
    try:
        port = stack.enter_context(serving_pages(pages, host, port + REPORTS_ABOVE, password))
    except (OSError, OverflowError):
        try:
            port = stack.enter_context(serving_pages(pages, host, 0, password))
        except OSError as error:
            raise InputError(
                f"--host: cannot serve the reports on {host} ({error.strerror}). Choose another."
            ) from None
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    for study in studies:
        note_address(study.folder, f"http://{name}:{port}/{quote(study.spec.name)}")


def _load_all(folders: Sequence[str | Path]) -> list[Study]:
    studies, faults = [], []
    for folder in folders:
        try:
            studies.append(load_study(folder))
            file_schedule(studies[-1])
        except InputError as error:
            faults += [
                problem if problem.startswith(str(folder)) else f"{folder}{os.sep}{problem}"
                for problem in error.problems
            ]
    names = Counter(study.spec.name for study in studies)
    faults += [f'Two studies have the name "{name}". Give each its own.' for name, count in names.items() if count > 1]
    if faults:
        raise InputError(*faults)
    return studies


def _check_address(host: str, port: int, *, protected: bool) -> None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        raise InputError(f'--host: "{host}" is not an IP address. Give one, such as 127.0.0.1.') from None
    if not (address.is_loopback or protected):
        cure = 'Set PREFECT_SERVER_API_AUTH_STRING to "user:password" first.'
        raise InputError(f"--host: anyone who reaches {host} could run code and spend money here. {cure}")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if address.version == 6 else socket.AF_INET).close()
    except OSError as error:
        raise InputError(f"--port: cannot listen on {host}:{port} ({error.strerror}). Choose another.") from None


class _Runner(Runner):
    """Prefect's runner, mended: it can lose a signal that comes as it starts, and lets a run being submitted go on."""

    _stop_asked = False

    def handle_sigterm(self, *args: object, **kwargs: object) -> None:
        if self._stop_asked and args[0] == signal.SIGINT:
            sys.exit(0)
        self._stop_asked = True

    async def cancel_all(self) -> None:
        # A run holds its place from before its process exists until that has ended.
        while self._limiter and self._limiter.borrowed_tokens:
            await super().cancel_all()
            await asyncio.sleep(0.1)

    async def __aexit__(self, *error: object) -> None:
        # Told of an error, as when the server is gone, it would kill the runs under way. This way it waits for them.
        await super().__aexit__(*((None, None, None) if isinstance(error[1], Exception) else error))

    async def until_stopped(self, on_ready: Callable[[], None]) -> None:
        """Run the deployments until a signal asks to stop."""
        signal.signal(signal.SIGINT, self.handle_sigterm)
        running = asyncio.create_task(self.start())
        on_ready()
        while not running.done():
            if self._stop_asked and self.started:
                await self.astop()
            await asyncio.wait([running], timeout=0.1)
        if error := running.exception():
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            raise Stopped(f"Prefect's runner has stopped ({describe(cause)}). Check its server, then serve again.")


async def _serve(studies: Sequence[Study], on_ready: Callable[[], None], *, alone: bool) -> None:
    """Register the deployments, and run them. `alone` says that the server is new, so nothing else serves them."""
    # Pausing the schedules at shutdown would leave no trace of which ones the user had paused.
    runner = _Runner("equipoise", query_seconds=POLL_S, prefetch_seconds=POLL_S, pause_on_shutdown=False)
    async with get_client() as client:
        for study in studies:
            if alone:
                await end_abandoned_runs(study, client)
            for deployment in await deployments_of(study, client):
                await runner.aadd_deployment(deployment)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")  # The runs' logs are in the UI.
    for narrator in ("prefect.runner", "prefect.flow_runs.runner"):  # They log each start and exit of a process.
        logging.getLogger(narrator).setLevel(logging.WARNING)
    await runner.until_stopped(on_ready)
