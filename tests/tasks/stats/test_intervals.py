"""The default interval, the detectable effect, unequal sides and the warnings."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from equipoise.spec.contrasts import Contrast
from equipoise.tasks.stats import sign_flip, stratified_permutation
from equipoise.tasks.stats.detectable import sign_test_power
from equipoise.tasks.stats.differences import Pairs
from equipoise.tasks.stats.simulate import Layout, World, within_clusters
from equipoise.tasks.stats.tango import Changes
from tests.tasks.stats.frames import cases, paired, right_or_wrong, table


def test_tango_s_interval_is_the_published_one():
    for case in cases("tango_uncorrected"):
        found = Changes(case["b"], case["c"], case["n"]).interval(case["level"], correction=0)
        assert found == pytest.approx(case["interval"], abs=case["tolerance"])


def test_the_default_interval_gives_the_reference_answers():
    for case in cases("default_interval"):
        result = sign_flip(right_or_wrong(case["b"], case["c"], case["n"]), "t", "c")
        assert [result.p, *result.interval] == pytest.approx([case["exact_p"], *case["interval"]], abs=1e-5)


def test_five_gains_and_no_loss_do_not_exclude_zero():
    frame = right_or_wrong(5, 0, 100)
    assert sign_flip(frame, "t", "c").interval == pytest.approx((0, 0.118299), abs=1e-6)
    assert sign_flip(frame, "t", "c", interval="bootstrap").interval == (0.01, 0.1)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 0, 0, 1, 1, -1]) | st.sampled_from([0, 1, 0.25]), min_size=1, max_size=60),
    st.sampled_from([1, 2, 5]),
    st.sampled_from(["two-sided", "greater", "less"]),
    st.sampled_from([0.01, 0.05, 0.125]),
)
def test_the_interval_never_contradicts_p(differences, size, alternative, alpha):
    frame = paired(differences, [at // size for at in range(len(differences))])
    level = Contrast(name="one", treatment="t", control="c", alpha=alpha, alternative=alternative).level
    result = sign_flip(frame, "t", "c", alternative=alternative, level=level, samples=199)
    low, high = (sign * np.inf if end is None else end for end, sign in zip(result.interval, (-1, 1), strict=True))
    excludes = {"greater": [low], "less": [-high], "two-sided": [low, -high]}[alternative]
    assert max(excludes) >= 0 if result.p <= alpha else max(excludes) <= 0
    assert low <= result.estimate + 1e-9 and result.estimate - 1e-9 <= high


def test_clusters_in_which_nothing_changed_still_get_a_width():
    result = sign_flip(right_or_wrong(0, 0, 100, [at // 2 for at in range(100)]), "t", "c")
    assert result.interval == pytest.approx((-0.046101, 0.046101), abs=1e-6)


def test_the_detectable_effect_gives_the_reference_answers():
    for case in cases("detectable"):
        result = sign_flip(right_or_wrong(case["b"], case["c"], case["n"]), "t", "c")
        assert result.detectable(0.05, "two-sided") == pytest.approx(case["right"], abs=case["tolerance"])


def test_the_power_of_the_sign_test_is_that_of_enumeration():
    outcomes = [(b, c) for b, c in product(range(31), repeat=2) if b + c <= 30]
    found = [(b, c, 30 - b - c) for b, c in outcomes if stats.binom.cdf(c, b + c, 0.5) <= 0.025]
    assert sign_test_power(30, 0.4, 0.1, 0.025) == pytest.approx(
        stats.multinomial.pmf(found, 30, [0.4, 0.1, 0.5]).sum()
    )


def test_no_effect_is_named_that_the_range_has_no_room_for():
    result = sign_flip(right_or_wrong(1, 0, 100, right=97), "t", "c")
    assert result.detectable(0.05, "greater") is None
    assert result.detectable(0.05, "less") == pytest.approx(0.066, abs=0.001)
    assert sign_flip(right_or_wrong(1, 1, 8), "t", "c").detectable(0.05, "two-sided") is None


def test_a_graded_detectable_shift_is_found_about_four_times_in_five():
    random = np.random.default_rng(3)
    noise = random.normal(size=12)
    effect = sign_flip(paired((noise - noise.mean()) / noise.std(ddof=1)), "t", "c").detectable(0.05, "two-sided")
    found = [sign_flip(paired(random.normal(effect, 1, 12)), "t", "c", replicates=0).p <= 0.05 for _ in range(150)]
    assert 0.72 < np.mean(found) < 0.92


@pytest.mark.parametrize(("arms", "control"), [("tabcde", list("abcde")), ("t" + "c" * 10, "c")])
def test_unequal_sides_hold_their_level(arms, control):
    random = np.random.default_rng(1)
    frames = [table(random.random((30, len(arms))) < 0.93, arms) for _ in range(200)]
    assert np.mean([sign_flip(frame, "t", control, replicates=0).p <= 0.05 for frame in frames]) <= 0.05


def test_unequal_sides_give_the_p_of_permuting_within_items():
    # Each of 8 items has one wrong call in 6, and it is never the treatment's.
    frame = table([[1, 0, 1, 1, 1, 1]] * 8, "tabcde")
    assert sign_flip(frame, "t", list("abcde"), alternative="greater").p == pytest.approx((5 / 6) ** 8)
    assert sign_flip(frame, list("abcde"), "t", alternative="less").p == pytest.approx((5 / 6) ** 8)


def test_pooled_arms_that_are_copies_of_one_another_count_once():
    two = right_or_wrong(9, 4, 40)
    copies = [two.filter(arm="c").with_columns(arm=pl.lit(name)) for name in "abde"]
    assert sign_flip(pl.concat([two, *copies]), "t", list("abcde")).p == pytest.approx(stats.binomtest(9, 13).pvalue)


@pytest.mark.parametrize(
    ("frame", "warning"),
    [
        (paired([0.1, -0.1] * 30 + [5, 7, 9]), "skewed: a few items"),
        (paired([0] * 80 + [-0.5, -0.25] * 6), "All 12 items that differ are lower"),
        (paired([0] * 80 + [0.5, -0.25]), "Only 2 of 82 items differ"),
        (paired([1, -1, 0.5] * 40, [0] * 60 + [*range(1, 61)]), "only 4 equal clusters"),
        (paired(stats.norm.ppf(np.arange(1, 40) / 40)), None),
        (right_or_wrong(3, 0, 100), None),
    ],
)
def test_data_that_strain_the_interval_get_a_warning(frame, warning):
    notes = " ".join(sign_flip(frame, "t", "c", replicates=0).notes)
    assert warning in notes if warning else not notes


def test_rare_scores_in_strata_get_a_warning():
    assert "Only 2 of 100 calls" in stratified_permutation(right_or_wrong(2, 0, 50, right=0), "t", "c").notes[0]


@pytest.mark.parametrize("correlation", [0, 0.4, 1])
def test_a_simulated_study_has_the_correlation_within_clusters_that_was_asked_for(correlation):
    world = World([0.0, 1.0], cluster_correlation=correlation)
    frame = Layout(["t", "c"], 8000, 2, cluster_sizes=[4]).draw(world, {"t": 0.1}, np.random.default_rng(0))
    assert within_clusters(Pairs.of(frame, "t", "c", None)) == pytest.approx(correlation, abs=0.04)
