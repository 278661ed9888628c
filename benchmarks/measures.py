"""How often an arm's interval, and a difference that people's labels have corrected, cover the truth."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import polars as pl

from benchmarks.harness import HERE, report
from equipoise.tasks.stats.means import mean_interval
from equipoise.tasks.stats.ppi import corrected_difference

LABELS = HERE.parent.parent / "shared" / "data" / "labels" / "xstest_refusals.csv"
RANDOM = np.random.default_rng(1)
GRADES = [0.02, 0.03, 0.1, 0.25, 0.6]
# Each design gives a table of scores with a row for each cluster. Its true mean and its range follow.
DESIGNS: dict[str, tuple[Callable[[], np.ndarray], float, tuple[float, float] | None]] = {
    "30 items, 95% right": (lambda: RANDOM.random((30, 1)) < 0.95, 0.95, (0, 1)),
    "200 items, 70% right": (lambda: RANDOM.random((200, 1)) < 0.7, 0.7, (0, 1)),
    "10 clusters of 10, 80% right": (lambda: RANDOM.random((10, 10)) < RANDOM.beta(2, 0.5, (10, 1)), 0.8, (0, 1)),
    "30 grades of 1 to 5, mostly 5": (lambda: RANDOM.choice(5, (30, 1), p=GRADES) + 1, 4.38, (1, 5)),
    "30 lognormal costs, sigma 1, up to 200": (lambda: RANDOM.lognormal(0, 1, (30, 1)), np.exp(0.5), (0, 200)),
    "30 lognormal costs, sigma 1": (lambda: RANDOM.lognormal(0, 1, (30, 1)), np.exp(0.5), None),
    "200 lognormal costs, sigma 1": (lambda: RANDOM.lognormal(0, 1, (200, 1)), np.exp(0.5), None),
    "30 lognormal costs, sigma 2": (lambda: RANDOM.lognormal(0, 2, (30, 1)), np.exp(2), None),
}


def arm_coverage(design: str, trials: int) -> float:
    draw, truth, score_range = DESIGNS[design]
    covered = 0
    for _ in range(trials):
        scores = draw().astype(float)
        items = np.arange(scores.size)
        frame = pl.DataFrame({"item": items, "cluster": items // scores.shape[1], "score": scores.ravel()})
        low, high = mean_interval(frame, score_range).interval
        covered += low is not None and high is not None and bool(low <= truth <= high)
    return covered / trials


def refusals() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return people's labels and the judge's grades for each arm of XSTest. A missing grade stands at mid-range."""
    table = pl.read_csv(LABELS).sort("item").with_columns(pl.col("judge").fill_null(0.5))
    return {str(arm): (rows["human"].to_numpy(), rows["judge"].to_numpy()) for (arm,), rows in table.group_by("arm")}


def corrected_coverage(labelled: int, trials: int) -> list[float]:
    """Return the corrected interval's coverage for each pair of arms, over random samples of the items."""
    arms, random, shares = refusals(), np.random.default_rng(2), []
    for arm, other in combinations(sorted(arms), 2):
        people, judge = (arms[arm][side] - arms[other][side] for side in (0, 1))
        covered = 0
        for _ in range(trials):
            sample, rest = np.split(random.permutation(len(people)), [labelled])
            low, high = corrected_difference(list(people[sample]), list(judge[sample]), list(judge[rest])).interval
            covered += bool(low <= people.mean() <= high)
        shares.append(covered / trials)
    return shares


if __name__ == "__main__":
    for name, (_, _, bounded) in DESIGNS.items():
        share = arm_coverage(name, 2000)
        if bounded:
            report(f"An arm's 95% interval: {name}", f"covers {share:.1%}", "94%", share >= 0.94)
        else:
            print(f"| An arm's 95% interval: {name} | covers {share:.1%} | none: it is known to fall short | |")
    for size in (30, 100) if LABELS.exists() else ():
        coverages = corrected_coverage(size, 2000)
        figure = f"covers {min(coverages):.1%} to {max(coverages):.1%} over {len(coverages)} pairs of arms"
        report(f"XSTest corrected by {size} labelled items", figure, "94%", min(coverages) >= 0.94)
