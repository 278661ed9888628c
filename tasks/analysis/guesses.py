"""How often an answer was guessed from a reply that did not mark one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from equipoise.records import Guesses
from equipoise.tasks.stats.supporting import rows_differ
from equipoise.units import Rows


def guesses_of(rows: Rows) -> list[Guesses]:
    counts = Counter(
        (stage, field.removesuffix("marked").removesuffix(".") or "score", row.arm, marked)
        for stage, members in rows.items()
        for row in members
        for field, marked in row.fields.items()
        if isinstance(marked, bool) and field.rpartition(".")[2] == "marked"
    )
    return [
        {
            "stage": stage,
            "measure": measure,
            "arm": arm,
            "readings": counts[stage, measure, arm, True] + counts[stage, measure, arm, False],
            "guessed": counts[stage, measure, arm, False],
        }
        for stage, measure, arm in sorted({key[:3] for key in counts})
    ]


def guess_flags(guesses: Sequence[Guesses]) -> Iterator[str]:
    for (stage, measure), group in groupby(guesses, lambda one: (one["stage"], one["measure"])):
        arms = sorted(group, key=lambda one: one["guessed"] / one["readings"])
        if rows_differ([[one["guessed"], one["readings"] - one["guessed"]] for one in arms]):
            most, least = (f"{one['guessed'] / one['readings']:.0%} in {one['arm']}" for one in (arms[-1], arms[0]))
            yield (
                f"The arms differ in how often the answer had to be guessed ({measure}, in the stage {stage}): {most}, "
                f"against {least}. A difference may come from the layout of the replies. "
                'Ask for a last line "Answer: ...".'
            )
