"""The tests against brute force and scipy."""

import subprocess
import sys
from fractions import Fraction
from itertools import combinations, product
from statistics import mean

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from equipoise.errors import InputError
from equipoise.tasks.stats import holm, sign_flip, stratified_permutation
from equipoise.tasks.stats.simulate import Layout, World
from tests.tasks.stats.frames import paired

pytestmark = pytest.mark.slow

SCORE = st.sampled_from([Fraction(n, 10) for n in range(8)] + [Fraction(1, 3), Fraction(2, 3)])
CELL = st.lists(SCORE, min_size=1, max_size=4)


def stratified(cells):
    rows = [
        (at, arm, float(score))
        for at, cell in enumerate(cells)
        for arm, side in zip("tc", cell, strict=True)
        for score in side
    ]
    return pl.DataFrame(rows, schema=["seat", "arm", "score"], orient="row")


def brute_stratified(cells, shift=0):
    nulls = []
    for treated, control in cells:
        pool = [score - shift for score in treated] + control
        sums = [sum(chosen) for chosen in combinations(pool, len(treated))]
        nulls.append([total / len(treated) - (sum(pool) - total) / len(control) for total in sums])
    totals, seen = [sum(parts) for parts in product(*nulls)], sum(null[0] for null in nulls)
    return sum(total >= seen for total in totals) / len(totals), sum(total <= seen for total in totals) / len(totals)


@settings(max_examples=60)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=2), st.booleans())
def test_the_stratified_test_agrees_with_brute_force(cells, with_interval):
    options = {"level": 0.8, "with_interval": with_interval}
    results = [
        stratified_permutation(stratified(cells), "t", "c", alternative=side, **options) for side in ("greater", "less")
    ]
    assert [result.p for result in results] == pytest.approx(brute_stratified(cells), rel=1e-10)
    for side, end in enumerate(results[0].interval):
        if end is not None:
            inward = Fraction(1 - 2 * side, 10**8)
            assert (
                brute_stratified(cells, Fraction(end) + inward)[side]
                > 0.1
                >= brute_stratified(cells, Fraction(end) - inward)[side]
            )


@given(st.lists(st.tuples(SCORE, SCORE, st.integers(0, 6)), min_size=1, max_size=10))
def test_the_sign_flip_test_agrees_with_brute_force(items):
    def tails(shift):
        sums = [sum(a - b - shift for a, b, at in items if at == cluster) for cluster in {at for _, _, at in items}]
        flips = [
            sum(sign * total for sign, total in zip(signs, sums, strict=True))
            for signs in product((1, -1), repeat=len(sums))
        ]
        return sum(flip >= flips[0] for flip in flips) / len(flips), sum(flip <= flips[0] for flip in flips) / len(
            flips
        )

    frame = paired([float(a) - float(b) for a, b, _ in items], [at for _, _, at in items])
    results = [sign_flip(frame, "t", "c", alternative=side, level=0.8, replicates=99) for side in ("greater", "less")]
    assert tuple(result.p for result in results) == tails(0)
    for side, end in enumerate(results[0].inverted_interval):
        if end is not None:
            inward = Fraction(1 - 2 * side, 10**8)
            assert tails(Fraction(end) + inward)[side] > 0.1 >= tails(Fraction(end) - inward)[side]


@settings(max_examples=25)
@given(st.integers(0, 3000), st.integers(1, 3000))
def test_right_or_wrong_pairs_give_the_binomial_test_at_any_size(gains, losses):
    result = sign_flip(paired([1] * gains + [-1] * losses + [0] * 50), "t", "c", replicates=0)
    assert result.exact
    assert result.p == pytest.approx(stats.binomtest(gains, gains + losses).pvalue, rel=1e-8, abs=1e-290)


@pytest.mark.parametrize("bias", [0, 1, 4, 9])
def test_a_large_grid_is_exact_far_into_the_tail(bias):
    differences = (np.random.default_rng(bias).integers(-8, 9, 300) + bias).tolist()
    ways = {0: 1}
    for value in differences:
        ways = {
            total: ways.get(total, 0) + ways.get(total - value, 0) for total in {*ways, *(one + value for one in ways)}
        }
    result = sign_flip(paired(differences), "t", "c", alternative="greater", replicates=0)
    assert result.exact
    assert result.p == pytest.approx(sum(count for total, count in ways.items() if total <= 0) / 2**300, rel=1e-9)


def test_scores_off_any_grid_agree_with_scipy():
    random = np.random.default_rng(1)
    few, many = random.normal(0.4, size=12), random.normal(0.2, size=60)
    for values, tolerance in ((few, 1e-12), (many, 0.025)):
        result = sign_flip(paired(values), "t", "c")
        peer = stats.permutation_test((values,), np.mean, permutation_type="samples", n_resamples=50_000, rng=1)
        assert (result.exact, result.p) == (values is few, pytest.approx(peer.pvalue, abs=tolerance))
    assert (result.p * 20_001 / 2) == pytest.approx(round(result.p * 20_001 / 2))
    peer = stats.bootstrap((many,), np.mean, method="percentile", rng=1).confidence_interval
    assert result.interval == pytest.approx(tuple(peer), abs=0.03)
    result = stratified_permutation(stratified([(many[:40], many[40:])]), "t", "c")
    peer = stats.permutation_test((many[:40], many[40:]), lambda a, b, axis: a.mean(axis) - b.mean(axis), rng=1)
    assert (result.exact, result.p) == (False, pytest.approx(peer.pvalue, abs=0.03))


def test_large_right_or_wrong_cells_give_fisher_s_exact_test():
    result = stratified_permutation(
        stratified([([1] * 700 + [0] * 500, [1] * 450 + [0] * 400)]), "t", "c", alternative="greater"
    )
    assert result.exact
    assert result.p == pytest.approx(
        stats.fisher_exact([[700, 500], [450, 400]], alternative="greater").pvalue, rel=1e-8
    )
    assert result.interval == pytest.approx((0.010, 0.097), abs=0.005)


def test_draws_then_variants_then_complete_pairs_are_averaged():
    rows = [("a", "s1", "t", "v1", 1), ("a", "s1", "t", "v1", 0), ("a", "s1", "t", "v2", 1)]
    rows += [("a", "s2", "t", "v1", 0), ("a", "s2", "t", "v2", 0), ("b", "s1", "t", "v1", 1), ("b", "s1", "t", "v2", 1)]
    rows += [("b", "s2", "t", "v1", 0), ("b", "s2", "t", "v2", None)]
    rows += [(item, seat, "c", variant, 0) for item, seat, variant in product("ab", ("s1", "s2"), ("v1", "v2"))]
    result = sign_flip(pl.DataFrame(rows, schema=["item", "seat", "arm", "variant", "score"], orient="row"), "t", "c")
    assert (result.estimate, result.items) == (mean([mean([0.75, 0]), 1]), 2)


def test_a_main_effect_and_an_interaction():
    frame = pl.DataFrame(
        [(item, arm, score) for item in range(6) for arm, score in {"00": 1, "01": 2, "10": 4, "11": 9}.items()],
        ["item", "arm", "score"],
        orient="row",
    )
    assert sign_flip(frame, ["10", "11"], ["00", "01"]).estimate == 5
    assert sign_flip(frame, "11", "01", minus=("10", "00")).estimate == 4


def test_too_little_data_is_not_computable_and_never_nan():
    for test in (sign_flip, stratified_permutation):
        for frame in (paired([1]).clear(), paired([float("nan")])):
            result = test(frame, "t", "c")
            assert (result.estimate, result.p, result.interval) == (None, None, (None, None))
        assert test(paired([1]), "t", "c").interval == (None, None)
        with pytest.raises(InputError, match='no column "score"'):
            test(paired([1]).drop("score"), "t", "c")


def test_an_uncomputed_test_still_counts_in_its_family():
    assert holm([0.02, None, 0.04]) == [0.06, None, 0.08]


def test_false_positives_stay_at_the_level_with_clusters_and_attrition():
    layout, random = Layout(["t", "c"], 60, 1, cluster_sizes=[1, 3, 6]), np.random.default_rng(5)
    world = World([0.0, 1.0], correlation=0.2, repeatability=0.9, attrition=0.1, cluster_correlation=1)
    frames = [layout.draw(world, {}, random) for _ in range(400)]
    assert mean(sign_flip(frame, "t", "c", replicates=0).p <= 0.05 for frame in frames) < 0.07
    # The same data fool a test that is not told of the clusters, so this check can fail.
    assert mean(sign_flip(frame.drop("cluster"), "t", "c", replicates=0).p <= 0.05 for frame in frames) > 0.1


def test_the_statistics_load_no_prefect():
    code = "import sys, equipoise, equipoise.tasks.stats; sys.exit('prefect' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0
