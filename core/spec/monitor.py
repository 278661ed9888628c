"""The study file's `[monitor]`."""

from typing import Annotated

from pydantic import Field

from equipoise.io.validation import Strict


class Monitor(Strict):
    """Each run is compared with the first runs of its design, and an arm that has got worse raises an alarm."""

    baseline: Annotated[int, Field(ge=1, le=1000, strict=True)] = 4
    """The number of runs that form the baseline."""
    measure: str = "score"
    """The measure that is watched."""
    alpha: Annotated[float, Field(ge=1e-6, le=0.5)] = 0.05
    """The chance that unchanged models ever raise an alarm against one baseline."""
