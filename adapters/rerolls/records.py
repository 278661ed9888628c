"""The figures of a rerolls study, as they are stored. docs/reference/adapters/rerolls.md defines each."""

from typing import Literal, NotRequired, TypedDict

Baseline = Literal["first", "fresh"]
Group = Literal["hurt", "helped", "random"]
CaseVerdict = Literal["flipped", "flipped_without_v1", "consistent", "drifted", "held"]


class VerdictCount(TypedDict):
    """How many cases have a verdict, among all cases and among those that got a usable reroll."""

    count: int
    rate: float | None
    exposed_count: int
    exposed_rate: float | None


class Fragility(TypedDict):
    cases: int
    mean_sd: float | None
    fragile: int
    share: float | None


class Effect(TypedDict):
    """The mean change from the original, for v1 and for the rerolls of the same cases."""

    cases: int
    v1: float | None
    rerolls: float | None


class Movement(TypedDict):
    """A reader's mean change of score from v1 to the rerolls."""

    cases: int
    net: float | None
    absolute: float | None


class Tally(TypedDict):
    """The figures of a set of cases. A sample's tally has `conditions`, and a condition's has `readers`."""

    cases: int
    unread: int
    exposed: int
    flipped: VerdictCount
    flipped_without_v1: VerdictCount
    consistent: VerdictCount
    drifted: VerdictCount
    held: VerdictCount
    fragility: Fragility
    effect: Effect
    conditions: NotRequired[dict[str, "Tally"]]
    readers: NotRequired[dict[str, Movement]]


class WordingCounts(TypedDict):
    rerolls: int
    unusable: int
    usable: int
    repeated: int
    lost_terms: int | None
    judged: int
    mean_grade: float | None


class Flips(TypedDict):
    cases: int
    flipped: int
    interval: list[float] | None


class Asymmetry(TypedDict):
    """The flips in each group, and the p-value of helped against hurt."""

    helped: Flips
    hurt: Flips
    random: Flips
    p: float | None


class Figures(TypedDict):
    picks: dict[str, dict[str, list[str]]]
    """The items that were picked, by condition and group."""
    originals: dict[str, float | None]
    """Each reader's mean score on the originals."""
    wordings: dict[str, dict[str, WordingCounts]]
    """The counts of wordings, by sample and condition."""
    first: dict[str, Tally]
    fresh: dict[str, Tally]
    asymmetry: dict[Baseline, Asymmetry]
