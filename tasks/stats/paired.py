"""The paired sign-flip test over clusters.

Clusters with the same sum of item differences and the same number of items form a kind. Kinds are in ascending order
of (sum, size). The verifier replays these draws from `null.stream`:

- "sign_flip": for each kind in turn, `binomial(count, 0.5, samples)` says how many of its clusters flip.
- "bootstrap": `multinomial(clusters, counts / clusters, replicates)` over the kinds. A replicate is its total sum over
  its total size. The interval's ends are numpy's default quantiles.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from fractions import Fraction
from typing import Literal

import numpy as np

from equipoise.errors import InputError
from equipoise.io.dataframes import Frame, as_polars
from equipoise.results.contrasts import BOOTSTRAP
from equipoise.tasks.stats.assumptions import FEW_CLUSTERS, effective_clusters, warnings
from equipoise.tasks.stats.differences import Arms, Pairs
from equipoise.tasks.stats.integers import Floats, widened
from equipoise.tasks.stats.null import WIDEST_GRID, Null, Part, binomials, exact_tails, stream
from equipoise.tasks.stats.result import (
    Alternative,
    Evidence,
    Interval,
    TestResult,
    check_options,
    known_range,
    p_value,
    reconciled,
    sides,
)
from equipoise.tasks.stats.tango import Changes
from equipoise.tasks.stats.unequal import permuted_tails


def sign_flip(
    frame: Frame,
    treatment: Arms,
    control: Arms,
    *,
    minus: tuple[Arms, Arms] | None = None,
    alternative: Alternative = "two-sided",
    level: float = 0.95,
    seed: int = 0,
    exact_up_to: int = 16,
    samples: int = 20_000,
    replicates: int = 2_000,
    interval: Literal["default", "bootstrap"] = "default",
    score_range: tuple[float, float] | None = None,
) -> TestResult:
    """Test treatment less control by flipping the signs of whole clusters.

    `frame` has a row for each unit, with `item`, `arm` and `score` (null if missing), and optionally `cluster`,
    `seat` and `variant`. A pair is an item on a seat, and counts when each arm and variant has a score. Draws
    are averaged, then variants, then an item's pairs, and items weigh equally. Several arms on a side are
    averaged, for a main effect; `minus` subtracts a second (treatment, control), for an interaction.

    The p-value is exact when at most `exact_up_to` clusters differ or the scores lie on a grid, and otherwise
    rests on `samples` seeded flips. With unequal sides, permuting within items must agree, and `notes` warns of
    skew.

    The default interval is Tango's for right-or-wrong pairs and else the inverted test, and never contradicts p.
    "bootstrap" is a percentile bootstrap of clusters. `replicates=0` skips either.
    """
    check_options(alternative, level)
    if interval not in ("default", "bootstrap"):
        raise InputError('`interval` must be "default" or "bootstrap".')
    pairs = Pairs.of(as_polars(frame), treatment, control, minus)
    if pairs is None:
        return TestResult(notes=("Not computable: no pair is complete.",))
    found, flips = pairs.estimate(), _Flips(pairs, exact_up_to, samples, seed)
    tails = flips.tails
    if permuted := permuted_tails(pairs):
        # Each test is wrong where the other holds: permuting fails if one side's calls are alike and the other's not.
        tails = max(tails[0], permuted[0]), max(tails[1], permuted[1])
    evidence = _evidence(pairs, tails, score_range)
    notes = [] if evidence.right_or_wrong_pairs else list(warnings(flips.totals, pairs.sizes))
    few = bool(replicates) and found.clusters < FEW_CLUSTERS
    inverted = flips.inverted(level) if few else None
    ends: Interval = (None, None)
    method = BOOTSTRAP if interval == "bootstrap" else None
    if replicates and interval == "default":
        ends, method = _default_interval(pairs, flips, evidence, level, inverted)
    elif replicates and found.clusters > 1:
        ends = _bootstrap(flips.kinds, pairs.scale, level, replicates, seed)
    if few and method == BOOTSTRAP:
        notes.append(
            f"With under {FEW_CLUSTERS} clusters the bootstrap interval is too narrow. Heed the inverted test too."
        )
    least = max(0.5 ** min(found.clusters, 1000), 0 if flips.exact else 1 / (samples + 1))
    return TestResult(
        **asdict(found),
        p=p_value(*tails, alternative),
        exact=flips.exact,
        interval=ends,
        interval_method=method,
        inverted_interval=inverted,
        degenerate=ends[0] is not None and ends[0] == ends[1],
        standard_error=flips.standard_error(found.estimate or 0.0),
        least_p=min(1.0, least * sides(alternative)),
        notes=tuple(notes),
        evidence=evidence,
    )


class _Flips:
    """The null distribution of the clusters' sums."""

    def __init__(self, pairs: Pairs, exact_up_to: int, samples: int, seed: int) -> None:
        self._pairs, self._samples, self._seed = pairs, samples, seed
        self.totals = (pairs.totals / pairs.scale).astype(float)
        # Clusters with the same sum and size are interchangeable, which keeps large studies cheap.
        self.kinds = sorted(Counter(zip(pairs.totals.tolist(), pairs.sizes.tolist(), strict=True)).items())
        self._sampled: Null | None = None
        exact = _exact(self.kinds, exact_up_to)
        self.exact = exact is not None
        self.tails = exact or self._sample().tails()

    def _sample(self) -> Null:
        """Return the Monte Carlo null distribution, which is drawn once."""
        self._sampled = self._sampled or _sampled(self.kinds, self._samples, self._seed)
        return self._sampled

    def inverted(self, level: float) -> Interval:
        """Return the confidence interval that comes from inverting the sign-flip test."""
        scale, null = self._pairs.scale, None
        if self.exact and len(self.totals) < FEW_CLUSTERS:
            null = Null.enumerated([_flips(total, size, count) for (total, size), count in self.kinds])
        reach = max(abs(total / size / scale) for (total, size), _ in self.kinds)
        return (null or self._sample()).interval(level, scale, reach)

    def standard_error(self, estimate: float) -> float | None:
        """Return the cluster-robust standard error, or None with under two clusters."""
        clusters, sizes = len(self.totals), self._pairs.sizes
        if clusters < 2:
            return None
        residuals = self.totals - sizes * estimate
        error = math.sqrt(residuals @ residuals * clusters / (clusters - 1)) / int(sizes.sum())
        return error * (len({Fraction(*kind) for kind, _ in self.kinds}) > 1)  # Rounding must not pass for variation.


def paired_z(totals: Floats) -> float:
    """Return the sum of the clusters' differences, in the standard deviations that flipping their signs gives it."""
    return float(totals.sum() / (np.linalg.norm(totals) or 1))


def _evidence(pairs: Pairs, tails: tuple[float, float], score_range: tuple[float, float] | None) -> Evidence:
    """Return what a sign-flip test saw, for the intervals and the power that are built on it."""
    distinct = np.unique(pairs.scores)
    low, high = known_range(distinct.tolist(), score_range)
    totals = (pairs.totals / pairs.scale).astype(float)
    changes = Changes.like(totals * len(totals) / len(pairs.by_item), high - low)
    moves = np.abs(totals[totals != 0])
    whole_moves = bool(np.allclose(moves, distinct[-1] - distinct[0], rtol=1e-9, atol=0))
    two_valued = len(distinct) <= 2 and high > low
    return Evidence(
        tails,
        z=paired_z(totals),
        changes=changes,
        effective_clusters=effective_clusters(pairs.sizes),
        freedom=len(totals) - 1,
        score_range=(low, high),
        bounded=score_range is not None or set(distinct.tolist()) <= {0, 1},
        reach=(high - low) * (1 + pairs.interaction),
        two_valued=two_valued,
        right_or_wrong_pairs=two_valued and whole_moves and len(totals) == len(pairs.by_item),
        constant=len(distinct) == 1,
    )


def _default_interval(
    pairs: Pairs, flips: _Flips, evidence: Evidence, level: float, inverted: Interval | None
) -> tuple[Interval, str]:
    """Return the default confidence interval, and the name of its method."""
    if evidence.right_or_wrong_pairs and len(flips.totals) > 1:
        return reconciled(evidence.changes.interval(level), evidence.tails, level), "Tango"
    (low, high), method = inverted or flips.inverted(level), "inverted sign-flip"
    if evidence.two_valued and low is not None and high is not None:
        # Where few items change, flips alone know nothing of the changes that were not seen.
        least, most = evidence.score_range
        tango = Changes.like((pairs.by_item / pairs.scale).astype(float), most - least).interval(level)
        low, high, method = min(low, tango[0]), max(high, tango[1]), "inverted sign-flip and Tango"
    return reconciled((low, high), evidence.tails, level), method


Kinds = Sequence[tuple[tuple[int, int], int]]
"""Each distinct (sum, size) of a cluster, in order, with how many clusters have it."""


def _flips(total: int, size: int, count: int) -> Part:
    """Return the null distribution of flipping `count` clusters that have the same total and size."""
    flipped = np.arange(count + 1)
    return Part(widened(flipped, abs(total) + 1) * total, flipped * size, binomials(count))


def _exact(kinds: Kinds, exact_up_to: int) -> tuple[float, float] | None:
    """Return the exact p-value of each tail, or None if there are too many arrangements."""
    differing: Counter[int] = Counter()
    for (total, _), count in kinds:
        if total:
            differing[total] += count
    step = math.gcd(*differing) or 1
    on_grid = sum(abs(total) * count for total, count in differing.items()) // step <= WIDEST_GRID
    if differing.total() > exact_up_to and not on_grid:
        return None
    return exact_tails([_flips(total // step, 0, count) for total, count in differing.items()])


def _sampled(kinds: Kinds, samples: int, seed: int) -> Null:
    """Return the null distribution from random sign flips."""
    random = stream(seed, "sign_flip")
    reach = sum(abs(total) * count for (total, _), count in kinds)
    d, k = widened(np.zeros(samples, np.int64), reach), np.zeros(samples, np.int64)
    for (total, size), count in kinds:
        flipped = random.binomial(count, 0.5, samples)
        d += flipped.astype(d.dtype) * total
        k += flipped * size
    return Null.sampled(d, k)


def _bootstrap(kinds: Kinds, scale: int, level: float, replicates: int, seed: int) -> Interval:
    """Return the percentile interval of a bootstrap over clusters."""
    totals, sizes, counts = np.array([(total / scale, size, count) for (total, size), count in kinds]).T
    random, clusters = stream(seed, "bootstrap"), int(counts.sum())
    at_once = max(1, 4_000_000 // len(kinds))
    estimates = []
    for start in range(0, replicates, at_once):
        drawn = random.multinomial(clusters, counts / clusters, min(at_once, replicates - start))
        estimates.append(drawn @ totals / (drawn @ sizes))
    ends = np.quantile(np.concatenate(estimates), [(1 - level) / 2, (1 + level) / 2])
    digits = 12 - math.ceil(math.log10(np.abs(totals / sizes).max() or 1))
    return round(float(ends[0]), digits) + 0.0, round(float(ends[1]), digits) + 0.0
