"""The report's sections on what each arm measured, and on how its replies were read."""

from equipoise.adapter import Section
from equipoise.tasks.report.sections import Json


def guesses_section(results: Json) -> Section:
    table = [
        {"stage": one["stage"], "measure": one["measure"], "arm": one["arm"], "answers read": one["readings"]}
        | {"guessed": f"{one['guessed']:,} ({one['guessed'] / one['readings']:.0%})"}
        for one in results.get("guesses", ())
    ]
    text = "An answer is guessed when the reply does not mark one, as by a label, a box, a JSON field or bold type."
    return Section("Guessed answers", text if table else "", table)
