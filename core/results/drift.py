"""The record of `[monitor]`, as results.json stores it."""

from typing import Literal, TypedDict


class Fall(TypedDict):
    """What was known when an arm's alarm was raised. Later runs repeat it, until a new baseline starts."""

    raised: int
    """The run that raised the alarm."""
    since_at: str
    """The time of the run at which the fall most likely began."""
    before: float
    """The arm's mean before the fall."""
    after: float
    """The arm's mean since the fall."""
    worse: int
    """The number of items that stood under their own baseline."""
    better: int
    """The number of items that stood over their own baseline."""
    items: list[str]
    """The ids of up to 1,000 items that got worse, the largest fall first."""


class ArmDrift(TypedDict):
    """How one arm, on one seat, stands against its baseline."""

    arm: str
    """The arm's name."""
    seat: str | None
    """The seat, in a study that has several."""
    role: Literal["baseline", "compared", "left-out"]
    """What this run is to the arm. One with too few new replies is left out."""
    baseline_runs: list[int]
    """The numbers of the runs that form the baseline."""
    baseline: float | None
    """The baseline's mean, over the same units as `now`."""
    now: float | None
    """The mean of this run's new replies."""
    units: int
    """The number of units that have a new score."""
    lost: int
    """The number of units that have no score."""
    reused: int
    """The number of units whose reply was reused, and so does not count."""
    outage: bool
    """Whether so many units were lost that the run is reported as an outage."""
    p: float | None
    """The p-value of a fall in this run alone."""
    evidence: float
    """The evidence of a fall, gathered over the runs since the baseline."""
    alarm: bool
    """Whether the arm's alarm is raised."""
    since: int | None
    """The run at which the fall most likely began."""
    fall: Fall | None
    """What was known when the alarm was raised."""


class ServedChange(TypedDict):
    """The models and fingerprints that a seat's provider reported in the baseline, and in this run."""

    seat: str
    """The seat's name."""
    before: list[str]
    """The models and fingerprints in the baseline."""
    now: list[str]
    """The models and fingerprints in this run."""
    changed: bool
    """Whether the provider reported another model or fingerprint."""


class Drift(TypedDict):
    """How a run stands against the baseline of `[monitor]`."""

    alarm: bool
    """Whether any arm's alarm is raised."""
    measure: str
    """The measure that is watched."""
    baseline_size: int
    """The number of runs that form a baseline."""
    threshold: float
    """The evidence at which an arm raises the alarm."""
    arms: list[ArmDrift]
    """The state of each arm on each seat."""
    served: list[ServedChange]
    """The models that each seat's provider reported."""
    scores: str
    """The digest of the blob that has each unit's new score, which later runs read."""
    previous: str | None
    """The digest of the results of the run before, unless this run starts a baseline."""
