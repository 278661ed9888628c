"""The study file, typed. `equipoise schema` prints these models as a JSON Schema for editors."""

import math
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    TypeAdapter,
)

from equipoise.io.validation import Strict, is_unset
from equipoise.scoring.scorers import AnyScorer, Scorer
from equipoise.spec.addresses import keyless_url
from equipoise.spec.agent import Agent
from equipoise.spec.contract import Contract
from equipoise.spec.contrasts import QUANTILES, Contrast
from equipoise.spec.items import Items
from equipoise.spec.monitor import Monitor
from equipoise.spec.prices import Usd
from equipoise.spec.seats import Seat
from equipoise.spec.stopping import Ranking, Stopping
from equipoise.spec.values import Count, Name, Params, Positive
from equipoise.units.measure import RegisteredRange

if TYPE_CHECKING:
    pass


@cache
def _any_scorer() -> TypeAdapter[Scorer]:
    return TypeAdapter(AnyScorer)


def _scorer_or_range(table: Any) -> Scorer | RegisteredRange:
    """Read a table of `[measures]`. One with no key of a scorer registers a range or a statistic alone."""
    if isinstance(table, RegisteredRange):
        return table
    if (
        isinstance(table, dict)
        and table.keys() & {"range", "statistic"}
        and table.keys() <= RegisteredRange.model_fields.keys()
    ):
        return RegisteredRange(**table)
    return _any_scorer().validate_python(table)


MeasureTable = Annotated[SerializeAsAny[Scorer | RegisteredRange], BeforeValidator(_scorer_or_range)]


class Arm(Strict):
    """One treatment. Any other key is a value for the adapter's templates."""

    model_config = ConfigDict(extra="allow")

    params: Params = {}
    """Parameters that are laid over the seat's."""
    seat: str | None = None
    """A seat of the arm's own."""
    lora: str | None = None
    """One of the seat's `loras`."""

    @property
    def values(self) -> dict[str, Any]:
        return self.model_extra or {}


class Floor(Strict):
    """The run is void if the mean of a measure falls under a floor."""

    measure: str = "score"
    arm: str | None = None
    stage: str | None = None
    floor: float


class Rules(Strict):
    on_model_failure: Literal["worst", "retry"] = "worst"
    max_dropped: Annotated[int, Field(ge=0)] | None = None
    """With more dropped units than this, the run is unreliable. By default, it is with over a tenth of an arm."""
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
    """The most that a run may spend. By default, the worst case that preflight quotes."""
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
    agent: Agent | None = Field(default=None, exclude_if=is_unset)
    score: AnyScorer | None = None
    measures: dict[Name, MeasureTable] = Field(default={}, exclude_if=lambda tables: not tables)
    """Further measures of the same reply, each with the keys of `[score]`. Or the `range` of a built-in one."""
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
    monitor: Monitor | None = Field(default=None, exclude_if=is_unset)

    def model_post_init(self, context: Any, /) -> None:
        """Give each contrast its measure's statistic, and rank several arms that would otherwise go uncompared."""
        for at, contrast in enumerate(self.contrasts):
            if contrast.statistic is None and contrast.measure in self.quantiles:
                self.contrasts[at] = contrast.model_copy(update={"statistic": self.quantiles[contrast.measure]})
        arms = len(self.arms) + (math.prod(map(len, self.factors.values())) if self.factors else 0)
        if self.adapter == "prompt" and self.score and arms > 2 and not (self.contrasts or self.ranking):
            object.__setattr__(self, "ranking", Ranking())

    @property
    def scorers(self) -> dict[str, Scorer]:
        """The table of each measure: the score's, and then the others by name."""
        others = {name: table for name, table in sorted(self.measures.items()) if isinstance(table, Scorer)}
        return ({"score": self.score} if self.score else {}) | others

    @property
    def quantiles(self) -> dict[str, str]:
        """The statistic of each measure that asks for another than the mean."""
        tables = {**self.measures, "score": self.score}
        return {name: table.statistic for name, table in tables.items() if table and table.statistic in QUANTILES}

    @property
    def registered_ranges(self) -> dict[str, RegisteredRange]:
        """The tables of `[measures]` that give only the range of a built-in measure or of a field."""
        return {name: table for name, table in self.measures.items() if isinstance(table, RegisteredRange)}
