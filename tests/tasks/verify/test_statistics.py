"""The verifier's statistics against the real ones, and against brute force."""

import json
from dataclasses import asdict, replace
from fractions import Fraction
from itertools import combinations, product
from random import Random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.tasks import stats
from equipoise.tasks.verify import statistics
from equipoise.tasks.verify.statistics import Call
from equipoise.tasks.verify.tally import Tally, agrees
from tests.tasks.verify.detectable import detectable

SCORES = {
    "right or wrong": lambda random: float(random.random() < 0.6),
    "nearly constant": lambda random: 0.1 if random.random() < 0.95 else 0.7,
    "0 to 8": lambda random: float(random.randint(0, 8)),
    "fractions": lambda random: random.randint(0, 7) / random.choice([3, 7, 10, 997]),
    "continuous": lambda random: random.gauss(0, 1),
    "large": lambda random: 1e9 + random.randint(0, 5) / 10,
    "tiny": lambda random: random.random() * 1e-9,
}
RANDOMS = st.randoms(use_true_random=True)


def simulated(random, scores, items, arms="tc", seats=1, variants=1, draws=1, missing=0.0, clusters=None):
    cluster = {item: str(random.randrange(clusters) if clusters else item) for item in range(items)}
    return [
        Call(
            str(item),
            cluster[item],
            arm,
            str(variant),
            str(seat),
            None if random.random() < missing else SCORES[scores](random),
        )
        for item, arm, seat, variant, _ in product(range(items), arms, range(seats), range(variants), range(draws))
    ]


def frame_of(calls):
    return pl.DataFrame(calls, dict.fromkeys(Call._fields, pl.String) | {"score": pl.Float64}, orient="row")


def assert_same(test, calls, *sides, guess=True, **options):
    result = getattr(stats, test)(frame_of(calls), *sides, **options)
    real = json.loads(json.dumps(asdict(replace(result, evidence=None))))
    reported = real if guess else {name: real[name] for name in ("exact", "interval_method")}
    found = getattr(statistics, test)(calls, *sides, reported=reported, **options)
    tally = Tally()
    tally.compare(real, found, {"notes", "evidence"})
    sought = (0.07, options.get("alternative", "two-sided"))
    tally.compare({"detectable": result.detectable(*sought)}, {"detectable": detectable(found, *sought)}, set())
    assert (tally.verdict()["mismatches"], tally.verdict()["unchecked"]) == ([], [])
    return real


def usual_options(random):
    return {
        "alternative": random.choice(["two-sided", "greater", "less"]),
        "level": random.choice([0.95, 0.9, 0.75, 0.5]),
        "seed": random.randint(-5, 5),
        "samples": 199,
        "guess": random.random() < 0.5,
    }


@pytest.mark.parametrize("scores", SCORES)
@settings(max_examples=15)
@given(random=RANDOMS)
def test_the_sign_flip_test_agrees_with_the_real_one(scores, random):
    pick = random.choice
    arms, sides, minus = pick([("tc", "tc", None), ("tcd", ("t", ["c", "d"]), None), ("tcde", "tc", ("d", "e"))])
    shape = {"seats": pick([1, 2]), "variants": pick([1, 2]), "draws": pick([1, 3]), "clusters": pick([None, 3, 12])}
    calls = simulated(random, scores, pick([1, 2, 5, 9, 14, 40]), arms, missing=pick([0, 0.05, 0.3]), **shape)
    if pick([False, False, True]):
        calls = [call for call in calls if call.arm != "t" or call.variant == "0"]
    options = {"interval": pick(["default", "default", "bootstrap"])}
    options |= {"minus": minus, "replicates": 99, "exact_up_to": pick([4, 16])}
    assert_same("sign_flip", calls, *sides, **options, **usual_options(random))
    bounds = {"score_range": (-5, 2e9 if scores == "large" else 8), "minus": minus}
    real = stats.attrition_bounds(frame_of(calls), *sides, **bounds)
    assert agrees(real, statistics.attrition_bounds(calls, *sides, **bounds))


@pytest.mark.parametrize("scores", SCORES)
@settings(max_examples=15)
@given(random=RANDOMS)
def test_the_stratified_test_agrees_with_the_real_one(scores, random):
    pick = random.choice
    arms, sides = pick([("tc", "tc"), ("tcd", (["t", "d"], "c"))])
    calls = simulated(random, scores, pick([1, 2]), arms, pick([1, 2]), draws=pick([1, 2]), missing=pick([0, 0.3]))
    strata = pick([["seat"], ["item", "seat"], ["seat", "item"]])
    assert_same("stratified_permutation", calls, *sides, strata=strata, **usual_options(random))


@pytest.mark.parametrize(
    ("test", "scores", "shape", "method", "exact"),
    [
        ("sign_flip", "right or wrong", {"items": 3000}, "Tango", True),
        ("sign_flip", "right or wrong", {"items": 300, "clusters": 60}, "inverted sign-flip and Tango", True),
        ("sign_flip", "0 to 8", {"items": 2500, "draws": 2}, "inverted sign-flip", True),
        ("sign_flip", "continuous", {"items": 200}, "inverted sign-flip", False),
        ("stratified_permutation", "0 to 8", {"items": 1, "seats": 3, "draws": 6}, "inverted, exact", True),
        ("stratified_permutation", "right or wrong", {"items": 1500, "seats": 2}, "inverted, sampled", True),
        ("stratified_permutation", "0 to 8", {"items": 160}, "inverted, sampled", True),
        ("stratified_permutation", "continuous", {"items": 30, "missing": 0.1}, "inverted, sampled", False),
    ],
)
def test_larger_studies_agree_by_each_method(test, scores, shape, method, exact):
    real = assert_same(test, simulated(Random(1), scores, **shape), "t", "c", samples=999)
    assert (real["interval_method"], real["exact"]) == (method, exact)


def test_a_far_tail_keeps_its_digits():
    calls = [Call(str(item), str(item), arm, "", "", float(arm == "t")) for item in range(200) for arm in "tc"]
    p = statistics.sign_flip(calls, "t", "c", alternative="greater")["p"]
    assert agrees(2.0**-200, p)
    assert not agrees(2.0**-199, p)


@settings(max_examples=30)
@given(st.lists(st.tuples(*[st.lists(st.integers(0, 4), min_size=1, max_size=3)] * 2), min_size=1, max_size=2))
def test_the_stratified_p_is_that_of_brute_force(strata):
    def differences(treated, others):
        pooled, size = treated + others, len(treated)
        return [
            Fraction(sum(one), size) - Fraction(sum(pooled) - sum(one), len(others))
            for one in combinations(pooled, size)
        ]

    null = [sum(parts) for parts in product(*(differences(*sides) for sides in strata))]
    calls = [
        Call("q", "q", arm, "", str(seat), float(score))
        for seat, sides in enumerate(strata)
        for arm, side in zip("tc", sides, strict=True)
        for score in side
    ]
    found = statistics.stratified_permutation(calls, "t", "c", alternative="greater")
    assert found["p"] == pytest.approx(sum(one >= null[0] for one in null) / len(null))


@given(st.lists(st.none() | st.sampled_from([0.01, 0.04]) | st.floats(0, 1)))
def test_holm_agrees_with_the_real_one(p):
    assert agrees(stats.holm(p), statistics.holm(p))
