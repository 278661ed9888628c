"""A run is read, analysed and verified under the rulebook that its lock names. A released one is never changed."""

from equipoise.rulebooks import one, two
from equipoise.rulebooks.rulebook import Answer, Billing, Rulebook

__all__ = ["RULEBOOKS", "Answer", "Billing", "Rulebook", "newest"]

RULEBOOKS = {book.number: book for book in [one.RULEBOOK, two.RULEBOOK]}


def newest() -> Rulebook:
    return RULEBOOKS[max(RULEBOOKS)]
