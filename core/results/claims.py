"""The sentences that give the decision on a claim, by its own test or by people's labels."""

import math
from collections.abc import Iterator, Sequence

from equipoise.errors import counted
from equipoise.results.contrasts import ContrastResult, Correction
from equipoise.results.intervals import PREDICTION_POWERED, named_interval
from equipoise.results.labels import FEWEST_LABELLED, LabelSet
from equipoise.results.wording import (
    difference_clause,
    look_phrase,
    measure_phrase,
    number,
    p_clause,
    p_text,
    side_names,
    span,
)
from equipoise.spec.contrasts import Contrast

POOR_KAPPA = 0.6


def claim_phrases(entry: ContrastResult, control: str) -> tuple[str, str]:
    """Return what the treatment is if the claim is true, and what it is if the claim is false."""
    if not entry["margin"]:
        return f"better than {control}", f"worse than {control}"
    margin = f"{entry['margin']:g}"
    return {
        "better": (f"better than {control} by more than {margin}", f"not better than {control} by {margin}"),
        "no-worse": (
            f"no worse than {control}, within a margin of {margin}",
            f"worse than {control}, by more than the margin of {margin}",
        ),
        "equivalent": (
            f"equivalent to {control}, within a margin of {margin}",
            f"further from {control} than the margin of {margin}",
        ),
    }[entry["claim"]]


def claim_sentence(
    contrast: Contrast, entry: ContrastResult, status: str, *, staged: bool, counts_items: bool, has_looks: bool
) -> str:
    """Return the decision, the claim and the evidence in one sentence.

    `status` is the run's. `counts_items` says whether the test's sample is of items, and not of calls.
    """
    treatment, control = side_names(contrast)
    control += f" {measure_phrase(entry)}"
    control += f" in the stage {entry['stage']}" if staged else ""
    claimed, opposite = claim_phrases(entry, control)
    decision = entry["decision"] or "inconclusive"
    opening = decision.capitalize() + (f" on the seat {entry['seat']}" if entry["seat"] else "") + look_phrase(entry)
    if entry["claim_range"] is None:
        return f"{opening}: {contrast.measure} has no range, so no test can show that {treatment} is {claimed}."
    if entry["p"] is None:
        return f"{opening}: too few units have a score to tell whether {treatment} is {claimed}."
    found = difference_clause(entry, p_clause(entry))
    if decision != "inconclusive":
        return f"{opening}: {treatment} is {claimed if decision == 'pass' else opposite}; {found}."
    if "stopping" in entry and entry["stopping"]["reason"] == "futility":
        opening += ", where it was stopped as unlikely to pass"
    why = _why_inconclusive(entry, status, counts_items=counts_items, has_looks=has_looks)
    return f"{opening}: it is neither shown nor ruled out that {treatment} is {claimed}; {found}, {why}."


def _why_inconclusive(entry: ContrastResult, status: str, *, counts_items: bool, has_looks: bool) -> str:
    """Return the clause that says why a claim is undecided, or what would settle it."""
    (low, high), more = entry["claim_bounds"], entry["more_items"]
    if status == "void" or (entry["significant"] and status != "complete"):
        return f"but the run is {'unfinished' if status == 'stopped' else status}"
    if "statistic" in entry and not entry["significant"]:
        return "and more items would narrow the interval"
    if low != high and (entry["significant"] or more is None):
        bounds = f"could put it anywhere from {span(entry['claim_bounds'])}"
        return f"but the units that are missing or failed {bounds}, and the worst case does not pass"
    if more is None:
        return f"too near {'the margin' if entry['margin'] else 0} for any practical study to settle it"
    wanted = counted(_two_digits(more), "more item" if counts_items else "more call")
    if counts_items and entry["clusters"] < entry["items"]:
        clusters = _two_digits(math.ceil(more * entry["clusters"] / entry["items"]))
        wanted = f"{counted(clusters, 'more cluster')} of this size"
    return f"and about {wanted} would probably settle it{' in a run with no looks' if has_looks else ''}"


def _two_digits(count: int) -> int:
    """Round a count to two significant digits."""
    return round(count, 2 - len(str(count)))


def labelled_claim_sentence(entry: ContrastResult, corrected: Correction) -> str:
    """Return the decision on a judged claim by people's labels, beside the judge's own estimate."""
    treatment, control = (" and ".join(arms) for arms in (entry["treatment"], entry["control"]))
    if entry["minus"]:
        treatment, control = f"{treatment} less {control}", " less ".join(map(" and ".join, entry["minus"]))
    measure = measure_phrase(entry)
    claimed, opposite = claim_phrases(entry, f"{control} {measure}")
    decision, labelled = corrected.get("decision", "inconclusive"), f"{corrected['labelled']:,} items or clusters"
    opening = decision.capitalize() + (f" on the seat {entry['seat']}" if entry["seat"] else "")
    if "decision" not in corrected:
        return (
            f"{opening}: by the judge {treatment} is {claimed}, but people's labels cover {labelled}, and a check "
            f"of the judge needs {FEWEST_LABELLED}. Label a larger worksheet, written with --items."
        )
    finding = {
        "pass": f"{treatment} is {claimed}",
        "fail": f"{treatment} is {opposite}",
        "inconclusive": f"it is neither shown nor ruled out that {treatment} is {claimed}",
    }[decision]
    p = p_text(corrected["p_opposite"] if decision == "fail" else corrected["p_claim"])
    return (
        f"{opening}, by people's labels of {labelled}: {finding}; the corrected difference is "
        f"{number(corrected['estimate'], signed=True)} (p = {p}), where the judge alone gives "
        f"{number(entry['estimate'], signed=True)}."
    )


def label_notes(label_sets: Sequence[LabelSet], contrasts: Sequence[ContrastResult]) -> Iterator[str]:
    """Yield what people's labels say of the judges, by each labeller's latest labels for each measure."""
    latest = {(labels["stage"], labels.get("measure", "score"), labels["labeller"]): labels for labels in label_sets}
    for entry in contrasts:
        if entry.get("judge_decision") not in (None, entry.get("decision")):
            yield (
                f"{entry['name']}: people's labels decide the claim. On the judge's scores alone, which results.json "
                f"keeps, the decision was: {entry['judge_decision']}."
            )
    for labels in latest.values():
        yield from notes_on(labels)


def notes_on(labels: LabelSet) -> Iterator[str]:
    """Yield what one set of labels says of a judge, and of the contrasts that rest on its grades."""
    for corrected in labels.get("corrected", ()):
        if "decision" in corrected:
            yield f"{corrected['contrast']}: on these labels, the decision on its claim is: {corrected['decision']}."
    whose = f"the labels of {labels['labeller']}" if labels["labeller"] else "people's labels"
    for corrected in labels.get("corrected", ()):
        opening = f"{corrected['contrast']}, on {corrected['measure']}:"
        labelled = f"{corrected['labelled']:,} items or clusters"
        if corrected["estimate"] is None:
            yield (
                f"{opening} {whose} cover every arm of {labelled}, and a correction needs {FEWEST_LABELLED}. "
                "Write a larger worksheet, with --items."
            )
            continue
        interval = named_interval(span(corrected["interval"]), corrected["level"], PREDICTION_POWERED)
        yield (
            f"{opening} corrected by {whose} on {labelled}, the difference is "
            f"{number(corrected['estimate'], signed=True)} ({interval}; two-sided p = {p_text(corrected['p'])}). "
            f"The judge alone gives {number(corrected['judge_estimate'], signed=True)}."
        )
        if corrected["passed_over"]:
            lacking = counted(corrected["passed_over"], "item or cluster lacks", "items or clusters lack")
            yield f"{opening} {lacking} a label. The correction holds only if they were skipped at random."
    if labels["kappa"] is not None and labels["kappa"] < POOR_KAPPA:
        yield (
            f"The judge of {labels.get('measure', 'score')} agrees poorly with {whose}: {labels['agreement']:.0%} of "
            f"{labels['labelled']:,}, and Cohen's kappa is {number(labels['kappa'])}."
        )
