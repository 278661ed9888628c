"""What people's labels say of a judge, in sentences for the first screen."""

from collections.abc import Iterator, Sequence

from equipoise.errors import counted
from equipoise.tasks.analysis.corrected import FEWEST_LABELLED
from equipoise.tasks.analysis.wording import number, p_text, span
from equipoise.tasks.report import Json
from equipoise.tasks.stats.claims import Claim

POOR_KAPPA = 0.6


def label_notes(events: Sequence[Json], contrasts: Sequence[Json]) -> Iterator[str]:
    """From the latest labels of each labeller for each judged measure."""
    latest = {
        (one["stage"], one.get("measure", "score"), one["labeller"]): one
        for one in events
        if one["event"] == "agreement"
    }
    for labels in latest.values():
        yield from _doubted_passes(labels, contrasts)
        yield from notes_on(labels)


def _doubted_passes(labels: Json, contrasts: Sequence[Json]) -> Iterator[str]:
    passes = {one["name"]: one for one in contrasts if one.get("decision") == "pass"}
    for one in labels.get("corrected", ()):
        if one["estimate"] is None or not (entry := passes.get(one["contrast"])):
            continue
        if not Claim(entry["claim"], entry["margin"], entry["better"]).holds_for(*one["interval"]):
            yield f"{one['contrast']}: the pass is the judge's alone. The corrected interval does not bear it out."


def notes_on(labels: Json) -> Iterator[str]:
    whose = f"the labels of {labels['labeller']}" if labels["labeller"] else "people's labels"
    for one in labels.get("corrected", ()):
        opening = f"{one['contrast']}, on {one['measure']}:"
        if one["estimate"] is None:
            yield (
                f"{opening} {whose} cover every arm of {one['labelled']:,} items or clusters, and a correction needs "
                f"{FEWEST_LABELLED}. Write a larger worksheet, with --items."
            )
            continue
        yield (
            f"{opening} corrected by {whose} on {one['labelled']:,} items or clusters, the difference is "
            f"{number(one['estimate'], signed=True)} ({one['level'] * 100:g}% interval {span(one['interval'])}; "
            f"two-sided p = {p_text(one['p'])}). The judge alone gives {number(one['judge_estimate'], signed=True)}."
        )
        if one["passed_over"]:
            yield (
                f"{opening} {counted(one['passed_over'], 'item or cluster lacks', 'items or clusters lack')} a label. "
                "The correction holds only if they were passed over at random."
            )
    if labels["kappa"] is not None and labels["kappa"] < POOR_KAPPA:
        yield (
            f"The judge of {labels.get('measure', 'score')} agrees poorly with {whose}: {labels['agreement']:.0%} of "
            f"{labels['labelled']:,}, and Cohen's kappa is {number(labels['kappa'])}."
        )
