"""Decides a judged claim on people's labels, where the run has them, in place of the judge's own scores."""

from collections.abc import Mapping, Sequence

from equipoise.results.claims import labelled_claim_sentence
from equipoise.results.contrasts import DEFAULT_FAMILY, ContrastResult, Correction
from equipoise.results.labels import LabelSet
from equipoise.results.records import Results
from equipoise.tasks.analysis.claims import at_most, claim_of, decision_on
from equipoise.tasks.stats.claims import normal_tail
from equipoise.tasks.stats.tango import Changes
from equipoise.units.measure import Range

LEAST_FAVOURABLE_FIRST = ("fail", "inconclusive", "pass")


def with_decisions(corrections: Sequence[Correction], results: Results, score_range: Range) -> list[Correction]:
    """Return the corrections, with the claim's p-values and decision added to each that has a claim and an estimate."""
    entries = {entry["name"]: entry for entry in results.get("contrasts", ())}
    p_values = {
        corrected["contrast"]: _p_values(entries[corrected["contrast"]], corrected, score_range)
        for corrected in corrections
        if corrected["estimate"] is not None and entries[corrected["contrast"]].get("decision")
    }
    joint = [name for name, entry in entries.items() if entry.get("decision") and _has_no_family(entry)]
    all_pass = all(
        at_most(p_values[name][0], _alpha(entries[name])) if name in p_values else entries[name]["decision"] == "pass"
        for name in joint
    )

    def decided(corrected: Correction) -> Correction:
        entry, (p, opposite) = entries[corrected["contrast"]], p_values[corrected["contrast"]]
        # Bonferroni's adjustment, since labels can come for a part of a family.
        family = sum(other["family"] == entry["family"] for other in entries.values()) if entry["family"] else 1
        p, opposite = p if all_pass and entry["name"] in joint else min(p * family, 1), min(opposite * family, 1)
        decision = decision_on(p, opposite, _alpha(entry), results["status"])
        return corrected | {"p_claim": p, "p_opposite": opposite, "decision": decision}

    return [decided(corrected) if corrected["contrast"] in p_values else corrected for corrected in corrections]


def _has_no_family(entry: ContrastResult) -> bool:
    return entry["family"] in (None, DEFAULT_FAMILY)


def _alpha(entry: ContrastResult) -> float:
    """Return the claim's alpha, or after looks the threshold of the look that closed it."""
    return entry["stopping"]["looks"][-1]["threshold"] if "stopping" in entry else entry["alpha"]


def _p_values(entry: ContrastResult, corrected: Correction, score_range: Range) -> tuple[float, float]:
    """Return the p-values of the claim and of its opposite, on the corrected estimate.

    Student's test and Tango's must agree, since a judge's rare misses are as skewed as any rare loss. For a pass, the
    estimate is also moved as far as the missing units could move the judge's.
    """
    from scipy.special import stdtr, stdtrit

    claim, estimate, labelled = claim_of(entry), corrected["estimate"] or 0.0, corrected["labelled"]
    error = ((corrected["interval"][1] or 0.0) - estimate) / float(stdtrit(labelled - 1, (1 + corrected["level"]) / 2))
    reach = (1 if "over_draws" in entry else score_range[1] - score_range[0]) * (2 if entry["minus"] else 1)

    def p_beyond(edge: float, side: int, shift: float = 0.0) -> float:
        moved = min(max(estimate + shift, -reach), reach)
        by_tango = normal_tail(side * Changes.of_whole_range(moved, error, labelled, reach).z(edge, claim.correction))
        return max(by_tango, float(stdtr(labelled - 1, side * (edge - moved) / error)))

    shifts = [0.0, *(bound - (entry["estimate"] or 0.0) for bound in entry["claim_bounds"] if bound is not None)]
    p = max(p_beyond(edge, side, shift) for edge, side in claim.edges for shift in shifts)
    return p, min(p_beyond(edge, -side) for edge, side in claim.edges)


def decided_by_labels(results: Results, label_sets: Sequence[LabelSet]) -> Results:
    """Return the results with each labelled claim's decision and sentence replaced by those of its labels.

    Each labeller's latest labels count, and the least favourable decision stands.
    """
    latest = {(labels["stage"], labels.get("measure"), labels["labeller"]): labels for labels in label_sets}
    corrections: dict[str, list[Correction]] = {}
    for labels in latest.values():
        for corrected in _decided(labels.get("corrected", []), results):
            corrections.setdefault(corrected["contrast"], []).append(corrected)
    if not corrections:
        return results
    contrasts = [_restated(entry, corrections) for entry in results["contrasts"]]
    sentences = {old["sentence"]: new["sentence"] for old, new in zip(results["contrasts"], contrasts, strict=True)}
    headline = "\n".join(sentences.get(line, line) for line in results["headline"].split("\n"))
    return results | {"contrasts": contrasts, "headline": headline}


def _decided(corrections: Sequence[Correction], results: Results) -> Sequence[Correction]:
    """Return the corrections with their decisions. Release 0.2.0 stored none, nor the range: 0 to 1 is the usual."""
    if any("decision" in corrected for corrected in corrections):
        return corrections
    return with_decisions(corrections, results, (0, 1))


def _restated(entry: ContrastResult, corrections: Mapping[str, Sequence[Correction]]) -> ContrastResult:
    """Return a claim's entry as people's labels decide it, taking the least favourable set of labels."""
    own = corrections.get(entry["name"])
    if not own or not entry.get("decision"):
        return entry
    decided = [corrected for corrected in own if "decision" in corrected]
    if not decided and entry["decision"] != "pass":
        return entry
    chosen = min(decided, key=lambda corrected: LEAST_FAVOURABLE_FIRST.index(corrected["decision"]), default=own[-1])
    return entry | {
        "decision": chosen.get("decision", "inconclusive"),
        "judge_decision": entry["decision"],
        "labels": chosen,
        "more_items": None,
        "sentence": labelled_claim_sentence(entry, chosen),
    }
