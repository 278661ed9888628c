"""The records that are stored and printed as JSON. Each is typed, and is its own JSON: a stored one opens whole.

A key that a later release adds is `NotRequired`, since older records lack it.
"""

from typing import Any, Literal, NotRequired, TypedDict

Json = dict[str, Any]
BOOTSTRAP = "cluster bootstrap"
"""The `interval_method` of a contrast that registers the bootstrap."""
StopReason = Literal["efficacy", "futility", "end"]


class LookPlan(TypedDict):
    """The expected figures are at the prices of the worst case."""

    clusters: list[int]
    shared_arms: list[str]
    """Those that go on for as long as any other does."""
    expected_share: float
    expected_usd: float | None
    expected_share_without_effect: float
    expected_usd_without_effect: float | None


class Reuse(TypedDict):
    """The counts are the first stage's. A later stage's requests are not known until that one is scored."""

    runs: list[int]
    reused: int
    to_send: int


class Verdict(TypedDict):
    """What preflight found."""

    study: str
    go: bool
    units: int
    blocks: int
    worst_case_usd: float | None
    worst_case_with_retries_usd: float | None
    ceiling_usd: float | None
    network_calls: int
    problems: list[str]
    warnings: list[str]
    checks: list[Json]
    stages: list[Json]
    seats: list[Json]
    treatment_bytes: dict[str, dict[str, int]]
    diffs: list[Json]
    captures: list[Json]
    requests_digest: str
    stopping: NotRequired[LookPlan]
    reuse: NotRequired[Reuse]


class FrozenStage(TypedDict):
    name: str
    score_range: tuple[float, float] | None
    better: Literal["higher", "lower"]
    cut_off_fails: bool
    judge: bool
    grades: str | None
    on_model_failure: Literal["worst", "retry"]
    in_code: bool
    measures: NotRequired[list[Json]]
    supplies: NotRequired[list[str]]
    against: NotRequired[str]


class Digests(TypedDict):
    design: str
    materials: dict[str, str]
    requests: str
    rules: str
    code: dict[str, str]


class Amendment(TypedDict):
    after: int
    reason: str | None
    changes: list[str]
    seen: list[Json]


class Lock(TypedDict):
    format: int
    rulebook: NotRequired[int]
    frozen_at: str
    equipoise: str
    python: str
    adapter: str
    design: Json
    stages: list[FrozenStage]
    levels: dict[str, dict[str, str]]
    digests: Digests
    preflight: Verdict
    amendment: Amendment | None
    critique: list[Json]
    critics_replies: NotRequired[list[Json]]


class Course(TypedDict):
    """A contrast's way through the looks."""

    look: int
    reason: StopReason
    level: float
    """What its interval was asked for, so that it has the registered level wherever the run stops."""
    looks: list[Json]


class Stop(TypedDict):
    look: int
    looks: int
    reason: StopReason
    clusters: list[int]
    calls_saved: int
    saved_usd: float | None


class Ranked(TypedDict):
    arm: str
    measure: str
    mean: float | None
    interval: tuple[float | None, float | None]
    items: int
    could_be_best: bool
    beaten_by: str | None
    alpha: float
    dropped_at: int | None
    cost_usd: float | None
    latency_s: float | None


class ContrastResult(TypedDict, total=False):
    """It also holds the rest of its test's result: see `equipoise.tasks.stats.TestResult`."""

    name: str
    contrast: str
    seat: str | None
    stage: str | None
    measure: str
    better: str
    treatment: list[str]
    control: list[str]
    minus: tuple[list[str], list[str]] | None
    alternative: str
    alpha: float
    level: float
    family: str | None
    treatment_mean: float | None
    control_mean: float | None
    estimate: float | None
    interval: tuple[float | None, float | None]
    interval_method: str | None
    inverted_interval: tuple[float | None, float | None] | None
    degenerate: bool
    p: float | None
    exact: bool | None
    p_adjusted: float | None
    significant: bool
    decision: Literal["pass", "fail", "inconclusive"] | None
    claim: str
    margin: float
    p_opposite: float | None
    claim_bounds: tuple[float | None, float | None]
    more_items: int | None
    stopping: Course
    bounds: tuple[float | None, float | None] | None
    detectable: float | None
    items: int
    clusters: int
    supporting: list[Json]
    flags: list[str]
    sentence: str


class ArmMean(TypedDict):
    arm: str
    measure: str
    mean: float | None
    interval: tuple[float | None, float | None]
    level: float
    stage: str
    items: int
    units: int


class MeasureWords(TypedDict):
    measure: str
    words: str
    is_rate: bool
    """Each unit has 0 or 1, so a mean reads as a percentage."""
    better: str
    stage: NotRequired[str]
    """Given where several stages have scores."""


class CategoryContrast(TypedDict):
    name: str
    measure: str
    estimate: float | None
    interval: tuple[float | None, float | None]
    p: float | None
    items: int


class Category(TypedDict):
    """The items that have one value of a field of `breakdown`."""

    field: str
    value: str
    item_ids: list[str]
    arms: list[ArmMean]
    contrasts: list[CategoryContrast]


class PairwiseTally(TypedDict):
    stage: str
    measure: str
    arm: str
    against: str
    wins: int
    ties: int
    losses: int
    missing: int
    judged: int
    """The pairs that have a verdict in both orders. The counts below are among these."""
    first_won_twice: int
    second_won_twice: int
    longer_won: int
    shorter_won: int


class Correction(TypedDict):
    """A judged contrast, corrected by people's labels. With too few of them, it has no estimate."""

    contrast: str
    measure: str
    labelled: int
    """Clusters, which are items unless the study groups them."""
    passed_over: int
    """Those that lack a label, though a later one of the sample has all of its own."""
    judge_estimate: float | None
    level: float
    estimate: float | None
    interval: tuple[float | None, float | None]
    p: float | None


class Guesses(TypedDict):
    """Of an arm's answers that were read, how many the reply did not mark."""

    stage: str
    measure: str
    arm: str
    readings: int
    guessed: int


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
    status: Literal["complete", "void", "unreliable", "stopped"]
    headline: str
    reasons: list[str]
    flags: list[str]
    simulated: bool
    units: dict[str, int]
    retried: int | None
    spend_usd: float | None
    assumed_usd: float | None
    probes: int
    reused: int
    contrasts: list[ContrastResult]
    stopping: Stop | None
    ranking: list[Ranked] | None
    cells: list[Json]
    arms: list[ArmMean]
    measure_words: list[MeasureWords]
    breakdown: list[Category]
    pairwise: list[PairwiseTally]
    guesses: list[Guesses]
    rules: list[Json]
    limits: list[str]
    adapter: Json
    usage: list[Json]
    served: list[Json]
    seal: Any
    report: str | None
    changes: list[str]
    exploratory: bool

    # A run's summary adds these.
    attrition: list[Json]
    errata: list[Any]
    verification: Verification
