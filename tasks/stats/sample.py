"""A contrast's data, reduced to what a test of the mean difference needs when the scores have a known range.

The bootstrap-t draws `randint(0, n, (replicates, n))` from the stream "bootstrap_t:G" for group G, counted from 0. The
group's n clusters are in ascending order of (sum, size). A paired test has one group. A stratified test has each
stratum's treatment, and then its control. The p-value is the share of resamples whose t is at least as extreme.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from equipoise.tasks.stats.assumptions import effective_clusters
from equipoise.tasks.stats.differences import Pairs
from equipoise.tasks.stats.integers import Floats
from equipoise.tasks.stats.null import stream
from equipoise.tasks.stats.result import Estimate
from equipoise.tasks.stats.stratified import Stratum
from equipoise.tasks.stats.tango import Changes

MOST_DRAWS_AT_ONCE = 2_000_000
TIE = 1e-9


@dataclass(frozen=True)
class Group:
    """Independent clusters that the bootstrap resamples together. Their mean enters the estimate times `weight`."""

    totals: Floats
    sizes: Floats
    weight: float = 1.0

    def moments(self) -> Floats:
        """Return a row for each cluster, in ascending order, whose sums give the group's mean and its variance."""
        order = np.lexsort((self.sizes, self.totals))
        sizes = self.sizes[order]
        residuals = self.totals[order] - sizes * self.totals.sum() / sizes.sum()
        return np.column_stack([residuals, sizes, residuals**2, residuals * sizes, sizes**2])

    def shift_and_variance(self, sums: Floats) -> tuple[Floats, Floats]:
        """Return how far each resample's `sums` of moments move the estimate, and its cluster-robust variance."""
        residual, size, residual_squares, products, size_squares = sums.T
        shift, count = residual / size, len(self.totals)
        squares = np.maximum(residual_squares - 2 * shift * products + shift**2 * size_squares, 0)
        return self.weight * shift, self.weight**2 * squares * count / (count - 1) / size**2


@dataclass(frozen=True)
class Sample:
    """The estimate of a difference, with the independent parts that it is made of."""

    found: Estimate
    groups: Sequence[Group]
    effective_clusters: float
    reach: float
    """The largest difference that the range allows."""
    right_or_wrong: bool
    """Whether every score lies at an end of the range."""
    has_exact_test: bool
    """Whether the registered test is also a valid test of the mean, as no rare large value can hide in such data."""
    counted_changes: Changes | None = None
    """The gains and losses, where each cluster is one item that moved by the whole range or not at all."""

    @classmethod
    def of_pairs(cls, pairs: Pairs, score_range: tuple[float, float]) -> Self:
        """Return the sample of a paired test."""
        totals = (pairs.totals / pairs.scale).astype(float)
        reach = (score_range[1] - score_range[0]) * (1 + pairs.interaction)
        whole_moves = pairs.sizes.max() == 1 and np.allclose(np.abs(totals[totals != 0]), reach, rtol=1e-9, atol=0)
        counted = Changes(int((totals > 0).sum()), int((totals < 0).sum()), len(totals), reach) if whole_moves else None
        groups, at_ends = [Group(totals, pairs.sizes.astype(float))], bool(np.isin(pairs.scores, score_range).all())
        exact = at_ends and counted is not None
        return cls(pairs.estimate(), groups, effective_clusters(pairs.sizes), reach, at_ends, exact, counted)

    @classmethod
    def of_strata(
        cls, found: Estimate, strata: Sequence[Stratum], scale: int, score_range: tuple[float, float]
    ) -> Self:
        """Return the sample of a stratified test, with a group for each side of each stratum."""
        groups = [
            Group(np.array([value / scale for value in side]), np.ones(len(side)), sign / len(strata))
            for stratum in strata
            for side, sign in ((stratum.treatment, 1), (stratum.control, -1))
        ]
        pairs = len(strata) ** 2 / sum(1 / min(len(stratum.treatment), len(stratum.control)) for stratum in strata)
        at_ends = all(np.isin(group.totals, score_range).all() for group in groups)
        return cls(found, groups, pairs, score_range[1] - score_range[0], at_ends, at_ends)

    @property
    def estimate(self) -> float:
        """Treatment less control, or 0 without data."""
        return self.found.estimate or 0.0

    @cached_property
    def standard_error(self) -> float | None:
        """The cluster-robust standard error, or None if a group has one cluster alone."""
        if min(len(group.totals) for group in self.groups) < 2:
            return None
        variance = sum(float(group.shift_and_variance(group.moments().sum(axis=0))[1]) for group in self.groups)
        return math.sqrt(variance) if variance > (1e-13 * self.reach) ** 2 else 0.0

    @cached_property
    def changes(self) -> Changes | None:
        """The pairs on which Tango's test is run, or None with too little data for a standard error."""
        if self.standard_error is None:
            return None
        error, clusters = self.standard_error, self.effective_clusters
        return self.counted_changes or Changes.of_whole_range(self.estimate, error, clusters, self.reach)


class BootstrapT:
    """The studentised bootstrap of a sample's clusters, which allows for the skew that the sample shows.

    Both of its adjustments are in steps: the amount by which one cluster can move the estimate. The estimate is moved
    a step toward the value tested, for continuity. A standard error counts as at least half a step, or else the
    resamples that miss a lone outlier would block every claim, however wide its margin.
    """

    def __init__(self, sample: Sample, replicates: int, seed: int) -> None:
        self._estimate, self._step = sample.estimate, sample.reach / sample.effective_clusters
        self._error = max(sample.standard_error or 0.0, self._step / 2)
        shift, variance = np.zeros(replicates), np.zeros(replicates)
        for number, group in enumerate(sample.groups):
            moments, chunks = group.moments(), _resamples(len(group.totals), replicates, seed, number)
            own_shift, own_variance = group.shift_and_variance(np.concatenate([chunk @ moments for chunk in chunks]))
            shift, variance = shift + own_shift, variance + own_variance
        self._t = np.sort(shift / np.maximum(np.sqrt(variance), self._step / 2))

    def p(self, effect: float, side: int) -> float:
        """Return the p-value for a true difference above `effect`, or with `side` -1, below it."""
        observed = (side * (self._estimate - effect) - self._step) / self._error
        return float(np.mean(side * self._t >= observed - TIE))

    def interval(self, level: float) -> tuple[float, float]:
        """Return the differences that neither one-sided test rejects."""
        beyond = int((1 - level) / 2 * len(self._t) + TIE)
        low, high = (self._estimate - self._error * float(self._t[index]) for index in (-1 - beyond, beyond))
        return low - self._step, high + self._step


def _resamples(clusters: int, replicates: int, seed: int, group: int) -> Iterable[Floats]:
    """Return chunks of resamples. Each row says how often one resample draws each cluster."""
    if clusters * replicates <= MOST_DRAWS_AT_ONCE:
        return _kept_resamples(clusters, replicates, seed, group)
    return _drawn_resamples(clusters, replicates, seed, group)


@lru_cache(8)  # Looks, rankings and simulations ask for the same sizes again and again.
def _kept_resamples(clusters: int, replicates: int, seed: int, group: int) -> list[Floats]:
    """Return the resamples from a cache."""
    return list(_drawn_resamples(clusters, replicates, seed, group))


def _drawn_resamples(clusters: int, replicates: int, seed: int, group: int) -> Iterable[Floats]:
    """Yield seeded resamples, a limited number of rows at a time."""
    random, at_once = stream(seed, f"bootstrap_t:{group}"), max(1, MOST_DRAWS_AT_ONCE // clusters)
    for start in range(0, replicates, at_once):
        rows = min(at_once, replicates - start)
        drawn = random.randint(0, clusters, (rows, clusters), dtype=np.int64) + clusters * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=rows * clusters).reshape(rows, clusters).astype(float)
