"""The figures of a LoRA gate run. Shares and rates are exact fractions until the figures are stored."""

from fractions import Fraction
from typing import Literal, NotRequired, TypedDict

from equipoise.adapters.lora_gate.decision import Outcome

Read = Literal["punctuated", "stripped"]
DamageMeasure = Literal["in_band", "on_beat", "ran_on"]
MarkRates = dict[str, float | None]


class ArmCounts(TypedDict):
    """How many texts an arm was to write and wrote, and whether that was enough to gate it."""

    planned: int
    texts: int
    gated: bool
    same_as_base: NotRequired[int]


class ArmVoice(TypedDict):
    """An arm's Delta from the reference. A checkpoint also has its comparison with the base."""

    delta: float
    by_seed: list[float]
    spread: float
    gap: NotRequired[float]
    floor: NotRequired[float]
    passed: NotRequired[bool]
    passed_overall: NotRequired[bool]


class VoiceRead(TypedDict):
    """The voice axis on texts with their punctuation, or on texts without it."""

    sample_chars: int | None
    overall_floor: float | None
    arms: dict[str, ArmVoice]


class VoiceAxis(TypedDict):
    """The figures on voice, with and without punctuation, and which of the two decides."""

    decides: Read
    trigger_fired: bool | None
    punctuated: VoiceRead
    stripped: VoiceRead
    marks: dict[str, MarkRates]
    reference_marks: MarkRates


class ArmCopying(TypedDict):
    """How many of an arm's texts copy the corpus, and its longest copied run."""

    hits: int
    share: Fraction
    longest: int | None
    passed: NotRequired[bool]


class CopyingAxis(TypedDict):
    """The figures on copying: the limits, and each arm against them."""

    saturated: bool
    most_share: Fraction | None
    most_run: int | None
    arms: dict[str, ArmCopying]


class LongestRun(TypedDict):
    """An arm's longest run of copied words. It has the passages only if the study lets them be shown."""

    arm: str
    item: str
    draw: int
    words: int
    file: str
    from_word: int
    text: str | None
    source: str | None


class DamageRate(TypedDict):
    """An arm's rate on a measure of damage. A checkpoint also has its comparison with the base."""

    rate: Fraction
    spread: Fraction
    change: NotRequired[Fraction]
    floor: NotRequired[Fraction]
    passed: NotRequired[bool]


class ArmDamage(TypedDict):
    """An arm's rate on each measure of damage."""

    in_band: DamageRate
    on_beat: DamageRate
    ran_on: DamageRate
    passed: NotRequired[bool]


class DamageAxis(TypedDict):
    """The figures on damage, by arm."""

    arms: dict[str, ArmDamage]


class LossFigures(TypedDict):
    """The figures of the training run's loss curve."""

    jitter: float
    minimum: float
    best_step: int
    ties: list[int]
    sudden: list[int]
    distances: dict[str, float | None]


class Axes(TypedDict):
    """The figures on the gate's three axes."""

    voice: VoiceAxis
    copying: CopyingAxis
    damage: DamageAxis


class StoredDecision(TypedDict):
    """The gate's decision, as the results store it."""

    outcome: Outcome
    ships: str | None


class Figures(Axes):
    """The LoRA gate's own figures, as the results store them."""

    arms: dict[str, ArmCounts]
    loss: LossFigures
    decision: StoredDecision


def figures_of_arm(axes: Axes, arm: str) -> tuple[ArmVoice | None, ArmCopying | None, ArmDamage | None]:
    """Return an arm's figures on each axis, or None where it was not evaluated. Voice is by the read that decides."""
    voice = axes["voice"][axes["voice"]["decides"]]
    return voice["arms"].get(arm), axes["copying"]["arms"].get(arm), axes["damage"]["arms"].get(arm)
