"""An httpx transport over aiohttp, whose pool stays cheap with many connections where httpx's does not.

Only a connection that never opened is a `ConnectError`: whether a call may have been billed hangs on that.
"""

from collections.abc import AsyncIterator
from functools import cache, lru_cache
from ssl import SSLContext
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
from yarl import URL

from equipoise.tasks.wire.client import body_of

_timeout = cache(aiohttp.ClientTimeout)


@cache
def _trust() -> SSLContext:
    return httpx.create_ssl_context()


@lru_cache(maxsize=256)
def _route(address: str) -> tuple[URL, str | None]:
    url = httpx.URL(address)
    direct = url.host in ("127.0.0.1", "localhost", "::1") or proxy_bypass(url.host)
    return URL(address, encoded=True), None if direct else getproxies().get(url.scheme)


class _Body(httpx.AsyncByteStream):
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
    def __init__(self) -> None:
        # Under the 5 s at which common servers close an idle connection: a close that crosses a request kills it.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=3)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, proxy = _route(str(request.url))
        request.headers.encoding = "utf-8"  # Or httpx tries one after another on them all.
        try:
            response = await self._session.request(
                request.method,
                url,
                headers=request.headers.multi_items(),
                data=body_of(request) or None,
                allow_redirects=False,
                proxy=proxy,
                ssl=_trust() if url.scheme == "https" else True,
                timeout=_timeout(connect=request.extensions["timeout"]["connect"]),
            )
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
        ) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise httpx.ConnectError(f"cannot connect to {url.host}:{url.port} ({cause})") from None
        except (aiohttp.ClientError, OSError) as error:
            # The class alone: aiohttp's messages can quote the request's headers.
            raise httpx.ReadError(type(error).__name__) from None
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._session.close()
