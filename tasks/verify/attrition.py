"""The rule that over a tenth of an arm must not be missing, recomputed."""

from collections.abc import Iterator

from equipoise.results.records import Json
from equipoise.tasks.verify.contrasts import has_failed
from equipoise.tasks.verify.stored import Stored


def attrition_rule(stored: Stored) -> Iterator[Json]:
    """Yield the broken rule, with the largest share of an arm that lacks a tested measure, if that is over a tenth."""
    design, main = stored.design, stored.main_stage
    tested = [(contrast["stage"] or main, contrast["measure"]) for contrast in design["contrasts"]]
    tested.append((main, design.get("ranking", {}).get("measure", "score")))
    shares = [0.0]
    for stage, name in set(tested):
        measure, missing = stored.measures(stage).get(name), dict[str, list[bool]]()
        for row in stored.rows[stage]:
            if row.outcome == "scored":
                lacks = measure is not None and row.measure(name) is None and not has_failed(row, measure)
            elif row.outcome == "dropped":
                lacks = design["rules"]["max_dropped"] is None
            elif row.outcome in ("failed", "harness_error"):
                lacks = row.outcome == "harness_error"
            else:
                continue
            missing.setdefault(row.arm, []).append(lacks)
        shares += [sum(own) / len(own) for own in missing.values()]
    if max(shares) > 0.1:
        yield {"rule": "missing", "breaks": "unreliable", "value": max(shares), "passed": False}
