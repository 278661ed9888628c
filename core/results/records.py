"""A run's results, as they are stored and printed. Each record is typed, and is its own JSON.

A key that a later release adds is `NotRequired`, so that a stored record opens whole.
"""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast, get_args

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
UnitKind = Literal["episode", "episode_with_user"]


class Units(TypedDict):
    """How many units were planned, and how many had each outcome."""

    planned: int
    """All units."""
    scored: int
    """The units whose reply was read and scored."""
    failed: int
    """The units with a model failure: a refused, truncated or unreadable reply."""
    dropped: int
    """The units whose calls all died, so that they have no score."""
    skipped: int
    """The units that were not sent, as after early stopping."""
    harness_error: int
    """The units whose reply is stored, but could not be scored."""
    pending: int
    """The units that have no outcome yet."""


Count = Literal["planned", "scored", "failed", "dropped", "skipped", "harness_error", "pending"]
COUNTS: tuple[Count, ...] = get_args(Count)


class Cell(Units):
    """The units of one stage, arm and seat. The cells of an unfinished run have only the counts of outcomes."""

    stage: str
    """The stage's name."""
    arm: str
    """The arm's name."""
    seat: str
    """The seat's name."""
    cut_off: NotRequired[int]
    """The number of units with a reply that the output cap cut off."""
    mean: NotRequired[float | None]
    """The mean score."""
    distinct_replies: NotRequired[int]
    """The number of different reply texts."""


class RuleResult(TypedDict):
    """A registered rule, and whether the run kept it."""

    rule: str
    """The rule's name."""
    breaks: Literal["void", "unreliable"]
    """The status of a run that breaks the rule."""
    value: float | None
    """The figure that the rule was checked on."""
    passed: bool | None
    """Whether the run kept the rule. None if there were no data to tell."""
    detail: str
    """The outcome of the check, in words."""


class UsageTotal(TypedDict):
    """The attempts, tokens and cost of one stage, seat and arm."""

    stage: str
    """The stage's name."""
    seat: str
    """The seat's name."""
    arm: str
    """The arm's name."""
    attempts: int
    """The number of attempts."""
    with_usage: int
    """The number of attempts for which the provider reported token counts."""
    input_tokens: int
    """The input tokens that were neither read from nor written to the prompt cache."""
    cache_read_tokens: int
    """The input tokens that were read from the prompt cache."""
    cache_write_tokens: int
    """The input tokens that were written to the prompt cache."""
    output_tokens: int
    """The output tokens, with any reasoning."""
    cost_usd: float | None
    """The cost in US dollars. None if an attempt has no price."""


class Served(TypedDict):
    """The number of a seat's calls that one model, route and fingerprint answered."""

    seat: str
    """The seat's name."""
    model: str
    """The model's name, as the provider reported it."""
    route: str
    """The upstream provider that a router such as OpenRouter reported."""
    fingerprint: str
    """The provider's fingerprint of its system."""
    calls: int
    """The number of calls."""


class Seal(TypedDict):
    """The digests of a finished run's outcomes and attempts."""

    event: NotRequired[str]
    """The kind of the ledger's event that holds the seal."""
    at: NotRequired[str]
    """The time of the seal."""
    grid: str
    """The digest of every unit's outcome."""
    attempts: str
    """The digest of every attempt."""


class DeadCall(TypedDict):
    """An attempt that brought no usable reply."""

    unit: str
    """The id of the attempt's unit."""
    stage: str
    """The stage's name."""
    item: str
    """The item's id."""
    arm: str
    """The arm's name."""
    seat: str
    """The seat's name."""
    attempt: int
    """The attempt's number."""
    cause: str
    """The code of the failure, such as "server_error"."""
    http_status: int | None
    """The HTTP status, if the server answered."""
    excerpt: str | None
    """The start of the error's text."""


class StoredSection(TypedDict):
    """An adapter's section of the report. The adapter chooses the table's columns and the plots' series."""

    title: str
    """The section's heading."""
    text: str
    """The section's text."""
    table: list[Json]
    """The rows of the section's table."""
    plots: list[Json]
    """The section's plots, each with the fields of `Plot`."""
    leads: NotRequired[bool]
    """Whether the table replaces the arms' means on the report's first screen."""
    published: NotRequired[bool]
    """Whether `export` includes the section."""


class AdapterResults(TypedDict):
    """What the study's adapter adds to the results."""

    name: str
    """The adapter's name."""
    figures: Json
    """The adapter's own figures, in a shape of its own."""
    sections: list[StoredSection]
    """The adapter's sections of the report."""
    methods: NotRequired[str]
    """The adapter's sentences in the methods paragraph."""
    withheld: NotRequired[list[str]]
    """The units whose replies no report prints."""


class Verification(TypedDict):
    """The outcome of recomputing a run's results from its stored replies."""

    verified: bool
    """Whether every check agreed."""
    checked: int
    """The number of checks."""
    mismatches: list[str]
    """Each disagreement, with its place."""
    unchecked: list[str]
    """The parts of the results that were not recomputed."""


class Results(TypedDict, total=False):
    """The results of one run. A run that has not finished has only some of these keys."""

    format: int
    """The version of this file's format."""
    rulebook: int
    """The version of the rules by which replies were read and results computed."""
    study: str
    """The study's name."""
    question: str
    """The study's question."""
    run: int | None
    """The run's number."""
    label: str
    """The kind of result, such as "registered", "pilot" or "not registered"."""
    status: Status
    """How the run ended. A void run supports no conclusion, and an unreliable one lost too many units."""
    headline: str
    """The findings in words, one on each line."""
    reasons: list[str]
    """Why the run is void, unreliable or stopped."""
    flags: list[str]
    """Warnings about what weakens the result."""
    simulated: bool
    """Whether any reply came from a stand-in for a real model."""
    units: Units
    """The number of units with each outcome."""
    retried: int | None
    """The number of retries."""
    spend_usd: float | None
    """What the run spent, in US dollars. None if a call has no price."""
    assumed_usd: float | None
    """The part of the spend that is assumed, because the provider reported no usage."""
    probes: int
    """The number of small test calls that asked whether a seat was up."""
    reused: int
    """The number of replies that were taken from earlier runs."""
    contrasts: list[ContrastResult]
    """The result of each registered test."""
    stopping: Stop | None
    """Where early stopping ended the run, and what that saved."""
    ranking: list[Ranked] | None
    """The arms, best first, if the study ranks them."""
    drift: Drift
    """The comparison with the baseline runs, if the study has `[monitor]`."""
    cells: list[Cell]
    """The outcomes of each stage, arm and seat."""
    arms: list[ArmMean]
    """Each arm's mean and confidence interval, for each measure."""
    reliability: list[Reliability]
    """Each arm's pass^k and pass@k, if the study has several draws."""
    turns: list[TurnMean]
    """Each arm's mean at each turn, if the study has follow-up turns."""
    unit_kind: UnitKind
    """What a unit is, if it is not one call. A simulated user's cost is in `usage`, and not in `cost_usd`."""
    measure_words: list[MeasureWords]
    """What the report calls each measure."""
    breakdown: list[Category]
    """The results for each value of each field in the study's `breakdown`."""
    pairwise: list[PairwiseTally]
    """The wins, ties and losses that each pairwise judge gave."""
    guesses: list[Guesses]
    """How often each arm's answer had to be picked from a reply that did not mark it."""
    rules: list[RuleResult]
    """The outcome of each registered rule."""
    limits: list[str]
    """The limits that the study file states."""
    adapter: AdapterResults
    """The adapter's own figures and sections."""
    usage: list[UsageTotal]
    """The tokens and cost of each stage, seat and arm."""
    served: list[Served]
    """The models that the providers said had answered."""
    seal: Seal | None
    """The digests that show any later change to the stored run."""
    report: str | None
    """The path of the HTML report."""
    changes: list[str]
    """How the study differs from the frozen design, in an exploratory analysis."""
    exploratory: bool
    """Whether the analysis differs from the one that was registered."""
    unchanged: bool
    """Whether no run was made, because the arms' files are the same as in git."""

    # A comparison of other tools' results adds these.
    registered: bool
    """From `compare`: false, since no design was frozen before the data were made."""
    may_be_worse: list[str]
    """From `compare`: the arms that their missing scores could make worse than the control."""
    worse: list[str]
    """From `compare`: the arms that are significantly worse than the control."""
    files: list[str]
    """From `compare`: the files that were read."""

    # A run's summary adds these.
    attrition: list[DeadCall]
    """From a command, not in the file: the first 1,000 dead calls."""
    running: bool
    """From `status`, for an unfinished run: whether another process is working on the study now."""
    errata: list[Erratum]
    """From a command, not in the file: the corrections that were added after the run."""
    differences: list[Difference]
    """From `analyze`: the figures that this release computes differently from the stored ones."""
    analysis_rulebook: int
    """From `analyze`: the version of the rules that it used."""
    verification: Verification
    """From a command, not in the file: the verifier's outcome."""


RESULTS_FORMAT = 1


def total_units(cells: Sequence[Units]) -> Units:
    """Return the counts of units, summed over these cells."""
    return cast(Units, {name: sum(cell[name] for cell in cells) for name in COUNTS})
