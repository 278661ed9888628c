"""The study file's `[[contrasts]]`: the registered comparisons of arms."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    model_validator,
)

from equipoise.errors import suggest
from equipoise.io.validation import Strict, is_unset
from equipoise.spec.values import Name, Share
from equipoise.units.measure import Statistic

if TYPE_CHECKING:
    from equipoise.tasks.analysis.significance import Test


QUANTILES = {"median": 0.5, "p95": 0.95}
"""For each statistic but the mean, the share of the units that lie under it."""


def statistical_tests() -> "Mapping[str, type[Test]]":
    """Return the tests that a contrast can register, by name."""
    tests: Mapping[str, type[Test]] = import_module("equipoise.tasks.analysis.significance").TESTS  # They import this.
    return tests


def _known_test(name: str) -> str:
    """Return the name, and raise ValueError unless it is that of a statistical test."""
    if name not in statistical_tests():
        raise ValueError(f"not a known value. {suggest(name, statistical_tests())}")
    return name


TestName = Annotated[
    str, AfterValidator(_known_test), Field(json_schema_extra=lambda schema: schema.update(enum=[*statistical_tests()]))
]


class Difference(Strict):
    """A difference between two sides: treatment minus control."""

    treatment: str | Annotated[list[str], Field(min_length=1)]
    """The arm under test, or a list of arms."""
    control: str | Annotated[list[str], Field(min_length=1)]
    """The arm that the treatment is compared with, or a list of arms."""


class Contrast(Difference):
    """A registered comparison. `treatment` and `control` are arms, or levels of `factor`."""

    name: Name
    """The contrast's name in the results."""
    meaning: str | None = Field(default=None, exclude_if=is_unset)
    """What the difference is the effect of, such as "naming the seams". It is printed beside the name."""
    factor: str | None = None
    """The factor whose levels `treatment` and `control` name. The contrast then tests its main effect."""
    minus: Difference | None = None
    """A second difference of arms to subtract, for an interaction."""
    test: TestName = "sign_flip"
    """The significance test: paired by item, or a permutation of the calls within `strata`."""
    alternative: Literal["two-sided", "greater", "less"] = "two-sided"
    """Whether to test for any difference, or only for a greater or a smaller treatment mean."""
    alpha: Share = 0.05
    """The significance threshold: the accepted chance of a false positive."""
    level: Share = 0.95
    """The interval's confidence level. By default it matches the test: 95% for a two-sided 5%, 90% for one-sided."""
    family: str | None = None
    """The group of tests that Holm's method adjusts together. The contrasts that name none form one family."""
    by: Literal["seat"] | None = None
    """With "seat", each seat gets a test of its own."""
    stage: str | None = None
    """The stage whose scores are compared. By default, the first stage that gives scores."""
    measure: str = "score"
    """The score, one of `[measures]`, `cost_usd`, `latency_s`, `output_tokens`, or a numeric field of the records."""
    over_draws: Literal["mean", "all", "any"] = Field(default="mean", exclude_if=lambda way: way == "mean")
    """Whether to test the mean score, the rate at which all of an item's draws pass (pass^k), or any (pass@k)."""
    statistic: Statistic | None = Field(default=None, exclude_if=is_unset)
    """What to compare of the two sides' units. By default, the measure's statistic, or else the mean."""
    strata: list[Literal["seat", "item", "variant"]] = ["seat"]
    """For `stratified_permutation`: the groups within which the arms' labels are shuffled."""
    subsets: dict[str, dict[str, JsonValue]] = {}
    """Supporting analyses: a name, and the values that an item's fields must have."""
    material_reversal: Annotated[float, Field(ge=0, le=10**12)] | None = Field(default=None, exclude_if=is_unset)
    """How far past 0 a supporting estimate of the other sign must lie to be flagged. By default, 5% of the range."""
    exact_up_to: Annotated[int, Field(ge=0, le=32)] = 16
    """The sign-flip test is exact if at most this many clusters differ, or if the scores lie on a grid."""
    samples: Annotated[int, Field(ge=99, le=1_000_000)] = 20_000
    """The number of random permutations, where a p-value is not computed exactly."""
    replicates: Annotated[int, Field(ge=99, le=100_000)] = 2_000
    """The number of resamples for a bootstrap interval."""
    interval: Literal["default", "bootstrap"] = Field(default="default", exclude_if=lambda kind: kind == "default")
    """The kind of confidence interval. The default agrees with the p-value. The bootstrap can be too narrow."""
    claim: Literal["better", "no-worse", "equivalent"] | None = Field(default=None, exclude_if=is_unset)
    """What the contrast should show about the treatment. The decision is pass, fail or inconclusive."""
    margin: Annotated[float, Field(ge=0, le=10**12)] | None = Field(default=None, exclude_if=is_unset)
    """The largest difference that does not matter, in the measure's own units."""

    @model_validator(mode="after")
    def _claim_and_margin_fit(self) -> Self:
        """Refuse a margin, an alpha or an interval that does not go with the contrast's claim."""
        if self.margin is not None and self.claim is None:
            raise ValueError('a "margin" needs a "claim": "better", "no-worse" or "equivalent"')
        if self.claim not in (None, "better") and not self.margin:
            raise ValueError(f'the claim "{self.claim}" needs a "margin" over 0, such as 0.02')
        if self.claim and self.alpha >= 0.5:
            raise ValueError('"alpha" is the chance of a false pass, so a claim needs one under 0.5, such as 0.05')
        if self.margin and self.interval == "bootstrap":
            raise ValueError('a bootstrap passes a margin too often, so take "interval" out')
        return self

    def model_post_init(self, context: Any, /) -> None:
        """Give the confidence level its default, which follows from alpha."""
        if "level" not in self.model_fields_set:
            tail = self.alpha / self.sides
            object.__setattr__(self, "level", min(max(round(1 - 2 * tail, 15), 0.01), 1 - 1e-15))

    @property
    def quantile(self) -> Literal["median", "p95"] | None:
        """The statistic, unless it is the mean."""
        return None if self.statistic == "mean" else self.statistic

    @property
    def sides(self) -> int:
        """The number of tails of the test: 2 for a two-sided test with no claim, and else 1."""
        return 2 if self.alternative == "two-sided" and self.claim is None else 1


def listed(names: str | Sequence[str]) -> list[str]:
    """Return one name or several as a list."""
    return [names] if isinstance(names, str) else list(names)
