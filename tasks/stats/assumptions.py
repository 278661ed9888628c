"""Warnings for data on which the sign-flip test's interval is known to cover less often than it says."""

from collections.abc import Iterator

import numpy as np

from equipoise.tasks.stats.integers import Codes, Floats

FEW_CLUSTERS = 30
FEW_CHANGES = 10


def effective_clusters(sizes: Codes) -> float:
    """Return the number of equal clusters that would weigh as evenly as these."""
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def warnings(totals: Floats, sizes: Codes) -> Iterator[str]:
    """Yield a warning for each way in which the clusters' sums of differences, `totals`, may mislead the interval."""
    clustered = sizes.max() > 1
    noun = "clusters" if clustered else "items"
    gains, losses = int((totals > 0).sum()), int((totals < 0).sum())
    if clustered and (effective := effective_clusters(sizes)) < FEW_CLUSTERS:
        yield (
            f"The items count as only {effective:.0f} equal clusters, so the interval can miss a rare change to a "
            "large cluster. Add clusters rather than items."
        )
    if gains + losses < min(FEW_CHANGES, len(totals)):
        yield (
            f"Only {gains + losses} of {len(totals):,} {noun} differ between the arms, so the interval may be too "
            "narrow: larger changes may be too rare to have been seen."
        )
    elif not (gains and losses) and gains + losses < min(FEW_CLUSTERS, len(totals)):
        yield (
            f"All {gains + losses} {noun} that differ are {'higher' if gains else 'lower'} in the treatment. "
            "One-sided changes are skewed, so the interval may be too narrow."
        )
    elif _skewed(totals - sizes * totals.sum() / sizes.sum(), float(np.abs(totals).max())):
        yield (
            f"The differences are skewed: a few {noun} move far in one direction. The test assumes symmetry, so p "
            "may be too small and the interval too narrow. Consider a capped score, or a logarithm."
        )


def _skewed(residuals: Floats, largest: float) -> bool:
    """Return whether the skewness is over 1, and there are too few clusters for their mean to have lost it."""
    length = float(np.linalg.norm(residuals))
    of_mean = abs(float(((residuals / length) ** 3).sum())) if length > 1e-9 * largest else 0
    return bool(of_mean > max(0.1, len(residuals) ** -0.5))
