"""The built-in gate, which detects copying. docs/reference/adapters/pipeline.md states its rules."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, StrictBool

from equipoise.spec import Count
from equipoise.validation import Strict

Limit = Annotated[float, Field(gt=0, le=1)]


class CopySettings(Strict):
    """A product is rejected when it reaches any one of the limits."""

    enabled: StrictBool
    run_lines: Count = 20
    run_share: Limit = 0.15
    covered_share: Limit = 0.35
    covering_run: Count = 5
    similarity: Limit = 0.9


def copy_gate(source: str, product: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """It measures even when it is off, so that the report can show what an open gate let through."""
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
    return [" ".join(words) for line in text.split("\n") if (words := line.split())]


def _runs_ending_at(source: list[str], product: list[str]) -> list[int]:
    """For each line of the source, the longest run of lines that ends there and stands in the product too."""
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
    """The share of the source's token triples that the product has. Rewrapping or padding does not lower it."""
    ours, theirs = (re.findall(r"\w+|\S", text) for text in (source, product))
    width = min(3, len(ours))
    wanted, found = (Counter(zip(*(one[at:] for at in range(width)), strict=False)) for one in (ours, theirs))
    return (wanted & found).total() / wanted.total()
