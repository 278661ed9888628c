"""Figures as people read them. The terminal, the report and Prefect's artifacts all use these."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from equipoise.errors import counted
from equipoise.records import BOOTSTRAP
from equipoise.spec import Contrast
from equipoise.study import listed


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return "–"
    digits = ".2g" if 0 < abs(value) < 0.001 else ".3f" if abs(value) < 100 else ",.1f"
    return format(value, ("+" if signed and value else "") + digits).replace("-", "−", value < 0)


def p_text(p: float | None) -> str:
    return "not computable" if p is None else f"{p:.4f}" if p >= 0.0001 else f"{p:.1e}"


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    places = 2 if usd >= 10 or round(usd, 2) == usd else 3 if usd >= 0.1 else 4
    return "under $0.0001" if 0 < usd < 0.0001 else f"${usd:,.{places}f}"


def spend_text(totals: Mapping[str, Any]) -> str:
    """What was spent, with the part that no bill bears out shown apart."""
    spend, assumed = totals["spend_usd"], totals.get("assumed_usd")
    if not assumed:
        return money(spend)
    return (
        f"{money(round(spend - assumed, 12))} billed, and {money(assumed)} assumed for calls whose usage is not known"
    )


def range_text(ends: Sequence[float | None], *, signed: bool = False) -> str:
    return "–" if None in ends else " to ".join(number(end, signed=signed) for end in ends)


def span(ends: Sequence[float | None] | None) -> str:
    """A difference's interval or bounds."""
    if not ends:
        return "–"
    return "unbounded" if None in ends else range_text(ends, signed=True)


def _bootstrap_is_narrow(entry: Mapping[str, Any]) -> bool:
    return entry.get("interval_method") == BOOTSTRAP and bool(entry.get("inverted_interval"))


def recommended_interval(entry: Mapping[str, Any]) -> Sequence[float | None]:
    """What tables and plots show. In place of a bootstrap of few clusters, that is the inverted test."""
    ends: Sequence[float | None] = entry["inverted_interval" if _bootstrap_is_narrow(entry) else "interval"]
    return ends


def interval_text(entry: Mapping[str, Any]) -> str:
    return "degenerate" if entry["degenerate"] else span(recommended_interval(entry))


def _interval_label(entry: Mapping[str, Any]) -> str:
    notes = {"inverted": _bootstrap_is_narrow(entry), "unadjusted": entry["family"]}
    return ", ".join([f"{entry['level'] * 100:g}%", *(note for note, applies in notes.items() if applies)])


def _interval_clause(entry: Mapping[str, Any]) -> str:
    name = f"{'unadjusted ' if entry['family'] else ''}{entry['level'] * 100:g}% interval"
    if _bootstrap_is_narrow(entry) and entry["interval"][0] is not None and not entry["degenerate"]:
        return f"{name} {interval_text(entry)} allowing for few clusters, or {span(entry['interval'])} by the bootstrap"
    return f"{name} {interval_text(entry)}"


def _reach_clause(entry: Mapping[str, Any], room: tuple[float, float]) -> str:
    if not (effect := entry["detectable"]):
        if math.isinf(room[0]):
            return "there is too little data to say what could have been found"
        return "the design could not reliably have found any such difference that the scale has room for"
    fits = [way for way, space in zip(("fall", "rise"), room, strict=True) if effect <= space]
    return f"the design could have found a {fits[0] if len(fits) == 1 else 'difference'} of about {number(effect)}"


def side_names(contrast: Contrast) -> tuple[str, str]:
    treatment, control = (" and ".join(listed(side)) for side in (contrast.treatment, contrast.control))
    if contrast.factor and contrast.factor not in treatment:
        treatment, control = f"{contrast.factor} {treatment}", f"{contrast.factor} {control}"
    if contrast.minus:
        other = " less ".join(" and ".join(listed(side)) for side in (contrast.minus.treatment, contrast.minus.control))
        treatment, control = f"{treatment} less {control}", other
    return treatment, control


def p_clause(entry: Mapping[str, Any], key: str = "p_adjusted") -> str:
    sided = "" if entry["alternative"] == "two-sided" else "one-sided "
    sequential = "sequential " if "stopping" in entry else ""
    return f"{sided}{sequential}p = {p_text(entry[key])}{' after Holm' if entry['family'] else ''}"


def look_phrase(entry: Mapping[str, Any]) -> str:
    """Where a contrast was closed early."""
    reason = entry["stopping"]["reason"] if "stopping" in entry else "end"
    return "" if reason == "end" else f" at look {entry['stopping']['look']}"


def difference_clause(entry: Mapping[str, Any], p: str) -> str:
    return f"the difference is {number(entry['estimate'], signed=True)} ({_interval_clause(entry)}; {p})"


def sentence(
    contrast: Contrast,
    entry: Mapping[str, Any],
    *,
    valued: bool,
    room: tuple[float, float],
    staged: bool = False,
    score_name: str | None = None,
) -> str:
    """The finding, in one plain sentence. A null or adverse one is put as squarely as a gain.

    `room` is how far the scale lets the treatment lie under the control, and over it.
    """
    treatment, control = side_names(contrast)
    opening = f"On the seat {entry['seat']}, " if entry["seat"] else ""
    estimate, stage = entry["estimate"], f" in the stage {entry['stage']}" if staged else ""
    # A verb such as "scored" names the score already.
    named = (f" in {score_name or 'score'}" if contrast.measure == "score" else f" on {contrast.measure}") + stage
    measure = stage if contrast.measure == "score" and not score_name else named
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
    if "stopping" not in entry:
        rest = f", and {_reach_clause(entry, room)}"
    else:
        rest = f", and it was stopped{at} as unlikely to reach significance" if (at := look_phrase(entry)) else ""
    return (
        f"{opening}{'the' if opening else 'The'} data do not show that {treatment} {sought} {control}{measure}: "
        f"{difference_clause(entry, p)}{rest}."
    )


def has_stages(results: Mapping[str, Any]) -> bool:
    """Whether a figure must name its stage."""
    return len({cell.get("stage") for cell in results.get("cells", ())}) > 1


def _p_kind(entry: Mapping[str, Any]) -> str:
    return " sequential" if "stopping" in entry else {True: " exact", False: " sampled", None: ""}[entry["exact"]]


def contrast_table(results: Mapping[str, Any]) -> list[dict[str, str]]:
    contrasts, staged = results["contrasts"], has_stages(results)
    holm = any(entry["family"] for entry in contrasts)
    return [
        {
            "contrast": entry["name"],
            "measure": entry["measure"] + (f" ({entry['stage']})" if staged else ""),
            **{side: f"{', '.join(entry[side])}: {number(entry[f'{side}_mean'])}" for side in ("treatment", "control")},
            "difference": number(entry["estimate"], signed=True),
            "interval": f"{interval_text(entry)} ({_interval_label(entry)})",
            **({"bootstrap": span(entry["interval"])} if _bootstrap_is_narrow(entry) else {}),
            "p": p_text(entry["p"]) + _p_kind(entry),
            **({"p, Holm": p_text(entry["p_adjusted"])} if holm else {}),
            "items / clusters": f"{entry['items']} / {entry['clusters']}",
            **({"decision": entry["decision"]} if entry.get("decision") else {}),
        }
        for entry in contrasts
    ]


def units_text(summary: Mapping[str, Any]) -> str:
    units = summary["units"]
    counts = [f"{count:,} {name.replace('_', ' ')}" for name, count in units.items() if count and name != "planned"]
    text = f"{counted(units['planned'], 'unit')} planned: {', '.join(counts) or 'none yet'}."
    sent_by_us = summary["retried"] is not None
    return f"{text} Retried {summary['retried']:,}. Spend: {spend_text(summary)}." if sent_by_us else text


def part_name(part: Mapping[str, Any]) -> str:
    """What a supporting analysis is called."""
    return str(part["label"]) if part["kind"] == "successful" else f"{part['kind']} {part['label']}".strip()


def headline(contrasts: Sequence[Mapping[str, Any]]) -> str:
    """A line for each contrast of the first one's family, and for each claim. What was found stands first."""
    if not contrasts:
        return "The study registers no contrast."
    key = "family" if contrasts[0]["family"] else "contrast"
    shown = [entry for entry in contrasts if entry[key] == contrasts[0][key] or entry.get("decision")]
    shown.sort(key=lambda entry: not (entry["significant"] or entry.get("decision")))
    return "\n".join(entry["sentence"] for entry in shown)
