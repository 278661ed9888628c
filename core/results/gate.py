"""The one decision on all of a run's claims and its drift alarm."""

from collections.abc import Iterator
from typing import Any, Literal

from equipoise.errors import counted, listed_in_words
from equipoise.results.records import Results

Decision = Literal["pass", "fail", "inconclusive"]
MOST_NAMED = 4


def gate_of(results: Results) -> Decision | None:
    """Return the gate's decision, or None if the run has neither a claim nor a monitor."""
    decisions = {decision for _, decision in _decisions(results)}
    drift = results.get("drift")
    if "fail" in decisions or (drift and drift["alarm"]):
        return "fail"
    if decisions:
        return "pass" if decisions == {"pass"} else "inconclusive"
    if drift:
        could_not_tell = any(arm["outage"] or arm["role"] == "left-out" for arm in drift["arms"])
        return "inconclusive" if could_not_tell or results["status"] != "complete" else "pass"
    return "pass" if results.get("unchanged") else None


def _decisions(results: Results) -> Iterator[tuple[str, str]]:
    """Yield each claim's name and its decision after the errata. One that they put in doubt is inconclusive."""
    corrected: dict[str, Any] = {}
    is_relabelled = False
    for erratum in results.get("errata", ()):
        if "restated" in erratum:  # It lists its changes against the stored results, not against earlier errata.
            corrected, is_relabelled = {}, bool(erratum["restated"]["labels"])
        corrected |= {figure["figure"]: figure.get("replacement") for figure in erratum["figures"]}
    for at, contrast in enumerate(results["contrasts"]):
        if stored := contrast.get("decision"):
            place = f"contrasts[{at}].decision"
            decision = corrected.get(place, stored)
            # An erratum corrects the judge's scores, and says nothing of the decision on people's labels.
            labels_are_stale = "labels" in contrast and (is_relabelled or place in corrected)
            stands = corrected.get("status", "complete") == "complete" and not labels_are_stale
            yield contrast["name"], decision if stands and decision in ("pass", "fail") else "inconclusive"


def gate_sentence(results: Results) -> str:
    """Return the one answer for all of a run's claims, or "" if it has none or supports no conclusion."""
    names: dict[str, list[str]] = {"pass": [], "fail": [], "inconclusive": []}
    for name, decision in _decisions(results):
        names[decision].append(name)
    total = sum(map(len, names.values()))
    if not total or results["status"] in ("void", "stopped"):
        return ""
    if "drift" in results and results["drift"]["alarm"] and not names["fail"]:
        return "The gate fails, because a model has drifted."
    opening = {"pass": "The gate passes", "fail": "The gate fails"}.get(
        gate_of(results) or "", "The gate is inconclusive"
    )
    verbs = {"fail": ("fails", "fail"), "inconclusive": ("is undecided", "are undecided"), "pass": ("holds", "hold")}
    if total == 1:
        return f"{opening}: its claim {next(verb[0] for decision, verb in verbs.items() if names[decision])}."
    if len(names["pass"]) == total:
        return f"{opening}: all {total} claims hold."
    parts = [
        f"{listed_in_words(own) if len(own) <= MOST_NAMED else len(own)} {verb[len(own) > 1]}"
        for decision, verb in verbs.items()
        if (own := names[decision])
    ]
    return f"{opening}. Of its {counted(total, 'claim')}, {'; '.join(parts)}."
