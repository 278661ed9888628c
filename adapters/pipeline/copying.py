"""The built-in gate, which detects copying. docs/reference/adapters/pipeline.md states its rules."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, TypedDict

from pydantic import Field, StrictBool

from equipoise.io.validation import Strict
from equipoise.spec.values import Count

Limit = Annotated[float, Field(gt=0, le=1)]


class CopySettings(Strict):
    """A product is rejected when it reaches any one of the limits."""

    enabled: StrictBool
    run_lines: Count = 20
    run_share: Limit = 0.15
    covered_share: Limit = 0.35
    covering_run: Count = 5
    similarity: Limit = 0.9


class CopyMeasures(TypedDict):
    """How much of its source a product copies."""

    longest_run: int
    covered_share: float
    similarity: float


class CopyVerdict(TypedDict):
    """The gate's reason to reject a product, or None if it passes, with the settings applied and the measures."""

    reason: str | None
    applied: dict[str, Any]
    measures: CopyMeasures


def copy_gate(source: str, product: str, settings: Mapping[str, Any]) -> CopyVerdict:
    """Return the verdict on a product. A gate that is off still measures, so the report can show what it let by."""
    used = CopySettings.model_validate(settings)
    lines = _lines(source)
    runs = _runs_ending_at(lines, _lines(product))
    longest = max(runs)
    covered = {at - back for at, run in enumerate(runs) if run >= used.covering_run for back in range(run)}
    share, similarity = len(covered) / len(lines), _similarity(source, product)
    reasons = []
    if longest >= used.run_lines or longest / len(lines) >= used.run_share:
        reasons.append(f"it copies a run of {longest} of the source's {len(lines)} lines")
    if share >= used.covered_share:
        reasons.append(f"copied runs cover {share:.0%} of the source")
    if similarity >= used.similarity:
        reasons.append("its text is nearly identical to the source")
    return {
        "reason": "; ".join(reasons) if used.enabled and reasons else None,
        "applied": used.model_dump(),
        "measures": {"longest_run": longest, "covered_share": share, "similarity": similarity},
    }


def _lines(text: str) -> list[str]:
    """Return a text's lines that are not blank, with single spaces."""
    return [" ".join(words) for line in text.split("\n") if (words := line.split())]


def _runs_ending_at(source: list[str], product: list[str]) -> list[int]:
    """Return, for each line of the source, the longest run of lines that ends there and is in the product too."""
    places = defaultdict(list)
    for at, line in enumerate(product):
        places[line].append(at)
    longest: list[int] = []
    runs: dict[int, int] = {}
    for line in source:
        runs = {at: runs.get(at - 1, 0) + 1 for at in places[line]}
        longest.append(max(runs.values(), default=0))
    return longest


def _similarity(source: str, product: str) -> float:
    """Return the share of the source's token triples that the product has. Rewrapping or padding does not lower it."""
    ours, theirs = (re.findall(r"\w+|\S", text) for text in (source, product))
    width = min(3, len(ours))
    wanted, present = (Counter(zip(*(tokens[at:] for at in range(width)), strict=False)) for tokens in (ours, theirs))
    return (wanted & present).total() / wanted.total()
