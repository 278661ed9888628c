"""The figures of a pipeline run, as they are stored.

- `gates`: each arm's products that were `planned`, `checked` and `rejected` at first, and how each one ended.
- `treatment`: the gate's checks that recorded their arm's settings (`proven`), and the others.
- `unenforced`: what a gated arm's limits would have refused in an ungated arm. `would_pass` only describes the other
  products, since none was made again.
- `conditional_accuracy`: the mean score on products that passed. An attacker's model failure has the worst score, and a
  dropped or ungraded unit is missing.
- `bounds`: the mean over all planned units, with each missing score at its lowest, and at its highest.
- `chance`, `p_chance`: one over the menu's size, and the exact binomial tail.
- `permuted_accuracy`, `p_permuted`: the accuracy of the same picks when origins are permuted among the units, and the
  share of 999 seeded permutations and the true order that do as well. A permuted origin counts only if it is on the
  unit's menu.

Both tests are one-sided and unadjusted. They use one seeded unit from each cluster (`tested`), since draws and related
items are not independent.
"""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

Fate = Literal["passed", "passed_remade", "rejected_twice", "not_made", "harness_error", "pending"]


class GateCounts(TypedDict):
    """How many of an arm's products the gate checked and rejected at first, and how many met each fate."""

    arm: str
    planned: int
    checked: int
    rejected: int
    passed: int
    passed_remade: int
    rejected_twice: int
    not_made: int
    harness_error: int
    pending: int


class Accuracy(TypedDict):
    """An attacker's accuracy on an arm's surviving products, and its bounds over all planned units."""

    arm: str
    seat: str
    planned: int
    answered: int
    failed: int
    conditional_accuracy: float | None
    bounds: list[float]


class Baselines(TypedDict):
    """What guessing would score, and the p-values of an attacker against it."""

    chance: float | None
    permuted_accuracy: float | None
    tested: int
    p_chance: float | None
    p_permuted: float | None


class ChoiceAccuracy(Accuracy, Baselines):
    """An attacker's accuracy on the forced choice, beside the baselines."""


class Treatment(TypedDict):
    """How many of an arm's gate checks recorded the settings that the arm defines."""

    arm: str
    proven: int
    unproven: int
    settings: Mapping[str, Any]


class PassingAccuracy(TypedDict):
    """An attacker's accuracy on the ungated products that would have passed the gate."""

    stage: str
    seat: str
    answered: int
    accuracy: float | None


class Unenforced(TypedDict):
    """What the limits of the arm `limits_of` would have done to the products of an ungated arm."""

    arm: str
    limits_of: str
    checked: int
    would_refuse: int | None
    copied_share: float | None
    similarity: float | None
    would_pass: list[PassingAccuracy]


class Figures(TypedDict):
    """The pipeline's own figures, as the results store them."""

    gates: list[GateCounts]
    choose: list[ChoiceAccuracy]
    describe: list[Accuracy]
    treatment: list[Treatment]
    unenforced: list[Unenforced]
