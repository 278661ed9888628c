"""The records of each arm's own figures, as results.json stores them."""

from typing import NotRequired, TypedDict


class Ranked(TypedDict):
    """An arm's place in the ranking. Each seat of a study that has several is ranked separately."""

    arm: str
    seat: NotRequired[str | None]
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


class ArmQuantile(TypedDict):
    """An arm's median or 95th percentile, with its confidence interval at the level of the mean's."""

    statistic: str
    value: float
    interval: tuple[float | None, float | None]


class ArmMean(TypedDict):
    arm: str
    seat: NotRequired[str | None]
    """The seat, in a study that has several."""
    measure: str
    mean: float | None
    interval: tuple[float | None, float | None]
    interval_method: NotRequired[str | None]
    level: float
    stage: str | None
    items: int
    units: int
    cut_off: NotRequired[int | None]
    """The units in which the output cap cut off a reply. None where the replies came from another tool."""
    quantile: NotRequired[ArmQuantile]
    """Given where the measure asks for a statistic, and the arm has a score."""


class PassRate(TypedDict):
    mean: float | None
    interval: tuple[float | None, float | None]
    interval_method: NotRequired[str | None]


class Reliability(TypedDict):
    """An arm's chance that all of k draws of an item pass (pass^k), and that any does (pass@k)."""

    arm: str
    seat: str | None
    measure: str
    k: int
    all: PassRate
    any: PassRate
    level: float
    items: int
    """The items that have k or more draws with a score."""


class TurnMean(TypedDict):
    """An arm's mean score at one turn of its conversations, and the answers that changed since the turn before."""

    arm: str
    seat: str | None
    turn: int
    mean: float | None
    units: int
    right_to_wrong: int | None
    """None at the first turn, and for scores that are not simply right or wrong. The same holds for the next key."""
    wrong_to_right: int | None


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
    interval_method: NotRequired[str | None]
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
    seat: NotRequired[str | None]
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


class Guesses(TypedDict):
    """Of an arm's answers that were read, how many the reply did not mark."""

    stage: str
    measure: str
    arm: str
    readings: int
    guessed: int
