"""The report's sections on what each arm measured, and on how its replies were read."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from equipoise.errors import listed_in_words
from equipoise.results.arms import ArmMean, PassRate
from equipoise.results.intervals import CLUSTER_ROBUST, KORN_GRAUBARD, ORDER_STATISTICS, interval_cell, method_name
from equipoise.results.records import Results
from equipoise.results.scales import scale_of
from equipoise.results.sections import Section
from equipoise.results.wording import has_stages, number, range_text
from equipoise.tasks.report.means import arm_columns, arm_interval_cell
from equipoise.units.measure import OF_THE_CALL


def _means(arms: Sequence[ArmMean]) -> list[dict[str, object]]:
    """Return a row for each mean, less the measures that no arm has and the cost of free seats."""
    known = {arm["measure"] for arm in arms if arm["mean"] or (arm["mean"] == 0 and arm["measure"] != "cost_usd")}
    return [
        {"measure": arm["measure"], **arm_columns(arm), "mean": number(arm["mean"])}
        | {f"{arm['level']:.0%} interval": arm_interval_cell(arm, range_text(arm["interval"]))}
        | {"items": arm["items"]}
        for arm in arms
        if arm["measure"] in known
    ]


def quantiles_section(results: Results) -> Section:
    """Return the table of each arm's median or 95th percentile, for the measures that ask for one."""
    table = [
        {"measure": f"{arm['quantile']['statistic']} {arm['measure']}", **arm_columns(arm)}
        | {
            "value": number(arm["quantile"]["value"]),
            f"{arm['level']:.0%} interval": interval_cell(range_text(arm["quantile"]["interval"]), ORDER_STATISTICS),
        }
        for arm in results.get("arms", ())
        if "quantile" in arm
    ]
    return Section("Medians and percentiles", table=table)


def arms_section(results: Results) -> Section:
    """Return the table of each arm's mean for every measure."""
    if not (table := _means(results.get("arms", ()))):
        return Section("Arms")
    stage = f" in the stage {results['arms'][0]['stage']}" if has_stages(results) else ""
    text = (
        f"Each arm's mean{stage}. Two intervals can overlap where the paired contrast is clear, so compare arms by "
        f"the contrasts. {call_intervals_note(results)}"
    )
    return Section("Arms", text.rstrip(), table)


def call_intervals_note(results: Results) -> str:
    """Return why the arms' intervals of cost, latency and tokens may be very wide, or too narrow."""
    arms = [arm for arm in results.get("arms", ()) if arm["measure"] in OF_THE_CALL and arm["mean"]]
    wide = {arm["measure"] for arm in arms if arm.get("interval_method") == KORN_GRAUBARD}
    narrow = {arm["measure"] for arm in arms if arm.get("interval_method") in (None, CLUSTER_ROBUST)}
    notes = []
    if wide:
        notes.append(
            f"The intervals of {listed_in_words(sorted(wide))} can be very wide, because they allow for a rare call "
            "at the limit, such as a timeout. A tighter range under [measures] narrows them."
        )
    if narrow:
        notes.append(f"Skew makes the intervals of {listed_in_words(sorted(narrow))} too narrow with few items.")
    return " ".join(notes)


def category_means_sections(results: Results) -> Iterator[Section]:
    """Yield the arms' means within the categories of each field in `breakdown`."""
    for field, categories in groupby(results.get("breakdown", ()), itemgetter("field")):
        means = [{"category": category["value"]} | row for category in categories for row in _means(category["arms"])]
        yield Section(f"Arms by {field}", table=sorted(means, key=lambda row: row["measure"] in OF_THE_CALL))


def reliability_section(results: Results) -> Section:
    """Return the table of each arm's pass^k and pass@k."""
    entries = results.get("reliability", [])
    names_measures = any(entry["measure"] != "score" for entry in entries)
    table = [
        ({"measure": entry["measure"]} if names_measures else {})
        | {**arm_columns(entry), "k": entry["k"]}
        | {"all pass (pass^k)": _pass_rate(entry["all"]), "any passes (pass@k)": _pass_rate(entry["any"])}
        | {"items": entry["items"]}
        for entry in entries
    ]
    if not table:
        return Section("Reliability")
    stage = f" in the stage {results['arms'][0]['stage']}" if has_stages(results) else ""
    text = (
        f"If an item is tried k times{stage}, pass^k is the chance that every try passes, and pass@k that at least one "
        f"does. Each has its {entries[0]['level']:.0%} interval over items. "
        "An item counts where k of its draws have a score."
    )
    return Section("Reliability", text, table)


def _pass_rate(rate: PassRate) -> str:
    """Return a pass rate with its confidence interval, as a table's cell."""
    interval = f"{range_text(rate['interval'])}, {method_name(rate.get('interval_method'))}"
    return "–" if rate["mean"] is None else f"{number(rate['mean'])} ({interval})"


def turns_section(results: Results) -> Section:
    """Return the section on each turn of the conversations."""
    turns, scale = results.get("turns", ()), scale_of(results, "score")
    changes = [
        name for name in ("right_to_wrong", "wrong_to_right") if any(turn.get(name) is not None for turn in turns)
    ]
    table = [
        arm_columns(turn)
        | {"turn": turn["turn"], scale.words: scale.value(turn["mean"]), "units": turn["units"]}
        | {name: turn.get(name) for name in changes}
        for turn in turns
    ]
    text = "Each change is counted against the turn before. The contrasts test the last turn."
    return Section("Turns", text if changes else "", table)


def pairwise_section(results: Results) -> Section:
    """Return the table of a pairwise judge's verdicts."""
    table = [
        {"measure": tally["measure"], **arm_columns(tally)}
        | {name: tally.get(name) for name in ("against", "wins", "ties", "losses", "missing")}
        | {"order alone decided": f"{tally['first_won_twice'] + tally['second_won_twice']:,} of {tally['judged']:,}"}
        | {"the longer won": f"{tally['longer_won']:,} of {tally['longer_won'] + tally['shorter_won']:,}"}
        for tally in results.get("pairwise", ())
    ]
    text = "The judge saw each pair in both orders. A win or a loss needs both verdicts to agree."
    return Section("Wins, ties and losses", text if table else "", table)


def guesses_section(results: Results) -> Section:
    """Return the table of how often each arm's answers had to be guessed."""
    table = [
        {"stage": arm["stage"], "measure": arm["measure"], "arm": arm["arm"], "answers read": arm["readings"]}
        | {"guessed": f"{arm['guessed']:,} ({arm['guessed'] / arm['readings']:.0%})"}
        for arm in results.get("guesses", ())
    ]
    text = "An answer is guessed when the reply does not mark one, as by a label, a box, a JSON field or bold type."
    return Section("Guessed answers", text if table else "", table)
