"""The study file's `[seats]`: the models and applications that are called."""

import operator
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    field_validator,
    model_validator,
)

from equipoise.errors import suggest
from equipoise.io.validation import is_unset
from equipoise.spec.addresses import header_value, http_address
from equipoise.spec.applications import ApplicationKeys
from equipoise.spec.prices import Price
from equipoise.spec.values import PUBLIC, Count, Header, Params, Positive, Variable
from equipoise.spec.vendors import OPENAI, agreed_vendor

if TYPE_CHECKING:
    from equipoise.tasks.wire.format import WireFormat


@cache
def wire_formats() -> "Mapping[str, WireFormat]":
    """Return each API's request format, by name."""
    formats: Mapping[str, WireFormat] = import_module("equipoise.tasks.wire").FORMATS  # They import this module.
    return formats


def _known_api(name: str) -> str:
    """Return the name, and raise ValueError unless it is that of an API."""
    if name not in wire_formats():
        raise ValueError(f"not a known value. {suggest(name, wire_formats())}")
    return name


Api = Annotated[
    str, AfterValidator(_known_api), Field(json_schema_extra=lambda schema: schema.update(enum=[*wire_formats()]))
]


def param_faults(params: Params) -> list[str]:
    """Return a fault for each key that the `params` of a seat, an arm or a factor's level may not hold."""
    return [
        f'"{key}" is not a parameter that a study sets. Take it out'
        for key in sorted(params.keys() & {"messages", "input", "stream", "n", "api_key"})
    ]


class Seat(ApplicationKeys):
    """One model at one address, with its settings. A seat can also be your own application, or a table of replies."""

    api: Api = "openai-chat"
    """The API that the seat speaks, or else the kind of application or table."""
    model: Annotated[str, Field(min_length=1)]
    """The provider's name for the model. For `local`: a GGUF file or a model, on disk or on Hugging Face.

    An application or a table needs none.
    """
    base_url: Annotated[str, AfterValidator(http_address)] | None = None
    """The server's address. By default, that of the vendor that `api` names, or that owns the model and the key."""
    base_url_env: Variable | None = Field(default=None, exclude_if=operator.not_)
    """The environment variable that holds the server's address."""
    headers: dict[Annotated[Header, PUBLIC], Annotated[str, AfterValidator(header_value)]] = Field(
        default={}, exclude_if=operator.not_
    )
    """HTTP headers to send with each call. They are frozen with the design, so they must hold no secret."""
    headers_env: dict[Header, Variable] = Field(default={}, exclude_if=operator.not_)
    """Secret headers, each with the environment variable that holds its value."""
    query: dict[Annotated[str, PUBLIC], str] = Field(default={}, exclude_if=operator.not_)
    """Query parameters to add to each call's address, such as Azure's api-version."""
    server: Literal["openai", "gemini", "vllm", "llama.cpp", "ollama", "other"] | None = None
    """The program that answers at a Chat Completions address, where the address does not tell."""
    api_key_env: Variable | None = None
    """The environment variable that holds the API key."""
    api_key_secret: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")] | None = None
    """The Prefect Secret block that holds the API key."""
    params: Params = {}
    """Request parameters. `max_tokens`, `reasoning_tokens` and `reasoning_effort` are renamed for each API."""
    price: Price | None = None
    """The model's price. By default, the list price that the package genai-prices knows."""
    prices: dict[str, Price] = Field(default={}, exclude_if=operator.not_)
    """The price of each other model that an arm's `params` ask this seat for. By default, its list price."""
    prompt_tokens: Count | None = None
    """The most prompt tokens that one call needs. Without it, a safe upper bound is used."""
    route: list[str] = []
    """For `openrouter`: the only upstream providers that may serve the calls, in order."""
    loras: list[str] = []
    """LoRA adapters: names on vLLM, files in the server's order on llama.cpp, folders on a local seat."""
    context: Count = 4096
    """For `local`: tokens of context for one call."""
    weights: Literal["q4_0", "q8_0", "f16", "f32"] | None = Field(default=None, exclude_if=is_unset)
    """For `local`: what a model that is not a GGUF file is converted to. By default `q8_0`."""
    batch: bool = Field(default=False, exclude_if=operator.not_)
    """Whether to send the calls through the provider's batch API, at half of `price`."""
    simulated: bool = False
    """Whether the server is a stand-in for a real model. Every result then says that its replies are simulated."""
    requests_per_minute: Positive | None = None
    """The seat's rate limit, in requests a minute."""
    tokens_per_minute: Positive | None = None
    """The seat's rate limit, in tokens a minute."""
    concurrency: Count | None = None
    """The most calls to this seat at once. A local seat takes one by default."""
    shared_limit: str | None = None
    """The name of a Prefect global concurrency limit. Each slice of calls holds one slot of it."""

    @model_validator(mode="before")
    @classmethod
    def _at_its_vendor(cls, table: Any) -> Any:
        """Give a seat with no address that of the vendor to which both its model and its key belong."""
        if not isinstance(table, dict) or table.get("base_url") or table.get("base_url_env"):
            return table
        vendor = agreed_vendor(str(table.get("model")), str(table.get("api_key_secret") or table.get("api_key_env")))
        if vendor is None or vendor is OPENAI or table.get("server") not in (None, "gemini"):
            return table
        if "api" not in table and vendor.api != "openai-chat":
            return {**table, "api": vendor.api}
        return {**table, "base_url": vendor.address} if table.get("api", "openai-chat") == "openai-chat" else table

    @field_validator("url")
    @classmethod
    def _an_address(cls, url: str | None) -> str | None:
        """Check an HTTP address, and keep it as it was written."""
        return url and http_address(url) and url  # A service may tell "/ask/" from "/ask".

    @field_validator("params")
    @classmethod
    def _settings_alone(cls, params: Params) -> Params:
        """Refuse parameters that a study may not set, such as "model"."""
        if "model" in params:
            raise ValueError('"model" is not a parameter that a study sets here. Give it as a key of the seat')
        if faults := param_faults(params):
            raise ValueError(faults[0])
        return params

    @model_validator(mode="after")
    def _fits_its_api(self) -> Self:
        """Refuse keys that conflict with each other or with the seat's API."""
        if self.route and not self.wire.routes:
            raise ValueError('"route" needs api = "openrouter"')
        if self.base_url and self.base_url_env:
            raise ValueError('give "base_url" or "base_url_env", not both')
        if (self.base_url or self.base_url_env) and self.wire.local:
            raise ValueError("a local seat starts its own server, so take its address out")
        if self.weights and (not self.wire.local or self.model.endswith(".gguf")):
            raise ValueError('"weights" is for a local model that has to be converted. Take it out')
        if self.batch and not self.wire.batch_api(self):
            raise ValueError('this endpoint has no batch API that Equipoise knows. Take "batch" out')
        return self

    def speaking(self, api: str | None) -> Self:
        """Return the seat with another of the APIs. It keeps its address, so that its key goes to no other vendor."""
        if api is None:
            return self
        address = None if self.base_url_env else self.wire.base_url(self)
        return self.model_copy(update={"api": api, "base_url": address})

    @property
    def wire(self) -> "WireFormat":
        """The format in which the seat's requests are built and its replies are read."""
        return wire_formats()[self.api]
