"""The records of a contrast's test and of the looks that it went through, as results.json stores them."""

import math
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
    """The p-value on the data up to this look, with no allowance for the other looks."""
    exact: bool | None
    """Whether that p-value is exact."""
    z: float
    """The test statistic, as a z-score."""
    threshold: float
    """The p-value that the test had to reach to stop at this look."""


class Course(TypedDict):
    """What each look showed for a contrast, and why its test was closed."""

    look: int
    """The look at which the test was closed."""
    reason: StopReason
    """Why the test was closed: it was significant, it was unlikely to become so, or the last look was reached."""
    level: float
    """The raised confidence level that gives the registered one, wherever the run stops."""
    looks: list[LookRecord]
    """What each look showed."""


class Stop(TypedDict):
    """Where early stopping ended a run, and what that saved."""

    look: int
    """The look at which the run ended."""
    looks: int
    """The number of looks that were planned."""
    reason: StopReason
    """Why the run ended there."""
    clusters: list[int]
    """The number of clusters at each look."""
    calls_saved: int
    """The number of units that were not sent. Each is one call, unless it is an episode."""
    saved_usd: float | None
    """The estimated cost of those units, at the mean `cost_usd` of the ones that were sent."""


class SupportingAnalysis(TypedDict):
    """A contrast's estimate on a part of its units. A registered subset also has a test."""

    kind: str
    """How the part was chosen, such as "subset", "seat" or "order"."""
    label: str
    """The part's name."""
    estimate: float | None
    """Treatment minus control, on this part."""
    items: int
    """The number of items in the estimate."""
    units: int
    """The number of units in the estimate."""
    p: NotRequired[float | None]
    """For a registered subset: its p-value, which is not adjusted."""
    interval: NotRequired[Ends]
    """For a registered subset: its confidence interval."""
    interval_method: NotRequired[str | None]
    """The name of the interval's method."""


class Correction(TypedDict):
    """A judged contrast, corrected by people's labels. With too few of them, it has no estimate."""

    contrast: str
    """The contrast's name."""
    measure: str
    """The judged measure."""
    labelled: int
    """The number of labelled clusters. A cluster is one item, unless the study groups the items."""
    passed_over: int
    """The clusters that lack a label, although a later cluster of the sample is fully labelled."""
    judge_estimate: float | None
    """The difference by the judge's scores alone."""
    level: float
    """The interval's confidence level."""
    estimate: float | None
    """The difference after the judge's bias is taken off."""
    interval: tuple[float | None, float | None]
    """The confidence interval of the corrected difference."""
    p: float | None
    """The two-sided p-value of the corrected difference."""
    p_claim: NotRequired[float]
    """For a claim: its adjusted p-value on the corrected difference."""
    p_opposite: NotRequired[float]
    """For a claim: the p-value of its opposite."""
    decision: NotRequired[Decision]
    """For a claim: the decision on the corrected difference."""


class ContrastResult(TypedDict, total=False):
    """One test's entry in the results. The keys from `claim` to `labels` are there only for a claim."""

    name: str
    """The test's name. With `by = "seat"`, it is the contrast's name, a colon and the seat's name."""
    contrast: str
    """The contrast's name in the study file."""
    meaning: str
    """What the difference is the effect of, as the study file says."""
    seat: str | None
    """The seat, if each seat has a test of its own."""
    stage: str | None
    """The stage whose scores are compared."""
    measure: str
    """The measure that is compared."""
    over_draws: Literal["all", "any"]
    """Given with `draws` for a test of pass^k or pass@k, whose figures are rates and not the measure's own."""
    draws: int
    """The k of a test of pass^k or pass@k."""
    statistic: Literal["median", "p95"]
    """Given for a test of quantiles, which `treatment_mean` and `control_mean` then hold."""
    factor: str | None
    """The factor whose main effect is tested."""
    test: str
    """The name of the significance test."""
    better: Literal["higher", "lower"]
    """Whether a higher or a lower value is better."""
    treatment: list[str]
    """The arms under test."""
    control: list[str]
    """The arms that the treatment is compared with."""
    minus: tuple[list[str], list[str]] | None
    """For an interaction: the treatment and the control of the difference that is subtracted."""
    alternative: str
    """The direction that is tested: "two-sided", "greater" or "less"."""
    alpha: float
    """The significance threshold."""
    level: float
    """The interval's confidence level."""
    family: str | None
    """The group of tests that Holm's method adjusted together."""
    treatment_mean: float | None
    """The treatment's mean, over the items in the estimate."""
    control_mean: float | None
    """The control's mean, over the items in the estimate."""
    estimate: float | None
    """The difference: treatment minus control."""
    interval: tuple[float | None, float | None]
    """The confidence interval of the difference. None is an end that is unbounded or unknown."""
    interval_method: str | None
    """The name of the interval's method."""
    inverted_interval: tuple[float | None, float | None] | None
    """The interval from inverting the sign-flip test, which is given where clusters are few."""
    degenerate: bool
    """Whether the interval has no width. That shows a lack of variation, and not precision."""
    p: float | None
    """The p-value before adjustment. For a claim it is the claim's, and after looks it allows for them."""
    exact: bool | None
    """Whether the p-value is exact."""
    p_adjusted: float | None
    """The p-value after Holm's adjustment within its family."""
    significant: bool
    """Whether `p_adjusted` is at most `alpha`."""
    standard_error: float | None
    """The standard error of the difference."""
    least_p: float | None
    """The smallest p-value that this many clusters or calls could give."""
    notes: list[str]
    """Remarks on the method, such as a reason to doubt the interval."""
    decision: Decision | None
    """The decision on the claim. None if the contrast makes no claim."""
    claim: Literal["better", "no-worse", "equivalent"]
    """What the contrast should show about the treatment."""
    margin: float
    """The largest difference that does not matter."""
    p_worst_case: float | None
    """The adjusted p-value that a pass needs, with each missing score at its worst for the claim."""
    p_opposite: float | None
    """The p-value of the claim's opposite, which decides a fail."""
    claim_range: tuple[float, float] | None
    """The lowest and highest score that the claim's test allowed for."""
    claim_bounds: Ends
    """The lowest and highest difference that the missing scores allow, for the claim."""
    more_items: int | None
    """About how many more items would decide an inconclusive claim, four times in five."""
    judge_decision: Decision | None
    """The decision on the judge's own scores, where people's labels have replaced it."""
    labels: Correction
    """The difference as corrected by people's labels."""
    stopping: Course
    """What each look showed, if the study has early stopping."""
    bounds: tuple[float | None, float | None] | None
    """The attrition bounds: the lowest and highest difference that the missing scores allow."""
    detectable: float | None
    """The effect that a study of this size finds four times in five."""
    items: int
    """The number of items in the estimate."""
    clusters: int
    """The number of clusters in the estimate."""
    units: int
    """The number of units in the estimate."""
    supporting: list[SupportingAnalysis]
    """The estimate on parts of the data, such as each seat or each registered subset."""
    flags: list[str]
    """Warnings about what weakens this result."""
    sentence: str
    """The finding in words."""
    corrected: bool
    """Whether an erratum touches the entry. Only the copy that a report prints from has this key."""


def claimed_region(kind: str, margin: float, better: str) -> tuple[float, float]:
    """Return the two values between which a claim says that treatment less control lies."""
    low = margin if kind == "better" else -margin
    high = margin if kind == "equivalent" else math.inf
    return (low, high) if better == "higher" else (-high, -low)
