"""A run's methods paragraph, written from its lock and its results."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from equipoise.errors import counted, listed_in_words
from equipoise.results.contrasts import ContrastResult
from equipoise.results.intervals import method_description
from equipoise.results.lock import Lock
from equipoise.results.records import Json, Results, Verification
from equipoise.results.scales import best_first, main_measure
from equipoise.results.wording import tested_name

_SIDES = {"two-sided": "two-sided", "greater": "one-sided (for a rise)", "less": "one-sided (for a fall)"}
_CLAIMS = {"better": "superiority", "no-worse": "non-inferiority", "equivalent": "equivalence"}
_FATES = {
    "scored": "scored",
    "failed": "counted as model failures, at the worst score",
    "dropped": "dropped and left out",
    "skipped": "not sent",
    "harness_error": "lost to an error of the harness",
}


def methods_paragraph(
    results: Results, lock: Lock, verification: Verification, items: int, clusters: int, with_sheets: Collection[str]
) -> str:
    """Return the methods paragraph.

    `items` and `clusters` count those of the first stage. `with_sheets` are the seats that were answered on a sheet.
    """
    sentences = [
        *_registration(results, lock),
        _design(results, lock, items, clusters),
        _seats(results, lock["design"]),
        *_tables(results, lock["design"], with_sheets),
        results["adapter"].get("methods", ""),
        *_scoring(lock["design"]),
        *_contract(results, lock),
        *_tests(results, lock["design"]),
        *_means(results),
        *_units(results, lock),
        *_verification(verification),
    ]
    return " ".join(filter(None, sentences))


def _registration(results: Results, lock: Lock) -> Iterator[str]:
    """Yield the sentence that says when the design was frozen, and under which hash."""
    frozen = (
        f"on {lock['frozen_at'][:10]} with Equipoise {lock['equipoise']} (SHA-256 {lock['digests']['design'][:12]})"
    )
    if results["label"] == "pilot":
        yield f"This is a pilot, and not a registered run. Its design was frozen {frozen}."
    elif amendment := lock["amendment"]:
        yield f"The design was amended after run {amendment['after']}, and frozen again {frozen}."
    else:
        yield f"The design and the analysis were frozen before the run, {frozen}."


def _design(results: Results, lock: Lock, items: int, clusters: int) -> str:
    """Return the sentence that counts the arms, items, clusters and draws."""
    first, draws = lock["stages"][0]["name"], lock["design"]["draws"]
    arms = sorted({*lock["design"]["arms"], *lock["levels"]}) or sorted(
        {cell["arm"] for cell in results["cells"] if cell["stage"] == first}
    )
    grouped = f" in {counted(clusters, 'cluster')}" if clusters < items else ""
    repeated = f", with {draws:,} draws of each" if draws > 1 else ""
    return (
        f"It has {counted(len(arms), 'arm')} ({listed_in_words(arms)}) and {counted(items, 'item')}{grouped}{repeated}."
    )


def _seats(results: Results, design: Json) -> str:
    """Return the sentences that say where the replies came from."""
    used = {entry["seat"] for entry in (*results["cells"], *results["usage"])}
    used |= {inner for name in used for inner in design["seats"].get(name, {}).get("uses", ())}
    seats = [_seat(name, seat) for name, seat in sorted(design["seats"].items()) if name in used]
    reused = f" {counted(results['reused'], 'reply was', 'replies were')} reused." if results.get("reused") else ""
    return f"Replies came from {listed_in_words(seats)}.{reused}" if seats else ""


def _seat(name: str, seat: Json) -> str:
    """Return the words for one seat: its model or table, and its settings."""
    if seat["api"] == "file":
        return f"the table {seat['path']} ({name}{'' if seat['model'] == seat['path'] else ': ' + seat['model']})"
    settings = [f"{key} {json.dumps(value, ensure_ascii=False)}" for key, value in sorted(seat["params"].items())]
    settings += [f"calling {listed_in_words(seat['uses'])}"] if seat.get("uses") else []
    kind = (
        "a stand-in for " if seat["simulated"] else "the application " * (seat["api"] in ("python", "command", "http"))
    )
    return f"{kind}{seat['model']} ({name}{': ' * bool(settings)}{', '.join(settings)})"


def _tables(results: Results, design: Json, with_sheets: Collection[str]) -> Iterator[str]:
    """Yield, for each file seat, whether its replies were collected after the freeze or may be older than it."""
    for name in sorted({cell["seat"] for cell in results["cells"]} & design["seats"].keys()):
        if name in with_sheets:
            yield f"The replies of {name} were filled in on a blind sheet, after the design was frozen."
        elif design["seats"][name]["api"] == "file":
            yield f"The replies of {name} were collected outside this run, and may be older than the design."


def _scoring(design: Json) -> Iterator[str]:
    """Yield a sentence for each measure that names its scorer."""
    for name, table in {"score": design["score"], **design.get("measures", {})}.items():
        if table and "kind" in table:
            judge = f", on the seat {table['seat']}" if table.get("seat") else ""
            what = "The score" if name == "score" else f"The measure {name}"
            yield f'{what} was given by the "{table["kind"]}" scorer{judge}.'


def _contract(results: Results, lock: Lock) -> Iterator[str]:
    """Yield the sentences on how the requests were held to the span contract."""
    for check in lock["preflight"]["checks"]:
        if check["name"] == "span contract" and check["passed"]:
            yield f"The requests were checked before the run: {check['detail']}."
    yield from (rule["detail"] for rule in results["rules"] if rule["rule"] == "proxied_contract")


def _tests(results: Results, design: Json) -> Iterator[str]:
    """Yield the sentences on the tests, their adjustment, the intervals, the looks and the ranking."""
    registered = {contrast["name"]: contrast for contrast in design["contrasts"]}
    by_test: dict[str, list[str]] = defaultdict(list)
    by_interval: dict[str, list[str]] = defaultdict(list)
    families: dict[str, list[str]] = defaultdict(list)
    for entry in results["contrasts"]:
        contrast = registered[entry["contrast"]]
        meaning = f" (the effect of {entry['meaning']})" if "meaning" in entry else ""
        by_test[_test(entry, contrast)].append(entry["name"] + meaning)
        if method := entry["interval_method"]:
            drawn = f" ({contrast['replicates']:,} resamples)" if "bootstrap" in method else ""
            by_interval[f"({entry['level'] * 100:g}%) are {method_description(method)}{drawn}"].append(entry["name"])
        if entry["family"]:
            families[entry["family"]].append(entry["name"])
    for test, names in by_test.items():
        yield f"We tested {listed_in_words(names)} {test}."
    for names in families.values():
        which = f"these {len(names)} tests" if len(names) == len(results["contrasts"]) else listed_in_words(names)
        yield f"Holm's method adjusts the p-values of {which}, and not their intervals."
    for interval, names in by_interval.items():
        yield f"Confidence intervals{f' for {listed_in_words(names)}' * (len(by_interval) > 1)} {interval}."
    if stop := results.get("stopping"):
        yield (
            f"The design allowed {counted(stop['looks'], 'look')} at the data, with Lan-DeMets alpha spending, and the "
            f"run ended at look {stop['look']}. The p-values and the contrasts' intervals allow for the looks."
        )
    if ranking := results.get("ranking"):
        yield (
            f"The arms were ranked by {ranking[0]['measure']}. An arm was ruled out when a higher one beat it in a "
            f"paired test, with a Bonferroni correction to an error rate of {ranking[0]['alpha']:g}."
        )


def _test(entry: ContrastResult, contrast: Json) -> str:
    """Return the words that say what a contrast compared, and by which test."""
    measure = "" if tested_name(entry) == "score" else f"on {tested_name(entry)} "
    alpha = f"at alpha = {entry['alpha']:g}"
    if claim := entry.get("claim"):
        return (
            f"{measure}for {_CLAIMS[claim]} with a margin of {entry['margin']:g}, {alpha}, "
            "with each missing score at its worst for the claim"
        )
    if "statistic" in entry:
        test = "test on order statistics"
    elif entry["test"] == "stratified_permutation":
        test = f"permutation test, stratified by {listed_in_words(contrast['strata'])}"
    elif entry["test"] == "sign_flip":
        test = f"paired sign-flip test over {'clusters' if entry['clusters'] < entry['items'] else 'items'}"
    else:
        test = f'"{entry["test"]}" test'
    exactness = {True: "an exact, ", False: "a Monte Carlo, ", None: "a "}[entry["exact"]]
    return f"{measure}by {exactness}{_SIDES[entry['alternative']]} {test}, {alpha}"


def _means(results: Results) -> Iterator[str]:
    """Yield the sentence on the intervals of the arms' means, where the publication has that table."""
    measure = None if any(section.get("leads") for section in results["adapter"]["sections"]) else main_measure(results)
    arms = best_first(results, measure) if measure else []
    if methods := sorted({method for arm in arms if (method := arm.get("interval_method"))}):
        yield f"The intervals of the arms' means are {' or '.join(map(method_description, methods))}."


def _units(results: Results, lock: Lock) -> Iterator[str]:
    """Yield the sentences on retries, and on what became of the planned units."""
    calling = [stage for stage in lock["stages"] if not stage["in_code"]]
    if retrying := [stage["name"] for stage in calling if stage["on_model_failure"] == "retry"]:
        which = "A call" if len(retrying) == len(calling) else f"In the stage {' or '.join(retrying)}, a call"
        yield f"{which} with no readable answer was sent once more, and its unit was dropped if that failed too."
    units: Json = dict(results["units"])
    fates: Sequence[str] = [
        f"{counted(units[name], 'was', 'were')} {words}" for name, words in _FATES.items() if units[name]
    ]
    yield f"Of {counted(units['planned'], 'planned unit')}, {listed_in_words(fates)}."


def _verification(verification: Verification) -> Iterator[str]:
    """Yield the sentence on what the verifier checked, if the run verified."""
    if not verification["verified"]:
        return
    # An adapter's sections only lay out its figures, and those are checked.
    unchecked = [what for what in verification["unchecked"] if what != "adapter.sections"]
    if unchecked:
        yield f"Separate code checked the stored run, except for {'; '.join(unchecked)}."
    else:
        yield "Separate code recomputed the results from the stored replies, and agreed."
