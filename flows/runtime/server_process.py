"""The process of a Prefect server of our own. Usage: HOST PORT lasting|temporary"""

import gc
import os
import socket
import sys
from contextvars import ContextVar
from typing import Any

import sqlalchemy as sa
import uvicorn
from filelock import FileLock
from starlette.types import ASGIApp, Receive, Scope, Send

from equipoise.flows.runtime.access import PASSWORD_VARIABLE
from equipoise.flows.runtime.guard import Guard
from equipoise.io.home import home

_DEFAULTS = {
    "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": True,
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": False,
    # Recording task runs in groups costs the server a fifth as much.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": 100,
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": 1,
}
# A run creates no block, and registering their types takes seconds.
_TEMPORARY_DEFAULTS = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": False,
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": False,
}
_in_request = ContextVar("in_request", default=False)


class _Server(uvicorn.Server):
    """The uvicorn server for Prefect, which starts under a lock."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        with FileLock(home() / "server.lock"):  # Two first starts would race on the database's migrations.
            await super().startup(sockets)
        gc.freeze()
        gc.enable()


def _waiting_for_the_database(app: ASGIApp) -> ASGIApp:
    """Make the app's requests wait for SQLite's write lock, where they would answer 503.

    Prefect begins a transaction as DEFERRED, reads, and then writes. If another connection is writing by then, or has
    written since the read, SQLite fails at once, whatever its busy timeout. An IMMEDIATE transaction waits its turn.
    """

    @sa.event.listens_for(sa.Engine, "before_cursor_execute", retval=True, named=True)
    def begin_immediately(statement: str, parameters: Any, **_: Any) -> tuple[str, Any]:
        return "BEGIN IMMEDIATE" if statement == "BEGIN DEFERRED" and _in_request.get() else statement, parameters

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        token = _in_request.set(scope["type"] == "http")
        try:
            await app(scope, receive, send)
        finally:
            _in_request.reset(token)

    return serve


def _prefect_app(*, temporary: bool) -> ASGIApp:
    """Return Prefect's ASGI app, with the routes that a run needs first."""
    from prefect.server import api
    from prefect.server.api import server

    # FastAPI builds each router when a request first has to pass it, so those that a run needs go first.
    modules = (api.csrf_token, api.flows, api.flow_runs, api.events, api.logs, api.artifacts, api.task_runs)
    needed = {id(module.router) for module in modules}
    vars(server)["API_ROUTERS"] = sorted(server.API_ROUTERS, key=lambda router: id(router) not in needed)
    return server.create_app(ephemeral=temporary)


def main(host: str, port: str, kind: str) -> None:
    """Run a temporary or a lasting Prefect server in this process."""
    gc.disable()  # Starting makes millions of objects, and nearly all of them stay.
    generated, temporary = os.environ.pop(PASSWORD_VARIABLE), kind == "temporary"
    from prefect import settings

    given = settings.get_current_settings()
    if temporary and given.api.url:
        return  # It was started on a guess, and a profile names another server.
    own = given.server.api.auth_string or given.api.auth_string
    password = own.get_secret_value() if own else generated
    # The user's own settings stand, whether they come from the environment, a profile or a file.
    defaults = _DEFAULTS | (_TEMPORARY_DEFAULTS if temporary else {})
    defaults["PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS"] = f"http://{host}:{port}"
    with settings.temporary_settings(
        {settings.PREFECT_SERVER_API_AUTH_STRING: password},
        set_defaults={getattr(settings, name): value for name, value in defaults.items()},
    ) as chosen:
        origins = [origin.strip() for origin in chosen.server.api.cors_allowed_origins.split(",") if origin.strip()]
        app = Guard(_waiting_for_the_database(_prefect_app(temporary=temporary)), host, password, origins)
        _Server(uvicorn.Config(app, host, int(port), log_level="warning", timeout_graceful_shutdown=2)).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
