"""A run's results, as they are stored and printed. Each record is typed, and is its own JSON.

A key that a later release adds is `NotRequired`, so that a stored record opens whole.
"""

from typing import Any, Literal, NotRequired, TypedDict, get_args

from equipoise.results.arms import (
    ArmMean,
    Category,
    Guesses,
    MeasureWords,
    PairwiseTally,
    Ranked,
    Reliability,
    TurnMean,
)
from equipoise.results.contrasts import ContrastResult, Stop
from equipoise.results.drift import Drift
from equipoise.results.errata import Difference, Erratum

RULEBOOK = 3
"""Labels the rules by which this release reads replies and computes results. A lock says which made its run."""
Json = dict[str, Any]
Status = Literal["complete", "void", "unreliable", "stopped"]


class Units(TypedDict):
    """How many units were planned, and how many had each outcome."""

    planned: int
    scored: int
    failed: int
    dropped: int
    skipped: int
    harness_error: int
    pending: int


Count = Literal["planned", "scored", "failed", "dropped", "skipped", "harness_error", "pending"]
COUNTS: tuple[Count, ...] = get_args(Count)


class Cell(Units):
    """The units of one stage, arm and seat. The cells of an unfinished run have only the counts of outcomes."""

    stage: str
    arm: str
    seat: str
    cut_off: NotRequired[int]
    mean: NotRequired[float | None]
    distinct_replies: NotRequired[int]


class RuleResult(TypedDict):
    """A registered rule, and whether the run kept it. `passed` is None where there were no data to tell."""

    rule: str
    breaks: Literal["void", "unreliable"]
    value: float | None
    passed: bool | None
    detail: str


class UsageTotal(TypedDict):
    """The attempts, tokens and cost of one stage, seat and arm."""

    stage: str
    seat: str
    arm: str
    attempts: int
    with_usage: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: float | None


class Served(TypedDict):
    """The number of a seat's calls that one model, route and fingerprint answered."""

    seat: str
    model: str
    route: str
    fingerprint: str
    calls: int


class Seal(TypedDict):
    """The digests of a finished run's outcomes and attempts."""

    event: NotRequired[str]
    at: NotRequired[str]
    grid: str
    attempts: str


class DeadCall(TypedDict):
    """An attempt that brought no usable reply."""

    unit: str
    stage: str
    item: str
    arm: str
    seat: str
    attempt: int
    cause: str
    http_status: int | None
    excerpt: str | None


class StoredSection(TypedDict):
    """An adapter's section of the report. The adapter chooses the table's columns and the plots' series."""

    title: str
    text: str
    table: list[Json]
    plots: list[Json]
    leads: NotRequired[bool]
    published: NotRequired[bool]


class AdapterResults(TypedDict):
    name: str
    figures: Json
    """The adapter's own figures, in a shape of its own."""
    sections: list[StoredSection]
    methods: NotRequired[str]
    """The adapter's sentences in the methods paragraph."""
    withheld: NotRequired[list[str]]
    """The units whose replies no report prints."""


class Verification(TypedDict):
    verified: bool
    checked: int
    mismatches: list[str]
    unchecked: list[str]


class Results(TypedDict, total=False):
    """results.json. A run that has not finished has only some of these."""

    format: int
    rulebook: int
    study: str
    question: str
    run: int | None
    label: str
    status: Status
    headline: str
    reasons: list[str]
    flags: list[str]
    simulated: bool
    units: Units
    retried: int | None
    spend_usd: float | None
    assumed_usd: float | None
    probes: int
    reused: int
    contrasts: list[ContrastResult]
    stopping: Stop | None
    ranking: list[Ranked] | None
    drift: Drift
    cells: list[Cell]
    arms: list[ArmMean]
    reliability: list[Reliability]
    turns: list[TurnMean]
    measure_words: list[MeasureWords]
    breakdown: list[Category]
    pairwise: list[PairwiseTally]
    guesses: list[Guesses]
    rules: list[RuleResult]
    limits: list[str]
    adapter: AdapterResults
    usage: list[UsageTotal]
    served: list[Served]
    seal: Seal | None
    report: str | None
    changes: list[str]
    exploratory: bool
    unchanged: bool
    """The arms' files are as git has them, so no run was made."""

    # A comparison of other tools' results adds these.
    registered: bool
    may_be_worse: list[str]
    worse: list[str]
    files: list[str]

    # A run's summary adds these.
    attrition: list[DeadCall]
    errata: list[Erratum]
    differences: list[Difference]
    analysis_rulebook: int
    verification: Verification
