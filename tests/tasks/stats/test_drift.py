"""The drift alarm's statistics, against enumeration and against the verifier's."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, norm

from equipoise.tasks.stats.drift import evidence_of, fall_p
from equipoise.tasks.verify.statistics.drift import chance_of_so_low, running_evidence

WHOLE, GRADED = st.integers(0, 3).map(float), st.floats(0, 1)


def tables(scores, most_units=4):
    """Scores with a row for each run, and each unit's cluster."""
    return st.integers(1, most_units).flatmap(
        lambda units: st.tuples(
            st.lists(st.lists(scores, min_size=units, max_size=units), min_size=2, max_size=4).map(np.array),
            st.lists(st.integers(0, 3), min_size=units, max_size=units).map(np.array),
        )
    )


def p_of(scores, clusters):
    return fall_p(scores[:-1], scores[-1], clusters)


def reordered(scores, clusters):
    """Yield the scores with each choice of the run that stands last in each cluster."""
    names = np.unique(clusters)
    for shifts in product(range(len(scores)), repeat=len(names)):
        moved = scores.copy()
        for name, shift in zip(names, shifts, strict=True):
            moved[:, clusters == name] = np.roll(scores[:, clusters == name], shift, axis=0)
        yield moved


@settings(max_examples=40)
@given(tables(WHOLE))
def test_p_is_the_share_of_orders_with_a_total_as_low(table):
    share = np.mean([moved[-1].sum() <= table[0][-1].sum() for moved in reordered(*table)])
    assert p_of(*table) == pytest.approx(share)


@settings(max_examples=30)
@given(tables(GRADED, 3))
def test_p_of_graded_scores_is_never_too_small(table):
    values = np.array([p_of(moved, table[1]) for moved in reordered(*table)])
    assert all(np.mean(values <= p) <= p + 1e-9 for p in values)


@settings(max_examples=60)
@given(tables(WHOLE | GRADED | st.just(np.nan), 8))
def test_the_verifier_finds_the_same_p(table):
    scores, clusters = table
    units = np.where(np.isnan(scores), None, scores).T
    found = chance_of_so_low(units[clusters == name].tolist() for name in set(clusters))
    assert p_of(*table) == pytest.approx(found, rel=1e-10)


def test_losing_just_the_right_answers_is_no_fall():
    scores = (np.random.default_rng(1).random((5, 400)) < 0.5).astype(float)
    scores[-1][scores[-1] == 1] = np.nan
    assert p_of(scores, np.arange(400)) > 0.1


def test_with_one_baseline_run_p_is_the_sign_test():
    scores = np.array([[1.0] * 700 + [0.0] * 500, [0.0] * 700 + [1.0] * 500])
    assert p_of(scores, np.arange(1200)) == pytest.approx(binom.cdf(500, 1200, 0.5), rel=1e-9)


@settings(max_examples=40)
@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=12))
def test_the_evidence_is_a_fair_bet_and_the_verifier_agrees(p_values):
    evidence = evidence_of(p_values).against_no_change
    assert evidence == pytest.approx(running_evidence(p_values)[0], rel=1e-9)
    z = np.linspace(-8, 11, 39)
    after = [evidence_of([*p_values, p]).against_no_change for p in norm.sf(z)]
    assert np.dot(after, norm.pdf(z)) * 0.5 == pytest.approx(evidence, rel=1e-6)


def test_the_fall_is_dated_from_the_run_at_which_it_began():
    assert evidence_of([0.6, 0.4, 0.7, 0.02, 0.03, 0.01]).began == 3
