"""pass^k, the chance that all of k draws pass, and pass@k, the chance that at least one does."""

from math import comb


def all_pass(passed: int, drawn: int, k: int) -> float:
    """Return the unbiased estimate of pass^k: the share of the ways to choose k of the draws in which all passed."""
    return comb(passed, k) / comb(drawn, k)


def any_passes(passed: int, drawn: int, k: int) -> float:
    """Return the unbiased estimate of pass@k."""
    return 1 - all_pass(drawn - passed, drawn, k)
