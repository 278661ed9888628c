"""Wordings of one text: the requests that make them, the requests that use them, and the terms that they lose."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from equipoise.io.tables import Fields
from equipoise.tasks.render.templates import Template
from equipoise.units.messages import Prompt
from equipoise.units.rows import Item

ORIGINAL = "original"
FIRST = "v1"


def reroll_names(count: int) -> list[str]:
    """Return the names of a case's rerolls: "v2", "v3" and so on."""
    return [f"v{number}" for number in range(2, count + 2)]


@dataclass(frozen=True)
class Wordings:
    """The prompts that reword an item's `field` and ask about it. `values_for` gives a condition's values."""

    field: str
    rewrite: Template
    ask: Template
    values_for: Callable[[str, Item], Fields]

    def rewriting(self, item: Item, condition: str) -> Prompt:
        """Return the translator's prompt. Every wording starts from the original, never from another wording."""
        values = self.values_for(condition, item)
        return Prompt.of(self.rewrite.render(values, item.fields, item=item.id))

    def asking(self, item: Item, wording: str | None = None) -> Prompt:
        """Return a reader's prompt, with the wording in the original's place. Nothing else tells of the condition."""
        reworded = Fields({} if wording is None else {self.field: wording})
        return Prompt.of(self.ask.render(reworded, item.fields, item=item.id))


def lost_terms(original: str, wording: str, terms: Iterable[str]) -> list[str]:
    """Return the terms that stand as whole words in the original and not in the wording, in any letter case."""
    before, after = _level(original), _level(wording)
    patterns = {term: rf"(?<!\w){re.escape(_level(term))}(?!\w)" for term in terms if term.strip()}
    return [term for term, pattern in patterns.items() if re.search(pattern, before) and not re.search(pattern, after)]


def _level(text: str) -> str:
    """Return a text in lower case, with straight apostrophes and single spaces."""
    return " ".join(text.replace("’", "'").casefold().split())
