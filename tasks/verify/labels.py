"""Each recorded set of people's labels: its agreement with the judge, and the corrected differences, recomputed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import covariance, fmean, pvariance, variance

from equipoise.differences import ABSENT, pairs, place
from equipoise.records import Json
from equipoise.tasks.verify import grades
from equipoise.tasks.verify.statistics.calls import signs
from equipoise.tasks.verify.stored import Stored
from equipoise.tasks.verify.tally import About, Tally, agrees, differing

FEWEST = 30


def check_labels(tally: Tally, stored: Stored, contrasts: Sequence[Json], events: Sequence[Json]) -> None:
    for number, event in enumerate(events, 1):
        if event.get("corrected"):
            where = f"the ledger's set of labels {number}"
            with tally.reading(where):
                for path, kept, found in pairs(event, _recompute(stored, contrasts, event)):
                    if found is not ABSENT:
                        fault = f"it {differing(kept, 'the labels give', found)}"
                        tally.expect(kept is not ABSENT and agrees(kept, found), f"{where}: {place(path)}", fault)


def _recompute(stored: Stored, contrasts: Sequence[Json], event: Json) -> Json:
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
    tested = [one for one in contrasts if (one["stage"], one["measure"]) == (judge["grades"], measure)]
    same = fmean(grade == label for grade, label in both)
    chance = sum(
        fmean(grade == value for grade, _ in both) * fmean(label == value for _, label in both)
        for value in {grade for grade, _ in both}
    )
    return {
        "labelled": len(both),
        "agreement": same,
        "kappa": (same - chance) / (1 - chance) if chance < 1 else None,
        "corrected": [_corrected(stored, one, labels) for one in tested],
    }


def _clusters(
    stored: Stored, contrast: Json, labels: dict[grades.Place, float | None], middle: float
) -> Iterator[tuple[int, int, float, float]]:
    """For each cluster, in the order of sampling: its items, the labels that it needs, and the sums of its
    differences by the judge and by people. The last is NaN where a label is lacking."""
    weights = signs(contrast["treatment"], contrast["control"], contrast["minus"])
    values: dict[str, dict[str, dict[str, list[tuple[bool, float, float]]]]] = defaultdict(lambda: defaultdict(dict))
    gone = [] if contrast["seat"] else stored.given_up(contrast["stage"])
    for row in (row for row in stored.rows[contrast["stage"]] if row.stratum not in gone):
        asked, grade = grades.place(row) in labels, row.measure(contrast["measure"])
        if row.arm in weights and contrast["seat"] in (None, row.stratum) and (asked or grade is not None):
            grade = middle if grade is None else grade
            label = labels[grades.place(row)] if asked else grade
            entry = asked, grade, math.nan if label is None else label
            values[row.cluster][row.item].setdefault(row.arm, []).append(entry)
    for cluster in sorted(values, key=lambda name: stored.rank("worksheet", name)):
        arms = [pair for item in values[cluster].values() if len(item) == len(weights) for pair in item.items()]
        judged, labelled = (sum(weights[arm] * fmean(one[at] for one in own) for arm, own in arms) for at in (1, 2))
        if arms:
            yield len(arms) // len(weights), sum(one[0] for _, own in arms for one in own), judged, labelled


def _corrected(stored: Stored, contrast: Json, labels: dict[grades.Place, float | None]) -> Json:
    from scipy.special import stdtr, stdtrit

    low, high = stored.measure(contrast["stage"], contrast["measure"]).range or (0, 1)
    clusters = list(_clusters(stored, contrast, labels, (low + high) / 2))
    end = max((at + 1 for at, one in enumerate(clusters) if one[1] and not math.isnan(one[3])), default=0)
    sample = [one for one in clusters[:end] if not math.isnan(one[3])]
    rest = [one for at, one in enumerate(clusters) if at >= end or math.isnan(one[3])]
    count = len(sample)
    found = {"contrast": contrast["name"], "judge_estimate": contrast["estimate"], "level": contrast["level"]}
    found |= {"labelled": count, "passed_over": end - count}
    if count < FEWEST:
        return found | {"estimate": None, "interval": [None, None], "p": None}
    size = fmean(one[0] for one in clusters)
    people, judge, others = ([one[at] / size for one in part] for part, at in ((sample, 3), (sample, 2), (rest, 2)))
    trust = 0.0
    if others and max(judge + others) - min(judge + others) > 1e-12 * (high - low):
        together = covariance(people, judge) * (count - 1) / count
        trust = min(max(together * len(others) / len(clusters) / variance(judge + others), 0), 1)
    left = [label - trust * grade for label, grade in zip(people, judge, strict=True)]
    estimate, square = fmean(left), variance(left) / count + (high - low) ** 2 / (count * (count - 1))
    if others:
        estimate, square = estimate + trust * fmean(others), square + trust**2 * pvariance(others) / len(others)
    reach, slack = -stdtrit(count - 1, (1 - contrast["level"]) / 2) * math.sqrt(square), 1e-9 * (high - low)
    return found | {
        "estimate": About(estimate, slack),
        "interval": [About(estimate - reach, slack), About(estimate + reach, slack)],
        "p": About(2 * float(stdtr(count - 1, -abs(estimate) / math.sqrt(square))), 1e-9),
    }
