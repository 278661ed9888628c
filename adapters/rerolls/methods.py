"""A rerolls study's sentences in the methods paragraph."""

from collections import defaultdict

from equipoise.adapters.rerolls.figures import Measures
from equipoise.errors import counted, listed_in_words


def methods_of(measures: Measures) -> str:
    """Return who made the wordings, how the cases were picked, and how a wording was labelled."""
    options = measures.options
    picks = [f"up to {options.extremes} most hurt and {options.extremes} most helped items"] * bool(options.extremes)
    picks += [f"a seeded random sample of up to {counted(options.sample, 'item')}"] * bool(options.sample)
    heat = "" if options.reader_temperature is None else f" at temperature {options.reader_temperature:g}"
    again = "read every reroll, and each case's original and v1 afresh" if options.ask_afresh else "read every reroll"
    return (
        f"The first wording of each item (v1) {_made_by(measures, 0, first=True)}. "
        f"{counted(len(measures.readers), 'reader')} answered each original and each v1{heat}. "
        f"In each condition, {listed_in_words(picks)} got {counted(options.rerolls, 'further wording')} (rerolls), "
        f"each of which {_made_by(measures, options.temperature, first=False)}. The readers then {again}. "
        f"A wording counted as helpful or harmful when its mean over the readers was more than {options.band * 100:g} "
        "points above or below the original's."
    )


def _made_by(measures: Measures, temperature: float, *, first: bool) -> str:
    """Return words such as "was made by small at temperature 0". A table's wordings have no known temperature."""
    study, conditions = measures.study, defaultdict(list)
    for name in measures.conditions:
        conditions[measures.options.translator_of(study.arms[name], first=first)].append(name)
    return ", or ".join(
        (
            f"was taken from the table of {seat}"
            if study.spec.seats[seat].path
            else f"was made by {seat} at temperature {temperature:g}"
        )
        + f" in {listed_in_words(names)}" * (len(conditions) > 1)
        for seat, names in conditions.items()
    )
