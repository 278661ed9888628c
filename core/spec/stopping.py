"""The study file's `[stopping]` and `[ranking]`."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from equipoise.io.validation import Strict

if TYPE_CHECKING:
    pass


class Stopping(Strict):
    """The run goes in waves, and a look after each one stops what is decided."""

    looks: Annotated[int, Field(ge=1, le=20, strict=True)] = 5
    """The number of looks, the last of which is at the end."""
    futility: bool = True
    """Also stop a test that is unlikely to reach significance."""


class Ranking(Strict):
    """Which arm is best? It needs no contrasts."""

    measure: str = "score"
    alpha: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The chance of ruling out the arm that truly is the best."""
    drop_losers: bool = False
    """Stop the arms that trail at each look. It needs `[stopping]`."""
