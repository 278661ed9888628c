"""Is a gain from rewording more often undone by another wording than a loss is?"""

from collections.abc import Sequence

import numpy as np

from equipoise.adapters.rerolls.cases import HELPED, HURT, RANDOM, Case
from equipoise.records import Json

LEVEL = 0.95


def asymmetry(cases: Sequence[Case]) -> Json:
    """Each group's flips among its cases with a reroll, and Fisher's exact test of helped against hurt."""
    from scipy.stats import fisher_exact

    found: Json = {
        group: _flips([case for case in cases if case.group == group and case.rerolls])
        for group in (HELPED, HURT, RANDOM)
    }
    table = [[one["flipped"], one["cases"] - one["flipped"]] for one in (found[HELPED], found[HURT])]
    return found | {"p": float(fisher_exact(np.array(table)).pvalue) if all(map(sum, table)) else None}


def _flips(cases: Sequence[Case]) -> Json:
    """With the Clopper-Pearson interval of their share."""
    from scipy.special import betaincinv

    flipped = sum(case.verdicts["flipped"] for case in cases)
    others, tail = len(cases) - flipped, (1 - LEVEL) / 2
    low = float(betaincinv(flipped, others + 1, tail)) if flipped else 0.0
    high = float(betaincinv(flipped + 1, others, 1 - tail)) if others else 1.0
    return {"cases": len(cases), "flipped": flipped, "interval": [low, high] if cases else None}
