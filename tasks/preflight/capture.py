"""Wire capture: requests go through a real client into a transport that keeps them and sends nothing."""

import asyncio
import inspect
import json
import sys
from collections.abc import Callable, Coroutine, Mapping
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import httpx

from equipoise import __version__
from equipoise.io.event_loop import call_outside_event_loop
from equipoise.io.files import canonical, now
from equipoise.results.preflight import CaptureResult, StoredCapture
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.client import Client, body_of
from equipoise.tasks.wire.requests import Request

CAPTURES_FORMAT = 1
LIMITS = "A local capture cannot show what the provider received, or any effect on a model."
# These differ between any two calls, or follow from the body.
_PER_CALL = ("content-length", "idempotency-key", "x-request-id", "x-client-request-id", "traceparent")
# A key must never reach a message or the record of captures.
_KEYS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_LEFT_OUT = frozenset(_PER_CALL + _KEYS)
# A stack may import these late, or through a framework.
_CLIENTS = {"httpx", "httpx2", "openai", "anthropic"}
# One simulated reply that a client of any of the formats accepts.
_REPLY = {
    "id": "simulated",
    "model": "simulated",
    "created": 0,
    "created_at": 0,
    "status": "completed",
    "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "simulated"}}],
    "output": [],
    "type": "message",
    "role": "assistant",
    "content": [],
    "stop_reason": "end_turn",
}


class Capture(httpx.AsyncBaseTransport):
    """The object that a client stack is given. `api`, `base_url` and `body` are the request that it is to make."""

    def __init__(self) -> None:
        self.api = ""
        self.base_url = "http://127.0.0.1:9/v1"  # The discard port, in case a stack ignores the transport.
        self.body: dict[str, Any] = {}
        self.arrived: list[Request] = []
        self._nothing = httpx.Response(200)

    def transport(self, library: ModuleType = httpx) -> Any:
        """Return a capturing transport for httpx or a fork of it, such as httpx2. It serves sync and async clients."""

        def keep(request: Any) -> Any:
            self._keep(request)
            return library.Response(200, json=_REPLY)

        return library.MockTransport(keep)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._keep(request)
        return self._nothing

    def _keep(self, request: Any) -> None:
        self.arrived.append(Request(str(request.url), _compared(*request.headers.raw), body_of(request)))


@lru_cache(maxsize=64)
def _compared(*headers: tuple[bytes, bytes]) -> Mapping[str, str]:
    """Return the headers that count when two arms' requests are compared."""
    return {name: value for name, value in httpx.Headers(headers).items() if name not in _LEFT_OUT}


Stack = Callable[[Capture], Any]


class Wire:
    """Equipoise's own client, or a user's stack, in front of a capture."""

    def __init__(self, stack: Stack | None = None) -> None:
        self._stack = stack
        self._capture = Capture()
        self._clients: dict[str, Client] = {}

    def through(self, seat: Seat, request: Request) -> Request:
        """Make a request, and return it as it arrives at the transport."""
        capture = self._capture
        capture.arrived.clear()
        if self._stack is None:
            if seat.api not in self._clients:
                # What is particular to a seat is in the request. Its secrets must not be captured.
                self._clients[seat.api] = Client(Seat.model_construct(api=seat.api, model=seat.model), capture)
            _at_once(self._clients[seat.api].deliver(request))
        else:
            capture.api, capture.body = seat.api, json.loads(request.body)
            work = self._stack(capture)
            if inspect.iscoroutine(work):
                call_outside_event_loop(asyncio.run, work)
        if len(capture.arrived) != 1:
            raise ValueError(
                f"the stack made {len(capture.arrived)} requests through its transport, but must make exactly one"
            )
        return capture.arrived[0]


def _at_once(work: Coroutine[Any, Any, Any]) -> None:
    """Run a coroutine that never waits, without an event loop."""
    try:
        work.send(None)
    except StopIteration:
        return
    raise RuntimeError("the capturing transport must not wait")


def stack_versions(stack: Stack) -> dict[str, str]:
    """Return the versions of the libraries that a stack's file imports, and of the HTTP clients in use."""
    used = getattr(stack, "__globals__", {}).values()
    names = {
        getattr(value, "__name__" if isinstance(value, ModuleType) else "__module__", None) or "" for value in used
    }
    tops = {name.partition(".")[0] for name in names} | (_CLIENTS & sys.modules.keys())
    owners = metadata.packages_distributions()
    return {"equipoise": __version__} | {
        package: metadata.version(package) for top in sorted(tops) for package in owners.get(top, ())
    }


def record_captures(folder: Path, captures: list[CaptureResult]) -> list[StoredCapture]:
    """Add to the study's record of captures, and return all of it. An earlier NO-GO is never replaced."""
    path = folder / "runs" / "captures.jsonl"
    content = path.read_bytes() if path.exists() else b""
    earlier = [entry for line in content.splitlines() if (entry := _entry(line))]
    known = len(earlier)
    for capture in captures:
        same = [entry for entry in earlier if (entry["stack"], entry["api"]) == (capture["stack"], capture["api"])]
        if not same or any(same[-1].get(key) != value for key, value in capture.items()):
            earlier.append({"format": CAPTURES_FORMAT, "at": now(), **capture})
    if added := "".join(canonical(entry) + "\n" for entry in earlier[known:]):
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(added if content.endswith(b"\n") or not content else "\n" + added)
    return earlier


def _entry(line: bytes) -> StoredCapture | None:
    """Return the capture on a line of the record, or None if a crash cut the line short."""
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    is_whole = isinstance(entry, dict) and entry.keys() >= {"at", "stack", "api", "go", "versions"}
    return cast(StoredCapture, entry) if is_whole else None
