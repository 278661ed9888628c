"""A loss curve, measured in units of its own noise."""

from collections.abc import Mapping
from itertools import pairwise
from statistics import median


class LossCurve:
    """Evaluation losses by training step. Jitter is the median absolute step between neighbouring evaluations."""

    def __init__(self, losses: Mapping[int, float]) -> None:
        if len(losses) < 3:
            raise ValueError("a loss curve needs three or more evaluations")
        self.losses = dict(sorted(losses.items()))
        self._changes = {step: loss - before for (_, before), (step, loss) in pairwise(self.losses.items())}
        self.jitter = median(map(abs, self._changes.values()))
        self.best_step = min(self.losses, key=self.losses.__getitem__)
        self.minimum = self.losses[self.best_step]

    def distance(self, step: int | None) -> float | None:
        """Return a step's jitters above the minimum, or None if it was not evaluated or the curve has no jitter."""
        if step is None or step not in self.losses or not self.jitter:
            return None
        return (self.losses[step] - self.minimum) / self.jitter

    def ties(self, within: float) -> list[int]:
        """Return the steps whose loss is at most `within` jitters above the minimum, the best step among them."""
        return [step for step, loss in self.losses.items() if loss - self.minimum <= within * self.jitter]

    def sudden(self, over: float) -> dict[int, float]:
        """Return the change of loss at each step where it moved, up or down, by more than `over` jitters."""
        return {step: change for step, change in self._changes.items() if abs(change) > over * self.jitter}
