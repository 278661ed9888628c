"""Checks each claim, and the ranking, against the measure's range and the number of items."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import polars as pl

from equipoise.design.adapter import Check
from equipoise.tasks.analysis.contrasts import Comparison
from equipoise.tasks.analysis.families import family_size
from equipoise.tasks.analysis.ranking import Contest
from equipoise.tasks.stats.claims import Claim
from equipoise.tasks.stats.sample import Sample
from equipoise.tasks.stats.tango import Changes
from equipoise.units.measure import CallMeasure, Measure

USUAL_CHANGES = 0.1
_SOURCES_OF_RANGES = {
    "cost_usd": "Give each seat a price and max_tokens, or an application max_cost_usd, or register",
    "output_tokens": "Give each seat max_tokens, or register",
}


def claim_checks(tests: Sequence[Comparison]) -> Iterator[Check]:
    """Yield the checks of each test that makes a claim."""
    for test in tests:
        claim = test.claim
        if claim is None:
            continue
        alpha = test.contrast.alpha / family_size(tests, test)
        if fault := range_fault(test.measure) or test.margin_fault:
            yield Check("claims", False, f"{test.name}: {fault}")
        elif test.contrast.alternative not in ("two-sided", claim.alternative):
            text = f'alternative = "{test.contrast.alternative}" is not the direction of its claim. Take it out.'
            yield Check("claims", False, f"{test.name}: {text}")
        elif sample := _planned_sample(test):
            yield _cost_of_range(test, sample, alpha)
            if claim.kind != "better" and not isinstance(test.measure, CallMeasure):
                yield _margin_check(test, claim, sample, alpha)


def ranking_checks(contest: Contest, arms: Sequence[str], alpha: float) -> Iterator[Check]:
    """Yield the checks of a ranking, which rules an arm out by the test of the claim "better"."""
    test = contest.comparison(arms[0], arms[1])
    if fault := range_fault(contest.measure):
        yield Check("claims", False, f"{test.name}: {fault}")
    elif sample := _planned_sample(test):
        yield _cost_of_range(test, sample, alpha / (len(arms) - 1))


def range_fault(measure: Measure) -> str | None:
    """Return why no claim can be tested on a measure, with the cure, or None if it has a range."""
    if measure.claim_range:
        return None
    cure = _SOURCES_OF_RANGES.get(measure.name, "Register")
    return (
        f"{measure.name} has no range, so no test can rule out a rare, large value. "
        f"{cure} one: [measures.{measure.name}] with range = [lowest, highest]."
    )


def _planned_sample(test: Comparison) -> Sample | None:
    """Return the sample that the study would give if nothing were missing and all scores were equal."""
    ends = test.measure.claim_range
    return test.method.sample(test.frame.with_columns(score=pl.lit(ends[0])), ends) if ends else None


def _cost_of_range(test: Comparison, sample: Sample, alpha: float) -> Check:
    """Say how much power the range costs. That of a built-in measure is often far wider than its usual values."""
    measure, built_in = test.measure, isinstance(test.measure, CallMeasure)
    low, high = measure.claim_range or (0, 1)
    least = Changes(0, 0, sample.effective_clusters, sample.reach).interval(max(1 - 2 * alpha, 0.01))[1]
    edge = "the margin" if test.contrast.margin else "0"
    text = (
        f"{test.name}: the test allows for a rare {measure.name} anywhere from {low:g} to {high:g}, which costs power. "
        f"With {test.method.size(sample.found)}, the difference must clear {edge} "
        f"by about {least:.2g} or more, however little the values vary."
    )
    if built_in and measure.range is None:
        cure = f"Add items, or register a tighter cap: [measures.{measure.name}] with range = [0, cap]."
        return Check("range", False, f"{text} {cure}", warning=True)
    return Check("range", True, text)


def _margin_check(test: Comparison, claim: Claim, sample: Sample, alpha: float) -> Check:
    """Warn if equal arms, which differ on a tenth of the items, would pass less than half the time."""
    clusters, reach, size = sample.effective_clusters, sample.reach, test.method.size(sample.found)
    pairs = sample.found.items if test.method.counts_items else clusters
    changes = Changes.of_whole_range(0, reach * math.sqrt(USUAL_CHANGES / pairs), clusters, reach)
    if claim.z(changes) >= -NormalDist().inv_cdf(alpha):
        return Check("margin", True, f"{test.name}: {size} can meet a margin of {claim.margin:g}")
    times, least = claim.growth(changes, alpha), changes.interval(max(1 - 2 * alpha, 0.01))[1]
    return Check(
        "margin",
        False,
        f"{test.name}: {size} can hardly meet a margin of {claim.margin:g}. Equal arms that differ on a tenth of the "
        f"items would need {f'about {times:.1f}' if times else 'over 1,000'} times as many, or a margin over "
        f"{least:.2g}. `equipoise power` tries other assumptions.",
        warning=True,
    )
