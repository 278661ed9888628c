"""Lets Prefect's task engine run with no server, by putting its events and logs in the run's outbox.

Prefect's own senders would hold the process for minutes once their server is gone, and print tracebacks.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from prefect.context import AsyncClientContext, SettingsContext, SyncClientContext, get_settings_context
from prefect.events import emit_event
from prefect.logging.handlers import PrefectConsoleHandler
from prefect.settings import Settings
from prefect.utilities import engine
from pydantic import SecretStr

from equipoise.errors import EquipoiseError
from equipoise.flows.runtime.outbox import Outbox, trust
from equipoise.flows.runtime.server import Server
from equipoise.tasks.dispatch.slices import DeadCalls
from equipoise.tasks.report.markdown import printable

_current: ContextVar[Outbox | None] = ContextVar("outbox", default=None)


def run_settings(server: Server) -> SettingsContext:
    """Return Prefect's settings for a run. The outbox does the retrying, and the server is not asked in advance."""
    outer = get_settings_context()
    api, password = outer.settings.api, server.auth_string()
    client = outer.settings.client.model_copy(update={"max_retries": 0, "server_version_check_enabled": False})
    connection = {"url": api.url or server.api, "auth_string": SecretStr(password) if password else None}
    settings: Settings = outer.settings.model_copy(update={"api": api.model_copy(update=connection), "client": client})
    return SettingsContext(profile=outer.profile, settings=settings)


@asynccontextmanager
async def captured(outbox: Outbox) -> AsyncIterator[None]:
    """Within the block, show each task whose `version` is the outbox's id through that outbox."""
    _current.set(outbox)
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_to_outbox)
    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):
            handler.addFilter(_is_not_ours)
    vars(engine)["emit_event"] = _emit
    # With no client at hand, each task would make one, and load the certificates anew.
    for_steps, for_slices = SyncClientContext(trust(outbox.server)), AsyncClientContext(trust(outbox.server))
    for_steps._httpx_settings = for_slices._httpx_settings = None  # A task takes only one that has no settings.
    with for_steps:
        async with for_slices:
            yield


def _is_not_ours(record: logging.LogRecord) -> bool:
    """Return whether a log record comes from outside our run. Ours stay off the terminal, which shows progress."""
    return _current.get() is None


def _to_outbox(record: logging.LogRecord) -> bool:
    if (outbox := _current.get()) is None:
        return True
    if record.levelno < logging.WARNING or record.getMessage().startswith("Finished in state"):
        return False  # A task run's state shows that already, and a line for each would bury the lines that matter.
    expected = record.exc_info and isinstance(record.exc_info[1], DeadCalls | EquipoiseError)
    text = record.getMessage() if expected else logging.Formatter().format(record)
    outbox.log(text, record.levelno, getattr(record, "task_run_id", None))
    return False


def _emit(**event: Any) -> object:
    """Stands in for the sender of task runs' events, in a process that may also hold the user's own flows."""
    outbox = _current.get()
    if outbox is None or event.get("payload", {}).get("task_run", {}).get("task_version") != outbox.id:
        return emit_event(**event)
    # The server takes some 10 ms over each event, and a task is pending for less than that.
    if event["event"] != "prefect.task-run.Pending":
        for state in (event["payload"].get("initial_state"), event["payload"]["validated_state"], event["resource"]):
            for key in {"message", "prefect.state-message"}.intersection(state or ()):
                state[key] = printable(state[key] or "") if outbox.shares_text else ""
        outbox.event(event | {"id": str(event["id"]), "occurred": event["occurred"].isoformat(), "follows": None})
    return None
