"""The ranges of the built-in measures, from the most that a unit can cost, take and return."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from equipoise.design.study import Study
from equipoise.tasks.wire.requests import output_cap
from equipoise.units.measure import Range


class WorstCase(NamedTuple):
    """The most that any one unit of a stage can use. None is no known limit."""

    picodollars: int | None = 0
    output_tokens: int | None = 0
    calls: int = 0

    @classmethod
    def of_call(cls, reserved: int | None, variants: Sequence[Mapping[str, Any]]) -> "WorstCase":
        """Return the worst case of one call with this reservation, and any of these sets of parameters."""
        return cls(reserved, _largest(*map(output_cap, variants)), 1)

    def covering(self, other: "WorstCase") -> "WorstCase":
        """Return the worst case of a unit that may be either of the two."""
        money, tokens = _largest(self.picodollars, other.picodollars), _largest(self.output_tokens, other.output_tokens)
        return WorstCase(money, tokens, max(self.calls, other.calls))

    def followed_by(self, other: "WorstCase") -> "WorstCase":
        """Return the worst case of an episode that makes the calls of both."""
        money, tokens = _sum(self.picodollars, other.picodollars), _sum(self.output_tokens, other.output_tokens)
        return WorstCase(money, tokens, self.calls + other.calls)


def built_in_ranges(study: Study, worst: WorstCase) -> dict[str, Range]:
    """Return the range of each built-in measure that has a limit above 0."""
    limits = {
        "cost_usd": worst.picodollars and worst.picodollars / 1e12,
        "latency_s": study.spec.dispatch.timeout_s * max(worst.calls, 1),
        "output_tokens": worst.output_tokens,
    }
    return {name: (0.0, float(limit)) for name, limit in limits.items() if limit}


def _largest(*limits: int | None) -> int | None:
    """Return the largest of the limits, or None if any is unknown."""
    return None if None in limits else max(filter(None, limits), default=0)


def _sum(*limits: int | None) -> int | None:
    """Return the sum of the limits, or None if any is unknown."""
    return None if None in limits else sum(limit or 0 for limit in limits)
