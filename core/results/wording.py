"""Figures as people read them. The terminal, the report and Prefect's artifacts all use these."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Literal

from equipoise.errors import counted, listed_in_words
from equipoise.results.contrasts import BOOTSTRAP, DEFAULT_FAMILY, ContrastResult, SupportingAnalysis
from equipoise.results.intervals import INVERTED_SIGN_FLIP, interval_cell, method_name, named_interval
from equipoise.results.records import COUNTS, Results

if TYPE_CHECKING:
    from equipoise.spec.contrasts import Contrast

NO_CONTRAST = "The study registers no contrast."


def number(value: float | None, *, signed: bool = False) -> str:
    """Format a figure with about three decimals, or a dash for None."""
    if value is None:
        return "–"
    digits = ".2g" if 0 < abs(value) < 0.001 else ".3f" if abs(value) < 100 else ",.1f"
    return format(value, ("+" if signed and value else "") + digits).replace("-", "−", value < 0)


def p_text(p: float | None) -> str:
    """Format a p-value."""
    return "not computable" if p is None else f"{p:.4f}" if p >= 0.0001 else f"{p:.1e}"


def money(usd: float | None) -> str:
    """Format an amount of dollars."""
    if usd is None:
        return "unknown"
    places = 2 if usd >= 10 or round(usd, 2) == usd else 3 if usd >= 0.1 else 4
    return "under $0.0001" if 0 < usd < 0.0001 else f"${usd:,.{places}f}"


def spend_text(totals: Results) -> str:
    """Return what was spent, with the part that no bill bears out shown apart."""
    spend, assumed = totals["spend_usd"], totals.get("assumed_usd")
    if not assumed or spend is None:
        return money(spend)
    return (
        f"{money(round(spend - assumed, 12))} billed, and {money(assumed)} assumed for calls whose usage is not known"
    )


def range_text(ends: Sequence[float | None], *, signed: bool = False) -> str:
    """Format two ends as "low to high", or a dash if either is unknown."""
    return "–" if None in ends else " to ".join(number(end, signed=signed) for end in ends)


def span(ends: Sequence[float | None] | None) -> str:
    """Return a difference's interval or bounds."""
    if not ends:
        return "–"
    return "unbounded" if None in ends else range_text(ends, signed=True)


def _bootstrap_is_narrow(entry: ContrastResult) -> bool:
    """Return whether a contrast's bootstrap interval rests on so few clusters that it may be too narrow."""
    return entry.get("interval_method") == BOOTSTRAP and bool(entry.get("inverted_interval"))


def _ends(entry: ContrastResult) -> str:
    """Return the two ends of a contrast's interval as text, or "degenerate"."""
    return "degenerate" if entry["degenerate"] else span(entry["interval"])


def interval_text(entry: ContrastResult) -> str:
    """Format a contrast's registered confidence interval for a table, with its method."""
    if entry["estimate"] is None:
        return "–"
    unadjusted = bool(entry.get("family"))
    return interval_cell(_ends(entry), entry.get("interval_method"), entry.get("level"), unadjusted=unadjusted)


def _interval_clause(entry: ContrastResult) -> str:
    """Return the registered interval, and beside a bootstrap of few clusters, the one that allows for them."""
    named = named_interval(_ends(entry), entry["level"], entry["interval_method"], unadjusted=bool(entry["family"]))
    if _bootstrap_is_narrow(entry):
        return f"{named}, or {span(entry['inverted_interval'])} by the {method_name(INVERTED_SIGN_FLIP)}"
    return named


def _reach_clause(entry: ContrastResult, room: tuple[float, float]) -> str:
    """Return the clause that says how large an effect the design could have found."""
    if not (effect := entry["detectable"]):
        if math.isinf(room[0]):
            return "there is too little data to say what could have been found"
        return "the design was too small to find any possible difference reliably"
    fits = [way for way, space in zip(("fall", "rise"), room, strict=True) if effect <= space]
    return f"the design could have found a {fits[0] if len(fits) == 1 else 'difference'} of about {number(effect)}"


def _joined(side: str | Sequence[str]) -> str:
    """Return the arms of one side of a contrast, joined by "and"."""
    return side if isinstance(side, str) else " and ".join(side)


def side_names(contrast: "Contrast") -> tuple[str, str]:
    """Return what a sentence calls the treatment and the control."""
    treatment, control = (_joined(side) for side in (contrast.treatment, contrast.control))
    if contrast.factor and contrast.factor not in treatment:
        treatment, control = f"{contrast.factor} {treatment}", f"{contrast.factor} {control}"
    if contrast.minus:
        other = " less ".join(_joined(side) for side in (contrast.minus.treatment, contrast.minus.control))
        treatment, control = f"{treatment} less {control}", other
    return treatment, control


def side_name(contrast: ContrastResult, side: Literal["treatment", "control"]) -> str:
    """Return the name of a contrast's side. Arms that are pooled for one level of a factor go by that level."""
    arms = contrast[side]
    shared = set.intersection(*(set(arm.split("+")) for arm in arms))
    if contrast.get("factor") and len(arms) > 1 and len(shared) == 1:
        return f"{contrast['factor']} {shared.pop()}"
    return listed_in_words(arms)


def tested_name(entry: ContrastResult) -> str:
    """Return the name of what a contrast compares: its measure, a quantile of it, or a rate such as "pass^4"."""
    if "statistic" in entry:
        return f"{entry['statistic']} {entry['measure']}"
    if "over_draws" not in entry:
        return entry["measure"]
    rate = f"pass{'^' if entry['over_draws'] == 'all' else '@'}{entry['draws']}"
    return rate if entry["measure"] == "score" else f"{rate} of {entry['measure']}"


def measure_phrase(entry: ContrastResult, score_name: str | None = None) -> str:
    """Return the words that say what a contrast compares, such as "in score" or "on cost_usd"."""
    return f"in {score_name or 'score'}" if tested_name(entry) == "score" else f"on {tested_name(entry)}"


def _deciding_p(entry: ContrastResult) -> float | None:
    """Return the one p-value that is shown with a finding. For a failed claim it is that of the claim's opposite."""
    return entry["p_opposite"] if entry.get("decision") == "fail" else entry["p_adjusted"]


def p_clause(entry: ContrastResult) -> str:
    """Return a finding's p-value, with the words that say what kind it is."""
    sided = "" if entry["alternative"] == "two-sided" else "one-sided "
    sequential = "sequential " if "stopping" in entry else ""
    method = " after adjustment" if entry["family"] == DEFAULT_FAMILY and "claim" in entry else " after Holm"
    return f"{sided}{sequential}p = {p_text(_deciding_p(entry))}{method if entry['family'] else ''}"


def look_phrase(entry: ContrastResult) -> str:
    """Return the words that say at which look a contrast was closed early, if it was."""
    reason = entry["stopping"]["reason"] if "stopping" in entry else "end"
    return "" if reason == "end" else f" at look {entry['stopping']['look']}"


def difference_clause(entry: ContrastResult, p: str) -> str:
    """Return the clause that gives a difference, its confidence interval and `p`."""
    return f"the difference is {number(entry['estimate'], signed=True)} ({_interval_clause(entry)}; {p})"


def sentence(
    contrast: "Contrast",
    entry: ContrastResult,
    *,
    valued: bool,
    room: tuple[float, float],
    staged: bool = False,
    score_name: str | None = None,
) -> str:
    """Return the finding, in one plain sentence. A null or adverse one is put as squarely as a gain.

    `room` is how far the scale lets the treatment lie under the control, and over it.
    """
    treatment, control = side_names(contrast)
    opening = f"On the seat {entry['seat']}, " if entry["seat"] else ""
    estimate, stage = entry["estimate"], f" in the stage {entry['stage']}" if staged else ""
    # A verb such as "scored" names the score already.
    named = f" {measure_phrase(entry, score_name)}{stage}"
    measure = stage if tested_name(entry) == "score" and not score_name else named
    if estimate is None:
        return f"{opening}{treatment} against {control}{named} is not computable: too few units have a score."
    p, interval = p_clause(entry), _interval_clause(entry)
    way = "higher" if estimate > 0 else "lower"
    if entry["significant"]:
        verdict = (
            "" if contrast.minus or not valued else f", which is {'better' if way == entry['better'] else 'worse'}"
        )
        size = f"{number(abs(estimate))} {way}"
        found = (
            f"had {size} {score_name} than {control}{stage}" if score_name else f"scored {size} than {control}{measure}"
        )
        return f"{opening}{treatment} {found}{verdict} ({interval}; {p}{look_phrase(entry)})."
    sought = {"two-sided": "differs from", "greater": "scores higher than", "less": "scores lower than"}[
        contrast.alternative
    ]
    measure = named if contrast.alternative == "two-sided" else measure
    if "statistic" in entry:
        rest = ""
    elif "stopping" not in entry:
        rest = f", and {_reach_clause(entry, room)}"
    else:
        rest = f", and it was stopped{at} as unlikely to reach significance" if (at := look_phrase(entry)) else ""
    return (
        f"{opening}{'the' if opening else 'The'} data do not show that {treatment} {sought} {control}{measure}: "
        f"{difference_clause(entry, p)}{rest}."
    )


def has_stages(results: Results) -> bool:
    """Return whether a figure must name its stage."""
    return len({cell.get("stage") for cell in results.get("cells", ())}) > 1


def _p_cell(entry: ContrastResult) -> str:
    """Return the p-value before adjustment. A failed claim shows its opposite's, which is kept only as adjusted."""
    failed = entry.get("decision") == "fail"
    if failed and entry["family"]:
        return "–"
    kind = " sequential" if "stopping" in entry else {True: " exact", False: " sampled", None: ""}[entry["exact"]]
    return p_text(entry["p_opposite"] if failed else entry["p"]) + kind


def _side_cell(results: Results, entry: ContrastResult, side: Literal["treatment", "control"]) -> str:
    """Return one side of a contrast with its mean, and say so if missing units make that differ from the arms' own."""
    mean = entry["treatment_mean"] if side == "treatment" else entry["control_mean"]
    own = [
        arm["mean"]
        for arm in results.get("arms", ())
        if (arm["stage"], arm["measure"]) == (entry["stage"], tested_name(entry))
        and arm["arm"] in entry[side]
        and (entry["seat"] is None or arm.get("seat") in (None, entry["seat"]))
        and arm["mean"] is not None
    ]
    differs = own and mean is not None and not math.isclose(fmean(own), mean, rel_tol=1e-6, abs_tol=1e-12)
    return f"{side_name(entry, side)}: {number(mean)}{' (compared units)' if differs and not entry['minus'] else ''}"


def contrast_table(results: Results) -> list[dict[str, str]]:
    """Return a row of formatted cells for each contrast."""
    contrasts, staged = results["contrasts"], has_stages(results)
    explained = any("meaning" in entry for entry in contrasts)
    holm = any(entry["family"] for entry in contrasts)
    return [
        {
            "contrast": entry["name"] + (" (seats pooled)" if pooled_seats(entry) else ""),
            **({"effect of": entry.get("meaning", "–")} if explained else {}),
            "measure": tested_name(entry) + (f" ({entry['stage']})" if staged else ""),
            "treatment": _side_cell(results, entry, "treatment"),
            "control": _side_cell(results, entry, "control"),
            "difference": number(entry["estimate"], signed=True),
            "interval": interval_text(entry),
            **(
                {method_name(INVERTED_SIGN_FLIP): span(entry["inverted_interval"])}
                if _bootstrap_is_narrow(entry)
                else {}
            ),
            "p": _p_cell(entry),
            **({"p, Holm": p_text(_deciding_p(entry))} if holm else {}),
            "items / clusters": f"{entry['items']} / {entry['clusters']}",
            **({"decision": decision} if (decision := entry.get("decision")) else {}),
        }
        for entry in contrasts
    ]


def units_text(summary: Results) -> str:
    """Return the line that counts a run's units, its retries and its spend."""
    units = summary["units"]
    counts = [f"{units[name]:,} {name.replace('_', ' ')}" for name in COUNTS[1:] if units[name]]
    text = f"{counted(units['planned'], 'unit')} planned: {', '.join(counts) or 'none yet'}."
    sent_by_us = summary["retried"] is not None
    return f"{text} Retried {summary['retried']:,}. Spend: {spend_text(summary)}." if sent_by_us else text


def part_name(part: Mapping[str, object]) -> str:
    """Return the name of a supporting analysis."""
    return str(part["label"]) if part["kind"] == "successful" else f"{part['kind']} {part['label']}".strip()


def headline(contrasts: Sequence[ContrastResult]) -> str:
    """Return a line for each contrast of the first one's registered family, and for each claim, findings first."""
    if not contrasts:
        return NO_CONTRAST
    first = contrasts[0]

    def goes_with_first(entry: ContrastResult) -> bool:
        if first["family"] in (None, DEFAULT_FAMILY):
            return entry["contrast"] == first["contrast"]
        return entry["family"] == first["family"]

    shown = [entry for entry in contrasts if goes_with_first(entry) or entry.get("decision")]
    shown.sort(key=lambda entry: not (entry["significant"] or entry.get("decision")))
    return "\n".join(line for entry in shown for line in (entry["sentence"], seats_sentence(entry)) if line)


def pooled_seats(entry: ContrastResult) -> list[SupportingAnalysis]:
    """Return each seat's own estimate, if the contrast pools several seats."""
    return [part for part in entry["supporting"] if part["kind"] == "seat"]


def seats_sentence(entry: ContrastResult, say: Callable[[float], str] | None = None) -> str:
    """Return the sentence that gives each seat's own difference in a pooled contrast, or "" with a single seat."""
    say = say or partial(number, signed=True)
    parts = pooled_seats(entry)
    if not parts:
        return ""
    amounts = ["unknown" if part["estimate"] is None else say(part["estimate"]) for part in parts]
    by_seat = listed_in_words([f"{amount} on {part['label']}" for amount, part in zip(amounts, parts, strict=True)])
    differences = by_seat if len(set(amounts)) > 1 else f"{amounts[0]} on each"
    return f"{entry['name']} pools {len(parts)} seats. The difference is {differences}."
