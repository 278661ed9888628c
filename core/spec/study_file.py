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
from equipoise.spec.measures import RegisteredRange
from equipoise.spec.monitor import Monitor
from equipoise.spec.prices import Usd
from equipoise.spec.seats import Seat
from equipoise.spec.stopping import Ranking, Stopping
from equipoise.spec.values import Count, Name, Params, Positive

if TYPE_CHECKING:
    pass


@cache
def _any_scorer() -> TypeAdapter[Scorer]:
    """Return the validator that reads the table of any kind of scorer."""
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
    """One version under test. Any other key is a value for the adapter's templates."""

    model_config = ConfigDict(extra="allow")

    params: Params = {}
    """Request parameters for this arm, such as `temperature`. They override the seat's."""
    seat: str | None = None
    """A seat that only this arm uses. Give each arm its own seat to compare models."""
    lora: str | None = None
    """The LoRA adapter that this arm uses, from the seat's `loras`."""

    @property
    def values(self) -> dict[str, Any]:
        """The arm's own keys, which its templates can use."""
        return self.model_extra or {}


class Floor(Strict):
    """The run is void if the mean of a measure falls under a floor."""

    measure: str = "score"
    """The measure whose mean is checked."""
    arm: str | None = None
    """The arm whose mean is checked. By default, all arms together."""
    stage: str | None = None
    """The stage whose mean is checked. By default, the first stage that gives scores."""
    floor: float
    """The lowest mean that is allowed."""


class Rules(Strict):
    """What happens to failures, and what makes a run void or unreliable."""

    on_model_failure: Literal["worst", "retry"] = "worst"
    """A refused, truncated or unreadable reply gets the "worst" score, or is sent once more with "retry"."""
    max_dropped: Annotated[int, Field(ge=0)] | None = None
    """The run is unreliable if more units than this are dropped. By default, the limit is a tenth of an arm."""
    give_up: list[str] = []
    """Seats to stop using, in this order, if the run nears its spending ceiling."""
    void_under: list[Floor] = []
    """Lowest allowed means. The run is void if a mean falls under its floor."""
    void_if_all_best: bool = False
    """The run is void if every unit of every arm has the best score."""
    limits: list[str] = []
    """Limits of the study, in your own words. The report prints them."""


class Dispatch(Strict):
    """Limits on speed and spending. You may change them before you resume a run, and each change is recorded."""

    concurrency: Annotated[int, Field(ge=1, le=4096)] = 6
    """The most calls in progress at once, in each process that sends."""
    timeout_s: Positive = 600
    """The most seconds that one call may take."""
    ceiling_usd: Usd | None = None
    """The most that a run may spend, in US dollars. By default, the worst case that preflight quotes."""
    daily_cap_usd: Usd | None = None
    """The most that all of your studies together may spend in one UTC day, in US dollars."""
    max_reply_bytes: Count = 8_000_000
    """The size of the largest reply that is accepted. A larger reply is a dead call."""
    max_throttle_s: Positive | None = None
    """Seconds to wait out a rate limit: by default 1800, or 300 if the seat has never answered."""
    max_outage_s: Positive | None = None
    """Seconds to wait out an outage: by default 1800, or 15 if the seat has never answered."""
    score_timeout_s: Positive | None = None
    """Seconds that your own scorer may take for one reply: by default 30 for code, and 3 for a pattern."""
    poll_s: Positive = 60
    """Seconds between checks on the progress of a batch."""
    approval: bool = False
    """Whether the run waits after preflight until someone approves the price."""
    schedule: str | None = None
    """When `equipoise serve` starts a run, as a cron expression in UTC."""
    ledger: Annotated[str, AfterValidator(keyless_url)] | None = None
    """The URL of a PostgreSQL database for the ledger. By default the ledger is runs/ledger.sqlite."""
    work_pool: str | None = None
    """The Prefect work pool whose workers send the calls."""
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    """How many of the work pool's workers share the run."""


class Critic(Strict):
    """The models that review the design before it is frozen."""

    seats: list[str]
    """The seats that `critique` asks."""


class Spec(Strict):
    """An Equipoise study. The adapter's options go in a table named after it."""

    name: Name = "study"
    """The study's name in Prefect and in a PostgreSQL ledger. By default, the folder's name."""
    question: str = ""
    """The question that the study answers. It is the report's title."""
    adapter: str = "prompt"
    """The kind of study: a built-in adapter, an installed one, or "my_file.py:MyAdapter"."""
    seed: Annotated[int, Field(strict=True)] = 0
    """The seed for the order of calls, for samples and for resampling. It is not sent to a model."""
    draws: Count = 1
    """How many times each request is sent, as independent samples."""
    items: Items | None = None
    """The table or data set that holds the items."""
    arms: dict[Name, Arm] = {}
    """The versions under test, each under its name."""
    factors: dict[Name, Annotated[dict[Name, Arm], Field(min_length=1)]] = {}
    """Factors and their levels. Each combination is an arm, named by its levels joined with `+`."""
    agent: Agent | None = Field(default=None, exclude_if=is_unset)
    """The tools and the simulated user, for an agent loop that Equipoise runs."""
    score: AnyScorer | None = None
    """How each reply is scored. `kind` chooses the scorer, and is "exact" by default."""
    measures: dict[Name, MeasureTable] = Field(default={}, exclude_if=lambda tables: not tables)
    """More measures of each reply, each with a scorer's keys. A table can also give a built-in measure's range."""
    breakdown: list[str] = Field(default=[], exclude_if=lambda fields: not fields)
    """Fields of the items, such as a topic. The results are also given for each value of each field."""
    seats: dict[Name, Seat] = {}
    """The models and applications that answer, each under its name."""
    rules: Rules = Rules()
    """What happens to failures, and what makes a run void or unreliable."""
    contract: Contract = Contract()
    """Where the arms' requests may differ. Preflight refuses any other difference."""
    critic: Critic | None = None
    """The models that review the design before it is frozen."""
    dispatch: Dispatch = Dispatch()
    """Limits on speed and spending, and where the run is stored."""
    contrasts: list[Contrast] = []
    """The comparisons to test. The first one, with the `family` that it names, gives the headline."""
    stopping: Stopping | None = Field(default=None, exclude_if=is_unset)
    """Early stopping, which ends the run once the result is clear."""
    ranking: Ranking | None = Field(default=None, exclude_if=is_unset)
    """A ranking of the arms. A `prompt` study with over two arms and no contrast has one by default."""
    monitor: Monitor | None = Field(default=None, exclude_if=is_unset)
    """A drift alarm, which compares each run with the first runs of the study."""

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
