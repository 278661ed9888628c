"""The process of a Prefect server of our own. Usage: HOST PORT lasting|temporary"""

import gc
import socket
import sys

import uvicorn
from filelock import FileLock

from equipoise.home import home


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        with FileLock(home() / "server.lock"):  # Two first starts would race on the database's migrations.
            await super().startup(sockets)
        gc.freeze()
        gc.enable()


def main(host: str, port: str, kind: str) -> None:
    gc.disable()  # Starting makes millions of objects, and nearly all of them stay.
    from prefect.settings import get_current_settings

    if kind == "temporary" and get_current_settings().api.url:
        return  # It was started on a guess, and a profile names another server.
    from prefect.server import api
    from prefect.server.api import server

    # FastAPI builds each router when a request first has to pass it, so those that a run needs go first.
    needed = [one.router for one in (api.flows, api.flow_runs, api.events, api.logs, api.artifacts, api.task_runs)]
    vars(server)["API_ROUTERS"] = sorted(server.API_ROUTERS, key=lambda router: id(router) not in map(id, needed))
    app = server.create_app(ephemeral=kind == "temporary")
    _Server(uvicorn.Config(app, host, int(port), log_level="warning", timeout_graceful_shutdown=2)).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
