"""The study file, typed. `equipoise schema` prints these models as a JSON Schema for editors."""

import operator
import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, field_validator, model_validator

import equipoise.judges
import equipoise.probability  # noqa: F401  Defining their kinds offers them.
from equipoise.addresses import header_name, header_value, http_address, keyless_url, not_secret, variable_name
from equipoise.applications import ApplicationKeys
from equipoise.errors import suggest
from equipoise.rulebooks import Rulebook, newest
from equipoise.scorers import AnyScorer, Scorer
from equipoise.stopping import Ranking, Stopping
from equipoise.validation import Pattern, Strict, is_unset

if TYPE_CHECKING:
    from equipoise.tasks.wire.format import WireFormat


@cache
def wire_formats() -> "Mapping[str, WireFormat]":
    formats: Mapping[str, WireFormat] = import_module("equipoise.tasks.wire").FORMATS  # They import this module.
    return formats


def _known_api(name: str) -> str:
    if name not in wire_formats():
        raise ValueError(f"not a known value. {suggest(name, wire_formats())}")
    return name


Api = Annotated[str, AfterValidator(_known_api), Field(json_schema_extra=lambda it: it.update(enum=[*wire_formats()]))]
Name = Annotated[str, Field(pattern=r"^\w[\w .+=-]{0,99}$")]
Count = Annotated[int, Field(ge=1, le=10**9, strict=True)]
Positive = Annotated[float, Field(gt=0, le=10**12)]
Usd = Annotated[float, Field(ge=0, le=1_000_000)]
Share = Annotated[float, Field(gt=0, lt=1)]
Params = dict[str, JsonValue]
Variable = Annotated[str, AfterValidator(variable_name)]
Header = Annotated[str, AfterValidator(header_name)]
_PUBLIC = AfterValidator(not_secret)


class Items(Strict):
    path: str
    """A csv, tsv, json, jsonl, parquet or xlsx file, or the URL of one."""
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    """The file's hash. A URL needs one."""
    id: str | None = None
    """The column of ids: by default "id", or the row's number where there is no such column."""
    cluster: str | None = None
    """The column that groups related items. By default each item is its own cluster."""
    limit: Count | None = None
    """Use only the first so many items."""


class Arm(Strict):
    """One treatment. Any other key is a value for the adapter's templates."""

    model_config = ConfigDict(extra="allow")

    params: Params = {}
    """Laid over the seat's parameters."""
    seat: str | None = None
    """A seat of the arm's own."""
    lora: str | None = None
    """One of the seat's `loras`."""

    @property
    def values(self) -> dict[str, Any]:
        return self.model_extra or {}


class Price(Strict):
    """USD for a million tokens. Cached tokens cost as input unless they have a price."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None


class Seat(ApplicationKeys):
    api: Api = "openai-chat"
    model: Annotated[str, Field(min_length=1)]
    """The provider's name for it. For `local`: a GGUF file or a Llama model, on disk or on Hugging Face."""
    base_url: Annotated[str, AfterValidator(http_address)] | None = None
    """By default, the vendor's own."""
    base_url_env: Variable | None = Field(default=None, exclude_if=operator.not_)
    """The environment variable that holds the address."""
    headers: dict[Annotated[Header, _PUBLIC], Annotated[str, AfterValidator(header_value)]] = Field(
        default={}, exclude_if=operator.not_
    )
    """Sent with each call, and frozen with the design."""
    headers_env: dict[Header, Variable] = Field(default={}, exclude_if=operator.not_)
    """Secret headers, each with the environment variable that holds its value."""
    query: dict[Annotated[str, _PUBLIC], str] = Field(default={}, exclude_if=operator.not_)
    """Added to each call's address, such as Azure's api-version."""
    server: Literal["openai", "gemini", "vllm", "llama.cpp", "ollama", "other"] | None = None
    """What answers at a Chat Completions address, where the address does not tell."""
    api_key_env: Variable | None = None
    """The environment variable that holds the key."""
    api_key_secret: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")] | None = None
    """The Prefect Secret block that holds the key."""
    params: Params = {}
    """Sent as they are, but for `max_tokens`, `reasoning_tokens` and `reasoning_effort`, which are translated."""
    price: Price | None = None
    """By default, the list price that genai-prices knows."""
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
    """Send through the provider's batch API, at half of `price`."""
    simulated: bool = False
    """The endpoint is a stand-in, so its replies are labelled as simulated."""
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    concurrency: Count | None = None
    shared_limit: str | None = None
    """A Prefect global concurrency limit. Each slice holds one slot of it."""

    @field_validator("url")
    @classmethod
    def _an_address(cls, url: str | None) -> str | None:
        return url and http_address(url) and url  # A service may tell "/ask/" from "/ask".

    @field_validator("params")
    @classmethod
    def _settings_alone(cls, params: Params) -> Params:
        for key in params.keys() & {"messages", "input", "model", "stream", "n", "api_key"}:
            raise ValueError(f'"{key}" is not a parameter that a study sets. Take it out')
        return params

    @model_validator(mode="after")
    def _fits_its_api(self) -> Self:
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

    def under(self, rulebook: Rulebook) -> Self:
        """An address that was unknown when a run was frozen stays so, and its parameters keep their names."""
        then, now = (re.search(book.openai_address, f"{self.base_url}/") for book in (rulebook, newest()))
        return self.model_copy(update={"server": self.server or "other"}) if now and not then else self

    @property
    def wire(self) -> "WireFormat":
        return wire_formats()[self.api]


class Floor(Strict):
    """The run is void if the mean of a measure falls under a floor."""

    measure: str = "score"
    arm: str | None = None
    stage: str | None = None
    floor: float


class Rules(Strict):
    on_model_failure: Literal["worst", "retry"] = "worst"
    max_dropped: Annotated[int, Field(ge=0)] | None = None
    """With more dropped units than this, the run is unreliable."""
    give_up: list[str] = []
    """Seats to give up, in order, if the ceiling nears."""
    void_under: list[Floor] = []
    void_if_all_best: bool = False
    """The run is void if every unit of every arm has the best score."""
    limits: list[str] = []
    """Limits on the study's claims, which the report prints."""


class Dispatch(Strict):
    """Pace and money. These may change between resumes, and each change is recorded."""

    concurrency: Annotated[int, Field(ge=1, le=4096)] = 6
    """Calls at once, in each process that sends."""
    timeout_s: Positive = 600
    ceiling_usd: Usd | None = None
    daily_cap_usd: Usd | None = None
    """A cap on all of the user's studies together, by UTC day."""
    max_reply_bytes: Count = 8_000_000
    max_throttle_s: Positive | None = None
    """The run stops when a seat is throttled for this long: by default 1800, or 300 if it has never answered."""
    max_outage_s: Positive | None = None
    """The run stops when a seat has been down for this long: by default 1800, or 15 if it has never answered."""
    score_timeout_s: Positive | None = None
    """The longest that your own scorer may take over one reply: by default 30 for code, and 3 for a pattern."""
    poll_s: Positive = 60
    """Seconds between questions about a batch."""
    approval: bool = False
    """Pause after preflight until someone approves the price."""
    schedule: str | None = None
    """A cron line, in UTC, for `equipoise serve`."""
    ledger: Annotated[str, AfterValidator(keyless_url)] | None = None
    """A PostgreSQL URL. By default the ledger is runs/ledger.sqlite."""
    work_pool: str | None = None
    """The Prefect work pool whose workers send the calls."""
    workers: Annotated[int, Field(ge=1, le=256)] = 1


class Difference(Strict):
    treatment: str | Annotated[list[str], Field(min_length=1)]
    control: str | Annotated[list[str], Field(min_length=1)]


class Contrast(Difference):
    """A registered comparison. `treatment` and `control` are arms, or levels of `factor`."""

    name: Name
    factor: str | None = None
    minus: Difference | None = None
    """A second difference of arms to subtract, for an interaction."""
    test: Literal["sign_flip", "stratified_permutation"] = "sign_flip"
    alternative: Literal["two-sided", "greater", "less"] = "two-sided"
    alpha: Share = 0.05
    level: Share = 0.95
    """Of the interval. By default it matches the test: 95% for a two-sided 5%, and 90% for a one-sided one."""
    family: str | None = None
    """Holm's adjustment runs within a family."""
    by: Literal["seat"] | None = None
    stage: str | None = None
    """By default, the first stage that gives scores."""
    measure: str = "score"
    """The score, one of `[measures]`, `cost_usd`, `latency_s`, `output_tokens`, or a numeric field of the records."""
    strata: list[Literal["seat", "item", "variant"]] = ["seat"]
    subsets: dict[str, dict[str, JsonValue]] = {}
    """Supporting analyses: a name, and the values that an item's fields must have."""
    material_reversal: Annotated[float, Field(ge=0, le=10**12)] | None = Field(default=None, exclude_if=is_unset)
    """How far past 0 a supporting estimate of the other sign must lie to be flagged. By default, 5% of the range."""
    exact_up_to: Annotated[int, Field(ge=0, le=32)] = 16
    samples: Annotated[int, Field(ge=99, le=1_000_000)] = 20_000
    replicates: Annotated[int, Field(ge=99, le=100_000)] = 2_000
    interval: Literal["default", "bootstrap"] = Field(default="default", exclude_if=lambda kind: kind == "default")
    """The default covers the truth as often as it says, and agrees with p. The bootstrap can be too narrow."""
    claim: Literal["better", "no-worse", "equivalent"] | None = Field(default=None, exclude_if=is_unset)
    """What the treatment is to be shown to be. The decision is pass, fail or inconclusive."""
    margin: Annotated[float, Field(ge=0, le=10**12)] | None = Field(default=None, exclude_if=is_unset)
    """The largest difference that does not matter, in the measure's own units."""

    @model_validator(mode="after")
    def _claim_and_margin_fit(self) -> Self:
        if self.margin is not None and self.claim is None:
            raise ValueError('a "margin" needs a "claim": "better", "no-worse" or "equivalent"')
        if self.claim not in (None, "better") and not self.margin:
            raise ValueError(f'the claim "{self.claim}" needs a "margin" over 0, such as 0.02')
        if self.claim and self.alpha >= 0.5:
            raise ValueError('"alpha" is the chance of a false pass, so a claim needs one under 0.5, such as 0.05')
        if self.margin and self.interval == "bootstrap":
            raise ValueError('a bootstrap passes a margin too often, so take "interval" out')
        return self

    def model_post_init(self, context: Any, /) -> None:
        if "level" not in self.model_fields_set:
            tail = self.alpha / self.sides
            object.__setattr__(self, "level", min(max(round(1 - 2 * tail, 15), 0.01), 1 - 1e-15))

    @property
    def sides(self) -> int:
        return 2 if self.alternative == "two-sided" and self.claim is None else 1


class Span(Strict):
    """A stretch of the prompt in which arms may differ. Give its borders, or a pattern."""

    name: str = "treatment"
    after: str | None = None
    """The text before it: a template over the item's fields. Without it, the span starts its message."""
    before: str | None = None
    """The text that follows it. Without it, the span ends its message."""
    pattern: Pattern | None = None
    """A regular expression, whose groups are the span."""
    role: Literal["system", "user", "assistant"] | None = None

    @model_validator(mode="after")
    def _placed(self) -> Self:
        if self.pattern is None and not (self.after or self.before or self.role):
            raise ValueError('give "after", "before", "role" or "pattern"')
        if self.pattern is not None and (self.after or self.before or not re.compile(self.pattern).groups):
            raise ValueError('a "pattern" needs a group, and stands without "after" and "before"')
        return self


class Contract(Strict):
    """Where the arms' requests may differ."""

    spans: list[Span] = []
    params: list[str] = []
    """Fields of the request that may differ, such as "temperature" or "model"."""
    seat: bool = False
    """Arms may go to different seats."""
    equal_bytes: bool = False
    banned: list[str] = []
    """Words that no prompt may hold."""
    aa_test: bool = False
    """Arms are meant to be identical."""
    formats: list[Api] = []
    """Wire formats to capture, besides those of the seats."""
    stacks: list[str] = []
    """Client stacks to capture, each as "file.py:function"."""


class Critic(Strict):
    seats: list[str]
    """The seats that `critique` asks."""


class Spec(Strict):
    """An Equipoise study. The adapter's options go in a table named after it."""

    name: Name = "study"
    """By default, the folder's name."""
    question: str = ""
    adapter: str = "prompt"
    """A built-in adapter, an installed one, or "my_file.py:MyAdapter"."""
    seed: Annotated[int, Field(strict=True)] = 0
    draws: Count = 1
    items: Items | None = None
    arms: dict[Name, Arm] = {}
    factors: dict[Name, Annotated[dict[Name, Arm], Field(min_length=1)]] = {}
    """Factors and their levels. Each crossing is an arm."""
    score: AnyScorer | None = None
    measures: dict[Name, AnyScorer] = Field(default={}, exclude_if=lambda tables: not tables)
    """Further measures of the same reply, each with the keys of `[score]`."""
    breakdown: list[str] = Field(default=[], exclude_if=lambda fields: not fields)
    """Items' fields, for each value of which the results give each arm's means and each contrast."""
    seats: dict[Name, Seat] = {}
    rules: Rules = Rules()
    contract: Contract = Contract()
    critic: Critic | None = None
    dispatch: Dispatch = Dispatch()
    contrasts: list[Contrast] = []
    stopping: Stopping | None = Field(default=None, exclude_if=is_unset)
    ranking: Ranking | None = Field(default=None, exclude_if=is_unset)

    @property
    def scorers(self) -> dict[str, Scorer]:
        """The table of each measure: the score's, and then the others by name."""
        return ({"score": self.score} if self.score else {}) | dict(sorted(self.measures.items()))

    def under(self, rulebook: Rulebook) -> Self:
        """The same file, with the defaults of an earlier rulebook."""
        stated = [contrast.model_dump(exclude_unset=True) for contrast in self.contrasts]
        contrasts = [Contrast(**{**rulebook.contrast_defaults, **one}) for one in stated]
        seats = {name: seat.under(rulebook) for name, seat in self.seats.items()}
        return self.model_copy(update={"contrasts": contrasts, "seats": seats})
