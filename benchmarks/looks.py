"""Error rates and savings of looks and of dropping losers: in simulation, and replayed on real results."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl

from benchmarks.harness import HERE, report
from benchmarks.simulated import Random, changes, clustered, collapses, frame, of_changes, of_counts
from equipoise.spec.contrasts import Contrast
from equipoise.tasks.analysis.contrasts import Comparison
from equipoise.tasks.analysis.looks import take_look
from equipoise.tasks.analysis.ranking import Contest
from equipoise.tasks.stats import holm, sign_flip
from equipoise.tasks.stats.claims import Claim, Support, support_for
from equipoise.tasks.stats.detectable import sign_test_power
from equipoise.tasks.stats.paired import paired_z
from equipoise.tasks.stats.sequential import Course, Looks, level_at, look_sizes, shares_of, stops
from equipoise.tasks.stats.tango import Changes
from equipoise.units.measure import Measure

DATA = HERE.parent.parent / "shared" / "data"
FIFTHS = (0.2, 0.4, 0.6, 0.8, 1.0)
MANY, FEW, ORDERS = 10_000, 1_000, 40
Counts = tuple[int, int, int]
"""Gains, losses and items."""


@cache
def of_pairs(gains: int, losses: int, items: int, claim: Claim | None) -> Support:
    if claim:
        support = claim.support(Changes(gains, losses, items))
        return replace(support, p_worst_case=support.p)
    return support_for(sign_flip(of_counts(gains, losses, items), "t", "c", replicates=0), "two-sided")


def paired_studies(
    random: Random, items: int, gain: float, loss: float, claim: Claim | None = None, *, futility: bool = True
) -> Iterator[tuple[bool, int, Counts]]:
    """Yield, for each study of right-or-wrong pairs, whether it showed its effect, its last look, and its counts."""
    sizes = look_sizes(items, 5)
    waves = random.multinomial(np.diff([0, *sizes]), [gain, loss, 1 - gain - loss], (MANY, 5))
    for counts in waves.cumsum(axis=1).tolist():
        course = Course("tc", *((0.025, 1) if claim else (0.05, 2)), is_claim=bool(claim))
        looks = Looks(shares_of(sizes), "tc", [course], futility)
        while looks.going:
            gains, losses, _ = counts[looks.taken]
            # The test of a difference sees only the items that changed, so its results can be shared more widely.
            course.seen.append(of_pairs(gains, losses, sizes[looks.taken] if claim else gains + losses + 1, claim))
            looks.decide()
        shown = stops(looks.shares, course.p_values(), course.alpha, course.sides)
        yield shown, looks.taken, (gains, losses, sizes[looks.taken - 1])


def savings(random: Random) -> None:
    """723 items with looks have the power that 658 have without: 80% for a gain of 0.05, with a fifth changing."""
    print(f"| Power of the fixed design, 658 items | {sign_test_power(658, 0.125, 0.075, 0.025):.1%} |")
    for effect, most in ((0, 0.8), (0.05, 0.8), (0.1, 0.45)):
        studies = list(paired_studies(random, 723, 0.1 + effect / 2, 0.1 - effect / 2))
        shown, calls = np.mean([study[0] for study in studies]), np.mean([study[2][2] for study in studies]) / 658
        name = f"Five looks, a true effect of {effect}"
        report(
            f"{name}: calls against a fixed design",
            f"{calls:.3f}; {shown:.1%} significant",
            f"at most {most}",
            calls <= most,
        )
        ends = [
            sign_flip(of_counts(*counts), "t", "c", level=level_at(FIFTHS, look, 0.95)).interval
            for _, look, counts in studies[:FEW]
        ]
        covered = np.mean([low <= effect <= high for low, high in ends])
        report(f"{name}: coverage after stopping", f"{covered:.1%}", "at least 94%", covered >= 0.94)
        early = [(b - c) / n for significant, look, (b, c, n) in studies if significant and look < 5]
        print(f"| {name}: the mean estimate at an early stop for efficacy | {np.mean(early):.3f} |")


def false_passes(random: Random) -> None:
    """Measure the rate of false passes, with no stop for futility, which could only lower it."""
    for kind, items, gain, loss in (
        ("no-worse", 250, 0, 0.05),
        ("no-worse", 250, 0.025, 0.075),
        ("no-worse", 500, 0.01, 0.06),
        ("equivalent", 500, 0.01, 0.06),
        ("better", 250, 0.06, 0.01),
    ):
        rate = np.mean(
            [study[0] for study in paired_studies(random, items, gain, loss, Claim(kind, 0.05), futility=False)]
        )
        name = f"False passes at 2.5%, five looks: {kind}, {items} items, {gain:.1%} gain and {loss:.1%} lose"
        report(name, f"{rate:.1%}", "at most 2.5%", rate <= 0.025)


def in_waves(scores: pl.DataFrame, random: Random) -> pl.DataFrame:
    clusters = random.permutation(scores["cluster"].unique().sort().to_numpy())
    wave = pl.col("cluster").replace_strict(clusters, np.arange(len(clusters)) * 5 // len(clusters) + 1)
    return scores.with_columns(wave=wave)


def followed(tests: Sequence[Comparison], *, futility: bool = True) -> tuple[Looks, float]:
    """Return the looks of these contrasts, and the share of the calls that they took."""
    courses = [test.fresh_course() for test in tests]
    looks, calls = Looks(FIFTHS, sorted({arm for test in tests for arm in test.arms}), courses, futility), 0
    while going := looks.going:
        calls += len(going)
        take_look(looks, tests)
    return looks, calls / (5 * len(looks.arms))


def comparison(scores: pl.DataFrame, treatment: str, control: str, **keys: object) -> Comparison:
    contrast = Contrast(name=treatment, treatment=treatment, control=control, **keys)
    return Comparison(contrast, scores, [treatment], [control], ordered=False)


def clusters(gain: float, loss: float) -> Callable[[Random], pl.DataFrame]:
    return lambda random: of_changes(changes(random, [5] * 100, gain, loss, 0.5), [5] * 100)


RANGED = "100 grades of 0 to 10, a twentieth of which fall to 0, at the margin"
OTHER_DATA: dict[str, tuple[Callable[[Random], pl.DataFrame], float]] = {
    "150 graded items, no effect": (lambda random: frame(random.integers(0, 11, (150, 2))), 0),
    "100 clusters of 5, no effect": (clusters(0.15, 0.15), 0),
    "60 graded clusters, an effect": (lambda random: clustered(random, 60, 0.6, graded=True), 0.6),
    "100 clusters of 5, at the margin": (clusters(0.05, 0.15), -0.1),
    RANGED: (collapses, -0.45),
}
"""How each study is drawn, and its true effect. A loss is tested as the claim "no-worse", with itself as the margin."""


def other_data(name: str, random: Random) -> None:
    """Measure the looks on graded scores and clusters, with no stop for futility."""
    draw, effect = OTHER_DATA[name]
    keys = {"claim": "no-worse", "margin": -effect, "alpha": 0.025} if effect < 0 else {}
    shown = covered = 0
    for _ in range(FEW):
        test = comparison(in_waves(draw(random), random), "t", "c", samples=1999, **keys)
        test = replace(test, measure=Measure(range=(0, 10) if name == RANGED else (0, 1) if keys else None))
        [course] = followed([test], futility=False)[0].courses
        shown += stops(FIFTHS, course.p_values(), course.alpha, course.sides)
        at_stop = test.frame.filter(pl.col("wave") <= len(course.seen))
        low, high = replace(test, course=course, shares=FIFTHS).result(at_stop).interval
        covered += (low is None or low <= effect) and (high is None or effect <= high)
    name, rate = f"Five looks, {name}", shown / FEW
    if keys:
        report(f"{name}: false passes at 2.5%", f"{rate:.1%}", "at most 2.5%", rate <= 0.025)
    elif effect:
        print(f"| {name}: significant | {rate:.1%} |")
    else:
        report_false_positives(name, rate, FEW)
    report(f"{name}: coverage after stopping", f"{covered / FEW:.1%}", "at least 94%", covered / FEW >= 0.94)


def report_false_positives(name: str, rate: float, studies: int) -> None:
    most = 0.05 + 2.58 * math.sqrt(0.05 * 0.95 / studies)
    report(f"{name}: false positives at 0.05", f"{rate:.1%}", f"at most {most:.1%}", rate <= most)


def equal_arms(random: Random) -> None:
    """Measure false findings with no stop for futility: one pair of arms, and four against a control under Holm."""
    rate = np.mean([study[0] for study in paired_studies(random, 723, 0.1, 0.1, futility=False)])
    report_false_positives("Five looks, 723 right-or-wrong pairs", float(rate), MANY)
    shown, studies = 0, 2 * FEW
    for _ in range(studies):
        right = random.random((500, 1)) + random.normal(0, 0.2, (500, 5)) < 0.7
        gains, losses = (right[:, 1:] > right[:, :1]).cumsum(axis=0), (right[:, 1:] < right[:, :1]).cumsum(axis=0)
        looks = Looks(FIFTHS, "abcdz", [Course(arm + "z", family="arms") for arm in "abcd"], futility=False)
        while looks.going:
            seen = 100 * (looks.taken + 1) - 1
            for course, up, down in zip(looks.courses, gains[seen].tolist(), losses[seen].tolist(), strict=True):
                if course in looks.open:
                    course.seen.append(of_pairs(up, down, up + down + 1, None))
            looks.decide()
        shown += any(stops(FIFTHS, course.p_values(), 0.05 / 4, 2) for course in looks.courses)
    report_false_positives("Five looks, any of four arms against a control", shown / studies, studies)


def screened(scores: Mapping[str, np.ndarray]) -> tuple[Looks, int, str]:
    """Drop the losers among arms of 500 items. Return the looks, the waves sent over all arms, and the winner."""
    looks, waves = Looks(FIFTHS, sorted(scores), drop_losers=True), 0
    while going := looks.going:
        waves += len(going)
        seen = {arm: scores[arm][: 100 * (looks.taken + 1)] for arm in going}
        order = sorted(going, key=lambda arm, seen=seen: -seen[arm].sum())
        looks.drop(order, lambda arm, other, seen=seen: paired_z(seen[arm] - seen[other]))
        looks.decide()
    return looks, waves, order[0]


def best_of_eight(random: Random) -> None:
    """Arms at 0.70, 0.68 and so on, which agree on an item as related prompts do."""
    from scipy.special import ndtri

    studies, calls, picked, fixed = 4 * FEW, 0, 0, 0
    for _ in range(studies):
        ease = math.sqrt(0.7) * random.normal(size=(500, 1)) + math.sqrt(0.3) * random.normal(size=(500, 8))
        # Ties go by name, so the best arm's name is drawn by lot.
        names = random.permutation(list("abcdefgh"))
        scores = dict(zip(names, (ease < ndtri(0.7 - 0.02 * np.arange(8))).T.astype(float), strict=True))
        _, waves, winner = screened(scores)
        calls += waves
        picked += winner == names[0]
        fixed += max(sorted(names), key=lambda arm, scores=scores: scores[arm].sum()) == names[0]
    share, figure = calls / (40 * studies), f"the best picked {picked / studies:.1%}, against {fixed / studies:.1%}"
    met = share <= 0.67 and picked >= fixed - 0.01 * studies
    report("Best of eight arms, spaced 0.02", f"{share:.2f} of the calls; {figure}", "at most 0.67, and as often", met)


def best_ruled_out(random: Random) -> None:
    """The hardest case: the best arm leads by nothing. It is "a", and the others are placed above it."""
    ruled_out = 0
    for _ in range(FEW):
        right = random.random((500, 1)) + random.normal(0, 0.2, (500, 4)) < 0.7
        scores = dict(zip("abcd", right.T.astype(float), strict=True))
        dropped = screened(scores)[0].dropped
        last_wave = pl.col("arm").replace_strict(dropped, default=5, return_dtype=pl.Int64)
        sent = frame(right, "abcd").with_columns(wave=pl.col("item") // 100 + 1).filter(pl.col("wave") <= last_wave)
        ruled_out += Contest(sent, Measure(range=(0, 1))).beaten_by("a", "bcda", FIFTHS, 0.05) is not None
    rate = ruled_out / FEW
    report("The best of four arms is ruled out, with drop_losers", f"{rate:.1%}", "at most 5%", rate <= 0.05)


def replay(name: str, scores: pl.DataFrame, control: str, random: Random) -> None:
    """Real results in many orders: each arm against the control under Holm, and then as a ranking."""
    arms = sorted(scores["arm"].unique())

    def tests(ordered: pl.DataFrame) -> list[Comparison]:
        return [comparison(ordered, arm, control, family="arms") for arm in arms if arm != control]

    whole = [p <= 0.05 for p in holm([test.support(scores).p for test in tests(scores)])]
    best = Contest(scores, Measure()).best_first(arms)[0]
    shares, same, waves, picked = [], 0, 0, 0
    for _ in range(ORDERS):
        ordered = in_waves(scores, random)
        looks, share = followed(tests(ordered))
        shares.append(share)
        same += [p <= 0.05 for p in holm([course.p(FIFTHS) for course in looks.courses])] == whole
        looks, contest = Looks(FIFTHS, arms, drop_losers=True), Contest(ordered, Measure(range=(0, 1)))
        while going := looks.going:
            waves += len(going)
            take_look(looks, [], [contest])
        picked += contest.best_first(looks.survivors)[0] == best
    ranked = waves / (5 * len(arms) * ORDERS)
    print(
        f"| {name}, under Holm | {np.mean(shares):.2f} of the calls; the same verdicts in {same} of {ORDERS} orders |"
    )
    print(f"| {name}, ranked | {ranked:.2f} of the calls; the same winner in {picked} of {ORDERS} |")


def replays(random: Random) -> None:
    if not DATA.exists():
        print("../shared/data is absent, so nothing is replayed.")
        return
    systems = ["fid", "gpt35", "chatgpt", "gpt4", "newbing"]
    evouna = pl.read_csv(DATA / "labels" / "evouna_correct.csv").select(systems).to_numpy()
    replay("EVOUNA", frame(evouna, systems), "fid", random)
    musr = pl.read_csv(DATA / "results" / "musr_sonnet_4arms.csv")
    replay("MuSR", musr.select("item", "arm", cluster="pair", score=pl.col("correct").cast(float)), "baseline", random)


PARTS: list[Callable[[Random], None]] = [savings, false_passes, equal_arms, best_of_eight, replays, best_ruled_out]
PARTS += [partial(other_data, name) for name in OTHER_DATA]


def main() -> None:
    for seed, part in enumerate(PARTS):
        part(np.random.default_rng(seed))


if __name__ == "__main__":
    main()
