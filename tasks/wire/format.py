"""What a wire format implements. Defining a subclass is enough to offer it as a seat's `api`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from equipoise.records import Json
from equipoise.rulebooks import Billing, Rulebook
from equipoise.spec import Seat
from equipoise.tasks.wire.schemas import SchemaRules
from equipoise.tasks.wire.values import Usage, count, table
from equipoise.units import Prompt, Reply

FORMATS: dict[str, "WireFormat"] = {}


@dataclass(frozen=True, eq=False)
class Server:
    """What is known of the program that answers at an address, from its documentation and its users' reports."""

    name: str = ""
    cap: str | None = "max_tokens"
    """Its name for the output cap. With None, the study's own spelling goes out."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The dotted place in its requests of each parameter that it names otherwise."""
    refused: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    highest_temperature: float | None = None
    one_reasoning_setting: bool = False
    lora_field: str | None = None


class WireFormat(ABC):
    name: ClassVar[str]
    address: ClassVar[str]
    """The vendor's own."""
    path: ClassVar[str]
    headers: ClassVar[Mapping[str, str]] = {}
    known: ClassVar[Server] = Server()
    tokens: ClassVar[tuple[str, str]] = ("input_tokens", "output_tokens")
    routes: ClassVar[bool] = False
    """Whether a seat can pin its upstream provider, and ask what its key has spent."""
    local: ClassVar[bool] = False
    """Whether Equipoise starts the server, whose calls are then free."""
    application: ClassVar[bool] = False
    """Whether the user's own program answers, and not a model."""
    concurrency: ClassVar[int | None] = None
    """Calls at once, where the seat does not say."""

    def __init_subclass__(cls) -> None:
        FORMATS[cls.name] = cls()

    @abstractmethod
    def build(self, seat: Seat, prompt: Prompt) -> Json:
        """A request's fields, but for its model and parameters."""

    @abstractmethod
    def parse(self, body: Json, rules: Rulebook) -> Reply | str:
        """What the model said, or the cause of the provider's failure. A body of another shape may raise."""

    def bill(self, usage: Mapping[str, Any], rules: Billing) -> Usage | None:
        prompt, output = (count(usage, name) for name in self.tokens)
        if prompt is None or output is None:
            return None
        details = table(usage.get(f"{self.tokens[0]}_details"))

        def cached(usual: str, others: Sequence[str]) -> int:
            found = (count(place, name) for name in others for place in (usage, details))
            return count(details, usual) or next(filter(None, found), 0)

        read = min(cached("cached_tokens", rules.cache_reads), prompt)
        write = min(cached("cache_write_tokens", rules.cache_writes), prompt - read)
        # Gemini and xAI leave their thinking out of the completion, but not out of the total.
        return Usage(prompt - read - write, read, write, max(output, (count(usage, "total_tokens") or 0) - prompt))

    def base_url(self, seat: Seat) -> str:
        if seat.base_url_env:
            # Preflight goes on without the variable, and must never fall back on the vendor's address.
            return os.environ.get(seat.base_url_env, "").strip().rstrip("/") or "http://unset.invalid"
        return seat.base_url or self.address

    def key_header(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def server(self, seat: Seat) -> Server:
        return self.known

    def batch_api(self, seat: Seat) -> str | None:
        """Whose batch API the seat's endpoint follows, if it may have one."""
        return None

    def translate(self, fields: Json, params: Mapping[str, Any]) -> Json:
        """Complete a request's renamed parameters."""
        return fields

    def refusals(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        """Why the endpoint would refuse these parameters, beyond what its `Server` says."""
        yield from ()

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        yield from ()

    def schema_rules(self, seat: Seat) -> tuple[SchemaRules | None, bool]:
        """The limits on a JSON schema, and whether this endpoint is known to hold a request to them."""
        return None, False

    def can_require_tool(self, seat: Seat, tools: int) -> bool:
        return True

    def logprob_params(self, seat: Seat) -> Json | None:
        """What asks for the likeliest tokens at each place of a reply. None if the endpoint is known to lack them."""
        return None

    def tool_warnings(self, seat: Seat) -> Iterator[str]:
        """Doubts that a required tool will be honoured."""
        yield from ()
