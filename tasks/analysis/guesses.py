"""How often an answer was guessed from a reply that did not mark one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from equipoise.results.arms import Guesses
from equipoise.results.cautions import unequal_guesses
from equipoise.tasks.stats.supporting import rows_differ
from equipoise.units.rows import Rows


def guesses_of(rows: Rows) -> list[Guesses]:
    """Return, for each stage, measure and arm, how many answers were read and how many of those were guessed."""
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
    """Yield a warning for each measure whose arms differ beyond chance in their share of guessed answers."""
    for _, group in groupby(guesses, itemgetter("stage", "measure")):
        arms = sorted(group, key=lambda arm: arm["guessed"] / arm["readings"])
        if rows_differ([[arm["guessed"], arm["readings"] - arm["guessed"]] for arm in arms]):
            yield unequal_guesses(most=arms[-1], least=arms[0])
