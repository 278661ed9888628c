"""Sends one built request over an httpx transport, within a deadline and a size. It never retries."""

import json
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

import httpx

from equipoise import __version__
from equipoise.io.event_loop import Deadline
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.environment import secret_headers
from equipoise.tasks.wire.replies import RawReply
from equipoise.tasks.wire.requests import Request, with_query

# A shorter key is a placeholder such as "EMPTY", and striking it out would damage real replies.
SHORTEST_SECRET = 8


def body_of(request: httpx.Request) -> bytes:
    """Return the bytes of an httpx request."""
    return b"".join(request.stream) if type(request.stream) is httpx.ByteStream else request.content


def _spellings(secrets: Iterable[str]) -> re.Pattern[bytes] | None:
    """Return a pattern for the secrets, as they are or with JSON or URL escapes."""

    def spelled(secret: str) -> str:
        rest = (f"(?:\\\\?{re.escape(mark)}|(?i:\\\\u00|%)(?i:{ord(mark):02x}))" for mark in secret[1:])
        return re.escape(secret[0]) + "".join(rest)

    longest_first = sorted({secret for secret in secrets if len(secret) >= SHORTEST_SECRET}, key=len, reverse=True)
    return re.compile("|".join(map(spelled, longest_first)).encode()) if longest_first else None


class Client:
    """One seat's client. It goes straight to the transport, so no cookie or redirect links two calls."""

    def __init__(
        self,
        seat: Seat,
        transport: httpx.AsyncBaseTransport,
        key: str | None = None,
        timeout_s: float = 600,
        max_bytes: int = 8_000_000,
    ) -> None:
        self.seat = seat
        self._transport = transport
        self._timeout_s = timeout_s
        self._max_bytes = max_bytes
        secret = secret_headers(seat)
        self._headers = {"user-agent": f"equipoise/{__version__}", **seat.headers}
        self._headers |= (seat.wire.key_header(key) if key else {}) | secret
        self._heads: dict[object, tuple[httpx.URL, httpx.Headers]] = {}
        # Connecting gets less time than the call, so that it is told apart from a late reply.
        self._extensions = {"timeout": {"connect": min(timeout_s / 2, 10)}}
        # A provider may quote the token of "Bearer TOKEN" alone.
        self._secret = _spellings([key or "", *secret.values(), *(value.split()[-1] for value in secret.values())])

    def redact(self, content: bytes) -> bytes:
        """Strike out the key and secret headers, in JSON and URL escapes too."""
        return self._secret.sub(b"[key]", content) if self._secret else content

    async def deliver(self, request: Request) -> httpx.Response:
        """Hand the request to the transport."""
        head = (request.url, *request.headers.items())
        if head not in self._heads:
            self._heads[head] = httpx.URL(request.url), httpx.Headers({**request.headers, **self._headers})
        url, headers = self._heads[head]
        method = request.method or ("POST" if request.body else "GET")
        # Given a stream, httpx adds no headers of its own, which is half the cost of a request.
        body = httpx.ByteStream(request.body)
        sent = httpx.Request(method, url, headers=headers, stream=body, extensions=self._extensions)
        return await self._transport.handle_async_request(sent)

    async def get(self, path: str, *, from_root: bool = False) -> Any:
        """Return the JSON at a path under the seat's address, or None."""
        base = self.seat.wire.base_url(self.seat).removesuffix("/v1" if from_root else "")
        status, _, body, fault, _ = await self.exchange(Request(with_query(base + path, self.seat), {}, b""))
        try:
            return json.loads(body) if status == 200 and fault is None else None
        except (ValueError, RecursionError):
            return None

    async def exchange(self, request: Request) -> RawReply:
        """Send a request, and return as much of its reply as arrives, with the secrets struck out."""
        status, fault, body, began = None, None, bytearray(), time.perf_counter()
        headers: Mapping[str, str] = {}
        try:
            # httpx's own read timeout starts again with each chunk, so a trickle would never end.
            async with Deadline(self._timeout_s):
                response = await self.deliver(request)
                response.headers.encoding = "latin-1"  # Or httpx tries one after another on them all.
                status, headers = response.status_code, response.headers
                assert isinstance(response.stream, httpx.AsyncByteStream)
                try:
                    async for chunk in response.stream:
                        body += chunk
                        if len(body) > self._max_bytes:
                            fault = "too_large", f"the reply is over {self._max_bytes:,} bytes"
                            break
                finally:
                    await response.stream.aclose()
        except TimeoutError:
            fault = "deadline", f"no whole reply within {self._timeout_s:g} s"
        except httpx.ConnectError as error:
            fault = "not_connected", str(error)
        except httpx.TransportError as error:
            fault = "broken_connection", ascii(str(error))[1:-1]
        kept = self.redact(bytes(body))
        if fault is None:
            return RawReply(status, headers, kept, latency_s=round(time.perf_counter() - began, 6))
        # A body that was cut short may end in the first part of the key.
        cause, message = fault
        return RawReply(
            status,
            headers,
            re.sub(rb"[\w-]{1,200}\Z", b"", kept[:4096]),
            (cause, self.redact(message.encode()).decode()),
        )
