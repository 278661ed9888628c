"""Serves the three APIs on the loopback address, to the programs that hold a token."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from aiohttp import web

from equipoise.spec.seats import Seat
from equipoise.tasks.dispatch.proxy.inner_calls import InnerCalls
from equipoise.tasks.dispatch.proxy.requests import MOST_REQUEST_BYTES, Refusal, inner_request
from equipoise.tasks.dispatch.proxy.stalls import Stalls
from equipoise.tasks.wire import PROXIED
from equipoise.tasks.wire.format import ProxiedFormat

_PATH = re.compile(r"(?:/(?P<token>eq-\w+)/(?P<seat>[^/]+))?(?:/v1)*(?P<endpoint>/.*)")
_FORWARDED = ("anthropic-version", "anthropic-beta")
_WIRES = {wire.path: wire for wire in PROXIED}


class Session(NamedTuple):
    """What a token stands for while its process serves a unit."""

    seats: Mapping[str, Seat]
    inner_calls: InnerCalls


class Proxy:
    """The local HTTP server through which users' programs call their models."""

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}
        """By token."""
        self.stalls = Stalls()
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)

    async def start(self) -> str:
        """Listen on a free port, and return the address."""
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def aclose(self) -> None:
        self.stalls.close()
        await self._runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = _PATH.fullmatch(request.rel_url.raw_path)
        wire = _WIRES.get(path["endpoint"] if path else "")
        try:
            if path is None:
                raise Refusal(404, "There is no such path.")
            session = self._session(request, path["token"])
            if (request.method, path["endpoint"]) == ("GET", "/models"):
                models = [{"id": seat.model, "object": "model", "type": "model"} for seat in session.seats.values()]
                return web.json_response({"object": "list", "data": models, "has_more": False})
            if wire is None or request.method != "POST":
                raise Refusal(404, f"Equipoise passes on only POST requests to {', '.join(_WIRES)}.")
            return await self._answer(request, session, wire, path["seat"] and unquote(path["seat"]))
        except Refusal as refusal:
            body = (wire or PROXIED[0]).error_body(refusal.status, str(refusal))
            return _response(refusal.status, json.dumps(body).encode())

    def _session(self, request: web.BaseRequest, token: str | None) -> Session:
        """Return the session that a request's token stands for, and refuse any other request with HTTP 401."""
        offered = token, request.headers.get("x-api-key"), request.headers.get("authorization", "").rpartition(" ")[2]
        session = next((self.sessions[token] for token in offered if token in self.sessions), None)
        if session is None:
            raise Refusal(
                401, "The request has no token of a unit that is being served. Use the key in OPENAI_API_KEY."
            )
        return session

    async def _answer(
        self, request: web.BaseRequest, session: Session, wire: ProxiedFormat, seat: str | None
    ) -> web.StreamResponse:
        """Answer a program's request with its model's reply, as a stream if it asked for one."""
        inner = inner_request(await _content(request), wire, session.seats, seat)
        if not any(serving is session for serving in self.sessions.values()):
            raise Refusal(401, "The unit that made this request has ended.")
        headers = {name: request.headers[name] for name in _FORWARDED if name in request.headers}

        def has_hung_up() -> bool:
            return request.transport is None or request.transport.is_closing()

        is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
        status, body = await session.inner_calls.answer(inner, headers, has_hung_up, is_retry=is_retry)
        if status == 200 and inner.asked.get("stream"):
            events = wire.stream(json.loads(body.decode("utf-8-sig", "replace")), inner.asked)
            return web.Response(body=events, content_type="text/event-stream")
        return _response(status, body)


async def _content(request: web.BaseRequest) -> bytes:
    """Return a request's body, and refuse one that is too large with HTTP 413."""
    content = bytearray()
    while max(len(content), request.content_length or 0) <= MOST_REQUEST_BYTES:
        chunk = await request.content.readany()
        if not chunk:
            return bytes(content)
        content += chunk
    raise Refusal(413, f"The request is over {MOST_REQUEST_BYTES:,} bytes.")


def _response(status: int, body: bytes) -> web.Response:
    """Return a JSON response that tells the program's SDK not to retry."""
    # Equipoise has already made the one retry that a call gets.
    return web.Response(status=status, body=body, content_type="application/json", headers={"x-should-retry": "false"})
