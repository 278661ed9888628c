"""The figures of a text-arms run, as they are stored in its results."""

from typing import NotRequired, TypedDict


class LocusFigures(TypedDict):
    """A locus's hit rate in each arm, averaged over the seats. A targeted locus also has its wrong answers."""

    passage: NotRequired[str]
    """Given in a study that lists `passages`, here and in the records below."""
    locus: int
    kind: str
    expression: str
    answer: str
    hit_rates: dict[str, float | None]
    wrong_answers: NotRequired[dict[str, int]]
    commonest_wrong: NotRequired[list[str]]
    predicted_wrong: NotRequired[str | list[str] | None]


class WidestGap(TypedDict):
    """The largest difference between arms' hit rates at a locus, and where it lies."""

    passage: NotRequired[str]
    gap: float
    locus: int | None
    arms: list[str] | None


class Patterns(TypedDict):
    """How many different sets of answers a seat gave in an arm, summed over the passages.

    `few` says that no passage had more than two, and is None when there were too few calls to say.
    """

    seat: str
    arm: str
    calls: int
    patterns: int
    few: bool | None


class Retest(TypedDict):
    """The result of the primary contrast on other rows, or on another measure."""

    name: str
    level: float
    estimate: float | None
    interval: tuple[float | None, float | None]
    interval_method: str | None
    degenerate: bool
    p: float | None
    exact: bool | None
    units: int


class PrimaryGaps(TypedDict):
    """The primary contrast's estimate at each locus, and the numbers of the loci where it is largest."""

    name: str
    passage: NotRequired[str]
    gaps: list[float | None]
    largest: list[int]
    predicted: int | None
    predicted_is_largest: bool | None


class Ceiling(TypedDict):
    """The share of targeted loci that the control arms got right, and whether it leaves no room for a gain."""

    arms: list[str]
    share: float | None
    near: float
    reached: bool


class Figures(TypedDict):
    """A text-arms study's own figures, as the results store them."""

    calls_read: dict[str, int]
    loci: list[LocusFigures]
    widest_gap: WidestGap | None
    patterns: list[Patterns]
    on_controls: list[Retest]
    good_control_accuracy: float
    with_good_controls: list[Retest]
    flagged_seats: dict[str, list[Retest]]
    other_seats: list[Retest]
    primary_gaps: list[PrimaryGaps]
    ceiling: Ceiling | None
