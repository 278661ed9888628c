"""Studies with a known truth, for the calibration. They are simulated by no code of the product's."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import polars as pl
from scipy.stats import multinomial

Random = np.random.Generator


def frame(scores: np.ndarray, arms: Sequence[str] = "tc", sizes: Sequence[int] | None = None) -> pl.DataFrame:
    """Return the frame of scores that have a row for each item and a column for each call. `sizes` are clusters'."""
    items, calls = scores.shape
    cluster = np.arange(items) if sizes is None else np.repeat(range(len(sizes)), sizes)
    columns = {"item": np.repeat(range(items), calls), "cluster": np.repeat(cluster, calls), "arm": list(arms) * items}
    return pl.DataFrame(columns | {"score": scores.ravel().astype(float)})


def of_changes(changes: np.ndarray, sizes: Sequence[int] | None = None) -> pl.DataFrame:
    """Return right-or-wrong pairs that changed by 1, 0 or -1. Half of the unchanged pairs are right."""
    right = (changes == 0) & (np.arange(len(changes)) % 2 == 0)
    return frame(np.column_stack([right | (changes > 0), right | (changes < 0)]), sizes=sizes)


def of_counts(gains: int, losses: int, items: int) -> pl.DataFrame:
    return of_changes(np.repeat([1, -1, 0], [gains, losses, items - gains - losses]))


def outcomes(items: int, gain: float, loss: float) -> Iterator[tuple[int, int, float]]:
    """Yield each number of gains and losses that is not vanishingly rare, and its chance."""
    counts = np.array([(b, c, items - b - c) for b, c in product(range(items + 1), repeat=2) if b + c <= items])
    chances = multinomial.pmf(counts, items, [gain, loss, 1 - gain - loss])
    for (gains, losses, _), chance in zip(counts[chances > 1e-6].tolist(), chances[chances > 1e-6], strict=True):
        yield gains, losses, chance


def changes(random: Random, sizes: Sequence[int], gain: float, loss: float, together: float = 0) -> np.ndarray:
    """Draw each item's change of 1, 0 or -1. In a share `together` of the clusters, all items change as one."""
    cluster = np.repeat(range(len(sizes)), sizes)
    luck = np.where(
        (random.random(len(sizes)) < together)[cluster], random.random(len(sizes))[cluster], random.random(len(cluster))
    )
    return (luck < gain).astype(int) - (luck > 1 - loss)


def clustered(random: Random, clusters: int, effect: float, *, graded: bool) -> pl.DataFrame:
    """Draw clusters of 1 to 5 items that respond to an arm together. A tenth of the units is lost."""
    sizes = random.integers(1, 6, clusters)
    ease = random.normal(size=(sizes.sum(), 1)) + random.normal(size=(sizes.sum(), 2))
    ease += np.repeat(random.normal(size=(clusters, 2)), sizes, axis=0)
    scores = np.round(ease, 1) + np.array([effect, 0]) if graded else ease > 0
    return frame(np.where(random.random(ease.shape) < 0.1, np.nan, scores), sizes=sizes)


def collapses(random: Random) -> pl.DataFrame:
    """Draw a hundred grades of 8 to 10, a twentieth of which the treatment turns to 0. That costs it 0.45."""
    return frame(random.integers(8, 11, (100, 2)) * (random.random((100, 2)) >= [0.05, 0]))


def seated(random: Random, effect: float) -> pl.DataFrame:
    """Draw three seats of six draws an arm, scored 0 to 8. A tenth of the calls is lost."""
    seat, treated = np.repeat(range(3), 12), np.tile([True, False], 18)
    scores = random.binomial(8, np.array([0.4, 0.6, 0.7])[seat]) + effect * treated
    return pl.DataFrame(
        {"seat": seat, "arm": np.where(treated, "t", "c"), "score": np.where(random.random(36) < 0.1, np.nan, scores)}
    )


def costs(random: Random, items: int, ratio: float) -> pl.DataFrame:
    """Draw lognormal costs, with a mean of 1 in the control and of `ratio` in the treatment."""
    logs = random.normal(0, 0.8, (items, 1)) + random.normal(0, 0.6, (items, 2))
    return frame(np.round(np.exp(logs - 0.5) * [ratio, 1], 2))
