"""Margins, against the reference answers and against the intervals that they must agree with."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.spec.contrasts import Contrast
from equipoise.tasks.analysis.claims import ClaimTest
from equipoise.tasks.analysis.contrasts import Comparison
from equipoise.tasks.stats.claims import Claim
from equipoise.tasks.stats.tango import Changes
from equipoise.units.measure import Measure
from tests.tasks.stats.frames import cases, paired, right_or_wrong


def claim_test(claim, frame, ends=(0, 1), level=0.9):
    contrast = Contrast(name="t", treatment="t", control="c", claim=claim.kind, margin=claim.margin, level=level)
    return ClaimTest(
        Comparison(contrast, frame, ["t"], ["c"], measure=Measure("score", ends, claim.better)), claim, frame
    )


def test_margins_give_the_reference_answers():
    for case in cases("non_inferiority"):
        frame, mirrored = (right_or_wrong(case[b], case[c], case["n"]) for b, c in ("bc", "cb"))
        support = claim_test(Claim("no-worse", case["margin"]), frame).support()
        assert [support.z, support.p] == pytest.approx([case["z"], case["one_sided_p"]], abs=1e-5)
        assert claim_test(Claim("no-worse", case["margin"], "lower"), mirrored).support().p == pytest.approx(support.p)
        equivalence = claim_test(Claim("equivalent", case["margin"]), frame).support()
        assert equivalence.p == pytest.approx(case["equivalence_p"], abs=1e-5)


def test_a_margin_on_clusters_gives_the_reference_interval():
    [case] = cases("clustered_margin_interval")
    changes = [
        np.sign(total) * (at < abs(total))
        for total, size in zip(case["cluster_sums"], case["cluster_sizes"], strict=True)
        for at in range(size)
    ]
    frame = paired(changes, np.repeat(range(60), case["cluster_sizes"]).tolist())
    frame = frame.with_columns(score=np.maximum([*changes, *np.negative(changes)], 0))
    assert claim_test(Claim("no-worse", 0.1), frame, level=0.95).result().interval == pytest.approx(
        case["interval"], abs=1e-5
    )


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 0, 0, 0, 1, -1, 0.25]), min_size=8, max_size=80),
    st.sampled_from([1, 3]),
    st.builds(
        Claim,
        st.sampled_from(["better", "no-worse", "equivalent"]),
        st.sampled_from([0.05, 0.3, 0.6]),
        st.sampled_from(["higher", "lower"]),
    ),
)
def test_a_claim_is_shown_or_refuted_just_when_its_interval_says_so(differences, size, claim):
    test = claim_test(claim, paired(differences, [at // size for at in range(len(differences))]), (-1, 1))
    support, (low, high) = test.support(), test.result().interval
    assert (support.p <= 0.05) == claim.holds_for(low, high)
    assert (support.p_opposite <= 0.05) == (high < claim.region[0] or low > claim.region[1])


def test_better_with_no_margin_is_the_exact_one_sided_test():
    support = claim_test(Claim("better", better="lower"), right_or_wrong(0, 5, 100)).support()
    assert (support.p, support.p_opposite) == (1 / 32, 1)


def test_scores_with_no_range_meet_no_claim():
    assert claim_test(Claim("no-worse", 100), paired([1.0, 2.0] * 50), None).support().p is None


def test_the_bootstrap_stops_a_gain_that_rare_losses_could_cancel():
    # Were the true gain 0, 7.9 whole losses would be expected, and 4 or fewer would be seen 10% of the time.
    frame = paired([0.02] * 396 + [-1.0] * 4).with_columns(score=pl.col("score") - pl.col("score").min().over("item"))
    test = claim_test(Claim("better"), frame)
    assert Claim("better").support(test.sample.changes).p < 0.05 < test.support().p


def test_a_lone_outlier_does_not_block_a_wide_margin():
    assert claim_test(Claim("no-worse", 0.2), paired([0.0] * 199 + [-0.5]), (-1, 1)).support().p < 0.001


@pytest.mark.parametrize("kind", ["no-worse", "equivalent"])
def test_the_data_that_would_settle_a_claim_do_so_four_times_in_five(kind):
    claim = Claim(kind, 0.05)
    items = round(100 * claim.growth(Changes(5, 5, 100), 0.05))
    drawn = np.random.default_rng(0).multinomial(items, [0.05, 0.05, 0.9], 2000)
    assert 0.77 < np.mean([claim.support(Changes(b, c, items)).p <= 0.05 for b, c, _ in drawn]) < 0.87
    assert claim.growth(Changes(0, 5, 100), 0.05) is None
