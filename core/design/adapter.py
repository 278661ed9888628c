"""The protocol that each kind of experiment implements. An adapter never sends, retries or stores."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from equipoise.io.validation import Strict
from equipoise.results.sections import Section
from equipoise.spec.contract import Contract
from equipoise.units.episode import Episode, Toolboxes
from equipoise.units.measure import Measure
from equipoise.units.messages import Reply
from equipoise.units.rows import Item, Record, Rows, Unit

if TYPE_CHECKING:
    from equipoise.design.study import Study
    from equipoise.tasks.verify.check import IndependentCheck


@dataclass(frozen=True)
class Need:
    """The most that a later stage can ask of one seat, for pricing it before its requests exist."""

    seat: str
    """The seat's name."""
    units: int
    """The most units that the stage can send to the seat."""
    prompt_tokens: int
    """The most prompt tokens of one call. Count a byte of known text as a token, and a reply as its cap."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """What the stage lays over the seat's parameters, such as its own `max_tokens`."""
    treated: bool = True
    """False for a simulated user's calls, which take no arm's parameters and are no part of a unit's cost."""


@dataclass(frozen=True)
class Estimate:
    """What a stage's episodes are likely to ask, and what that and their worst case assume."""

    needs: Sequence[Need]
    likely_assumes: str
    worst_assumes: str


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """The episodes of a stage whose units make several calls."""

    start: Callable[[Unit], Episode]
    needs: Callable[[], Sequence[Need]]
    """Returns the most that all of their calls can ask, step by step."""
    estimate: Callable[[], Estimate] | None = None
    toolboxes: Toolboxes | None = None
    """Runs the tool calls that an agent's episode yields."""
    other_seats: Sequence[str] = ()
    """The seats that they call besides the unit's own."""
    scores_each_turn: bool = False


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One round of units. Give `read` for calls to a model, or `compute` for a check done in code."""

    name: str
    """The stage's name, by which contrasts and results refer to it."""
    plan: Callable[[Rows], Iterable[Unit]]
    """The stage's units, from the earlier stages' rows. The same rows must give the same units."""
    read: Callable[[Unit, Reply], Record] | None = None
    """The function that turns a unit's reply into its record."""
    compute: Callable[[Unit], Record] | None = None
    """The function that gives a unit's record with no call to a model."""
    seats: Sequence[str] = ()
    """The seats that the stage calls."""
    needs: Sequence[Need] = ()
    """The most that the stage can ask of each seat. Each stage after the first that calls a model must give it."""
    score_range: tuple[float, float] | None = (0, 1)
    """The lowest and highest score, or None for a stage that gives no scores."""
    better: Literal["higher", "lower"] = "higher"
    """Whether a higher or a lower score is better."""
    score_name: str | None = None
    """What findings call the score, such as "regret"."""
    cut_off_fails: bool = True
    """Whether a reply that the output cap cut off is a model failure."""
    on_model_failure: Literal["worst", "retry"] | None = None
    """What happens to a model failure. None leaves it to the study's rules."""
    treated: bool = True
    """Whether the arm's own parameters and LoRA apply. They do not for a judge or an attacker."""
    settings: Callable[[str], Mapping[str, Any]] | None = None
    """An arm's definition, which each record's `applied` must equal."""
    judge: bool = False
    """Whether its scores are a judge's, which a worksheet can hold against people's labels."""
    grades: str | None = None
    """The stage whose scores this one supplies, unit for unit, as a judge does."""
    rehearse: Callable[[Unit, Random], Record] | None = None
    """A synthetic record for preflight, where later stages or findings need more than text and a score."""
    measures: Sequence[Measure] = ()
    """The fields of its records that are measures, each with its range, direction and rule for failures."""
    supplies: Sequence[str] = ("score",)
    """With `grades`: the measure that its score supplies, and then those that its fields of the same name do."""
    against: str | None = None
    """With `grades`: the arm with whose reply a pairwise judge compares each other arm's."""
    episodes: Episodes | None = None
    """How a unit goes on, if it takes more than the one planned call."""
    whole: Callable[[Rows], Iterable[Unit]] | None = None
    """With `episodes`: each unit with all that it will say, which preflight holds to the contract."""

    @property
    def is_scored(self) -> bool:
        """Whether the stage gives scores."""
        return bool(self.score_range or self.measures)

    @property
    def worst(self) -> float | None:
        """The score that a model failure gets, or None if the stage gives no scores."""
        return Measure("score", self.score_range, self.better).worst


@dataclass(frozen=True)
class Check:
    """One of preflight's checks."""

    name: str
    """The check's name, which preflight prints."""
    passed: bool | None
    """Whether the check passed. False is a NO-GO, and None means that it was not evaluated."""
    detail: str = ""
    """What the check found, and the cure if it failed."""
    warning: bool = False
    """Whether a failure is only shown, and does not stop the study."""


@dataclass(frozen=True)
class Findings:
    """What an adapter adds to the results."""

    figures: Mapping[str, Any] = field(default_factory=dict)
    """The adapter's own figures, as JSON. They are stored under `adapter.figures`."""
    sections: Sequence[Section] = ()
    """The adapter's sections of the report."""
    headline: str | None = None
    """The answer in one sentence, where no contrast gives it."""
    flags: Sequence[str] = ()
    """What weakens the result. These stand on the report's first screen."""
    void: Sequence[str] = ()
    """Reasons that void the run."""
    lead: Sequence[str] = ()
    """Findings that the headline gives before those of the contrasts, a line each."""
    withheld: Sequence[str] = ()
    """The ids of units whose replies the report must not print."""
    methods: str = ""
    """Sentences for the methods paragraph of `export`: the materials, the treatment, and how a reply is scored."""


class Adapter(Strict):
    """A kind of experiment. Its fields are its options, read from the table that bears its `name`."""

    name: ClassVar[str]
    """The adapter's name, which is also the name of its table in the study file."""
    independent_check: ClassVar[IndependentCheck | None] = None
    """Lets `verify` recompute this adapter's scores and figures. A subclass does not inherit it."""

    def items(self, study: Study) -> Sequence[Item]:
        """Return the study's items. By default they are the rows of its `[items]` file."""
        return study.read_items()

    def stages(self, study: Study) -> Sequence[Stage]:
        """Return the stages, in order. Raise `InputError` here for faults in the options or the materials."""
        raise NotImplementedError(f"{type(self).__name__} must define stages(self, study)")

    def contract(self, study: Study) -> Contract:
        """Return the contract that says where the first stage's arms may differ."""
        return study.spec.contract

    def checks(self, study: Study) -> Iterable[Check]:
        """Return the adapter's own preflight checks. They must not use the network."""
        return ()

    def findings(self, study: Study, rows: Rows) -> Findings:
        """Return the figures of a finished run. Preflight and pilots call this too, on synthetic or few rows."""
        return Findings()
