"""The report's sections on what each arm measured, and on how its replies were read."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from equipoise.adapter import Section
from equipoise.measure import OF_THE_CALL
from equipoise.tasks.analysis.wording import has_stages, number, p_text, range_text
from equipoise.tasks.report import Json


def _means(arms: Sequence[Json]) -> list[dict[str, object]]:
    """Leaves out a measure that no arm has, and the cost of free seats."""
    known = {one["measure"] for one in arms if one["mean"] or (one["mean"] == 0 and one["measure"] != "cost_usd")}
    return [
        {"measure": one["measure"], "arm": one["arm"], "mean": number(one["mean"])}
        | {f"{one['level']:.0%} interval": range_text(one["interval"]), "items": one["items"]}
        for one in arms
        if one["measure"] in known
    ]


def arms_section(results: Json) -> Section:
    if not (table := _means(results.get("arms", ()))):
        return Section("Arms")
    stage = f" in the stage {results['arms'][0]['stage']}" if has_stages(results) else ""
    text = (
        f"Each arm's mean{stage}. Two intervals can overlap where the paired contrast is clear, so compare arms by "
        "the contrasts. Cost, latency and tokens are skewed, which makes their intervals too narrow with few items."
    )
    return Section("Arms", text, table)


def breakdown_sections(results: Json) -> Iterator[Section]:
    for field, group in groupby(results.get("breakdown", ()), itemgetter("field")):
        categories = list(group)
        contrasts = [
            {"category": category["value"], "contrast": one["name"], "measure": one["measure"]}
            | {"difference": number(one["estimate"], signed=True), "interval": range_text(one["interval"], signed=True)}
            | {"p": p_text(one["p"]), "items": one["items"]}
            for category in categories
            for one in category["contrasts"]
        ]
        text = "These describe. No interval or p is adjusted for the number of categories, so some stand out by chance."
        yield Section(f"Contrasts by {field}", text if contrasts else "", contrasts)
        means = [{"category": category["value"]} | row for category in categories for row in _means(category["arms"])]
        yield Section(f"Arms by {field}", table=sorted(means, key=lambda row: row["measure"] in OF_THE_CALL))


def pairwise_section(results: Json) -> Section:
    table = [
        {name: one[name] for name in ("measure", "arm", "against", "wins", "ties", "losses", "missing")}
        | {"order alone decided": f"{one['first_won_twice'] + one['second_won_twice']:,} of {one['judged']:,}"}
        | {"the longer won": f"{one['longer_won']:,} of {one['longer_won'] + one['shorter_won']:,}"}
        for one in results.get("pairwise", ())
    ]
    text = "The judge saw each pair in both orders. A win or a loss needs both verdicts to agree."
    return Section("Wins, ties and losses", text if table else "", table)


def guesses_section(results: Json) -> Section:
    table = [
        {"stage": one["stage"], "measure": one["measure"], "arm": one["arm"], "answers read": one["readings"]}
        | {"guessed": f"{one['guessed']:,} ({one['guessed'] / one['readings']:.0%})"}
        for one in results.get("guesses", ())
    ]
    text = "An answer is guessed when the reply does not mark one, as by a label, a box, a JSON field or bold type."
    return Section("Guessed answers", text if table else "", table)
