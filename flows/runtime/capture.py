"""Lets Prefect's task engine run with no server, by putting its events and logs in the run's outbox.

Prefect's own senders would hold the process for minutes once their server is gone, and print tracebacks.
"""

import logging
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from prefect.context import AsyncClientContext, SettingsContext, SyncClientContext, get_settings_context
from prefect.events import Event
from prefect.events.worker import EventsWorker, ProcessPoolForwardingEventsClient
from prefect.logging.handlers import PrefectConsoleHandler
from prefect.settings import Settings

from equipoise.errors import EquipoiseError
from equipoise.flows.runtime.outbox import Outbox
from equipoise.flows.runtime.server import Server
from equipoise.tasks.dispatch.slices import DeadCalls

_current: ContextVar[Outbox | None] = ContextVar("outbox", default=None)
_open: dict[str, Outbox] = {}
_opening = threading.Lock()


def run_settings(server: Server) -> SettingsContext:
    """Prefect's settings for a run. The outbox does the retrying, and nothing is asked of the server in advance."""
    outer = get_settings_context()
    api, password = outer.settings.api, outer.settings.server.api.auth_string
    client = outer.settings.client.model_copy(update={"max_retries": 0, "server_version_check_enabled": False})
    found = {} if api.url else {"url": server.api, "auth_string": api.auth_string or password}
    settings: Settings = outer.settings.model_copy(update={"api": api.model_copy(update=found), "client": client})
    return SettingsContext(profile=outer.profile, settings=settings)


@asynccontextmanager
async def captured(outbox: Outbox) -> AsyncIterator[None]:
    """Within this, a task whose `version` is the outbox's id is shown through that outbox."""
    _current.set(outbox)
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_to_outbox)
    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):
            handler.addFilter(_is_not_ours)
    # With no client at hand, each task would make one, and load the certificates anew.
    with _events_to(outbox), SyncClientContext():
        async with AsyncClientContext():
            yield


def _is_not_ours(record: logging.LogRecord) -> bool:
    """The terminal is for progress and the finding."""
    return _current.get() is None


def _to_outbox(record: logging.LogRecord) -> bool:
    if (outbox := _current.get()) is None:
        return True
    expected = record.exc_info and isinstance(record.exc_info[1], DeadCalls | EquipoiseError)
    text = record.getMessage() if expected else logging.Formatter().format(record)
    outbox.log(text, record.levelno, getattr(record, "task_run_id", None))
    return False


class _Router:
    """Prefect has one place for the events of a whole process, which may hold other runs and the user's own flows."""

    def put(self, item: tuple[str, Event]) -> None:
        event = item[1]
        ours = _open.get(event.payload.get("task_run", {}).get("task_version"))
        # The server takes some 10 ms over each event, and a task is pending for less than that.
        if ours and event.event != "prefect.task-run.Pending":
            ours.event(event.model_dump(mode="json") | {"follows": None})
        elif not ours and (other := next(iter(_open.copy().values()), None)):
            other.event(event.model_dump(mode="json"))


_ROUTER: Any = _Router()


@contextmanager
def _events_to(outbox: Outbox) -> Iterator[None]:
    with _opening:
        _open[outbox.id] = outbox
        EventsWorker.set_client_override(ProcessPoolForwardingEventsClient, event_queue=_ROUTER)
        worker = EventsWorker.instance()
    try:
        yield
    finally:
        forwarding = threading.Thread(target=worker.wait_until_empty, daemon=True)
        forwarding.start()
        forwarding.join(10)  # For an event of another flow, the worker may ask the server.
        with _opening:
            del _open[outbox.id]
            if not _open:
                EventsWorker.set_client_override(None)
