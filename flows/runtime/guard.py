"""The front of a Prefect server of our own: it turns away other sites' pages, and signs the user's browser in."""

import ipaddress
import time
from base64 import b64encode
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from equipoise.flows.runtime.access import SIGN_IN_PATH, is_valid_ticket

# The ticket is in the link's fragment, which no request line or log holds. Prefect's UI reads "prefect-password".
_SIGN_IN_PAGE = """<!doctype html><title>Signing in</title><script>
fetch(location.pathname, {method: "POST", body: location.hash.slice(1)})
  .then(async answer => answer.ok && localStorage.setItem("prefect-password", await answer.text()))
  .finally(() => location.replace("/"));
</script>"""
_REFUSAL = "This server answers only its own pages. Name another address in PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS."


class Guard:
    """ASGI middleware that checks each request's host and origin. CORS alone covers neither WebSockets nor DNS
    rebinding. `origins` are those that the user allows besides the server's own.
    """

    def __init__(self, app: ASGIApp, host: str, password: str, origins: Sequence[str]) -> None:
        self._app, self._password, self._origins = app, password, origins
        self._is_local = _is_loopback(host)
        self._started_at = time.time()
        self._used_tickets: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unframed(message: Message) -> None:
            if message["type"] == "http.response.start":  # In a frame, another page could steer the user's clicks.
                message["headers"] = [*message.get("headers", ()), (b"x-frame-options", b"SAMEORIGIN")]
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif not self._admits(Headers(scope=scope)):
            if scope["type"] == "websocket":
                await send({"type": "websocket.close"})
            else:
                await PlainTextResponse(_REFUSAL, 403)(scope, receive, send)
        elif scope["type"] == "http" and scope["path"] == SIGN_IN_PATH:
            response = await self._sign_in(Request(scope, receive))
            await response(scope, receive, send_unframed)
        else:
            await self._app(scope, receive, send_unframed)

    def _admits(self, headers: Headers) -> bool:
        """Return whether a request's host and origin are allowed."""
        if "*" in self._origins:
            return True
        host, origin = headers.get("host", ""), headers.get("origin")
        is_named = any(allowed.partition("://")[2] == host for allowed in self._origins)
        if self._is_local and not is_named and not _is_loopback(host):
            return False
        return origin is None or origin in self._origins or origin.partition("://")[2] == host

    async def _sign_in(self, request: Request) -> Response:
        """Serve the sign-in page, or exchange a valid ticket for the password, once."""
        if request.method != "POST":
            return HTMLResponse(_SIGN_IN_PAGE)
        ticket = (await anext(request.stream()))[:100].decode("ascii", "replace")
        if ticket in self._used_tickets or not is_valid_ticket(ticket, self._password, self._started_at):
            return PlainTextResponse("This link has been used, or has expired.", 403)
        self._used_tickets.add(ticket)
        return PlainTextResponse(b64encode(self._password.encode()), headers={"Cache-Control": "no-store"})


def _is_loopback(host: str) -> bool:
    """Tell whether an address, or the value of a Host header, names this machine's loopback interface."""
    try:
        name = host if host == "::1" else urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
