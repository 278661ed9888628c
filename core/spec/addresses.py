"""Checks of the addresses and headers in a study file, which keep keys out of it."""

import re
from urllib.parse import urlsplit


def keyless_url(url: str) -> str:
    """Return a URL, unless it holds a key or a password."""
    parts = urlsplit(url)
    if parts.password or re.search(r"(?i)key|token|password", parts.query):
        raise ValueError("a key or password is never in the file. Keep it in the environment")
    return url


def http_address(url: str) -> str:
    """Return an HTTP address without its last slash, unless it has a user, a query or a space."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username:
        raise ValueError('give a URL such as "http://127.0.0.1:8000/v1"')
    if parts.query or not (url.isprintable() and url.isascii()) or " " in url:
        raise ValueError('give the address alone, with no spaces. A query goes in "query"')
    return url.rstrip("/")


def variable_name(name: str) -> str:
    """Return the name of an environment variable, unless it looks like a key itself."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name) or re.search(r"[a-z]\d+[A-Z]|[A-Z]\d+[a-z]", name):
        raise ValueError('give the name of an environment variable, such as "MY_KEY", and never the key')
    return name


def not_secret(name: str) -> str:
    """Return the name of a header or a query's field, unless it is one that carries a key."""
    if re.search(r"(?i)auth|(^|api.?|subscription.|virtual.)key$|token$|secret|password|cookie", name):
        raise ValueError('a key is never in the file. Send it as a header, from a variable named in "headers_env"')
    return name


def header_name(name: str) -> str:
    """Return a header's name in lower case, unless a study may not set it."""
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", name) or name.lower() in ("content-length", "transfer-encoding"):
        raise ValueError("this is not a header that a study can set. Take it out")
    return name.lower()


def header_value(value: str) -> str:
    """Return a header's value, unless it is more than one line of ASCII text."""
    if not (value.isascii() and value.isprintable()):
        raise ValueError("a header's value is one line of ASCII text")
    return value.strip()
