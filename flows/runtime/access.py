"""How a user's commands and browser get into a Prefect server of our own. This loads no Prefect."""

import fcntl
import hmac
import json
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from equipoise.io.home import home

PASSWORD_VARIABLE = "EQUIPOISE_SERVER_PASSWORD"
"""Hands a generated password to the server's process."""
SIGN_IN_PATH = "/equipoise/sign-in"
TICKET_S = 3600


def new_password() -> str:
    """Return a random password, in Prefect's form "user:password"."""
    return f"equipoise:{secrets.token_urlsafe(32)}"


def password_file() -> Path:
    return home() / "server-password"


def lasting_password() -> str:
    """Return the password of the user's lasting servers. It is kept, so that a browser stays signed in."""
    path = password_file()
    # A password that others could read is no secret, and is replaced.
    if not (path.exists() and path.stat().st_mode & 0o077 == 0 and path.read_text().strip()):
        descriptor, draft = tempfile.mkstemp(dir=path.parent)  # Only its owner can read it.
        with os.fdopen(descriptor, "w") as file:
            file.write(new_password())
        Path(draft).replace(path)
    return path.read_text().strip()


@contextmanager
def announced(api: str) -> Iterator[None]:
    """Tell the user's other commands of a lasting server, for the length of the block."""
    path = home() / "server.json"
    path.unlink(missing_ok=True)
    with path.open("w") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        json.dump({"api_url": api}, note)
        note.flush()
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def announced_api() -> str | None:
    """Return the API of the lasting server that is running, if one is.

    A note that nobody holds a lock on was left by a crash. Whatever has its port now must not get the password.
    """
    try:
        with (home() / "server.json").open() as note:
            try:
                fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return str(json.load(note)["api_url"])
    except (OSError, ValueError, KeyError):
        pass
    return None


def sign_in_link(site: str, password: str) -> str:
    """Return a link that signs one browser in, once and within an hour. The link does not hold the password."""
    terms = f"{int(time.time()) + TICKET_S}.{secrets.token_hex(4)}"
    return f"{site}{SIGN_IN_PATH}#{terms}.{_signature(terms, password)}"


def is_valid_ticket(ticket: str, password: str, server_started_at: float) -> bool:
    """Tell whether a sign-in link's ticket was made with the password, for this server, and has not expired."""
    terms, _, signature = ticket.rpartition(".")
    if not hmac.compare_digest(signature.encode(), _signature(terms, password).encode()):
        return False
    expires_at = int(terms.partition(".")[0])
    return time.time() < expires_at and expires_at - TICKET_S >= int(server_started_at)


def _signature(terms: str, password: str) -> str:
    """Return the HMAC that signs a sign-in ticket."""
    return hmac.new(password.encode(), terms.encode(), "sha256").hexdigest()[:32]
