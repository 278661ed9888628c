"""Shuffles each item's options by the study's seed, and moves its right answer with them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from equipoise.design.adapter import Check
from equipoise.design.study import Study, abridge
from equipoise.errors import suggest
from equipoise.io.fields import field_names, fold, root_of
from equipoise.io.study_file import STUDY_FILE
from equipoise.scoring.options import LETTERS, options_in
from equipoise.scoring.scorers import table_of
from equipoise.spec.contrasts import listed
from equipoise.units.rows import Item

PLACE = f"{STUDY_FILE}: prompt.shuffle"
_REFERS = re.compile(r"(?i:\b(all|none|both|neither) of the (above|below)\b)|\b[A-E] (and|or|nor) [A-E]\b")


class Shuffle:
    """Shuffles an item's options for each draw. `fields` is one field that lists them, or one field for each."""

    def __init__(self, study: Study, fields: str | Sequence[str]) -> None:
        self._study, self._fields = study, fields
        # Where measures share a target, the one that knows most about it says what it names.
        scorers = sorted(study.spec.scorers.items(), key=lambda pair: pair[1].knows_options)
        self._targets = {fold(scorer.target): (name, scorer) for name, scorer in scorers if scorer.target}

    def changed(self, item: Item, draw: int) -> dict[str, Any]:
        """Return an item's options in this draw's order, and the targets that name them by position."""
        options = self._options(item)
        order = sorted(range(len(options)), key=lambda at: self._study.rank("shuffle", item.id, draw, at))
        shown = [options[at] for at in order]
        fields: dict[str, Any] = (
            {self._fields: shown} if isinstance(self._fields, str) else dict(zip(self._fields, shown, strict=False))
        )
        for field, (name, scorer) in self._targets.items():
            target = item.fields.get(field)
            given, source = scorer.alternatives(target), listed(self._fields)[0]
            moved = [scorer.moved_target(answer, options, order, source, table_of(name)) for answer in given]
            if moved != given:
                fields[field] = moved[0] if given == [target] else moved
        return fields

    def _options(self, item: Item) -> list[str]:
        """Return an item's options, in their original order."""
        if isinstance(self._fields, str):
            return options_in(item.fields.get(self._fields))
        return options_in([item.fields.get(name) for name in self._fields])

    def faults(self, used: set[str]) -> list[str]:
        """Return the errors in the shuffled fields, given the folded names that the templates use."""
        items = self._study.items.values()
        for name in listed(self._fields):
            if all(item.fields.get(name) is None for item in items):
                return [f'{PLACE}: the items have no "{name}". {suggest(name, field_names(next(iter(items)).fields))}']
            if not {fold(name), root_of(name)} & used:
                return [f'{PLACE}: no template shows "{name}". Show it, or take it out.']
        return abridge([f'{PLACE}: the item "{item.id}": {fault}' for item in items if (fault := self._fault(item))])

    def _fault(self, item: Item) -> str | None:
        """Return why an item's options cannot be shuffled, or None if they can."""
        options = self._options(item)
        if not (2 <= len(options) <= len(LETTERS) and all(options)):
            return "it needs 2 to 26 options, none of them blank. Give a list, or a|b|c."
        if all(re.match(rf"(?i)\(?{letter}[).:] ", option) for letter, option in zip(LETTERS, options, strict=False)):
            return "its options carry their letters, which would move with them. Take those out, and use | lettered."
        try:
            self.changed(item, 1)
        except ValueError as error:
            return str(error)
        return None

    def checks(self) -> Iterator[Check]:
        """Yield a warning for an option or a measure that a shuffle would make wrong."""
        study, scorers = self._study, self._study.spec.scorers.values()
        for item in [item for item in study.items.values() if any(map(_REFERS.search, self._options(item)))][:1]:
            text = f'an option of the item "{item.id}" refers to others by their place, which the shuffle changes.'
            yield Check("shuffle", False, f"{text} Reword such options.", warning=True)
        if not self._targets and any(scorer.as_judge or scorer.user_function for scorer in scorers):
            text = "no measure names a target, so a field that holds the right letter is not moved. Set its target."
            yield Check("shuffle", False, text, warning=True)
