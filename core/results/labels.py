"""The records of people's labels, and of how far a judge agrees with them."""

from typing import NotRequired, TypedDict

from equipoise.results.contrasts import Correction

FEWEST_LABELLED = 30
"""The fewest labelled clusters by which a judged contrast is corrected."""


class JudgeAgreement(TypedDict):
    """How far a judge's grades agree with people's labels."""

    labelled: int
    agreement: float
    kappa: float | None
    judge_less_label: float


class ArmAgreement(JudgeAgreement):
    """A judge's agreement with people's labels in one arm."""

    arm: str


class Confusion(TypedDict):
    """The number of rows that have this grade and this label."""

    judge: float
    label: float
    rows: int


class LabelComparison(JudgeAgreement):
    """A judge's agreement with people's labels: overall, by arm, and grade by grade."""

    arms: list[ArmAgreement]
    confusion: list[Confusion]


class LabelSet(LabelComparison):
    """A labelled worksheet, as the ledger records it."""

    stage: str
    labeller: str
    sha256: str
    rows: int
    labels: dict[str, float]
    measure: NotRequired[str]
    corrected: NotRequired[list[Correction]]
