"""Keeps count of what was checked, and compares recomputed figures with stored ones.

Whole numbers must be equal. Other figures must agree to 9 digits, or within what their method allows: 1e-10 of the
largest score for a mean, 8 digits for a p-value, and 1e-12 for a p-value that was convolved by FFT.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from equipoise.io.differences import ABSENT, around_difference, pairs, place
from equipoise.results.records import Verification
from equipoise.tasks.verify.stored import Row

MOST_MISMATCHES = 100


class About(float):
    """A number whose method fixes it only to within `slack`."""

    slack: float

    def __new__(cls, value: float, slack: float = 0.0) -> Self:
        number = super().__new__(cls, value)
        number.slack = slack
        return number


def agrees(stored: Any, found: Any) -> bool:
    """Return whether two values agree throughout: whole numbers exactly, and other numbers to 9 digits."""
    return all(_same(kept, recomputed) for _, kept, recomputed in pairs(stored, found))


def _same(stored: Any, found: Any) -> bool:
    """Return whether a stored value equals the recomputed one, within rounding."""
    if isinstance(stored, bool) != isinstance(found, bool):
        return False
    if all(isinstance(value, int | float) for value in (stored, found)) and not isinstance(stored + found, int):
        return math.isclose(stored, found, rel_tol=1e-9, abs_tol=getattr(found, "slack", 1e-12))
    return bool(stored == found)


def differing(kept: object, source: str, recomputed: object) -> str:
    """Return words such as "is 1, and the ledger gives 2", where `source` is "the ledger gives"."""
    texts = (
        format(value, ".12g") if isinstance(value, float) else json.dumps(value, default=str)
        for value in (kept, recomputed)
    )
    stored, found = around_difference(*texts)
    return f"is {stored}, and {source} {found}"


class Tally:
    """Counts the verifier's checks, and collects its mismatches and what it could not check."""

    def __init__(self) -> None:
        self.checked = 0
        self.results_file = "results.json"
        """The file whose figures are being compared."""
        self._mismatches: list[str] = []
        self._more = 0
        self._unchecked: set[str] = set()

    def mismatch(self, where: str | Row, fault: str = "") -> None:
        """Record a mismatch. Past the limit, mismatches are only counted."""
        if len(self._mismatches) == MOST_MISMATCHES:
            self._more += 1
            return
        line = ": ".join(filter(None, [where.place if isinstance(where, Row) else where, fault]))
        self._mismatches.append("".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in line))

    def expect(self, holds: bool, where: str | Row, fault: str) -> bool:
        """Count a check, record a mismatch unless it holds, and return whether it holds."""
        self.checked += 1
        if not holds:
            self.mismatch(where, fault)
        return holds

    def unreadable(self, where: str | Row, error: Exception) -> None:
        """Record a mismatch for something that could not be read."""
        self.mismatch(where, f"it could not be read for checking ({type(error).__name__}: {str(error)[:300]})")

    @contextmanager
    def reading(self, where: str | Row) -> Iterator[None]:
        """Record any exception in the block as a mismatch, since an altered store can hold anything."""
        try:
            yield
        except Exception as error:
            self.unreadable(where, error)

    def unchecked(self, what: str) -> None:
        """Record something that the verifier could not check."""
        self._unchecked.add(what)

    def compare(self, results: Any, recomputed: Any, prose: set[str]) -> None:
        """Compare figure by figure. A stored key that was not recomputed is unchecked, unless it is `prose`."""
        for path, stored, found in pairs(results, recomputed):
            where = f"{self.results_file}: {place(path)}"
            if stored is ABSENT:
                self.mismatch(where, "it is missing")
            elif found is not ABSENT:
                self.expect(_same(stored, found), where, f"it {differing(stored, 'the ledger gives', found)}")
            elif stored not in ([], {}) and (path[-1] not in prose or "figures" in path):
                self.unchecked(re.sub(r"\[\d+\]", "[]", place(path)))

    def same(self, file: str, copy: Any, kept: Any, keeper: str = "the ledger's copy") -> None:
        """Name each place at which two copies differ at all."""
        for path, copied, original in pairs(copy, kept):
            where = f"{file}: {place(path)}".removesuffix(": ")
            if ABSENT in (copied, original):
                self.mismatch(where, f"it was {'added' if original is ABSENT else 'removed'}")
            elif copied != original or isinstance(copied, bool) != isinstance(original, bool):
                self.mismatch(where, f"it {differing(copied, keeper + ' has', original)}")

    def verdict(self) -> Verification:
        """Return the result of the verification."""
        more = [f"... and {self._more:,} more."] if self._more else []
        return {
            "verified": not self._mismatches,
            "checked": self.checked,
            "mismatches": self._mismatches + more,
            "unchecked": sorted(self._unchecked),
        }
