"""Boundaries, sequential p-values and the decisions of looks, against published values."""

from statistics import NormalDist

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.tasks.stats import holm, sign_flip
from equipoise.tasks.stats.boundaries import efficacy_bounds, futility_bounds, sequential_p, thresholds
from equipoise.tasks.stats.claims import Support, normal_tail, support_for
from equipoise.tasks.stats.expected import expected_share
from equipoise.tasks.stats.sequential import Course, Looks, level_at
from equipoise.tasks.verify.statistics import spending
from tests.tasks.stats.frames import cases, right_or_wrong

FIVE = (0.2, 0.4, 0.6, 0.8, 1.0)
quantile = NormalDist().inv_cdf


def test_the_efficacy_boundaries_are_the_published_ones():
    for case in cases("efficacy_boundaries"):
        shares, alpha = tuple(case["t"]), case["alpha"]
        expected = pytest.approx(case["z"], abs=case.get("tolerance", 1e-5))
        if case["spending"] == "power2":
            for ours in (thresholds, spending.limits):
                assert [-quantile(p) for p in ours(shares, alpha)] == expected
        else:
            spent = [2 * normal_tail(-quantile(alpha / 2) / share**0.5) for share in shares]
            assert efficacy_bounds(shares, spent) == expected


def test_the_futility_boundaries_are_the_published_ones():
    for case in cases("futility_boundaries"):
        bounds, drift = futility_bounds(FIVE, case["alpha"])
        assert [*bounds, drift] == pytest.approx([*case["z"], case["drift"]], abs=1e-5)
        assert spending.floors(FIVE, case["alpha"])[:4] == pytest.approx(case["z"], abs=1e-5)


def test_the_sequential_p_is_the_published_one():
    for case in cases("sequential_p"):
        seen = list(map(normal_tail, case["z_so_far"]))
        assert sequential_p(FIVE, seen) == pytest.approx(case["one_sided_p"], abs=case["tolerance"])


@pytest.mark.parametrize("p", [1e-300, 1e-22, 1e-19, 1e-7, 0.03, 0.4, 0.9, 1])
def test_the_verifier_gives_the_same_sequential_p_at_any_size(p):
    for shares, sides in (((0.5, 1.0), 1), ((0.3, 0.7, 1.0), 2)):
        seen = [None, *[1.0] * (len(shares) - 2), p]
        assert spending.sequential_p(shares, seen, sides) == pytest.approx(sequential_p(shares, seen, sides), 1e-6, 0)


def test_the_reference_runs_are_decided_alike():
    for case in cases("sequential_runs"):
        looks = Looks(FIVE, "tc", [course := Course("tc")])
        for at, look in enumerate(case["looks"], 1):
            frame = right_or_wrong(look["b"], look["c"], look["n"])
            result = sign_flip(frame, "t", "c", level=level_at(FIVE, at, 0.95))
            course.seen.append(support_for(result, "two-sided"))
            looks.decide()
            assert [course.p(FIVE), *result.interval] == pytest.approx(
                [look["sequential_p"], *look["interval"]], abs=1e-5
            )
            assert course.reason == {"continue": None, "not shown": "end"}.get(look["decision"], look["decision"])
        assert (looks.going, looks.reason) == ([], course.reason)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.floats(0.0001, 0.01), st.floats(0.0001, 0.02)), min_size=1, max_size=3))
def test_a_family_closes_as_holm_on_its_sequential_p_values_says(seen):
    looks = Looks(FIVE, "c", [Course("c", family="all") for _ in seen], futility=False)
    for at in range(2):
        for course in looks.open:
            course.seen.append(Support(seen[looks.courses.index(course)][at]))
        looks.decide()
    adjusted = holm([course.p(FIVE) for course in looks.courses])
    assert [course.reason == "efficacy" for course in looks.courses] == [p <= 0.05 * (1 + 1e-12) for p in adjusted]


def test_an_arm_stops_when_its_contrasts_are_closed_and_an_untested_one_goes_on():
    looks = Looks(FIVE, "abcx", [Course("ac", family="all"), Course("bc", family="all")])
    for course, p in zip(looks.courses, (1e-6, 0.2), strict=True):
        course.seen.append(Support(p, 1.3))
    looks.decide()
    assert looks.going == ["b", "c", "x"]


def test_a_claim_that_missing_units_could_undo_does_not_stop_the_run():
    looks = Looks(FIVE, "tc", [Course("tc", sides=1, is_claim=True, seen=[Support(1e-6, 4.7, 1, 0.3)])])
    looks.decide()
    assert looks.going == ["t", "c"]


@pytest.mark.parametrize(("is_claim", "reason"), [(True, None), (False, "futility")])
def test_futility_does_not_stop_a_claim_that_is_heading_for_a_fail(is_claim, reason):
    course = Course("tc", sides=1, is_claim=is_claim, seen=[Support(0.98, -2.05, 0.02, 0.98)])
    Looks(FIVE, "tc", [course]).decide()
    assert course.reason == reason


def test_only_an_arm_that_stays_can_drop_another():
    looks = Looks(FIVE, "abc", drop_losers=True)
    looks.drop("abc", lambda one, other: {"ab": 2.0, "bc": 3.0, "ac": 1.9}[one + other])
    looks.decide()
    assert (looks.dropped, looks.going) == ({"b": 1}, ["a", "c"])


def test_the_expected_share_of_calls_is_near_the_exact_one():
    null, effect, _ = (case["expected_items"] / 723 for case in cases("sequential_operating_characteristics"))
    found = [expected_share(lambda: Looks(FIVE, "tc", [Course("tc")]), effect=one) for one in (False, True)]
    assert found == pytest.approx([null, effect], abs=0.04)
