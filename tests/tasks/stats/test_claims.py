"""Margins, against the reference answers and against the intervals that they must agree with."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.tasks.stats import sign_flip
from equipoise.tasks.stats.claims import Claim
from tests.tasks.stats.frames import cases, paired, right_or_wrong


def result_of(frame, **options):
    return sign_flip(frame, "t", "c", replicates=0, samples=99, **options)


def test_margins_give_the_reference_answers():
    for case in cases("non_inferiority"):
        result, mirrored = (result_of(right_or_wrong(case[b], case[c], case["n"])) for b, c in ("bc", "cb"))
        support = Claim("no-worse", case["margin"]).support(result)
        assert [support.z, support.p] == pytest.approx([case["z"], case["one_sided_p"]], abs=1e-5)
        assert Claim("no-worse", case["margin"], "lower").support(mirrored).p == pytest.approx(support.p)
        assert Claim("equivalent", case["margin"]).support(result).p == pytest.approx(case["equivalence_p"], abs=1e-5)


def test_a_margin_on_clusters_gives_the_reference_interval():
    [case] = cases("clustered_margin_interval")
    changes = [
        np.sign(total) * (at < abs(total))
        for total, size in zip(case["cluster_sums"], case["cluster_sizes"], strict=True)
        for at in range(size)
    ]
    frame = paired(changes, np.repeat(range(60), case["cluster_sizes"]).tolist())
    frame = frame.with_columns(score=np.maximum([*changes, *np.negative(changes)], 0))
    assert Claim("no-worse", 0.1).tested(result_of(frame), 0.95).interval == pytest.approx(case["interval"], abs=1e-5)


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
    result = result_of(paired(differences, [at // size for at in range(len(differences))]), score_range=(-1, 1))
    support, (low, high) = claim.support(result), claim.tested(result, 0.9).interval
    assert (support.p <= 0.05) == claim.holds_for(low, high)
    assert (support.p_opposite <= 0.05) == (high < claim.region[0] or low > claim.region[1])


def test_better_with_no_margin_is_the_exact_one_sided_test():
    support = Claim("better", better="lower").support(result_of(right_or_wrong(0, 5, 100)))
    assert (support.p, support.p_opposite) == (1 / 32, 1)


def test_a_few_equal_scores_with_no_range_meet_no_margin():
    frame = paired([0.0] * 3).with_columns(score=np.full(6, 2.5))
    assert Claim("no-worse", 100).support(result_of(frame)).p > 0.05


def test_the_data_that_would_settle_a_claim_do_so_four_times_in_five():
    claim = Claim("no-worse", 0.05)
    items = round(100 * claim.growth(claim.changes(result_of(right_or_wrong(5, 5, 100))), 0.05))
    drawn = np.random.default_rng(0).multinomial(items, [0.05, 0.05, 0.9], 150)
    assert 0.7 < np.mean([claim.support(result_of(right_or_wrong(b, c, items))).p <= 0.05 for b, c, _ in drawn]) < 0.92
    assert claim.growth(claim.changes(result_of(right_or_wrong(0, 5, 100))), 0.05) is None
