"""Simulated studies, for power and for checking the tests themselves.

Each unit has a latent normal ease, and its score is the same quantile of the control's scores. Ease is correlated
between an item's arms, and between the draws of one request.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, product

import numpy as np
import polars as pl

from equipoise.tasks.stats.differences import Pairs


@dataclass(frozen=True)
class World:
    """A model of the scores for simulation: each unit has a latent normal ease, which picks its score's quantile."""

    scores: Sequence[float]
    """The control's scores, in ascending order."""
    correlation: float = 0.5
    """Of ease, between an item's arms."""
    repeatability: float = 0.7
    """Of ease, between draws of one request. It is taken to be at least `correlation`."""
    attrition: float = 0.0
    cluster_correlation: float = 0.0
    """Between the differences of two items of one cluster."""
    ends: tuple[float, float] | None = None
    """The lowest and highest score that a unit could have. By default, those in `scores`."""

    @property
    def is_pass_or_fail(self) -> bool:
        """Whether each score is at one end of the scale, so that an effect moves a rate and not each score."""
        seen = set(self.scores)
        return len(seen) == 2 and seen == set(self.ends or seen)


class Layout:
    """The units of a study of some size, ready to be given scores."""

    def __init__(
        self,
        arms: Sequence[str],
        items: int,
        draws: int,
        *,
        cluster_sizes: Sequence[int] = (1,),
        seats: int = 1,
        variants: int = 1,
    ) -> None:
        owners = (cluster for cluster, size in enumerate(cycle(cluster_sizes)) for _ in range(size))
        clusters = np.array(list(islice(owners, items)))
        item, seat, variant, arm, _ = np.array(list(product(*map(range, (items, seats, variants, len(arms), draws))))).T
        self._arms, self._arm = arms, arm
        self._clusters, self.clusters = clusters, int(clusters[-1]) + 1
        self._requests, self._draws = seats * variants * len(arms), draws
        columns = {"item": item, "cluster": clusters[item], "seat": seat, "variant": variant}
        self._frame = pl.DataFrame(columns | {"arm": np.array(arms)[arm]})

    def __len__(self) -> int:
        return self._frame.height

    def draw(self, world: World, effects: Mapping[str, float], random: np.random.Generator) -> pl.DataFrame:
        """Return one study, in which each arm's mean lies its effect above the control's."""
        from scipy.special import ndtr

        # An item is its cluster's typical item with a chance whose square is the correlation within clusters.
        items, clusters = len(self._clusters), self.clusters
        typical = random.random(items) < math.sqrt(world.cluster_correlation)
        source = np.where(typical, items + self._clusters, np.arange(items))
        own = max(world.repeatability - world.correlation, 0)
        shares = (world.correlation, own, max(1 - world.correlation - own, 0))
        shapes = ((1, 1), (self._requests, 1), (self._requests, self._draws))
        ease = sum(
            math.sqrt(share) * random.standard_normal((items + clusters, *shape))[source]
            for share, shape in zip(shares, shapes, strict=True)
        )
        quantile, scores = ndtr(np.ravel(ease)), np.array(world.scores)
        effect = np.array([effects.get(arm, 0.0) for arm in self._arms])[self._arm]
        if world.is_pass_or_fail:
            low, high = scores[0], scores[-1]
            drawn = np.where(quantile > 1 - (scores.mean() - low + effect) / (high - low), high, low)
        else:
            drawn = scores[np.minimum((quantile * len(scores)).astype(int), len(scores) - 1)] + effect
        drawn[random.random(len(self)) < world.attrition] = np.nan
        return self._frame.with_columns(score=drawn)


def latent_correlation(scores: Sequence[float], other: Sequence[float]) -> float | None:
    """Return the correlation of ease that would give these paired scores, or None if they do not vary."""
    if len(set(scores)) < 2 or len(set(other)) < 2:
        return None
    seen = float(np.corrcoef(scores, other)[0, 1])
    if len({*scores, *other}) == 2:
        # Yule's approximation from the odds ratio, which unlike phi does not shrink when the two rates differ.
        high = max(scores)
        table = np.full((2, 2), 0.5)
        np.add.at(table, (np.equal(scores, high).astype(int), np.equal(other, high).astype(int)), 1)
        seen = math.cos(math.pi / (1 + math.sqrt(table[0, 0] * table[1, 1] / (table[0, 1] * table[1, 0]))))
    return min(max(seen, 0.0), 0.99)


def within_clusters(pairs: Pairs) -> float | None:
    """Return the correlation between the differences of two items of one cluster, or None if the pairs cannot tell."""
    differences, totals = ((values / pairs.scale).astype(float) for values in (pairs.by_item, pairs.totals))
    centred, cluster_sums = differences - differences.mean(), totals - pairs.sizes * differences.mean()
    couples, squares = int(pairs.sizes @ (pairs.sizes - 1)), float(centred @ centred)
    if not couples or len(totals) < 5 or len(set(pairs.by_item.tolist())) < 2:
        return None
    return min(max((float(cluster_sums @ cluster_sums) - squares) / couples / (squares / len(centred)), 0.0), 1.0)
