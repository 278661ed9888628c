"""Holm's step-down adjustment."""

from collections.abc import Sequence


def holm(p: Sequence[float | None]) -> list[float | None]:
    """Return the adjusted p-values in the order given. A test that could not be computed is None, and still counts."""
    adjusted: list[float | None] = [None] * len(p)
    highest = 0.0
    for rank, (value, at) in enumerate(sorted((value, at) for at, value in enumerate(p) if value is not None)):
        adjusted[at] = highest = min(1.0, max(highest, value * (len(p) - rank)))
    return adjusted
