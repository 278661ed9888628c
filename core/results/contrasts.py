"""The records of a contrast's test and of the looks that it went through, as results.json stores them."""

from typing import Literal, NotRequired, TypedDict

BOOTSTRAP = "cluster bootstrap"
"""The `interval_method` of a contrast that registers the bootstrap."""
DEFAULT_FAMILY = "(default)"
"""The Holm family of the contrasts that register none."""
StopReason = Literal["efficacy", "futility", "end"]
Decision = Literal["pass", "fail", "inconclusive"]
Ends = tuple[float | None, float | None]
"""The lower and upper end of an interval or of bounds. None is an end that is unbounded or unknown."""


class LookRecord(TypedDict):
    """What a contrast's test showed at one look."""

    p: float | None
    exact: bool | None
    z: float
    threshold: float


class Course(TypedDict):
    """What each look showed for a contrast, and why its test was closed."""

    look: int
    reason: StopReason
    level: float
    """The raised confidence level that gives the registered one, wherever the run stops."""
    looks: list[LookRecord]


class Stop(TypedDict):
    look: int
    looks: int
    reason: StopReason
    clusters: list[int]
    calls_saved: int
    saved_usd: float | None


class SupportingAnalysis(TypedDict):
    """A contrast's estimate on a part of its units. A registered subset also has a test."""

    kind: str
    label: str
    estimate: float | None
    items: int
    units: int
    p: NotRequired[float | None]
    interval: NotRequired[Ends]
    interval_method: NotRequired[str | None]


class Correction(TypedDict):
    """A judged contrast, corrected by people's labels. With too few of them, it has no estimate."""

    contrast: str
    measure: str
    labelled: int
    """Clusters, which are items unless the study groups them."""
    passed_over: int
    """The clusters that lack a label, although a later cluster of the sample is fully labelled."""
    judge_estimate: float | None
    level: float
    estimate: float | None
    interval: tuple[float | None, float | None]
    p: float | None
    p_claim: NotRequired[float]
    """For a claim: its adjusted p-value on the corrected estimate. The next two keys come with it."""
    p_opposite: NotRequired[float]
    decision: NotRequired[Decision]


class ContrastResult(TypedDict, total=False):
    """One test's entry in the results. The keys from `claim` to `labels` are there only for a claim."""

    name: str
    contrast: str
    meaning: str
    seat: str | None
    stage: str | None
    measure: str
    over_draws: Literal["all", "any"]
    """Given with `draws` for a test of pass^k or pass@k, whose figures are rates and not the measure's own."""
    draws: int
    statistic: Literal["median", "p95"]
    """Given for a test of quantiles, which `treatment_mean` and `control_mean` then hold."""
    factor: str | None
    test: str
    better: Literal["higher", "lower"]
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
    standard_error: float | None
    least_p: float | None
    notes: list[str]
    decision: Decision | None
    claim: Literal["better", "no-worse", "equivalent"]
    margin: float
    p_worst_case: float | None
    """The adjusted p-value that a pass needs, with each missing score at its worst for the claim."""
    p_opposite: float | None
    claim_range: tuple[float, float] | None
    claim_bounds: Ends
    more_items: int | None
    judge_decision: Decision | None
    """The decision on the judge's own scores, where people's labels have replaced it."""
    labels: Correction
    stopping: Course
    bounds: tuple[float | None, float | None] | None
    detectable: float | None
    items: int
    clusters: int
    units: int
    supporting: list[SupportingAnalysis]
    flags: list[str]
    sentence: str
    corrected: bool
    """Whether an erratum touches the entry. Only the copy that a report prints from has this key."""
