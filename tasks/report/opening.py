"""The report's first screen: one answer, the models, the items and the cost."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from equipoise.errors import listed_in_words
from equipoise.results.conclusions import NOT_VERIFIED
from equipoise.results.finding import finding
from equipoise.results.gate import gate_of, gate_sentence
from equipoise.results.records import Results
from equipoise.results.wording import seats_sentence, spend_text
from equipoise.tasks.report.dossier import Dossier


class Opening(NamedTuple):
    """What a report's first screen says."""

    verdict: str
    """The gate's decision, or "" if there is none to show."""
    answer: str
    rest: str
    """The findings on each contrast, where the answer stands for several."""
    facts: dict[str, str]


def opening_of(dossier: Dossier, struck: Sequence[str]) -> Opening:
    """Return the first screen. `struck` has a pattern for each statement that an erratum corrects."""
    results, facts = dossier.results, dict(_facts(dossier))
    lines = finding(results, struck).split("\n")
    if dossier.verification and not dossier.verification["verified"]:
        return Opening("fail", f"{NOT_VERIFIED} The end of this report says why.", "\n".join(lines), facts)
    sentence, contrasts = gate_sentence(results), results["contrasts"]
    is_alarm = "drift" in results and results["drift"]["alarm"]
    # An erratum may overturn a decision, and the finding is where that is shown.
    is_in_doubt = bool(struck) or any(contrast.get("corrected") for contrast in contrasts)
    if is_in_doubt or not (sentence or is_alarm):
        return Opening("", "\n".join(lines), "", facts)
    is_brief = len(contrasts) < 2 and not is_alarm
    of_contrasts = {line for entry in contrasts for line in (entry["sentence"], seats_sentence(entry))}
    own = tuple(line for line in results["headline"].split("\n") if line not in of_contrasts)
    claims = tuple(entry["sentence"] for entry in contrasts if entry.get("decision"))
    only_claim = claims if len(claims) == 1 and not is_alarm else ()  # Its finding says more than the gate's sentence.
    first = [line for line in lines if is_brief or line.endswith(own) or line.startswith(only_claim)]
    rest = "\n".join(line for line in lines if line not in first)
    said_already = not sentence or (len(first) == 1 and (is_brief or first[0].startswith(only_claim)))
    verdict = gate_of(results) if is_alarm or results["status"] == "complete" else None
    return Opening(verdict or "", "\n".join(first if said_already else [sentence, *first]), rest, facts)


def _facts(dossier: Dossier) -> Iterator[tuple[str, str]]:
    """Yield the first screen's labelled facts: the models, the number of items and the cost."""
    results = dossier.results
    if models := list(_models(dossier)):
        yield "Models" if len(models) > 1 else "Model", "; ".join(models)
    if items := _items(results):
        draws = dossier.lock["design"]["draws"] if dossier.lock else 1
        yield "Items", f"{items:,}" + f", each tried {draws:,} times" * (draws > 1)
    if results.get("retried") is not None:
        yield "Cost", spend_text(results)


def _items(results: Results) -> int:
    """Return the largest number of items behind any arm's mean, or else behind any contrast."""
    counts = [arm["items"] for arm in results.get("arms", ())] or [entry["items"] for entry in results["contrasts"]]
    return max(counts, default=0)


def _models(dossier: Dossier) -> Iterator[str]:
    """Yield the model of each seat that was used, with the name that its provider reported if that is another."""
    results, seats = dossier.results, dossier.lock["design"]["seats"] if dossier.lock else {}
    used = {entry["seat"] for entry in results.get("usage", ())} | {cell["seat"] for cell in results["cells"]}
    for name in sorted(used & seats.keys()):
        asked = seats[name].get("model") or f"a {seats[name]['api']} seat"
        others = sorted({call["model"] for call in results["served"] if call["seat"] == name} - {asked, "", None})
        served = f", served as {listed_in_words(others)}" if others and not seats[name]["loras"] else ""
        yield f"{asked}{served}" + f" ({name})" * (len(used) > 1 and name != asked)
