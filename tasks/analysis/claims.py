"""The decision on a contrast's claim: pass, fail or inconclusive."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from equipoise.records import ContrastResult
from equipoise.tasks.analysis.wording import difference_clause, look_phrase, number, p_clause, side_names, span
from equipoise.tasks.stats import TestResult, attrition_bounds
from equipoise.tasks.stats.assumptions import FEW_CLUSTERS
from equipoise.tasks.stats.claims import Claim, Support, support_for

if TYPE_CHECKING:
    from equipoise.tasks.analysis.contrasts import Comparison

MANY_FAILURES = 0.1


def at_most(p: float | None, alpha: float) -> bool:
    return p is not None and p <= alpha * (1 + 1e-12)


def support(test: "Comparison", result: TestResult, frame: pl.DataFrame) -> Support:
    """What a test's result on this frame shows of its claim, or else of a difference."""
    if (claim := test.claim) is None:
        return replace(support_for(result, test.alternative), exact=result.exact)
    withheld = not claim.holds_for(*claim_bounds(test, claim, frame))
    return replace(claim.support(result), withheld=withheld, exact=result.exact)


def claim_bounds(test: "Comparison", claim: Claim, frame: pl.DataFrame) -> tuple[float | None, float | None]:
    """The attrition bounds that a pass must clear. With no known range, the scores that were seen give one."""
    frame = frame.filter(pl.col("arm").is_in(test.arms))
    if not len(seen := frame["score"].drop_nulls().drop_nans().to_numpy()):
        return None, None
    if claim.kind != "better" and _all_fail_often(frame):
        # Arms that fail together look alike, whatever they would have said.
        frame = frame.with_columns(score=pl.when(~pl.col("failed")).then("score"))
    ends = test.measure.range or (float(seen.min()), float(seen.max()))
    return attrition_bounds(
        frame, test.treatment, test.control, score_range=ends, minus=test.minus, strata=test.method.strata
    )


def _all_fail_often(frame: pl.DataFrame) -> bool:
    return "failed" in frame and all(
        arm["failed"].sum() > MANY_FAILURES * len(arm) for arm in frame.partition_by("arm")
    )


def decided(
    test: "Comparison", claim: Claim, result: TestResult, entry: ContrastResult, family: int, status: str
) -> ContrastResult:
    """What a claim adds to its contrast's entry. A run that is not complete passes nothing."""
    alpha, bounds = test.contrast.alpha, claim_bounds(test, claim, test.frame)
    refuted = at_most(entry["p_opposite"], alpha)
    added: ContrastResult = {"claim": claim.kind, "margin": claim.margin, "claim_bounds": bounds, "more_items": None}
    added["decision"] = "inconclusive"
    if refuted and status != "void":
        added["decision"] = "fail"
    elif entry["significant"] and status == "complete" and claim.holds_for(*bounds):
        added["decision"] = "pass"
    elif not (refuted or entry["significant"]) and (changes := claim.changes(result)):
        times = claim.growth(changes, alpha / family)
        size = result.items if test.method.strata is None else result.units
        added["more_items"] = None if times is None else max(math.ceil(size * (times - 1)), 1)
    if added["decision"] == "pass" and claim.margin:
        added["flags"] = [*entry["flags"], *_range_flags(test, claim, result)]
    added["sentence"] = _sentence(test, claim, {**entry, **added}, status)
    return added


def _range_flags(test: "Comparison", claim: Claim, result: TestResult) -> Iterator[str]:
    """With no range, the scores that were seen stand in for it, and few or equal scores say little of it."""
    seen, changes = result.evidence, claim.changes(result)
    if seen and changes and not seen.bounded and (seen.constant or seen.effective_clusters < FEW_CLUSTERS):
        yield (
            f"{test.name}: {test.measure.name} has no known range, and these scores show little of it. The pass "
            f"holds only if no item changes by more than {number(changes.step)}."
        )


def _sentence(test: "Comparison", claim: Claim, entry: Mapping[str, Any], status: str) -> str:
    treatment, control = side_names(test.contrast)
    control += " in score" if test.measure.name == "score" else f" on {test.measure.name}"
    control += f" in the stage {test.stage}" * test.staged
    margin = f"{claim.margin:g}"
    claimed, opposite = {
        "better": (f"better than {control} by more than {margin}", f"not better than {control} by {margin}"),
        "no-worse": (
            f"no worse than {control}, within a margin of {margin}",
            f"worse than {control}, by more than the margin of {margin}",
        ),
        "equivalent": (
            f"equivalent to {control}, within a margin of {margin}",
            f"further from {control} than the margin of {margin}",
        ),
    }[claim.kind]
    if not claim.margin:
        claimed, opposite = f"better than {control}", f"worse than {control}"
    opening = entry["decision"].capitalize() + (f" on the seat {entry['seat']}" if entry["seat"] else "")
    opening += look_phrase(entry)
    if entry["p"] is None:
        return f"{opening}: too few units have a score to tell whether {treatment} is {claimed}."
    found = difference_clause(entry, p_clause(entry, "p_opposite" if entry["decision"] == "fail" else "p_adjusted"))
    if entry["decision"] != "inconclusive":
        return f"{opening}: {treatment} is {claimed if entry['decision'] == 'pass' else opposite}; {found}."
    why = _why_open(test, entry, status)
    if entry.get("stopping", {}).get("reason") == "futility":
        opening += ", where it was stopped as unlikely to pass"
    return f"{opening}: it is neither shown nor ruled out that {treatment} is {claimed}; {found}, {why}."


def _why_open(test: "Comparison", entry: Mapping[str, Any], status: str) -> str:
    if status == "void" or (entry["significant"] and status != "complete"):
        return f"but the run is {'unfinished' if status == 'stopped' else status}"
    if entry["significant"]:
        return f"but the units that are missing or failed could put it anywhere from {span(entry['claim_bounds'])}"
    if (more := entry["more_items"]) is None:
        return f"too near {'the margin' if entry['margin'] else 0} for any practical study to settle it"
    rounded, noun = round(more, 2 - len(str(more))), "items" if test.method.strata is None else "calls"
    return f"and about {rounded:,} more {noun} would settle it{' in a run with no looks' * (len(test.shares) > 1)}"
