"""The record of a frozen study, as lock.json stores it. A key that older locks lack is `NotRequired`."""

from typing import Literal, NotRequired, TypedDict

from equipoise.results.preflight import Verdict
from equipoise.results.records import Json


class FrozenStage(TypedDict):
    """What a lock records of one stage."""

    name: str
    score_range: tuple[float, float] | None
    better: Literal["higher", "lower"]
    cut_off_fails: bool
    judge: bool
    grades: str | None
    on_model_failure: Literal["worst", "retry"]
    in_code: bool
    episodes: NotRequired[bool]
    """Whether a unit can make several calls."""
    measures: NotRequired[list[Json]]
    supplies: NotRequired[list[str]]
    against: NotRequired[str]


class Digests(TypedDict):
    """The hashes by which a lock pins the design, its files, its requests, its rules and its code."""

    design: str
    materials: dict[str, str]
    requests: str
    rules: str
    code: dict[str, str]


class Amendment(TypedDict):
    """How and why a design changed after an earlier run, and which results had been seen by then."""

    after: int
    reason: str | None
    changes: list[str]
    seen: list[Json]


class Lock(TypedDict):
    """Everything that was frozen before a run, as lock.json holds it."""

    format: int
    rulebook: NotRequired[int]
    frozen_at: str
    equipoise: str
    python: str
    adapter: str
    design: Json
    stages: list[FrozenStage]
    levels: dict[str, dict[str, str]]
    digests: Digests
    preflight: Verdict
    amendment: Amendment | None
    critique: list[Json]
    critics_replies: NotRequired[list[Json]]
