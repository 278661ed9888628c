"""Checks each claim against its measure, and against the number of items."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import polars as pl

from equipoise.adapter import Check
from equipoise.tasks.analysis.contrasts import Comparison, family_size
from equipoise.tasks.stats.claims import Claim, changes_like

USUAL_CHANGES = 0.1


def claim_checks(tests: Sequence[Comparison]) -> Iterator[Check]:
    for test in tests:
        if (claim := test.claim) is None:
            continue
        if fault := test.margin_fault:
            yield Check("claims", False, f"{test.name}: {fault}")
        elif test.contrast.alternative not in ("two-sided", claim.alternative):
            text = f'alternative = "{test.contrast.alternative}" is not the direction of its claim. Take it out.'
            yield Check("claims", False, f"{test.name}: {text}")
        elif claim.kind != "better":
            yield from _margin(test, claim, test.contrast.alpha / family_size(tests, test))


def _margin(test: Comparison, claim: Claim, alpha: float) -> Iterator[Check]:
    """Warn if equal arms, which differ on a tenth of the items, would pass less than half the time."""
    planned = test.method.run(test.frame.with_columns(score=pl.lit(0.0)), with_interval=False)
    if test.measure.range is None or planned.evidence is None:
        yield Check("margin", None, f"{test.name}: its measure has no range. Plan it with `equipoise power --pilot`.")
        return
    clusters, reach = planned.evidence.effective_clusters, planned.evidence.reach
    pairs = planned.items if test.method.strata is None else clusters
    changes = changes_like(0, reach * math.sqrt(USUAL_CHANGES / pairs), clusters, reach)
    size = test.method.size(planned)[1]
    if claim.z(changes) >= -NormalDist().inv_cdf(alpha):
        yield Check("margin", True, f"{test.name}: {size} can meet a margin of {claim.margin:g}")
        return
    times, least = claim.growth(changes, alpha), changes.interval(max(1 - 2 * alpha, 0.01))[1]
    yield Check(
        "margin",
        False,
        f"{test.name}: {size} can hardly meet a margin of {claim.margin:g}. Equal arms that differ on a tenth of the "
        f"items would need {f'about {times:.1f}' if times else 'over 1,000'} times as many, or a margin over "
        f"{least:.2g}. `equipoise power` tries other assumptions.",
        warning=True,
    )
