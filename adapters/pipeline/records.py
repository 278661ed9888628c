"""The figures of a pipeline run, as they are stored. docs/reference/adapters/pipeline.md defines each."""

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
    gates: list[GateCounts]
    choose: list[ChoiceAccuracy]
    describe: list[Accuracy]
    treatment: list[Treatment]
    unenforced: list[Unenforced]
