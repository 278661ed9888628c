"""Serves studies' reports and histories: read-only, and nothing else of their folders. This loads no Prefect."""

import hmac
import html
import re
import socket
import threading
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from equipoise.errors import EquipoiseError, spelled_out
from equipoise.io.files import sha256, write_whole
from equipoise.io.home import home

Pages = Callable[[str], bytes | None]
"""A function that returns the HTML at a path, or None."""

_PAGES = ("runs/*/report.html", "runs/*/erratum-*/report.html", "runs/history.html")
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


def stored_pages(folders: Mapping[str, Path], path: str) -> bytes | None:
    """Return the page at `/NAME/PATH` of a study, or the list of pages at `/`. No file path is made from a request."""
    pages = {
        f"/{name}/{page.relative_to(folder).as_posix()}": page
        for name, folder in folders.items()
        for pattern in _PAGES
        for page in folder.glob(pattern)
        if page.is_file() and page.resolve() == (folder / "runs").resolve() / page.relative_to(folder / "runs")
    }
    if path == "/":
        return listing(sorted(pages, key=lambda page: -pages[page].stat().st_mtime))
    return pages[path].read_bytes() if path in pages else None


def listing(paths: Iterable[str]) -> bytes:
    """Return the HTML page that links to each report."""
    links = "".join(f'<li><a href="{quote(path)}">{html.escape(path[1:])}</a>' for path in paths)
    return f"<!doctype html><title>Reports</title><h1>Reports</h1><ul>{links or 'No run has finished.'}</ul>".encode()


@contextmanager
def serving_pages(pages: Pages, host: str = "127.0.0.1", port: int = 0, password: str | None = None) -> Iterator[int]:
    """Serve pages until the block ends, and yield the port.

    `password` is "user:password". With none, only requests for a loopback name are answered.
    """

    class Listener(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: Any) -> None:
            """Ignore the error, which is a browser that hung up."""

    with Listener((host, port), partial(_Request, pages, password)) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield listener.server_port
        finally:
            listener.shutdown()


class _Request(BaseHTTPRequestHandler):
    """One request to the report server."""

    timeout = 60

    def __init__(self, pages: Pages, password: str | None, *rest: Any) -> None:
        self._pages, self._password = pages, password
        super().__init__(*rest)

    def do_GET(self) -> None:
        given = self.headers.get("Authorization", "").encode()
        if self._password and not hmac.compare_digest(given, b"Basic " + b64encode(self._password.encode())):
            self._say(HTTPStatus.UNAUTHORIZED, b"Give the user and password of the Prefect UI.")
        elif not (self._password or _LOOPBACK.fullmatch(self.headers.get("Host", ""))):
            # Another site could point a name of its own at this address, and read the reports through a browser.
            self._say(HTTPStatus.FORBIDDEN, b"Open this as 127.0.0.1 or localhost.")
        else:
            self._say(*self._answer(unquote(self.path.partition("?")[0])))

    def _answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        """Return the HTTP status and the page for a path."""
        try:
            page = self._pages(path)
        except EquipoiseError as error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, html.escape(spelled_out(str(error)), quote=False).encode()
        if page is None:
            return HTTPStatus.NOT_FOUND, b'There is no such page. <a href="/">These are the reports.</a>'
        return HTTPStatus.OK, page

    def _say(self, status: HTTPStatus, page: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(page)))
        self.send_header("Cache-Control", "no-store")
        if status is HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", 'Basic realm="Equipoise", charset="UTF-8"')
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


def note_address(folder: Path, address: str) -> None:
    """Record where a study's reports are served.

    The record outlasts the serving, so that a run made meanwhile links to where its report will be.
    """
    write_whole(_note(folder), address.encode())


def address_of(folder: Path, page: str) -> str | None:
    """Return the link to a page in a study's folder, if that study has ever been served."""
    with suppress(OSError):
        return f"{_note(folder).read_text()}/{quote(page)}"
    return None


def _note(folder: Path) -> Path:
    """Return the file that records where a study's reports are served."""
    return home("served") / sha256(bytes(folder.resolve()))[:32]
