"""The figures of a rerolls study, as they are stored.

The baseline `first` uses the answers that picked the cases, and `fresh` uses the new answers to the original and v1.
Without `ask_afresh` the two are equal. The headline uses `fresh`. Each baseline has the groups `extremes`, `hurt`,
`helped` and `random`, with these figures:

- `cases`: the cases with an effect for some wording. `unread` counts the others, which no rate includes.
- `exposed`: the cases with at least one usable reroll that was answered.
- `flipped`: a wording is on the opposite side. `flipped_without_v1` looks at the rerolls alone.
- `held`: every wording is on the case's side. `drifted`: the case has a side and a neutral wording, and did not flip.
- `consistent`: all wordings have one label. That includes v1 alone, and all neutral.
- `fragility`: the sample standard deviation of a case's effects, if it has two or more. `share` is the share of cases
  above `fragile_above`.

`asymmetry` counts flips among exposed cases, with 95% Clopper-Pearson intervals and a two-sided Fisher's exact test.

`wordings` counts the `rerolls` planned, the `unusable` ones, and the `usable` wordings with v1. A wording is `repeated`
if it holds the whole original or equals another. It has `lost_terms` if it lacks a term that the original has as whole
words, in any letter case.
"""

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
    """How much the effects of a case's wordings vary, and how many cases vary more than is registered."""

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
    """How many wordings were unusable, repeated or lost a term, and their mean grade."""

    rerolls: int
    unusable: int
    usable: int
    repeated: int
    lost_terms: int | None
    judged: int
    mean_grade: float | None


class Flips(TypedDict):
    """How many of a group's cases flipped, with the confidence interval of that share."""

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
    """A rerolls study's own figures, as the results store them."""

    picks: dict[str, dict[str, list[str]]]
    """The items that were picked, by condition and group."""
    originals: dict[str, float | None]
    """Each reader's mean score on the originals."""
    wordings: dict[str, dict[str, WordingCounts]]
    """The counts of wordings, by sample and condition."""
    first: dict[str, Tally]
    fresh: dict[str, Tally]
    asymmetry: dict[Baseline, Asymmetry]
