import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, ttest_1samp

from equipoise.tasks.stats.means import mean_interval


def frame(scores, per_cluster=1):
    items = range(len(scores))
    clusters = [item // per_cluster for item in items]
    return pl.DataFrame({"item": items, "cluster": clusters, "score": pl.Series(scores, dtype=pl.Float64)})


@settings(max_examples=30)
@given(st.lists(st.sampled_from([0, 1]), min_size=1, max_size=60))
def test_right_or_wrong_items_get_clopper_and_pearson_s_interval(scores):
    wanted = binomtest(sum(scores), len(scores)).proportion_ci()
    assert mean_interval(frame(scores), (0, 1)).interval == pytest.approx(tuple(wanted))


def test_a_measure_with_no_range_gets_student_s_interval():
    scores = [0.2, 1.5, 0.7, 3.1, None, 0.9]
    wanted = ttest_1samp([one for one in scores if one], 0).confidence_interval()
    assert mean_interval(frame(scores), None).interval == pytest.approx(tuple(wanted))


def test_scores_that_are_nearly_all_alike_allow_for_a_rare_zero():
    # If one score in twenty were 0, fifty would still show none 8% of the time, and the true mean would be 0.855.
    low, high = mean_interval(frame([0.89, 0.91] * 25), (0, 1)).interval
    assert low < 0.855 and 0.9 < high < 0.92


def test_copies_within_a_cluster_add_no_precision():
    scores = [1, 1, 0, 1, 0, 1, 1, 1]
    low, high = mean_interval(frame([one for one in scores for _ in range(10)], 10), (0, 1)).interval
    alone = binomtest(6, 8).proportion_ci()
    assert (low <= alone.low, high >= alone.high) == (True, True)
