"""The arithmetic of pass^k and pass@k."""

from itertools import combinations
from math import comb
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from equipoise.tasks.stats.passes import all_pass, any_passes


@given(st.lists(st.booleans(), min_size=1, max_size=9), st.data())
def test_each_rate_is_its_share_of_all_choices_of_k_draws(draws, data):
    k = data.draw(st.integers(1, len(draws)))
    for rate, join in ((all_pass, all), (any_passes, any)):
        assert rate(sum(draws), len(draws), k) == pytest.approx(fmean(map(join, combinations(draws, k))))


@given(st.floats(0, 1), st.integers(1, 40), st.data())
def test_both_rates_are_unbiased(chance, drawn, data):
    k = data.draw(st.integers(1, drawn))
    weights = [comb(drawn, passed) * chance**passed * (1 - chance) ** (drawn - passed) for passed in range(drawn + 1)]
    for rate, truth in ((all_pass, chance**k), (any_passes, 1 - (1 - chance) ** k)):
        expected = sum(weight * rate(passed, drawn, k) for passed, weight in enumerate(weights))
        assert expected == pytest.approx(truth, abs=1e-9)
