"""An httpx transport over aiohttp, whose pool stays cheap with many connections where httpx's does not.

Only a connection that never opened is a `ConnectError`: whether a call may have been billed hangs on that.
"""

import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache
from ssl import SSLContext

import aiohttp
import httpx
from yarl import URL

from equipoise.io.network import proxy_for, trusted_certificates
from equipoise.tasks.wire.client import body_of

_timeout = cache(aiohttp.ClientTimeout)
# Linux and Windows call the idle time TCP_KEEPIDLE, and macOS calls it TCP_KEEPALIVE.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """Return a socket with TCP keep-alive, so that no gateway forgets the connection while a model thinks."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        with suppress(AttributeError, OSError):  # This system lacks the option.
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


def _route(address: str) -> tuple[URL, str | None, SSLContext | bool]:
    """Return an address's URL, the proxy to take, and the certificates to trust."""
    url = URL(address, encoded=True)
    return url, proxy_for(address), trusted_certificates() if url.scheme == "https" else True


def _not_connected(error: Exception, url: URL, proxy: str | None) -> str:
    """Return the message for a connection that failed, with its host, its proxy and its cause."""
    cause = getattr(error, "strerror", None) or type(error).__name__
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        fault = getattr(error.certificate_error, "verify_message", "no reason given")
        cause = f"its certificate is not trusted: {fault}. To trust another authority, set SSL_CERT_FILE"
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        cause = f"the proxy answered {error.status}"
    through = f" through the proxy {URL(proxy).host}:{URL(proxy).port}" if proxy else ""
    return f"cannot connect to {url.host}:{url.port}{through} ({cause})"


class _Body(httpx.AsyncByteStream):
    """An aiohttp response's body, as a stream for httpx."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._response.content.readany():
                yield chunk
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise httpx.ReadError(type(error).__name__) from None

    async def aclose(self) -> None:
        self._response.release()


class Transport(httpx.AsyncBaseTransport):
    """An httpx transport that sends with aiohttp."""

    def __init__(self) -> None:
        # Under the 5 s at which common servers close an idle connection: a close that crosses a request kills it.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=3, socket_factory=_kept_alive)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        self._route = cache(_route)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, proxy, trust = self._route(str(request.url))
        request.headers.encoding = "utf-8"  # Or httpx tries one after another on them all.
        try:
            response = await self._session.request(
                request.method,
                url,
                headers=request.headers.multi_items(),
                data=body_of(request) or None,
                allow_redirects=False,
                proxy=proxy,
                ssl=trust,
                timeout=_timeout(connect=request.extensions["timeout"]["connect"]),
            )
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
            aiohttp.InvalidURL,
        ) as error:
            raise httpx.ConnectError(_not_connected(error, url, proxy)) from None
        except (aiohttp.ClientError, OSError) as error:
            # The class alone: aiohttp's messages can quote the request's headers.
            raise httpx.ReadError(type(error).__name__) from None
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._session.close()
