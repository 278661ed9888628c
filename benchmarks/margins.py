"""How often a claim passes when the true difference lies at its margin."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from benchmarks.harness import report
from benchmarks.simulated import Random, changes, collapses, costs, frame, of_changes, outcomes, seated
from equipoise.spec.contrasts import Contrast
from equipoise.tasks.analysis.contrasts import Comparison
from equipoise.tasks.stats.claims import Claim
from equipoise.tasks.stats.tango import Changes
from equipoise.units.measure import Measure

ALPHA = 0.025
STUDIES = 2_000


def passes(claim: Claim, scores: pl.DataFrame, ends: tuple[int, int] = (0, 1), test: str = "sign_flip") -> bool:
    contrast = Contrast(name="t", treatment="t", control="c", claim=claim.kind, margin=claim.margin, test=test)
    comparison = Comparison(contrast, scores, ["t"], ["c"], measure=Measure(range=ends, better=claim.better))
    return (comparison.support(scores).p or 1) <= ALPHA


def right_or_wrong_pairs() -> None:
    """Print the error rates of claims on right-or-wrong pairs, summed over every outcome with no sampling error."""
    designs = list(product((30, 100, 250), (0.02, 0.05, 0.1), (0, 0.01, 0.05, 0.15)))
    for kind in ("no-worse", "equivalent", "better"):
        rates = []
        for items, margin, rest in designs:
            gain, loss = (rest + margin, rest) if kind == "better" else (rest, rest + margin)
            possible = outcomes(items, gain, loss)
            claim = Claim(kind, margin)
            rates.append(sum(chance for b, c, chance in possible if claim.support(Changes(b, c, items)).p <= ALPHA))
        name = f"False passes at 2.5%: {kind}, right-or-wrong pairs, {len(designs)} designs"
        report(name, f"at most {max(rates):.2%}", "at most 2.5%", max(rates) <= ALPHA)


def others(random: Random) -> None:
    def clusters(sizes: list[int], gain: float, loss: float, together: float) -> Callable[[], bool]:
        return lambda: passes(Claim("no-worse", 0.1), of_changes(changes(random, sizes, gain, loss, together), sizes))

    def grades(sizes: list[int], fall: float) -> bool:
        old = random.integers(4, 9, sum(sizes))
        noise = random.integers(-1, 2, sum(sizes)) + np.repeat(random.integers(-1, 2, len(sizes)), sizes)
        scores = frame(np.column_stack([old + noise - (random.random(sum(sizes)) < fall), old]), sizes=sizes)
        return passes(Claim("no-worse", 0.5), scores, (0, 10))

    def unequal() -> pl.DataFrame:
        return frame(random.random((100, 11)) < [0.9, *[0.95] * 10], "t" + "c" * 10)

    designs = {
        "125 clusters of 2": clusters([2] * 125, 0.05, 0.15, 0.5),
        "40 clusters of 5, common changes": clusters([5] * 40, 0.2, 0.3, 0.5),
        "40 clusters of 5, losses of whole clusters": clusters([5] * 40, 0, 0.1, 1),
        "30 clusters of 1 or 20": clusters([1] * 25 + [20] * 5, 0.02, 0.12, 1),
        "10 clusters of 10": clusters([10] * 10, 0.3, 0.4, 1),
        "one draw against ten": lambda: passes(Claim("no-worse", 0.05), unequal()),
        "grades of 0 to 10, 200 items": partial(grades, [1] * 200, 0.5),
        "grades, 50 clusters of 4": partial(grades, [4] * 50, 0.5),
        "grades, a twentieth of which fall to 0": lambda: passes(Claim("no-worse", 0.45), collapses(random), (0, 10)),
        "skewed costs, 50 items": lambda: passes(Claim("no-worse", 0.5, "lower"), costs(random, 50, 1.5), (0, 20)),
        "stratified, 3 seats": lambda: passes(
            Claim("no-worse", 2), seated(random, -2), (-2, 8), "stratified_permutation"
        ),
    }
    for name, passed in designs.items():
        rate = np.mean([passed() for _ in range(STUDIES)])
        report(f"False passes at 2.5%: {name}", f"{rate:.1%}", "at most 2.5%", rate <= ALPHA)
    rate = np.mean([grades([1] * 200, 0) for _ in range(STUDIES // 4)])
    print(f"| True passes: equal arms, grades of 0 to 10, 200 items, a margin of 0.5 | {rate:.0%} |")


def main() -> None:
    right_or_wrong_pairs()
    others(np.random.default_rng(2028))


if __name__ == "__main__":
    main()
