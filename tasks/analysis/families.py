"""Which tests are adjusted together, and their adjusted p-values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from equipoise.tasks.stats import holm

if TYPE_CHECKING:
    from equipoise.tasks.analysis.contrasts import Comparison


def family_size(tests: Sequence["Comparison"], test: "Comparison") -> int:
    """Return the number by which a test's alpha is divided at worst. A claim that passes jointly keeps all of it."""
    return 1 if test.passes_jointly else sum(other.family == test.family for other in tests)


def family_label(tests: Sequence["Comparison"], test: "Comparison") -> str | None:
    """Return the name of a test's family, or None if it registers none and is alone in that."""
    shared = sum(other.family == test.family for other in tests) > 1
    return test.family if shared else test.contrast.family


def holm_by_family(tests: Sequence["Comparison"], p_values: Sequence[float | None]) -> list[float | None]:
    """Return the p-values after Holm's adjustment within each family."""
    by_index: dict[int, float | None] = {}
    for family in {test.family for test in tests}:
        members = [index for index, test in enumerate(tests) if test.family == family]
        by_index |= zip(members, holm([p_values[index] for index in members]), strict=True)
    return [by_index[index] for index in range(len(tests))]


def adjusted(tests: Sequence["Comparison"], p_values: Sequence[float | None]) -> list[float | None]:
    """Return Holm's p-values, lowered for the claims that pass jointly to the level at which all of them pass.

    To show that every one of several claims is true needs no adjustment: one false claim is enough to stop it.
    """
    joint = [(p or 1.0) / test.contrast.alpha for test, p in zip(tests, p_values, strict=True) if test.passes_jointly]
    return [
        min(p, max(joint) * test.contrast.alpha) if test.passes_jointly and p is not None else p
        for test, p in zip(tests, holm_by_family(tests, p_values), strict=True)
    ]
