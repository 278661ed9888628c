"""An application's format. Its request is the messages and the params, and its reply is stored in one envelope."""

from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import quote

from equipoise.results.records import Json
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.format import Server, WireFormat
from equipoise.tasks.wire.requests import messages_of
from equipoise.units.messages import Prompt, Reply


class PythonApplication(WireFormat):
    """The request format of a user's Python function, which gets messages and parameters."""

    name, address, path, application = "python", "http://127.0.0.1", "", True
    known = Server("an application", cap=None)
    concurrency: ClassVar[int | None] = 8  # Each call at once takes a process.

    def build(self, seat: Seat, prompt: Prompt) -> Json:
        return {"messages": messages_of(prompt)}

    def translate(self, fields: Json, params: Mapping[str, Any]) -> Json:
        return {"params": dict(params)}

    def parse(self, body: Json) -> Reply | str:
        if "failure" in body:
            return Reply("", failure=body["failure"], native=body)
        return Reply(body["text"], fields=body["fields"], native=body)

    def can_require_tool(self, seat: Seat, tools: int) -> bool:
        return False


class CommandApplication(PythonApplication):
    """A program in any language, which runs once for each unit."""

    name = "command"


class HttpApplication(PythonApplication):
    """The request format of a user's HTTP service."""

    name, concurrency = "http", None

    def base_url(self, seat: Seat) -> str:
        return seat.url or ""


class ReplyFile(PythonApplication):
    """A table of replies. Its request is what a reader is shown, and is sent nowhere."""

    name, concurrency = "file", None

    def base_url(self, seat: Seat) -> str:
        return f"{self.address}/{quote(seat.path or '', safe='')}"  # Two tables are two seats to the contract.
