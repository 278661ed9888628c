"""What a wire format implements. Defining a subclass is enough to offer it as a seat's `api`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from equipoise.results.records import Json
from equipoise.spec.seats import Seat
from equipoise.spec.vendors import Vendor
from equipoise.tasks.wire.schemas import SchemaRules
from equipoise.tasks.wire.values import CACHE_READ_NAMES, CACHE_WRITE_NAMES, Usage, count, table
from equipoise.units.messages import Message, Prompt, Reply

FORMATS: dict[str, "WireFormat"] = {}


@dataclass(frozen=True, eq=False)
class Server:
    """What is known of the program that answers at an address, from its documentation and its users' reports."""

    name: str = ""
    cap: str | None = "max_tokens"
    """The server's name for the output cap. With None, the study's own spelling goes out."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The dotted place in its requests of each parameter that it names otherwise."""
    refused: tuple[str, ...] = ()
    """The parameters that the server answers with an error."""
    dropped: tuple[str, ...] = ()
    """The parameters that the server accepts and ignores."""
    highest_temperature: float | None = None
    one_reasoning_setting: bool = False
    """Whether the server refuses a reasoning budget beside a reasoning effort."""
    lora_field: str | None = None
    """The field of a request that selects a LoRA adapter."""


class WireFormat(ABC):
    """Builds the requests of one API and reads its replies."""

    name: ClassVar[str]
    address: ClassVar[str]
    """The address of a seat that gives none."""
    vendor: ClassVar[Vendor | None] = None
    """The vendor that answers at `address`."""
    path: ClassVar[str]
    """The path of a call, under the address."""
    prompt_field: ClassVar[str] = "messages"
    headers: ClassVar[Mapping[str, str]] = {}
    enforcing_params: ClassVar[Mapping[str, Any]] = {}
    """The parameters that make the endpoint refuse what it would otherwise ignore. Sent when arms differ in one."""
    known: ClassVar[Server] = Server()
    tokens: ClassVar[tuple[str, str]] = ("input_tokens", "output_tokens")
    """The names, in a reply's usage, of the prompt's and the output's token counts."""
    routes: ClassVar[bool] = False
    """Whether a seat can pin its upstream provider, and ask what its key has spent."""
    marks_tool_errors: ClassVar[bool] = False
    """Whether a request can say that a tool's result is an error."""
    local: ClassVar[bool] = False
    """Whether Equipoise starts the server, whose calls are then free."""
    application: ClassVar[bool] = False
    """Whether the user's own program answers, and not a model."""
    concurrency: ClassVar[int | None] = None
    """Calls at once, where the seat does not say."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FORMATS[cls.name] = cls()

    @abstractmethod
    def build(self, seat: Seat, prompt: Prompt) -> Json:
        """Return a request's fields, but for its model and parameters."""

    @abstractmethod
    def parse(self, body: Json) -> Reply | str:
        """Return what the model said, or the cause of the provider's failure. A body of another shape may raise."""

    def bill(self, usage: Mapping[str, Any]) -> Usage | None:
        """Return the tokens that a reply's usage counts, or None if it lacks a count."""
        prompt, output = count(usage, self.tokens[0]), count(usage, self.tokens[1])
        if prompt is None or output is None:
            return None
        details = table(usage.get(f"{self.tokens[0]}_details"))
        read = count(details, "cached_tokens") or _first_count(CACHE_READ_NAMES, usage, details)
        write = count(details, "cache_write_tokens") or _first_count(CACHE_WRITE_NAMES, usage, details)
        read = min(read, prompt)
        write = min(write, prompt - read)
        # Gemini and xAI leave their thinking out of the completion, but not out of the total.
        return Usage(prompt - read - write, read, write, max(output, (count(usage, "total_tokens") or 0) - prompt))

    def base_url(self, seat: Seat) -> str:
        """Return the address under which the seat's calls go."""
        if seat.base_url_env:
            # Preflight goes on without the variable, and must never fall back on the vendor's address.
            return os.environ.get(seat.base_url_env, "").strip().rstrip("/") or "http://unset.invalid"
        return seat.base_url or self.address

    def key_header(self, key: str) -> dict[str, str]:
        """Return the header that carries the seat's key."""
        return {"authorization": f"Bearer {key}"}

    def server(self, seat: Seat) -> Server:
        """Return what is known of the program that answers the seat's calls."""
        return self.known

    def batch_api(self, seat: Seat) -> str | None:
        """Return the vendor whose batch API the seat's endpoint follows, or None if it has none."""
        return None

    def translate(self, fields: Json, params: Mapping[str, Any]) -> Json:
        """Return the request's fields for a study's parameters, given those fields under the endpoint's names."""
        return fields

    def implied_fields(self, seat: Seat, params: Mapping[str, Any]) -> Json:
        """Return the fields to add to a request that has these parameters, unless the study sets them itself."""
        return {}

    def refusals(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        """Yield why the endpoint would refuse these parameters, beyond what its `Server` says."""
        yield from ()

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        """Yield what a user should know before sending these parameters to the seat."""
        yield from ()

    def schema_rules(self, seat: Seat) -> tuple[SchemaRules | None, bool]:
        """Return the limits on a JSON schema, and whether this endpoint is known to hold a request to them."""
        return None, False

    def can_require_tool(self, seat: Seat, tools: int) -> bool:
        """Return whether the endpoint can oblige the model to call one of so many tools."""
        return True

    def logprob_params(self, seat: Seat) -> Json | None:
        """Return the parameters that ask for log-probabilities, or None if the endpoint is known to lack them."""
        return None

    def tool_warnings(self, seat: Seat, *, required: bool) -> Iterator[str]:
        """Yield doubts that the model takes tools, or, if one is `required`, that it can be obliged to call it."""
        yield from ()


class ProxiedFormat(WireFormat):
    """An API that the proxy also speaks, in the other direction, to a user's program."""

    @abstractmethod
    def messages_in(self, request: Json) -> Iterator[Message]:
        """Yield the messages of a request that a program built. One of another shape may raise."""

    @abstractmethod
    def stream(self, reply: Json, request: Mapping[str, Any]) -> bytes:
        """Return a whole reply as the events that the API would have streamed."""

    def error_body(self, status: int, message: str) -> Json:
        """Return an error in the API's own form."""
        kind = {401: "authentication_error", 402: "billing_error", 502: "server_error"}.get(status)
        return {"error": {"message": message, "type": kind or "invalid_request_error", "param": None, "code": None}}


def _first_count(names: Sequence[str], *tables: Mapping[str, Any]) -> int:
    """Return the first token count above 0 that any of the tables has under any of the names, or else 0."""
    for name in names:
        for counts in tables:
            if name in counts and (tokens := count(counts, name)):
                return tokens
    return 0
