"""A contrast's data as independent clusters within a known range, and their studentised bootstrap."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from equipoise.tasks.verify.statistics import laws
from equipoise.tasks.verify.statistics.calls import Arms, Call, whole_numbers
from equipoise.tasks.verify.statistics.paired import CompletePairs
from equipoise.tasks.verify.statistics.proportions import Table
from equipoise.tasks.verify.statistics.stratified import split_by_strata

Clusters = list[tuple[float, int]]
"""Each cluster's sum and size, ascending."""


class Ranged(NamedTuple):
    """A contrast's data on a known range, as a claim's test takes them."""

    figures: dict[str, Any]
    """The estimate and what it rests on, by their stored names."""
    groups: list[tuple[float, Clusters]]
    """The estimate is the sum of each group's weight times its mean."""
    even_clusters: float
    widest: float
    """The largest possible difference."""
    at_ends: bool
    exact: bool
    """Whether the registered test decides a claim with no margin."""
    counted: Table | None = None

    def error(self) -> float | None:
        """Return the cluster-robust standard error."""
        if any(len(clusters) < 2 for _, clusters in self.groups):
            return None
        variance = sum(weight**2 * _mean_and_variance(np.array([clusters]))[1][0] for weight, clusters in self.groups)
        return math.sqrt(variance)

    def table(self) -> Table | None:
        """Return the pairs for Tango's test: the counted ones, or else fractional ones with the same moments."""
        if (error := self.error()) is None:
            return None
        return self.counted or table_like(self.figures["estimate"], error, self.even_clusters, self.widest)

    def resampled_t(self, replicates: int, seed: int) -> list[float]:
        """Return the bootstrap's values of t, ascending."""
        moved, variances = np.zeros((2, replicates))
        for number, (weight, clusters) in enumerate(self.groups):
            random, values = laws.stream(seed, f"bootstrap_t:{number}"), np.array(clusters)
            centre, rows = _mean_and_variance(values[None])[0], 1 + 200_000 // len(values)
            for start in range(0, replicates, rows):
                drawn = random.randint(len(values), size=(min(rows, replicates - start), len(values)), dtype=np.int64)
                means, own = _mean_and_variance(values[drawn])
                moved[start : start + rows] += weight * (means - centre)
                variances[start : start + rows] += weight**2 * own
        least = self.widest / self.even_clusters / 2
        return sorted(shift / max(math.sqrt(variance), least) for shift, variance in zip(moved, variances, strict=True))


def table_like(estimate: float, error: float, pairs: float, widest: float) -> Table:
    """Return pairs that move by `widest` or not at all, and have this estimate and standard error."""
    mean = estimate / widest
    moved = sorted([abs(mean), mean**2 + pairs * (error / widest) ** 2, 1])[1]
    return Table(pairs * (moved + mean) / 2, pairs * (moved - mean) / 2, pairs, widest)


def _mean_and_variance(samples: laws.Array) -> tuple[laws.Array, laws.Array]:
    """Return the mean of each sample of (sum, size), and the variance of that mean."""
    sums, sizes, count = samples[..., 0], samples[..., 1], samples.shape[1]
    means = sums.sum(axis=1) / sizes.sum(axis=1)
    squares = ((sums - sizes * means[:, None]) ** 2).sum(axis=1)
    return means, squares * count / (count - 1) / sizes.sum(axis=1) ** 2


def ranged_pairs(
    calls: Sequence[Call], treatment: Arms, control: Arms, minus: Sequence[Arms] | None, ends: Sequence[float]
) -> Ranged | None:
    """Return the complete pairs' differences by cluster, or None if no pair is complete."""
    pairs = CompletePairs(calls, treatment, control, minus)
    if not pairs.seats:
        return None
    numerators, scale = whole_numbers(pairs.distinct)
    figures, by_item, scale = pairs.differences(lambda draws: sum(map(numerators.__getitem__, draws)), scale)
    sums, sizes = Counter[str](), Counter[str]()
    for item, difference in by_item.items():
        sums[pairs.cluster.get(item, item)] += difference
        sizes[pairs.cluster.get(item, item)] += 1
    clusters = sorted((sums[name] / scale, size) for name, size in sizes.items())
    widest, counted = (ends[1] - ends[0]) * (2 if minus else 1), None
    if all(size == 1 and (not total or math.isclose(abs(total), widest)) for total, size in clusters):
        up, down = (sum(total * sign > 0 for total, _ in clusters) for sign in (1, -1))
        counted = Table(up, down, len(clusters), widest)
    even = len(by_item) ** 2 / sum(size**2 for size in sizes.values())
    at_ends = pairs.distinct <= set(ends)
    return Ranged(figures, [(1, clusters)], even, widest, at_ends, at_ends and counted is not None, counted)


def ranged_strata(
    calls: Sequence[Call], treatment: Arms, control: Arms, strata: Sequence[str], ends: Sequence[float]
) -> Ranged | None:
    """Return each side of each stratum as a group of single calls, or None if no stratum has both sides."""
    figures, scores, _ = split_by_strata(calls, treatment, control, strata)
    if not scores:
        return None
    groups = [
        ((-1) ** side / len(scores), [(score, 1) for score in sorted(sides[side])])
        for sides in scores
        for side in (0, 1)
    ]
    even = len(scores) ** 2 / sum(1 / min(map(len, sides)) for sides in scores)
    at_ends = all(score in ends for _, clusters in groups for score, _ in clusters)
    return Ranged(figures, groups, even, ends[1] - ends[0], at_ends, at_ends)
