"""The name of each method that makes a confidence interval. Whatever prints an interval takes the name from here."""

from collections.abc import Iterable

from equipoise.results.contrasts import BOOTSTRAP

CLOPPER_PEARSON, KORN_GRAUBARD, CLUSTER_ROBUST = "Clopper-Pearson", "Korn-Graubard", "cluster-robust t"
ORDER_STATISTICS, PREDICTION_POWERED = "order statistics", "PPI++"
INVERTED_SIGN_FLIP = "inverted sign-flip"
BY_DEFINITION = "by definition"
"""A pairwise judge's baseline ties with itself, so its mean is known exactly."""

_WORDS = {
    "Tango": ("Tango's method", "Tango's score intervals, with a continuity correction"),
    "Tango and bootstrap-t": (
        "Tango's method with bootstrap-t",
        "the smallest intervals that hold both Tango's score interval and a bootstrap-t interval",
    ),
    INVERTED_SIGN_FLIP: ("inverted sign-flip test", "found by inverting the sign-flip test"),
    "inverted sign-flip and Tango": (
        "inverted sign-flip test with Tango's method",
        "the smallest intervals that hold both the inverted sign-flip test and Tango's score interval",
    ),
    "inverted, exact": ("inverted permutation test", "found by inverting the exact permutation test"),
    "inverted, sampled": ("inverted sampled permutation test", "found by inverting a test on sampled permutations"),
    BOOTSTRAP: ("cluster bootstrap", "from a percentile bootstrap of clusters"),
    ORDER_STATISTICS: ("order statistics", "from order statistics"),
    CLOPPER_PEARSON: ("Clopper-Pearson", "Clopper-Pearson intervals"),
    KORN_GRAUBARD: ("Korn-Graubard", "Korn-Graubard intervals, with one cluster added at each end of the scale"),
    BY_DEFINITION: ("by definition", "a single point, for the baseline of a pairwise judge"),
    CLUSTER_ROBUST: ("cluster-robust t", "Student's t intervals on the cluster-robust standard error"),
}
"""For each stored `interval_method`: its name beside a figure, and its description in a methods paragraph."""
NOT_RECORDED = "method not recorded"
"""Earlier releases stored no method for some intervals."""


def method_name(method: str | None) -> str:
    """Return the name that stands beside an interval."""
    return _WORDS[method][0] if method in _WORDS else method or NOT_RECORDED


def method_description(method: str) -> str:
    """Return the words that finish the sentence "The intervals are ..."."""
    return _WORDS[method][1] if method in _WORDS else method


def method_names(methods: Iterable[str | None]) -> str:
    """Return the names of the methods of several intervals that are drawn or listed together."""
    return " or ".join(dict.fromkeys(method_name(method) for method in methods if method)) or NOT_RECORDED


def named_interval(ends: str, level: float, method: str | None, *, unadjusted: bool = False) -> str:
    """Return an interval for a sentence, as in "95% interval 0.1 to 0.3, Tango's method"."""
    return f"{'unadjusted ' * unadjusted}{level * 100:g}% interval {ends}, {method_name(method)}"


def interval_cell(ends: str, method: str | None, level: float | None = None, *, unadjusted: bool = False) -> str:
    """Return an interval for a table, as in "0.1 to 0.3 (95%, Tango's method)". A dash stays a dash."""
    notes = [f"{level * 100:g}%"] if level else []
    notes += [method_name(method), *["unadjusted"] * unadjusted]
    return ends if ends in ("–", "– to –") else f"{ends} ({', '.join(notes)})"
