"""How often the 95% intervals of a median or 95th percentile, and of a difference of two, cover the truth."""

from statistics import NormalDist

import numpy as np
import polars as pl

from equipoise.spec.contrasts import QUANTILES
from equipoise.tasks.analysis.significance.quantile import quantile_of
from equipoise.tasks.stats.quantiles import QuantileGap

TRIALS, SLOWER = 1000, 1.3
RANDOM = np.random.default_rng(1)
# Each design gives its clusters' sizes, and the correlation of logarithms within a cluster and between the arms.
DESIGNS = {
    "100 items, unrelated arms": ([1] * 100, 0.0, 0.0),
    "500 items, unrelated arms": ([1] * 500, 0.0, 0.0),
    "500 items, related arms": ([1] * 500, 0.0, 0.8),
    "500 items, opposed arms": ([1] * 500, 0.0, -0.8),
    "200 items with 5 related draws": ([5] * 200, 0.7, 0.5),
    "300 uneven clusters, each all alike": ([1, 1, 1, 2, 10] * 60, 1.0, 0.0),
}


def logarithms(clusters: np.ndarray, within: float) -> np.ndarray:
    shared, own = RANDOM.normal(size=clusters.max() + 1)[clusters], RANDOM.normal(size=len(clusters))
    return np.asarray(np.sqrt(within) * shared + np.sqrt(1 - within) * own)


def coverage(statistic: str, sizes: list[int], within: float, between: float) -> str:
    clusters, truth = np.repeat(np.arange(len(sizes)), sizes), np.exp(NormalDist().inv_cdf(QUANTILES[statistic]))
    of_arm = of_gap = found = 0
    for _ in range(TRIALS):
        control = logarithms(clusters, within)
        treatment = between * control + np.sqrt(1 - between**2) * logarithms(clusters, within)
        frames = (
            pl.DataFrame({"cluster": clusters, "score": scores})
            for scores in (SLOWER * np.exp(treatment), np.exp(control))
        )
        gap = QuantileGap(*(quantile_of(frame, statistic, None) for frame in frames))
        of_arm += gap.control.lower_bound(0.025) <= truth <= -gap.control.mirrored.lower_bound(0.025)
        of_gap += gap.lower_bound(0.025) <= (SLOWER - 1) * truth <= -gap.mirrored.lower_bound(0.025)
        found += gap.lower_bound(0.025) > 0
    return f"an arm's covers {of_arm / TRIALS:.1%}, the difference's {of_gap / TRIALS:.1%}, power {found / TRIALS:.0%}"


if __name__ == "__main__":
    for name, design in DESIGNS.items():
        for statistic in QUANTILES:
            print(f"{statistic}, {name}: {coverage(statistic, *design)}", flush=True)
