"""How often a claim passes when the true difference lies at its margin."""

from collections.abc import Callable
from functools import cache, partial
from itertools import product

import numpy as np
import polars as pl

from benchmarks.harness import report
from benchmarks.simulated import Random, changes, collapses, costs, frame, of_changes, of_counts, outcomes, seated
from equipoise.tasks.stats import TestResult, sign_flip, stratified_permutation
from equipoise.tasks.stats.claims import Claim

ALPHA = 0.025
STUDIES = 2_000


@cache
def of_pairs(gains: int, losses: int, items: int) -> TestResult:
    return sign_flip(of_counts(gains, losses, items), "t", "c", replicates=0)


def passes(claim: Claim, result: TestResult) -> bool:
    return (claim.support(result).p or 1) <= ALPHA


def right_or_wrong_pairs() -> None:
    """Summed over every outcome, so there is no sampling error."""
    designs = list(product((30, 100, 250), (0.02, 0.05, 0.1), (0, 0.01, 0.05, 0.15)))
    for kind in ("no-worse", "equivalent", "better"):
        rates = []
        for items, margin, rest in designs:
            gain, loss = (rest + margin, rest) if kind == "better" else (rest, rest + margin)
            found = outcomes(items, gain, loss)
            rates.append(sum(chance for b, c, chance in found if passes(Claim(kind, margin), of_pairs(b, c, items))))
        name = f"False passes at 2.5%: {kind}, right-or-wrong pairs, {len(designs)} designs"
        report(name, f"at most {max(rates):.2%}", "at most 2.5%", max(rates) <= ALPHA)


def others(random: Random) -> None:
    def flips(draw: Callable[[], pl.DataFrame], ends: tuple[int, int] | None = None) -> Callable[[], TestResult]:
        return lambda: sign_flip(draw(), "t", "c", replicates=0, samples=1, exact_up_to=0, score_range=ends)

    def clusters(sizes: list[int], gain: float, loss: float, together: float) -> Callable[[], TestResult]:
        return flips(lambda: of_changes(changes(random, sizes, gain, loss, together), sizes))

    def grades(sizes: list[int], fall: float) -> Callable[[], TestResult]:
        def draw() -> pl.DataFrame:
            old = random.integers(4, 9, sum(sizes))
            noise = random.integers(-1, 2, sum(sizes)) + np.repeat(random.integers(-1, 2, len(sizes)), sizes)
            return frame(np.column_stack([old + noise - (random.random(sum(sizes)) < fall), old]), sizes=sizes)

        return flips(draw, (0, 10))

    def unequal() -> pl.DataFrame:
        return frame(random.random((100, 11)) < [0.9, *[0.95] * 10], "t" + "c" * 10)

    def strata() -> TestResult:
        return stratified_permutation(seated(random, -2), "t", "c", with_interval=False, score_range=(-2, 8))

    tenth, collapsing = Claim("no-worse", 0.1), partial(collapses, random)
    designs = {
        "125 clusters of 2": (tenth, clusters([2] * 125, 0.05, 0.15, 0.5)),
        "40 clusters of 5, common changes": (tenth, clusters([5] * 40, 0.2, 0.3, 0.5)),
        "40 clusters of 5, losses of whole clusters": (tenth, clusters([5] * 40, 0, 0.1, 1)),
        "30 clusters of 1 or 20": (tenth, clusters([1] * 25 + [20] * 5, 0.02, 0.12, 1)),
        "10 clusters of 10": (tenth, clusters([10] * 10, 0.3, 0.4, 1)),
        "one draw against ten": (Claim("no-worse", 0.05), flips(unequal)),
        "grades of 0 to 10, 200 items": (Claim("no-worse", 0.5), grades([1] * 200, 0.5)),
        "grades, 50 clusters of 4": (Claim("no-worse", 0.5), grades([4] * 50, 0.5)),
        "grades, a twentieth of which fall to 0": (Claim("no-worse", 0.45), flips(collapsing, (0, 10))),
        "skewed costs, 50 items": (Claim("no-worse", 0.5, "lower"), flips(lambda: costs(random, 50, 1.5))),
        "stratified, 3 seats": (Claim("no-worse", 2), strata),
    }
    for name, (claim, test) in designs.items():
        rate = np.mean([passes(claim, test()) for _ in range(STUDIES)])
        report(f"False passes at 2.5%: {name}", f"{rate:.1%}", "at most 2.5%", rate <= ALPHA)
    equal = grades([1] * 200, 0)
    rate = np.mean([passes(Claim("no-worse", 0.5), equal()) for _ in range(STUDIES // 4)])
    print(f"| True passes: equal arms, grades of 0 to 10, 200 items, a margin of 0.5 | {rate:.0%} |")


def main() -> None:
    right_or_wrong_pairs()
    others(np.random.default_rng(2028))


if __name__ == "__main__":
    main()
