"""The way out of this machine, as its environment sets it: a proxy, and the certificates to trust."""

import os
import ssl
from functools import cache
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from equipoise.errors import InputError


def proxy_for(address: str) -> str | None:
    """Return the proxy for an address, or None. No message repeats the proxy's address, which may hold a password."""
    url, proxies = urlsplit(address), getproxies()
    kind = url.scheme if url.scheme in proxies else "all"
    if kind not in proxies or url.hostname in (None, "127.0.0.1", "localhost", "::1") or proxy_bypass(url.netloc):
        return None
    proxy = proxies[kind].strip()
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        parts = urlsplit(proxy)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return proxy
    except ValueError:
        pass
    raise InputError(
        f'{kind.upper()}_PROXY: this is not the address of an HTTP proxy, such as "http://proxy:3128", and SOCKS is '
        f"not supported. Set {url.scheme.upper()}_PROXY to one, or put {url.hostname} in NO_PROXY."
    )


def trusted_certificates() -> ssl.SSLContext:
    """Return the certificates that SSL_CERT_FILE or SSL_CERT_DIR names, or else the system's and certifi's."""
    variable = next((name for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if os.environ.get(name)), None)
    return _trusted(variable, variable and os.environ[variable])


@cache
def _trusted(variable: str | None, path: str | None) -> ssl.SSLContext:
    """Return the TLS context with the certificates to trust. A bad path in the variable is an InputError."""
    try:
        if variable == "SSL_CERT_DIR":
            os.scandir(str(path).split(os.pathsep)[0]).close()
        context = httpx.create_ssl_context()
    except OSError as error:
        cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"{variable}: {path} cannot be used ({cause}). Fix the variable, or unset it.") from None
    if variable is None:
        context.load_default_certs()
    return context
