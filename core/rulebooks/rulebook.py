"""What a rulebook holds: each rule that may be corrected while old runs must keep verifying."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Answer(NamedTuple, Generic[T]):
    value: T
    marked: bool | None = None
    """Whether the reply marked this as its answer, or the reader guessed. None where a rulebook does not tell."""


@dataclass(frozen=True)
class Billing:
    """What providers are known to charge for, beyond the usual fields of usage at the seat's prices."""

    unbilled: Callable[[Any, int], bool] = lambda error, status: False
    """Whether an error that gives no usage is free, given its JSON or None, and its HTTP status."""
    cache_reads: Sequence[str] = ()
    """Other names, in the usage or its details, for the prompt's tokens that were read from the cache."""
    cache_writes: Sequence[str] = ()
    costs: Mapping[str, int] = field(default_factory=dict)
    """Other fields that state a call's cost, each with the picodollars of its unit."""
    write_percent: int = 100
    """What a write to the cache costs, beside fresh input, where the seat has no price for it."""
    hour_write_percent: int = 0
    """The least that a write costs if it is kept for an hour."""


@dataclass(frozen=True)
class Rulebook:
    number: int

    read_text: Callable[[str], Answer[str]]
    read_choice: Callable[[str, Sequence[str]], Answer[str] | None]
    read_number: Callable[[str], Answer[Fraction] | None]
    read_grade: Callable[[str, float, float], Answer[Fraction] | None]
    """Given the lowest and the highest grade."""
    read_json: Callable[[str], Any]
    """Raises ValueError if the reply holds none."""
    as_number: Callable[[str], Fraction | None]
    """The value of a target."""
    plain: Callable[[str], str]
    """The form in which an answer and a target are compared."""
    mentions: Callable[[str, str], bool]

    visible: Callable[[str], str]
    """A reply without its reasoning."""
    reasoning_phases: Sequence[str]
    """The phases of a Responses message that are no part of the reply."""
    finish: Callable[[str, str], str]
    """Given the field that says why a reply ended, and its value: "ok", or a failure's cause."""
    classify: Callable[[Any, int, bool], str]
    """The cause of an error, given its JSON or None, its HTTP status, and whether it named a time to wait."""
    billing: Billing = field(default=Billing(), kw_only=True)
    openai_address: str = field(default=r"//api\.openai\.com/", kw_only=True)
    """A pattern for the addresses at which parameters go by OpenAI's names."""
    voids_unscored: bool = field(default=False, kw_only=True)
    """Whether a run in which nothing was scored is void."""

    contrast_defaults: Mapping[str, Any]
    """The keys of a contrast whose defaults were not what the study file's are now."""
    checks_assumptions: bool
    """Whether a test permutes within items where the sides are unequal, and warns of data that strain it."""
    exact_detectable: bool
    """Whether the effect that a design could have found comes from its true power, or from the normal curve."""
    call_measures: Sequence[str]
    """The measures that every stage of calls has, without being asked."""
    full_findings: bool = field(default=False, kw_only=True)
    """Whether the ready studies give the figures that the first release lacked, such as the asymmetry of rerolls."""
    splits_within_items: bool = field(default=False, kw_only=True)
    """Whether a split by route, order or success keeps incomplete pairs, and only a material reversal is flagged."""
    leaves_out_given_up: bool = field(default=False, kw_only=True)
    """Whether a seat that was given up leaves the tests that pool seats, with the units that it did finish."""
