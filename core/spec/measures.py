"""The table under `[measures]` that gives a range or a statistic to a measure that no scorer makes."""

from typing import Literal, Self

from pydantic import Field, model_validator

from equipoise.io.validation import Strict, is_unset
from equipoise.units.measure import Range, Statistic


class RegisteredRange(Strict):
    """The range or statistic of a built-in measure or a numeric field. A value beyond the range counts as its end."""

    range: Range | None = None
    """The lowest and highest value, such as `[0, 30]`. A claim or a ranking needs a range."""
    better: Literal["higher", "lower"] | None = None
    """Which direction is better. By default, lower for a built-in measure, and as for the score for a field."""
    statistic: Statistic | None = Field(default=None, exclude_if=is_unset)
    """Also give each arm's median or 95th percentile, and have the measure's contrasts compare that."""

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        """Refuse a range whose first end is not below its second."""
        if self.range and not self.range[0] < self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        return self
