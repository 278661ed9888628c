"""Is a gain from rewording more often undone by another wording than a loss is?"""

from collections.abc import Sequence

import numpy as np

from equipoise.adapters.rerolls.cases import HELPED, HURT, RANDOM, Case
from equipoise.adapters.rerolls.records import Asymmetry, Flips

LEVEL = 0.95


def asymmetry(cases: Sequence[Case]) -> Asymmetry:
    """Return each group's flips among its cases with a reroll, and Fisher's exact test of helped against hurt."""
    from scipy.stats import fisher_exact

    helped, hurt, random = (
        _flips([case for case in cases if case.group == group and case.rerolls]) for group in (HELPED, HURT, RANDOM)
    )
    table = [[flips["flipped"], flips["cases"] - flips["flipped"]] for flips in (helped, hurt)]
    p = float(fisher_exact(np.array(table)).pvalue) if all(map(sum, table)) else None
    return Asymmetry(helped=helped, hurt=hurt, random=random, p=p)


def _flips(cases: Sequence[Case]) -> Flips:
    """Return how many of the cases flipped, with the Clopper-Pearson interval of their share."""
    from scipy.special import betaincinv

    flipped = sum(case.verdicts["flipped"] for case in cases)
    others, tail = len(cases) - flipped, (1 - LEVEL) / 2
    low = float(betaincinv(flipped, others + 1, tail)) if flipped else 0.0
    high = float(betaincinv(flipped + 1, others, 1 - tail)) if others else 1.0
    return {"cases": len(cases), "flipped": flipped, "interval": [low, high] if cases else None}
