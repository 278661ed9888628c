"""Preflight's verdict and its parts, which a lock stores as JSON. A key that older locks lack is `NotRequired`."""

from typing import Any, NotRequired, TypedDict

Ranges = dict[str, dict[str, tuple[float, float]]]
"""For each stage of calls, the range of each built-in measure that has one."""


class CheckResult(TypedDict):
    """The result of a check. `passed` is None if it was not evaluated, and a `warning` does not stop the study."""

    name: str
    passed: bool | None
    detail: str
    warning: bool


class StageQuote(TypedDict):
    """The most units that a stage can have, and the most that they can cost."""

    stage: str
    units: int
    worst_case_usd: float | None


class SeatQuote(TypedDict):
    """The most that a seat's calls can cost, and the prices that the run is held to."""

    seat: str
    host: NotRequired[str | None]
    units: int
    """The most calls to the seat, without retries. Each turn of a conversation or step of an agent is one."""
    behind_proxy: NotRequired[bool]
    """Whether it is a paid seat that a program calls. The figures leave those calls out, since they have no limit."""
    blocks: NotRequired[int | None]
    prompt_tokens: int
    prompt_tokens_basis: str
    worst_case_usd: float | None
    worst_case_with_retries_usd: float | None
    prices: NotRequired[dict[str, dict[str, Any]]]
    """The price of each other model that an arm asks for, as a study file would give it."""
    price: NotRequired[dict[str, Any]]
    """The price of the seat's own model, where the study file does not give all of it."""
    price_source: NotRequired[str]


class SpanBytes(TypedDict):
    """The size of a registered span, over all blocks."""

    least: int
    most: int
    total: int


class ArmDiff(TypedDict):
    """How two arms' requests differ on an item: pieces of text, each marked "same", "removed" or "added"."""

    item: str
    control: str
    treatment: str
    pieces: list[tuple[str, str]]


class CaptureResult(TypedDict):
    """Whether a user's client stack kept the contract in one wire format."""

    stack: str
    api: str | None
    go: bool
    problems: list[str]
    requests: int
    versions: dict[str, str]
    code: str
    """The digest of the stack's file."""


class StoredCapture(CaptureResult):
    """A capture's result as it is stored, with its format and its time."""

    format: int
    at: str


class LookPlan(TypedDict):
    """Preflight's plan for a study with looks. The expected figures are at the prices of the worst case."""

    clusters: list[int]
    shared_arms: list[str]
    """The arms that are sent for as long as any other arm is, such as a pairwise judge's baseline."""
    expected_share: float
    expected_usd: float | None
    expected_share_without_effect: float
    expected_usd_without_effect: float | None


class Reuse(TypedDict):
    """What a run will reuse in its first stage. A later stage's requests are not known until that one is scored."""

    runs: list[int]
    baselines: NotRequired[list[int]]
    """The numbers of the runs that were copied from other study folders."""
    reused: int
    to_send: int


class Verdict(TypedDict):
    """What preflight found."""

    study: str
    go: bool
    units: int
    blocks: int
    worst_case_usd: float | None
    worst_case_with_retries_usd: float | None
    ceiling_usd: float | None
    network_calls: int
    problems: list[str]
    warnings: list[str]
    checks: list[CheckResult]
    stages: list[StageQuote]
    seats: list[SeatQuote]
    treatment_bytes: dict[str, SpanBytes]
    diffs: list[ArmDiff]
    captures: list[StoredCapture]
    requests_digest: str
    stopping: NotRequired[LookPlan]
    reuse: NotRequired[Reuse]
    ranges: NotRequired[Ranges]
