"""The figures and the decision of a contrast that makes a claim."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from equipoise.records import Json
from equipoise.tasks.verify import statistics
from equipoise.tasks.verify.statistics import Call
from equipoise.tasks.verify.statistics.margins import Margin
from equipoise.tasks.verify.statistics.proportions import score_interval
from equipoise.tasks.verify.statistics.seen import Tested
from equipoise.tasks.verify.tally import About


def margin_of(contrast: Mapping[str, Any], better: str) -> Margin | None:
    if contrast.get("claim") is None:
        return None
    return Margin(contrast["claim"], contrast.get("margin") or 0, 1 if better == "higher" else -1)


def direction(contrast: Mapping[str, Any], better: str) -> str:
    """The alternative of a contrast's test, which a claim settles."""
    if contrast.get("claim") is None:
        return str(contrast["alternative"])
    return "two-sided" if contrast["claim"] == "equivalent" else {"higher": "greater", "lower": "less"}[better]


def at_the_margin(margin: Margin | None, result: Tested, level: float) -> Json:
    """A test's figures, with those that a margin replaces."""
    if margin is None or not margin.size or result["estimate"] is None:
        return dict(result)
    table = margin.table(result)
    return {
        **result,
        **dict.fromkeys(["exact", "inverted_interval", "least_p"]),
        "p": margin.test(result)[0],
        "interval": score_interval(table, level, margin.correction) if table else [None, None],
        "interval_method": "Tango",
        "degenerate": False,
    }


def bounds_to_clear(
    margin: Margin, calls: Sequence[Call], failed: Sequence[bool], sides: Sequence[Any], **options: Any
) -> list[float | None]:
    scores = [call.score for call in calls if call.score is not None]
    if not scores:
        return [None, None]
    units, failures = Counter(call.arm for call in calls), Counter(call.arm for call in compress(calls, failed))
    if margin.claim != "better" and all(10 * failures[arm] > count for arm, count in units.items()):
        calls = [call._replace(score=None) if gone else call for gone, call in zip(failed, calls, strict=True)]
    options["score_range"] = options["score_range"] or (min(scores), max(scores))
    return statistics.attrition_bounds(calls, *sides, **options)


def decision(margin: Margin, entry: Json, result: Tested, family: int, status: str) -> Json:
    opposite = entry["p_opposite"]
    refuted = opposite is not None and opposite <= entry["alpha"] * (1 + 1e-9)
    times = None if refuted or entry["significant"] else margin.times_more(result, entry["alpha"] / family)
    size = entry["items" if entry["test"] == "sign_flip" else "units"]
    passed = entry["significant"] and margin.cleared_by(entry["claim_bounds"]) and status == "complete"
    return {
        "decision": "fail" if refuted and status != "void" else "pass" if passed else "inconclusive",
        "more_items": times and About(max(1, math.ceil(size * times - size)), 1 + 1e-6 * size * times),
    }
