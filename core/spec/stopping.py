"""The study file's `[stopping]` and `[ranking]`."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from equipoise.io.validation import Strict

if TYPE_CHECKING:
    pass


class Stopping(Strict):
    """Early stopping. The items are sent in waves, and a look after each wave stops the tests that are decided."""

    looks: Annotated[int, Field(ge=1, le=20, strict=True)] = 5
    """The number of looks, the last of which is at the end."""
    futility: bool = True
    """Whether to also stop a test that is unlikely to reach significance."""


class Ranking(Strict):
    """A ranking, which says which arms could be the best. It needs no contrasts."""

    measure: str = "score"
    """The measure by which the arms are ranked."""
    alpha: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The chance of ruling out the arm that truly is the best."""
    drop_losers: bool = False
    """Whether each look stops the arms that are clearly behind. It needs `[stopping]`."""
