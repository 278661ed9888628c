"""The records of each arm's own figures, as results.json stores them."""

from typing import NotRequired, TypedDict


class Ranked(TypedDict):
    """An arm's place in the ranking. Each seat of a study that has several is ranked separately."""

    arm: str
    """The arm's name."""
    seat: NotRequired[str | None]
    """The seat, in a study that has several."""
    measure: str
    """The measure by which the arms are ranked."""
    mean: float | None
    """The arm's mean."""
    interval: tuple[float | None, float | None]
    """The confidence interval of the mean."""
    items: int
    """The number of items in the mean."""
    could_be_best: bool
    """Whether the arm could still be the best, because no other arm is shown to beat it."""
    beaten_by: str | None
    """An arm that is shown to beat this one."""
    alpha: float
    """The chance of ruling out the arm that truly is the best."""
    dropped_at: int | None
    """The look at which the arm was stopped, if it was."""
    cost_usd: float | None
    """The mean cost of one of the arm's units, in US dollars."""
    latency_s: float | None
    """The mean latency of one of the arm's units, in seconds."""


class ArmQuantile(TypedDict):
    """An arm's median or 95th percentile, with its confidence interval at the level of the mean's."""

    statistic: str
    """Which quantile this is: "median" or "p95"."""
    value: float
    """The quantile's value."""
    interval: tuple[float | None, float | None]
    """The quantile's confidence interval."""


class ArmMean(TypedDict):
    """One arm's mean on one measure, with its confidence interval."""

    arm: str
    """The arm's name."""
    seat: NotRequired[str | None]
    """The seat, in a study that has several."""
    measure: str
    """The measure's name."""
    mean: float | None
    """The arm's mean."""
    interval: tuple[float | None, float | None]
    """The confidence interval of the mean."""
    interval_method: NotRequired[str | None]
    """The name of the interval's method."""
    level: float
    """The interval's confidence level."""
    stage: str | None
    """The stage that gave the scores."""
    items: int
    """The number of items in the mean."""
    units: int
    """The number of units in the mean."""
    cut_off: NotRequired[int | None]
    """The units in which the output cap cut off a reply. None where the replies came from another tool."""
    quantile: NotRequired[ArmQuantile]
    """The median or 95th percentile, if the measure asks for one and the arm has a score."""


class PassRate(TypedDict):
    """A pass rate, with its confidence interval."""

    mean: float | None
    """The rate, from 0 to 1."""
    interval: tuple[float | None, float | None]
    """The confidence interval of the rate."""
    interval_method: NotRequired[str | None]
    """The name of the interval's method."""


class Reliability(TypedDict):
    """An arm's chance that all of k draws of an item pass (pass^k), and that any does (pass@k)."""

    arm: str
    """The arm's name."""
    seat: str | None
    """The seat, in a study that has several."""
    measure: str
    """The measure's name."""
    k: int
    """The number of draws."""
    all: PassRate
    """The chance that all k draws pass: pass^k."""
    any: PassRate
    """The chance that at least one of k draws passes: pass@k."""
    level: float
    """The intervals' confidence level."""
    items: int
    """The items that have k or more draws with a score."""


class TurnMean(TypedDict):
    """An arm's mean score at one turn of its conversations, and the answers that changed since the turn before."""

    arm: str
    """The arm's name."""
    seat: str | None
    """The seat, in a study that has several."""
    turn: int
    """The turn's number, counted from 1."""
    mean: float | None
    """The mean score at this turn."""
    units: int
    """The number of units in the mean."""
    right_to_wrong: int | None
    """The answers that turned wrong. None at the first turn, and if scores are not simply right or wrong."""
    wrong_to_right: int | None
    """The answers that turned right. None in the same cases."""


class MeasureWords(TypedDict):
    """How the report speaks of one measure."""

    measure: str
    """The measure's name."""
    words: str
    """What the report calls the measure, such as "accuracy"."""
    is_rate: bool
    """Whether each unit has 0 or 1, so that a mean reads as a percentage."""
    better: str
    """Whether a "higher" or a "lower" value is better."""
    stage: NotRequired[str]
    """The measure's stage, where several stages have scores."""


class CategoryContrast(TypedDict):
    """One contrast, on the items of one category."""

    name: str
    """The contrast's name."""
    measure: str
    """The measure that is compared."""
    estimate: float | None
    """The difference: treatment minus control."""
    interval: tuple[float | None, float | None]
    """The confidence interval of the difference."""
    interval_method: NotRequired[str | None]
    """The name of the interval's method."""
    p: float | None
    """The p-value, which is not adjusted for the number of categories."""
    items: int
    """The number of items in the estimate."""


class Category(TypedDict):
    """The items that have one value of a field of `breakdown`."""

    field: str
    """The field's name."""
    value: str
    """The value that these items share."""
    item_ids: list[str]
    """The ids of these items."""
    arms: list[ArmMean]
    """Each arm's mean on these items."""
    contrasts: list[CategoryContrast]
    """Each contrast on these items."""


class PairwiseTally(TypedDict):
    """A pairwise judge's verdicts on one arm against its baseline."""

    stage: str
    """The judge's stage."""
    measure: str
    """The measure's name."""
    arm: str
    """The arm's name."""
    seat: NotRequired[str | None]
    """The seat, in a study that has several."""
    against: str
    """The baseline arm."""
    wins: int
    """The pairs that the arm won."""
    ties: int
    """The pairs that were tied."""
    losses: int
    """The pairs that the arm lost."""
    missing: int
    """The pairs that have no score."""
    judged: int
    """The pairs that have a verdict in both orders. The counts below are among these."""
    first_won_twice: int
    """The pairs in which the judge chose the first reply in both orders."""
    second_won_twice: int
    """The pairs in which the judge chose the second reply in both orders."""
    longer_won: int
    """The pairs that the longer reply won."""
    shorter_won: int
    """The pairs that the shorter reply won."""


class Guesses(TypedDict):
    """How many of an arm's answers were read, and how many of those the reply did not mark as its answer."""

    stage: str
    """The stage's name."""
    measure: str
    """The measure's name."""
    arm: str
    """The arm's name."""
    readings: int
    """The number of answers that were read."""
    guessed: int
    """The number of those that the reply did not mark as its answer."""
