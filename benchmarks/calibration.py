"""False positives, coverage and the accuracy of `power`."""

import math
import tempfile
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import binom

import equipoise
from benchmarks import looks, margins
from benchmarks.harness import report, write_study
from benchmarks.simulated import Random, changes, clustered, costs, frame, of_changes, of_counts, outcomes, seated
from equipoise.tasks.stats import TestResult, sign_flip, stratified_permutation

STUDIES = 2_000
ERROR = 2.58 * math.sqrt(0.05 * 0.95 / STUDIES)


def covers(interval: tuple[float | None, float | None], effect: float) -> bool:
    low, high = interval
    return (low is None or low <= effect + 1e-12) and (high is None or effect - 1e-12 <= high)


def contradicts(result: TestResult) -> bool:
    low, high = result.interval
    if result.p > 0.05:
        return not covers(result.interval, 0)
    return (low is None or low < 0) and (high is None or high > 0)


def false_positives(random: Random) -> None:
    def unequal(arms: str, rate: float, items: int, **options: bool) -> TestResult:
        scores = frame(random.random((items, len(arms))) < rate, arms)
        return sign_flip(scores, "t", sorted(set(arms) - {"t"}), replicates=0, **options)

    def copies() -> TestResult:
        scores = np.repeat(random.random((100, 2)) < 0.7, [1, 5], axis=1)
        return sign_flip(frame(scores, "tabcde"), "t", list("abcde"), replicates=0)

    nulls = {
        "40 clusters, right or wrong": lambda: sign_flip(
            clustered(random, 40, 0, graded=False), "t", "c", replicates=0
        ),
        "12 clusters, graded": lambda: sign_flip(clustered(random, 12, 0, graded=True), "t", "c", replicates=0),
        "stratified, 3 seats": lambda: stratified_permutation(seated(random, 0), "t", "c", with_interval=False),
        "one arm against five, 30 items": lambda: unequal("tabcde", 0.9, 30),
        "one draw against ten, 30 items": lambda: unequal("t" + "c" * 10, 0.9, 30),
        "one draw against ten, 100 items": lambda: unequal("t" + "c" * 10, 0.9, 100),
        "one arm against five copies of another, 100 items": copies,
    }
    for name, test in nulls.items():
        rate = np.mean([test().p <= 0.05 for _ in range(STUDIES)])
        report(f"False positives at 0.05: {name}", f"{rate:.1%}", f"at most {0.05 + ERROR:.1%}", rate <= 0.05 + ERROR)


def coverage_of_pairs() -> None:
    """Measure coverage on right-or-wrong pairs, summed over every outcome with no sampling error."""

    @cache
    def tested(gains: int, losses: int, items: int, interval: str) -> TestResult:
        return sign_flip(of_counts(gains, losses, items), "t", "c", interval=interval)

    designs = list(product((20, 50, 100, 250), (0.02, 0.05, 0.1, 0.2, 0.4), (0.5, 0.6, 0.75, 0.9, 1)))
    for interval in ("default", "bootstrap"):
        rates, contradictions = [], set()
        for items, discordance, share in designs:
            gain, loss = discordance * share, discordance * (1 - share)
            results = [(tested(b, c, items, interval), chance) for b, c, chance in outcomes(items, gain, loss)]
            rates.append(sum(chance for result, chance in results if covers(result.interval, gain - loss)))
            contradictions |= {result for result, _ in results if contradicts(result)}
        figure = f"least {min(rates):.1%}, mean {np.mean(rates):.1%}; {len(contradictions)} outcomes contradict p"
        name = f"Coverage at 95%: right-or-wrong pairs, {len(designs)} designs, {interval}"
        if interval == "default":
            report(name, figure, "at least 94%, and none", min(rates) >= 0.94 and not contradictions)
        else:
            print(f"| {name} | {figure} |")


def coverage_of_others(random: Random) -> None:
    def rare(sizes: list[int], gain: float, loss: float, together: float) -> tuple[Callable[[], pl.DataFrame], float]:
        return lambda: of_changes(changes(random, sizes, gain, loss, together), sizes), gain - loss

    designs = {
        "8 clusters, graded": (lambda: clustered(random, 8, 0.5, graded=True), 0.5),
        "40 clusters, graded": (lambda: clustered(random, 40, 0.5, graded=True), 0.5),
        "40 clusters of 5, common changes": rare([5] * 40, 0.2, 0.1, 0.5),
        "40 clusters of 5, rare changes": rare([5] * 40, 0.02, 0, 0),
        "40 clusters of 5, rare changes to whole clusters": rare([5] * 40, 0.05, 0, 1),
        "30 clusters of 1 or 20, rare changes to whole clusters": rare([1] * 25 + [20] * 5, 0.1, 0.02, 1),
        "50 items, skewed costs": (lambda: costs(random, 50, 2), 1),
    }
    for name, (draw, effect) in designs.items():
        results = [sign_flip(draw(), "t", "c", samples=1999) for _ in range(STUDIES // 2)]
        missed = [result for result in results if not covers(result.interval, effect)]
        warned, unwarned = sum(bool(result.notes) for result in results), sum(not result.notes for result in missed)
        print(
            f"| Coverage at 95%: {name} | {1 - len(missed) / len(results):.1%} | {warned / len(results):.0%} warned, "
            f"{unwarned / len(results):.1%} missed with no warning, {sum(map(contradicts, results))} contradict p |"
        )
    results = [stratified_permutation(seated(random, 0.5), "t", "c") for _ in range(STUDIES // 2)]
    coverage = np.mean([covers(result.interval, 0.5) for result in results])
    print(f"| Coverage at 95%: stratified, 3 seats | {coverage:.1%} |")


def accuracy_of_power() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_study(Path(scratch) / "power", "http://127.0.0.1:9", 200)
        advice = equipoise.power(folder, rate=0.5, correlation=0, effects=[0.1, 0.2], items=[100, 200], simulations=500)
    gaps = []
    for row in advice["table"]:
        # Independent arms differ on half the items, so the exact power of the sign test can be summed.
        differing, gain = np.arange(1, row["items"] + 1), 0.5 + row["effect"]
        exact = binom.pmf(differing, row["items"], 0.5) @ binom.sf(binom.isf(0.025, differing, 0.5), differing, gain)
        gaps.append(abs(row["power"] - exact))
    print(f"| `power`, against exact power | off by {np.mean(gaps):.3f} on average, {max(gaps):.3f} at most |")


def main() -> None:
    false_positives(np.random.default_rng(2026))
    coverage_of_pairs()
    coverage_of_others(np.random.default_rng(2027))
    accuracy_of_power()
    margins.main()
    looks.main()


if __name__ == "__main__":
    main()
