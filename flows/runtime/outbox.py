"""All that a run says to Prefect's server. It is sent from a thread of its own, so the run never waits for it.

The queue is sent once a second. It uses parts of Prefect that are not documented, so Prefect's minor version is pinned.
A log line is cut at `LONGEST_LOG` characters. Prefect Cloud gets at most 480 logs and events a minute from a flow run.
All workers together send their logs and task runs in at most 60 requests a minute, and ask for their states in 30.
"""

import logging
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import httpx
from prefect import get_client
from prefect.settings import get_current_settings

from equipoise.errors import Stopped
from equipoise.flows.runtime.privacy import shares_text
from equipoise.flows.runtime.server import Server
from equipoise.results.records import Json
from equipoise.tasks.report.markdown import printable

EVERY_S = 1.0
SHORT_RUN_S = 3
REQUEST_S = 15
# How long a server may go without answering: once the run needs its answer, or has ended.
PATIENCE_S = 20
STARTING_S = 180
CHUNK = 400
# Prefect Cloud cuts a longer log, and counts each log and event: its smallest plan allows 500 a minute.
LONGEST_LOG = 25_000
CLOUD_CHUNK, CLOUD_ENTRIES_A_SECOND = 40, 8
LONGEST_CHUNK = 1_000_000
LONGEST_RETRY_AFTER_S = 120


class Unanswered(Stopped):
    """The server is busy, silent or gone. A later try may work."""

    def __init__(self, trouble: str) -> None:
        super().__init__(f"Prefect's server does not answer ({trouble}). Check it, then run again.")


def trust(server: Server) -> dict[str, Any]:
    """Return httpx's TLS settings. Certificates are slow to load, so a plain server on this machine gets none."""
    plain = server.api.startswith(("http://127.0.0.1:", "http://localhost:"))
    return {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)} if plain else {}


class Outbox:
    """Holds a flow run's events, logs and artifacts until the server has taken them."""

    def __init__(self, server: Server) -> None:
        self.id, self.server, self.every_s = uuid4().hex, server, EVERY_S
        self.flow_run: Json = {}
        """The flow run as the server gives it. It is empty until the server has made it, and nothing is sent before."""
        self.fault: str | None = None
        """Why the server's history of this flow run is incomplete, if it is."""
        self.shares_text = shares_text()
        self._is_cloud = get_current_settings().connected_to_cloud
        self._quiet_until = 0.0
        self._retry_after_s = 0.0
        self._client: Any = get_client({"timeout": REQUEST_S} | trust(server), sync_client=True).__enter__()
        self._related: list[dict[str, str]] = []
        self._events: deque[Json] = deque()
        self._logs: deque[Json] = deque()
        self._errands: deque[Callable[[], object]] = deque()
        self._at_the_end: Callable[[], object] = lambda: None
        self._events_from = time.monotonic() + SHORT_RUN_S
        self._answered_at: float | None = None
        self._trouble = "it did not answer"
        self._gone = False
        self._closing, self._closed = threading.Event(), threading.Event()

    @property
    def starting(self) -> bool:
        """Whether a temporary server is alive and has not yet answered."""
        return self._answered_at is None and self.server.alive()

    @property
    def path(self) -> str:
        """The flow run's path in Prefect's API."""
        return f"/flow_runs/{self.flow_run['id']}"

    def ask(self, method: str, path: str, body: object = None, *, seconds: float = REQUEST_S) -> Any:
        """Send a request once. A refusal, which trying again would not mend, is raised as httpx's error."""
        try:
            response = self._client.request(method, path, json=body, timeout=seconds)
        except httpx.HTTPError as error:
            refusal = error.response if isinstance(error, httpx.HTTPStatusError) else None
            status = refusal.status_code if refusal else None
            if refusal and refusal.headers.get("Retry-After", "").isdecimal():
                self._retry_after_s = min(int(refusal.headers["Retry-After"]), LONGEST_RETRY_AFTER_S)
                self._quiet_until = time.monotonic() + self._retry_after_s
            if refusal and not _is_passing(refusal):
                self._answered_at, self._gone = time.monotonic(), False
                raise
            self._gone = isinstance(error, httpx.ConnectError)
            self._trouble = f"HTTP {status}" if status else type(error).__name__
            raise Unanswered(self._trouble) from error
        self._answered_at, self._gone = time.monotonic(), False
        return response.json() if response.content else None

    def insist(self, method: str, path: str, body: object = None, *, stop: threading.Event) -> Any:
        """Ask until the server answers, for what a run cannot do without."""
        since = time.monotonic()
        while True:
            try:
                return self.ask(method, path, body)
            except Unanswered:
                if stop.wait(max(self.every_s, self._quiet_until - time.monotonic())):
                    raise Stopped("Stopped on request.") from None
                if self._out_of_patience(since):
                    raise

    def find(self, path: str, *, stop: threading.Event) -> Any:
        """Return what the server has at a path, or None if it has nothing there."""
        try:
            return self.insist("GET", path, stop=stop)
        except httpx.HTTPStatusError as refusal:
            if refusal.response.status_code != 404:
                raise
            return None

    def wait_for_flow_run(self, stop: threading.Event) -> None:
        since = time.monotonic()
        while not self.flow_run:
            if stop.wait(0.05):
                raise Stopped("Stopped on request.")
            if self._closed.is_set() or self._out_of_patience(since):
                raise Unanswered(self.fault or self._trouble)

    def _out_of_patience(self, since: float) -> bool:
        """Return whether the server has been silent for too long since this time."""
        return time.monotonic() - since > (STARTING_S if self.starting else PATIENCE_S + self._retry_after_s)

    def open(self, flow: str, flow_run: Callable[[], Json]) -> None:
        """Start sending. `flow_run` gives the flow run, and may ask the server for it."""

        def attach() -> None:
            created = flow_run()
            related = [("flow-run", created["id"], created["name"]), ("flow", created["flow_id"], flow)]
            related += [("deployment", created["deployment_id"], "")] if created["deployment_id"] else []
            self._related = [
                _resource(*resource) for resource in (*related, *(("tag", tag, "") for tag in created["tags"]))
            ]
            self.flow_run = created

        threading.Thread(target=copy_context().run, args=(self._deliver, attach), daemon=True).start()

    def later(self, errand: Callable[[], object]) -> None:
        """Queue an errand that asks the server. The outbox's thread repeats it until it is answered."""
        self._errands.append(errand)

    def at_the_end(self, errand: Callable[[], object]) -> None:
        """Have the outbox's thread do an errand as `later` does, but only once all else has been sent."""
        self._at_the_end = errand

    def event(self, event: Json) -> None:
        """Queue an event for Prefect's server."""
        self._events.append(event)

    def log(self, text: str, level: int = logging.INFO, task_run: str | None = None, *, may_quote: bool = True) -> None:
        """Queue a line for the flow run's log. One that may quote an item or a reply obeys the privacy switch."""
        if may_quote and not self.shares_text:
            return
        text = printable(text)
        text = text if len(text) <= LONGEST_LOG else text[: LONGEST_LOG - 1] + "…"
        name = "prefect.task_runs" if task_run else "prefect.flow_runs"
        at = datetime.now(UTC).isoformat()
        self._logs.append({"name": name, "level": level, "message": text, "timestamp": at, "task_run_id": task_run})

    def discard(self) -> None:
        """Send nothing more, as when the flow run has been deleted."""
        self._closed.set()

    def close(self, waiting: Callable[[], None], at_most_s: float) -> None:
        """Send what is left, for as long as the server takes any of it. `waiting` is told if that is slow."""
        self._closing.set()
        began, told = time.monotonic(), False
        try:
            while not self._closed.wait(0.05):
                waited = time.monotonic() - began
                if waited > at_most_s or self._out_of_patience(max(began, self._answered_at or 0)):
                    break
                if waited > 2 and not told:
                    waiting()
                    told = True
        finally:
            if not self._closed.is_set():
                self.fault = self.fault or self._trouble
                self._closed.set()

    def _deliver(self, attach: Callable[[], None]) -> None:
        """In the outbox's thread: keep sending what is queued until the outbox closes."""
        try:
            while not self._closed.is_set():
                self._keep_quiet()
                last = self._closing.is_set()
                with suppress(Unanswered):
                    if not self.flow_run:
                        attach()
                    self._send_all(last=last)
                    if last:
                        return
                if last and self._gone and not self.starting:
                    self.fault = self._trouble
                    return
                if last or self.starting:
                    time.sleep(0.05 if self.starting else 0.3)
                else:
                    self._closing.wait(self.every_s)
        except Exception as error:  # Such as a proxy's page in place of JSON. The run does not depend on any of this.
            self.fault = _named(error)
        finally:
            self._closed.set()
            self._client.__exit__(None, None, None)

    def _send_all(self, *, last: bool) -> None:
        errands = len(self._errands)  # What was logged before each of these goes first.
        for chunk in self._paced_chunks(self._logs):
            self._try(self.ask, "POST", "/logs/", [log | {"flow_run_id": self.flow_run["id"]} for log in chunk])
        for _ in range(errands):
            self._try(self._errands[0])
            self._errands.popleft()
        # Events keep the server busy long after it has taken them. So they go last, and a short run's go as it ends.
        if last or self.server.log or time.monotonic() > self._events_from:
            for chunk in self._paced_chunks(self._events):
                self._try(self.ask, "POST", "/events", [self._attached(event) for event in chunk])
        if last:
            self._try(self._at_the_end)

    def _keep_quiet(self) -> None:
        """Wait for as long as the server has asked, or as Prefect Cloud's allowance needs."""
        self._closed.wait(max(self._quiet_until - time.monotonic(), 0))

    def _paced_chunks(self, queue: deque[Json]) -> Iterator[list[Json]]:
        """Yield what the queue holds now. Each chunk leaves the queue once the caller comes back for the next."""
        for chunk in _chunks(queue.copy(), CLOUD_CHUNK if self._is_cloud else CHUNK):
            self._keep_quiet()
            if self._closed.is_set():
                return
            yield chunk
            for _ in chunk:
                queue.popleft()
            if self._is_cloud:
                self._quiet_until = time.monotonic() + len(chunk) / CLOUD_ENTRIES_A_SECOND

    def _try(self, send: Callable[..., object], *given: object) -> None:
        try:
            send(*given)
        except httpx.HTTPStatusError as refusal:
            self.fault = _named(refusal)

    def _attached(self, event: Json) -> Mapping[str, Any]:
        """Return an event with the flow run among its related resources."""
        if task_run := event["payload"].get("task_run"):
            task_run["flow_run_run_count"] = self.flow_run["run_count"]
        named = {resource["prefect.resource.id"]: resource for resource in (*self._related, *event["related"])}
        return event | {"related": [*named.values()]}


def _chunks(entries: deque[Json], most: int) -> Iterator[list[Json]]:
    """Cut logs or events into chunks of at most `most` entries and `LONGEST_CHUNK` characters of messages."""
    chunk: list[Json] = []
    characters = 0
    for entry in entries:
        chunk.append(entry)
        characters += len(entry.get("message", ""))
        if len(chunk) == most or characters > LONGEST_CHUNK - LONGEST_LOG:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def _is_passing(refusal: httpx.Response) -> bool:
    """Tell whether the same request may work later. Prefect's client replaces a CSRF token that has been refused."""
    return refusal.status_code >= 500 or refusal.status_code in (408, 429) or "Invalid CSRF token" in refusal.text


def _resource(role: str, id: str, name: str) -> dict[str, str]:
    """Return a related resource of a Prefect event."""
    resource = {"prefect.resource.id": f"prefect.{role}.{id}", "prefect.resource.role": role}
    return resource | ({"prefect.resource.name": name} if name else {})


def _named(error: Exception) -> str:
    """Return an error's HTTP status, or else the name of its class."""
    return f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
