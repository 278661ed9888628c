"""A contrast's complete pairs, and their differences by item and by cluster."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl

from equipoise.errors import InputError
from equipoise.tasks.stats.integers import Codes, Ints, arm_rows, codes, means, renumber, sums, to_integers, widened
from equipoise.tasks.stats.result import Estimate

Arms = str | Sequence[str]
Weights = list[tuple[str, int, int]]
"""Each arm, its sign, and the number of arms on its side."""


def arm_weights(treatment: Arms, control: Arms, minus: tuple[Arms, Arms] | None = None) -> Weights:
    """Return each arm of a contrast with its sign, and the number of arms on its side."""
    named = zip((treatment, control, *(minus or ())), (1, -1, -1, 1), strict=False)
    listed = [([side] if isinstance(side, str) else side, sign) for side, sign in named]
    return [(arm, sign, len(arms)) for arms, sign in listed for arm in arms]


class Pairs:
    """Each item's treatment less control. Draws are averaged, then variants, then a side's arms, then seats.

    Differences are whole numbers, in units of 1 / `scale`.
    """

    @classmethod
    def of(cls, frame: pl.DataFrame, treatment: Arms, control: Arms, minus: tuple[Arms, Arms] | None) -> Self | None:
        """Return the frame's complete pairs, or None if no pair has a score in each arm and variant."""
        weights = arm_weights(treatment, control, minus)
        rows, scores = arm_rows(frame, [arm for arm, _, _ in weights], "item")
        item, cell = codes(rows, ["item"]), codes(rows, ["arm", "variant"])
        cluster = codes(rows, ["cluster"]) if "cluster" in rows.columns else item
        if (cluster[renumber(item)[1]][item] != cluster).any():
            raise InputError("An item stands in two clusters. Give each item one cluster.")
        pair = renumber(item * rows.height + codes(rows, ["seat"]))[0]
        cell_arms = rows["arm"].gather(renumber(cell)[1]).to_list()
        known = ~np.isnan(scores)
        filled = np.unique(pair[known] * len(cell_arms) + cell[known]) // max(len(cell_arms), 1)
        keep = known & (np.bincount(filled, minlength=rows.height) == len(cell_arms))[pair]
        if len(set(cell_arms)) < len(weights) or not keep.any():
            return None
        places = np.stack([cluster, item, pair, cell])[:, keep]
        return cls(weights, cell_arms, places, scores[keep], interaction=bool(minus))

    def __init__(
        self, weights: Weights, cell_arms: list[str], places: Codes, scores: Ints, *, interaction: bool
    ) -> None:
        """Average the scores. `places` has each call's cluster, item, pair and cell. A cell is an arm's variant."""
        cluster, item, self.pair, cell = places
        self.weights, self.interaction, self.scores = weights, interaction, scores
        self.values, score_scale = to_integers(scores)

        group, first = renumber(self.pair * len(cell_arms) + cell)
        cell_means, draws_scale = means(group, self.values)
        self._pair_of_cell, first_cell = renumber(self.pair[first])
        self._item_of_pair, first_pair = renumber(item[first][first_cell])
        self._cluster_of_item = renumber(cluster[first][first_cell][first_pair])[0]

        variants = Counter(cell_arms)
        parts = {arm: sign * size * variants[arm] for arm, sign, size in weights}
        common = math.lcm(*parts.values())
        shares = np.array([common // parts[arm] for arm in cell_arms])
        self.treated = (shares > 0)[cell]
        self._cell_arms, self._cell = np.array(cell_arms), cell[first]
        self._weighted = widened(cell_means, common) * shares[self._cell]
        self.by_item, seats_scale = self._by_item(self._weighted)
        self.scale = score_scale * draws_scale * common * seats_scale
        self.totals = sums(self._cluster_of_item, self.by_item)
        self.sizes = np.bincount(self._cluster_of_item)

    def _by_item(self, weighted: Ints) -> tuple[Ints, int]:
        """Return each item's mean over its pairs as a whole number, and the scale of those numbers."""
        return means(self._item_of_pair, sums(self._pair_of_cell, weighted))

    def share_of(self, arms: Sequence[str]) -> Ints:
        """Return what these arms add to each cluster's total."""
        chosen = np.isin(self._cell_arms, arms)[self._cell]
        return sums(self._cluster_of_item, self._by_item(self._weighted * chosen)[0])

    def estimate(self) -> Estimate:
        """Return treatment less control, with each side's mean and the counts behind them."""
        total, whole = sum(self.totals.tolist()), self.scale * len(self.by_item)
        high = sum(self.share_of([arm for arm, sign, _ in self.weights if sign > 0]).tolist())
        treated, other = (None, None) if self.interaction else (high / whole, (high - total) / whole)
        return Estimate(total / whole, treated, other, len(self.by_item), len(self.totals), len(self.scores))
