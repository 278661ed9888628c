"""An erratum: what was wrong in a finished run, kept beside its results."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from equipoise.errors import InputError, suggest, unknown
from equipoise.io.differences import Path
from equipoise.ledger.database import usd
from equipoise.ledger.history import borrowed_costs
from equipoise.ledger.reuse import reused_replies
from equipoise.ledger.run import Run
from equipoise.results.errata import Restatement
from equipoise.results.wording import money, number, p_text, part_name

ERRATUM_FORMAT = 1
_WORDS = {
    "p": "p-value",
    "p_adjusted": "adjusted p-value",
    "least_p": "smallest possible p-value",
    "bounds": "attrition bounds",
    "detectable": "detectable difference",
    "significant": "significance",
    "spend_usd": "spend",
    "assumed_usd": "assumed spend",
    "cost_usd": "cost",
    "retried": "number of retries",
}
_TYPED = {"-": "[-−]", "−": "[-−]", "'": "['’]", '"': '["“”]', " ": " +", "\n": "\n+"}
_POINTER = r"(?: \[see erratum [\d, ]+\])?"


def steps_of(place: str) -> Path:
    """Return the keys and indexes in a place such as "contrasts[0].p"."""
    steps = re.findall(r"\[(\d+)\]|([^.\[\]]+)", place) or [("", place)]
    return tuple(int(index) if index else key for index, key in steps)


def figure_at(results: Any, place: str) -> Any:
    """Return the value at a place in the results, such as "contrasts[0].p"."""
    node = results
    for step in steps_of(place):
        if not isinstance(node, dict | list) or step not in (node if isinstance(node, dict) else range(len(node))):
            near = suggest(str(step), node) if isinstance(node, dict) else 'Write a place such as "contrasts[0].p".'
            raise InputError(f'results.json has no figure "{place}". {near}')
        node = node[step]  # type: ignore[index]
    return node


def figure_name(results: Any, place: str) -> str:
    """Return what a reader calls a figure, such as "the estimate of A2−A0"."""
    words: list[str] = []
    owners: list[str] = []
    node, end = results, ""
    for step in steps_of(place):
        inner = node[step]
        if isinstance(step, str):
            words += [_WORDS.get(step, step.replace("_", " "))] * (step not in ("adapter", "figures"))
        elif isinstance(inner, dict) and (owner := _owner(inner)):
            words, owners = [], [owner, *owners]
        elif len(node) == 2 and words and re.search("interval|bounds", words[-1]):
            end = f"the {('lower', 'upper')[step]} end of "
        else:
            words.append(f"no. {step + 1}")
        node = inner
    if words[:1] == ["units"] and len(words) == 2:
        words = [f"number of {words[1]} units"]
    own, *above = reversed(words or ["figures"])
    name = f"{end}the {own}" + (f" ({', '.join(reversed(above))})" if above else "")
    return " of ".join([name, *owners])


def _owner(entry: Mapping[str, Any]) -> str:
    """Return the words that tell an entry of a list from the others."""
    if "kind" in entry and "label" in entry:
        return f'the analysis "{part_name(entry)}"'
    if "field" in entry and "value" in entry:
        return f'the items whose {entry["field"]} is "{entry["value"]}"'
    if own := entry.get("name") or entry.get("title"):
        return str(own)
    parts = [f"{key} {entry[key]}" for key in ("arm", "seat", "stage", "measure", "rule") if entry.get(key)]
    return f"the {parts[0]}" + (f" ({', '.join(parts[1:])})" if parts[1:] else "") if parts else ""


def figure_texts(place: str, *values: Any) -> list[str]:
    """Return a figure's values as the report prints them, with more digits only if they would look alike."""
    key = next((step for step in reversed(steps_of(place)) if isinstance(step, str)), "")

    def spelled(value: Any, digits: int | None) -> str:
        if isinstance(value, list):
            return (" to " if len(value) == 2 else ", ").join(spelled(member, digits) for member in value)
        if isinstance(value, dict):
            return ", ".join(f"{name.replace('_', ' ')} {spelled(member, digits)}" for name, member in value.items())
        if value is None or isinstance(value, bool):
            return {None: "not computable", True: "yes", False: "no"}[value]
        if not isinstance(value, float):
            return f"{value:,}" if isinstance(value, int) else str(value)
        if digits:
            return f"{value:.{digits}g}".replace("-", "−", value < 0)
        return money(value) if key.endswith("_usd") else p_text(value) if key in ("p", "p_adjusted") else number(value)

    attempts = [[spelled(value, digits) for value in values] for digits in (None, *range(4, 18))]
    return next((texts for texts in attempts if len(set(texts)) == len(texts)), attempts[0])


def statement_pattern(statement: str) -> str:
    """Return a pattern that finds a report's words as someone types them, across pointers to errata too."""
    return "".join(_TYPED.get(mark, re.escape(mark)) + _POINTER * mark.isdigit() for mark in statement.strip())


def _as_printed(statement: str, texts: Sequence[str]) -> str | None:
    """Return the statement without backslashes that came with it from report.md, or None if no text has it."""
    for words in (statement, re.sub(r"\\(\W|_)", r"\1", statement)) if statement.strip() else ():
        if any(map(re.compile(statement_pattern(words)).search, texts)):
            return words
    return None


def _texts(value: Any) -> Iterator[str]:
    """Yield every string in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def rerun_price(run: Run, results: Mapping[str, Any], arms: Sequence[str]) -> float | None:
    """Return what these arms cost in this run, with each reused reply at what it would have cost."""
    if faults := unknown("rerun", "arm", arms, {cell["arm"] for cell in results["cells"]}):
        raise InputError(*faults)
    costs = [usage["cost_usd"] for usage in results["usage"] if usage["arm"] in arms]
    costs += [usd(reply["reused"]["worth"]) for reply in reused_replies(run) if reply["arm"] in arms]
    costs += map(usd, borrowed_costs(run, arms))
    return None if None in costs else round(sum(costs), 12)


def make_erratum(
    run: Run,
    results: Mapping[str, Any],
    number: int,
    fault: str,
    effect: str,
    figures: Mapping[str, Any],
    statements: Mapping[str, str],
    needs_new_calls: str | None,
    rerun: Sequence[str],
    printed: Sequence[str] = (),
    restated: Restatement | None = None,
) -> dict[str, Any]:
    """Check an erratum and return its record. A statement must be in the report's `printed` texts or in the results."""
    faults = (
        [] if fault.strip() and effect.strip() else ["An erratum needs the fault, and its effect on the conclusions."]
    )
    if not (figures or statements or restated):
        faults.append("An erratum must touch a figure or a statement. Give --figure, --statement or --relabel.")
    if (withdrawn := [path for path, value in figures.items() if value is None]) and not needs_new_calls:
        cure = "Give each figure its replacement, or say with --needs-new-calls why there is none."
        faults.append(f"There is no new value for {', '.join(withdrawn[:5])}. {cure}")
    for path, value in figures.items():
        if isinstance(figure_at(results, path), int | float) and not isinstance(value, int | float | None):
            faults.append(f"{path} is a number, and its replacement is not. Give a number.")
    texts = [*printed, *_texts(results)]
    quoted = {statement: _as_printed(statement, texts) for statement in statements}
    for statement in (statement for statement, words in quoted.items() if words is None):
        near = "".join(f' The nearest are: "{text}"' for text in get_close_matches(statement, printed, n=1))
        faults.append(f'The report does not say "{statement}". Quote the words exactly.{near}')
    if faults:
        raise InputError(*faults)
    return {
        "format": ERRATUM_FORMAT,
        "number": number,
        "fault": fault,
        "effect": effect,
        "needs_new_calls": needs_new_calls,
        "figures": [
            {"figure": path, "stored": figure_at(results, path)} | ({} if value is None else {"replacement": value})
            for path, value in figures.items()
        ],
        "statements": [
            {"statement": quoted[statement], "correction": correction} for statement, correction in statements.items()
        ],
        "rerun": {"arms": list(rerun), "usd": rerun_price(run, results, rerun)} if rerun else None,
    } | ({"restated": restated} if restated else {})
