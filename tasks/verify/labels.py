"""Each recorded set of people's labels: its agreement with the judge, and the corrected differences, recomputed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import covariance, fmean, pvariance, variance
from typing import NamedTuple

from equipoise.io.differences import ABSENT, pairs, place
from equipoise.results.contrasts import DEFAULT_FAMILY
from equipoise.results.records import Json
from equipoise.tasks.verify import grades
from equipoise.tasks.verify.claims import decision, margin_of, reaches
from equipoise.tasks.verify.statistics.calls import best_of, signs
from equipoise.tasks.verify.statistics.margins import Margin
from equipoise.tasks.verify.statistics.proportions import score_z
from equipoise.tasks.verify.statistics.ranged import table_like
from equipoise.tasks.verify.statistics.spending import upper_tail
from equipoise.tasks.verify.stored import Stored
from equipoise.tasks.verify.tally import About, Tally, agrees, differing

FEWEST = 30


class _Graded(NamedTuple):
    """One unit's grade from the judge and label from a person."""

    asked: bool
    """Whether the unit needs a label."""
    grade: float
    label: float
    task: tuple[str, str]
    """The variant and the seat, which its other draws share."""


def check_labels(tally: Tally, stored: Stored, results: Json, events: Sequence[Json]) -> None:
    """Recompute each recorded set of labels, and compare it with the record."""
    for number, event in enumerate(events, 1):
        if event.get("corrected"):
            where = f"the ledger's set of labels {number}"
            with tally.reading(where):
                for path, kept, found in pairs(event, _recompute(stored, results, event)):
                    if found is not ABSENT:
                        fault = f"it {differing(kept, 'the labels give', found)}"
                        tally.expect(kept is not ABSENT and agrees(kept, found), f"{where}: {place(path)}", fault)


def _recompute(stored: Stored, results: Json, event: Json) -> Json:
    """Return the agreement and the corrected contrasts that one set of labels gives."""
    judge, measure = stored.stages[event["stage"]], event["measure"]
    labels: dict[grades.Place, float | None] = {}
    for row in stored.rows[judge["name"]]:
        if row.outcome != "skipped" and labels.get(key := grades.graded_place(row, judge)) is None:
            labels[key] = event["labels"].get(row.unit)
    both = [
        (grade, label)
        for row in stored.rows[judge["grades"] or ""]
        if (label := labels.get(grades.place(row))) is not None and (grade := row.measure(measure)) is not None
    ]
    tested = [
        entry for entry in results["contrasts"] if (entry["stage"], entry["measure"]) == (judge["grades"], measure)
    ]
    same = fmean(grade == label for grade, label in both)
    chance = sum(
        fmean(grade == value for grade, _ in both) * fmean(label == value for _, label in both)
        for value in {grade for grade, _ in both}
    )
    corrected = {entry["name"]: _corrected(stored, entry, labels) for entry in tested}
    _decide(results, corrected)
    return {
        "labelled": len(both),
        "agreement": same,
        "kappa": (same - chance) / (1 - chance) if chance < 1 else None,
        "corrected": list(corrected.values()),
    }


def _decide(results: Json, corrected: dict[str, Json]) -> None:
    """Adjust the p-values of each corrected claim, and add its decision."""

    def alpha(entry: Json) -> float:
        return float(entry["stopping"]["looks"][-1]["threshold"] if "stopping" in entry else entry["alpha"])

    claims = [entry for entry in results["contrasts"] if entry["decision"]]
    labelled = [entry for entry in claims if "p_claim" in corrected.get(entry["name"], ())]
    joint = [entry for entry in claims if (entry["family"] or DEFAULT_FAMILY) == DEFAULT_FAMILY]
    together = all(
        reaches(corrected[entry["name"]]["p_claim"], alpha(entry)) if entry in labelled else entry["decision"] == "pass"
        for entry in joint
    )
    for entry in labelled:
        found = corrected[entry["name"]]
        members = [other["family"] for other in results["contrasts"]].count(entry["family"]) if entry["family"] else 1
        for name, times in {"p_claim": 1 if together and entry in joint else members, "p_opposite": members}.items():
            found[name] = About(min(1, found[name] * times), 1e-6 * found[name] * times)
        found["decision"] = decision(found["p_claim"], found["p_opposite"], alpha(entry), results["status"])


def _claim_p_values(margin: Margin, contrast: Json, estimate: float, error: float, count: int, widest: float) -> Json:
    """Return the p-values of a claim and of its opposite on a corrected estimate, before adjustment."""
    from scipy.special import stdtr

    def p(value: float, edge: float, side: int) -> float:
        value = sorted([-widest, value, widest])[1]
        z = score_z(table_like(value, error, count, widest), edge, margin.correction)
        return max(upper_tail(side * z), float(stdtr(count - 1, -side * (value - edge) / error)))

    moved = [estimate + bound - (contrast["estimate"] or 0) for bound in contrast["claim_bounds"] if bound is not None]
    return {
        "p_claim": max(p(value, edge, side) for value in (estimate, *moved) for side, edge in margin.edges.items()),
        "p_opposite": min(p(estimate, edge, -side) for side, edge in margin.edges.items()),
    }


def _clusters(
    stored: Stored, contrast: Json, labels: dict[grades.Place, float | None], middle: float
) -> Iterator[tuple[int, int, float, float]]:
    """Yield each cluster in the order of sampling: its items, the labels that it needs, and the sums of its
    differences by the judge and by people. The last is NaN where a label is lacking."""
    weights = signs(contrast["treatment"], contrast["control"], contrast["minus"])
    values: dict[str, dict[str, dict[str, list[_Graded]]]] = defaultdict(lambda: defaultdict(dict))
    gone = [] if contrast["seat"] else stored.given_up(contrast["stage"])
    for row in (row for row in stored.rows[contrast["stage"]] if row.stratum not in gone):
        asked, grade = grades.place(row) in labels, row.measure(contrast["measure"])
        if row.arm in weights and contrast["seat"] in (None, row.stratum) and (asked or grade is not None):
            grade = middle if grade is None else grade
            label = labels[grades.place(row)] if asked else grade
            entry = _Graded(asked, grade, math.nan if label is None else label, (row.variant, row.stratum))
            values[row.cluster][row.item].setdefault(row.arm, []).append(entry)
    for cluster in sorted(values, key=lambda name: stored.rank("worksheet", name)):
        items = list(values[cluster].values())
        if "over_draws" in contrast:
            items = [{arm: _joined(own, stored, contrast) for arm, own in item.items()} for item in items]
        arms = [pair for item in items if len(item) == len(weights) and all(item.values()) for pair in item.items()]
        judged = sum(weights[arm] * fmean(unit.grade for unit in own) for arm, own in arms)
        labelled = sum(weights[arm] * fmean(unit.label for unit in own) for arm, own in arms)
        if arms:
            yield len(arms) // len(weights), sum(unit.asked for _, own in arms for unit in own), judged, labelled


def _joined(units: Sequence[_Graded], stored: Stored, contrast: Json) -> list[_Graded]:
    """Return an arm's units on an item, each scored by all or any of its task's draws. Empty if a draw is lacking."""
    best, joined = best_of(stored.measure(contrast["stage"], contrast["measure"])), []
    for asked, _, _, task in units:
        draws = [unit for unit in units if unit.task == task]
        if len(draws) != contrast["draws"]:
            return []
        needed = len(draws) if contrast["over_draws"] == "all" else 1
        grade = float(sum(unit.grade == best for unit in draws) >= needed)
        label = float(sum(unit.label == best for unit in draws) >= needed)
        joined.append(_Graded(asked, grade, math.nan if any(math.isnan(unit.label) for unit in draws) else label, task))
    return joined


def _corrected(stored: Stored, contrast: Json, labels: dict[grades.Place, float | None]) -> Json:
    """Return a contrast's estimate, interval and p-value as people's labels correct them."""
    from scipy.special import stdtr, stdtrit

    low, high = stored.measure(contrast["stage"], contrast["measure"]).range or (0, 1)
    clusters = list(_clusters(stored, contrast, labels, (low + high) / 2))
    low, high = (0, 1) if "over_draws" in contrast else (low, high)
    end = max((at + 1 for at, cluster in enumerate(clusters) if cluster[1] and not math.isnan(cluster[3])), default=0)
    sample = [cluster for cluster in clusters[:end] if not math.isnan(cluster[3])]
    rest = [cluster for at, cluster in enumerate(clusters) if at >= end or math.isnan(cluster[3])]
    count = len(sample)
    found = {"contrast": contrast["name"], "judge_estimate": contrast["estimate"], "level": contrast["level"]}
    found |= {"labelled": count, "passed_over": end - count}
    if count < FEWEST:
        return found | {"estimate": None, "interval": [None, None], "p": None}
    size = fmean(cluster[0] for cluster in clusters)
    people, judge, others = (
        [cluster[at] / size for cluster in part] for part, at in ((sample, 3), (sample, 2), (rest, 2))
    )
    trust = 0.0
    if others and max(judge + others) - min(judge + others) > 1e-12 * (high - low):
        together = covariance(people, judge) * (count - 1) / count
        trust = min(max(together * len(others) / len(clusters) / variance(judge + others), 0), 1)
    left = [label - trust * grade for label, grade in zip(people, judge, strict=True)]
    estimate, square = fmean(left), variance(left) / count + (high - low) ** 2 / (count * (count - 1))
    if others:
        estimate, square = estimate + trust * fmean(others), square + trust**2 * pvariance(others) / len(others)
    reach, slack = -stdtrit(count - 1, (1 - contrast["level"]) / 2) * math.sqrt(square), 1e-9 * (high - low)
    if margin := margin_of(contrast, contrast["better"]):
        widest = (high - low) * (2 if contrast["minus"] else 1)
        found |= _claim_p_values(margin, contrast, estimate, math.sqrt(square), count, widest)
    return found | {
        "estimate": About(estimate, slack),
        "interval": [About(estimate - reach, slack), About(estimate + reach, slack)],
        "p": About(2 * float(stdtr(count - 1, -abs(estimate) / math.sqrt(square))), 1e-9),
    }
