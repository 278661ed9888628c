"""A run's finding in everyday words, for the first screen. The exact sentences stand further down."""

import re
from collections.abc import Iterator, Sequence

from equipoise.errors import counted, listed_in_words
from equipoise.results.contrasts import ContrastResult
from equipoise.results.intervals import named_interval
from equipoise.results.records import Results
from equipoise.results.scales import Scale, best_first, described, in_stage, scale_of
from equipoise.results.wording import look_phrase, pooled_seats, seats_sentence, side_name, tested_name
from equipoise.units.measure import OF_THE_CALL

MOST_SENTENCES = 3
_RATE = Scale("", 100, "{}%", is_rate=True)


def finding(results: Results, struck: Sequence[str] = ()) -> str:
    """Return the headline, with its contrasts retold in everyday words.

    `struck` has a pattern for each statement that an erratum corrects. Such a sentence is left as it was stored.
    """
    if results.get("running"):
        return "Another process is running this study now. Until the run ends, no scores are shown."
    if results["status"] == "stopped":
        return "The run has not finished. `equipoise run` resumes it; until it ends, no scores are shown."
    lines = results["headline"].split("\n")
    leading = [entry for entry in results["contrasts"] if entry["sentence"] in lines]
    measures = [entry["measure"] for entry in leading]
    beside = [entry for entry in results["contrasts"] if measures and entry["measure"] not in measures]
    retold = [entry for entry in (*leading, *beside) if _can_retell(results, entry, struck)]
    exact = {line for entry in retold for line in (entry["sentence"], seats_sentence(entry))}
    told = [line for line in lines if line not in exact]
    # With a ranking, its sentence names the winner, and so stands before the contrasts.
    places = (at for at, line in enumerate(lines) if line in exact and not results.get("ranking"))
    at = next(places, len(told))
    told[at:at] = (
        sentence
        for measure in dict.fromkeys(entry["measure"] for entry in retold)
        for sentence in _sentences(results, [entry for entry in retold if entry["measure"] == measure])
    )
    told += dict.fromkeys(
        _rate_explained(entry) for entry in leading if "over_draws" in entry and _stands(entry, struck)
    )
    warning = {
        "void": "This run is void, so it supports no conclusion. For the record: ",
        "unreliable": "This run is unreliable. ",
    }
    return warning.get(results["status"], "") + "\n".join(told)


def _stands(contrast: ContrastResult, struck: Sequence[str]) -> bool:
    """Return whether no erratum touches the contrast."""
    return not (contrast.get("corrected") or any(re.search(pattern, contrast["sentence"]) for pattern in struck))


def _rate_explained(contrast: ContrastResult) -> str:
    """Return the sentence that says what pass^k or pass@k is, with each side's rate."""
    tries = f"{'every one' if contrast['over_draws'] == 'all' else 'at least one'} of {contrast['draws']} tries"
    meaning = f"{tested_name(contrast)} is the share of items on which {tries} passed"
    if contrast["treatment_mean"] is None or pooled_seats(contrast):
        return f"{meaning}."
    treatment, control = (
        _RATE.value(mean, _estimate(contrast)) for mean in (contrast["treatment_mean"], contrast["control_mean"])
    )
    seat = f", on the seat {contrast['seat']}" if contrast["seat"] else ""
    rates = f"{treatment} with {side_name(contrast, 'treatment')}, and {control} with {side_name(contrast, 'control')}"
    return f"{meaning}: {rates}{seat}."


def _can_retell(results: Results, contrast: ContrastResult, struck: Sequence[str]) -> bool:
    """Return whether the contrast is simply the gap between two means, and no erratum touches it."""
    if not _stands(contrast, struck):
        return False
    treatment, control, estimate = contrast["treatment_mean"], contrast["control_mean"], contrast["estimate"]
    if treatment is None or control is None or estimate is None:
        return False
    in_main_stage = all(entry["stage"] == contrast["stage"] for entry in results.get("arms", ()))
    if (
        contrast["minus"]
        or tested_name(contrast) != contrast["measure"]
        or not (in_main_stage and described(results, contrast["measure"]))
    ):
        return False
    return abs(treatment - control - estimate) <= 1e-9 * max(1, abs(treatment))


def _sentences(results: Results, contrasts: Sequence[ContrastResult]) -> Iterator[str]:
    """Yield the decisions, then the differences that were shown, greatest gain first, and then the other tests."""
    for entry in contrasts:
        if entry.get("decision") and pooled_seats(entry):
            yield f"{entry['sentence']} {_by_seat(results, entry)}"
        elif entry.get("decision"):
            words = scale_of(results, entry["measure"]).words
            treatment, control = _means(results, entry)
            arms = f"{treatment} with {side_name(entry, 'treatment')}, and {control} with {side_name(entry, 'control')}"
            opening = words[0].upper() + words[1:] if words != entry["measure"] else words
            yield f"{entry['sentence']} {opening} {'were' if entry['measure'] == 'output_tokens' else 'was'} {arms}."
    undecided = sorted((entry for entry in contrasts if not entry.get("decision")), key=lambda entry: -_gain(entry))
    found, unfound = ([entry for entry in undecided if entry["significant"] == shown] for shown in (True, False))
    in_full = undecided if len(undecided) <= MOST_SENTENCES else found if len(found) <= MOST_SENTENCES else found[:1]
    for entry in sorted(in_full, key=lambda entry: not entry["significant"]):
        yield f"{_sentence(results, entry)} {_by_seat(results, entry)}".rstrip()
    rest = [entry for entry in found if entry not in in_full]
    for words, group in (
        ("A gain was shown too for", [entry for entry in rest if _gain(entry) > 0]),
        ("A loss was shown for", [entry for entry in rest if _gain(entry) < 0]),
        ("The test showed nothing for", [entry for entry in unfound if entry not in in_full]),
    ):
        if group:
            yield f"{words} {listed_in_words(entry['name'] for entry in group)}."


def _by_seat(results: Results, contrast: ContrastResult) -> str:
    """Return the sentence that gives each seat's own change in a pooled contrast, or "" with a single seat."""
    scale = scale_of(results, contrast["measure"])
    return seats_sentence(contrast, lambda change: scale.change_form.format(scale.digits(change, change, "+")))


def _estimate(contrast: ContrastResult) -> float:
    """Return the estimate of a contrast that can be retold, which always has one."""
    estimate = contrast["estimate"]
    assert estimate is not None
    return estimate


def _gain(contrast: ContrastResult) -> float:
    """Return a contrast's estimate, with its sign set so that a positive value is an improvement."""
    return _estimate(contrast) if contrast["better"] == "higher" else -_estimate(contrast)


def _scope(results: Results, contrast: ContrastResult) -> str:
    """Return a sentence's opening, which names the contrast's seats or items where they are not the chart's."""
    if contrast["seat"]:
        return f"On the seat {contrast['seat']}, against"
    if pooled_seats(contrast):
        return "Averaged over the seats, against"
    scale, own = scale_of(results, contrast["measure"]), best_first(results, contrast["measure"])
    charted: dict[tuple[str, ...], str] = {(arm["arm"],): scale.value(arm["mean"], _estimate(contrast)) for arm in own}
    said = zip((contrast["treatment"], contrast["control"]), _means(results, contrast), strict=True)
    fewer = any(contrast["items"] < arm["items"] for arm in own)
    if fewer and any(charted.get(tuple(arms), mean) != mean for arms, mean in said):
        return f"On the {counted(contrast['items'], 'item')} that the test compared, against"
    return "Against"


def _means(results: Results, contrast: ContrastResult) -> list[str]:
    """Return the treatment's mean and the control's, as text."""
    scale = scale_of(results, contrast["measure"])
    return [scale.value(mean, _estimate(contrast)) for mean in (contrast["treatment_mean"], contrast["control_mean"])]


def _sentence(results: Results, contrast: ContrastResult) -> str:
    """Return the plain sentence that gives one contrast's result."""
    scale, estimate = scale_of(results, contrast["measure"]), _estimate(contrast)
    (after, before), arm = _means(results, contrast), side_name(contrast, "treatment")
    opening = f"{_scope(results, contrast)} {side_name(contrast, 'control')}, {arm}"
    what = f'"{scale.words}"' if scale.words == contrast["measure"] else scale.words
    what += in_stage(results, contrast["measure"], contrast["stage"])
    change = f"{scale.change_form.format(scale.digits(estimate, estimate, '+'))}{_interval(scale, contrast)}"
    is_pooled = bool(pooled_seats(contrast))  # A mean over several models is true of none of them.
    if not contrast["significant"]:
        verb = {"two-sided": "change", "greater": "raise", "less": "cut"}[contrast["alternative"]]
        stop = (
            f" The test was stopped{at}, because a significant result was unlikely."
            if (at := look_phrase(contrast))
            else ""
        )
        means = "" if is_pooled else f"{after} against {before}, "
        return f"{opening} was not shown to {verb} {what}: {means}a gap of {change}.{stop}"
    speaks_for_itself = scale.words == "accuracy" or contrast["measure"] in OF_THE_CALL
    verdict = "" if speaks_for_itself else f", which is {'better' if _gain(contrast) > 0 else 'worse'}"
    verb = "raised" if estimate > 0 else "cut"
    means = "" if is_pooled else f" from {before} to {after}"
    return f"{opening} {verb} {what}{means}{verdict}: a change of {change}{look_phrase(contrast)}."


def _interval(scale: Scale, contrast: ContrastResult) -> str:
    """Return a contrast's confidence interval in brackets, or "" if it has none."""
    ends = contrast["interval"]
    if contrast["degenerate"] or None in ends:
        return ""
    low, high = (scale.digits(end, _estimate(contrast), "+") for end in ends if end is not None)
    method, unadjusted = contrast["interval_method"], bool(contrast["family"])
    return f" ({named_interval(f'{low} to {high}', contrast['level'], method, unadjusted=unadjusted)})"
