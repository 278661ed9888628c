"""The record of `[monitor]`, as results.json stores it."""

from typing import Literal, TypedDict


class Fall(TypedDict):
    """What was known when an arm's alarm was raised. Later runs repeat it, until a new baseline starts."""

    raised: int
    """The run that raised the alarm."""
    since_at: str
    before: float
    after: float
    worse: int
    better: int
    """The numbers of items that stood under and over their own baseline."""
    items: list[str]
    """Up to 1,000 of those that got worse, the largest fall first."""


class ArmDrift(TypedDict):
    """How one arm, on one seat, stands against its baseline."""

    arm: str
    seat: str | None
    """The seat, in a study that has several."""
    role: Literal["baseline", "compared", "left-out"]
    """What this run is to the arm. One with too few new replies is left out."""
    baseline_runs: list[int]
    baseline: float | None
    now: float | None
    """The mean of this run's new replies. `baseline` is over the same units."""
    units: int
    lost: int
    reused: int
    outage: bool
    p: float | None
    evidence: float
    alarm: bool
    since: int | None
    """The run at which the fall most likely began."""
    fall: Fall | None


class ServedChange(TypedDict):
    """The models and fingerprints that a seat's provider reported in the baseline, and in this run."""

    seat: str
    before: list[str]
    now: list[str]
    changed: bool


class Drift(TypedDict):
    alarm: bool
    measure: str
    baseline_size: int
    threshold: float
    """The evidence at which an arm raises the alarm."""
    arms: list[ArmDrift]
    served: list[ServedChange]
    scores: str
    """The digest of the blob that has each unit's new score, which later runs read."""
    previous: str | None
    """The digest of the results of the run before, unless this run starts a baseline."""
