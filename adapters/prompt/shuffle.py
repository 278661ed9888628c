"""Shuffles each item's options by the study's seed, and moves its right answer with them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from equipoise.adapter import Check
from equipoise.choices import LETTERS, options_in, position
from equipoise.errors import suggest
from equipoise.scorers import Choice, Judge, Python, Scorer, table_of
from equipoise.study import STUDY_FILE, Study, abridge, listed
from equipoise.tables import fold
from equipoise.units import Item

PLACE = f"{STUDY_FILE}: prompt.shuffle"
_REFERS = re.compile(r"(?i:\b(all|none|both|neither) of the (above|below)\b)|\b[A-E] (and|or|nor) [A-E]\b")


class Shuffle:
    """`fields` is the one field that lists the options, or several that hold one each."""

    def __init__(self, study: Study, fields: str | Sequence[str]) -> None:
        self._study, self._fields = study, fields
        # Where measures share a target, the one that knows most about it says what it names.
        scorers = sorted(study.spec.scorers.items(), key=lambda pair: isinstance(pair[1], Choice))
        self._targets = {fold(one.target): (name, one) for name, one in scorers if one.target}

    def changed(self, item: Item, draw: int) -> dict[str, Any]:
        """The options in this draw's order, and the targets that name them by their place."""
        options = self._options(item)
        order = sorted(range(len(options)), key=lambda at: self._study.rank("shuffle", item.id, draw, at))
        shown = [options[at] for at in order]
        fields: dict[str, Any] = (
            {self._fields: shown} if isinstance(self._fields, str) else dict(zip(self._fields, shown, strict=False))
        )
        for field, (name, scorer) in self._targets.items():
            target = item.fields.get(field)
            given = target if isinstance(target, list) else [target]
            moved = [self._moved(one, options, order, scorer, table_of(name)) for one in given]
            fields |= {field: moved if isinstance(target, list) else moved[0]} if moved != given else {}
        return fields

    def _options(self, item: Item) -> list[str]:
        if isinstance(self._fields, str):
            return options_in(item.fields.get(self._fields))
        return options_in([item.fields.get(name) for name in self._fields])

    def _moved(self, target: Any, options: Sequence[str], order: Sequence[int], scorer: Scorer, table: str) -> Any:
        choice = scorer if isinstance(scorer, Choice) else None
        labels = LETTERS[: len(options)]
        if choice and isinstance(choice.choices, str):
            if fold(choice.choices) != fold(listed(self._fields)[0]):
                return target  # It chooses among other options.
            if choice.index_from is None and position(target, options) is not None:
                return target
        elif choice:
            if any(len(one) > 1 for one in choice.choices):  # They are the options' own words.
                return target
            if len(choice.choices) < len(options):
                raise ValueError(f"it has {len(options)} options, and {table}.choices has fewer labels. Add more.")
            labels = list(choice.choices[: len(options)])
        start = choice.index_from if choice else None
        if (at := position(target, labels, start)) is not None:
            if start is not None:
                return order.index(at) + start
            by_letter = choice and choice.choices == LETTERS[: len(choice.choices)]
            if position(target, options) is not None and not by_letter:
                raise ValueError(f'"{target}" is both a label and an option. Use kind = "choice" with index_from.')
            return re.sub(r"[^().]", labels[order.index(at)], str(target).strip())  # "(B)" keeps its brackets.
        if not choice and position(target, options) is None and position(target, [*labels, ""], 0) is not None:
            raise ValueError(f'"{target}" may be the index of an option. Use kind = "choice" with index_from.')
        return target

    def faults(self, used: set[str]) -> list[str]:
        """`used` are the folded names that the templates use."""
        items = self._study.items.values()
        for name in listed(self._fields):
            if all(item.fields.get(name) is None for item in items):
                return [f'{PLACE}: the items have no "{name}". {suggest(name, next(iter(items)).fields)}']
            if fold(name) not in used:
                return [f'{PLACE}: no template shows "{name}". Show it, or take it out.']
        return abridge([f'{PLACE}: the item "{item.id}": {fault}' for item in items if (fault := self._fault(item))])

    def _fault(self, item: Item) -> str | None:
        options = self._options(item)
        if not (2 <= len(options) <= len(LETTERS) and all(options)):
            return "it needs 2 to 26 options, none of them blank. Give a list, or a|b|c."
        if all(re.match(rf"(?i)\(?{letter}[).:] ", one) for letter, one in zip(LETTERS, options, strict=False)):
            return "its options carry their letters, which would move with them. Take those out, and use | lettered."
        try:
            self.changed(item, 1)
        except ValueError as error:
            return str(error)
        return None

    def checks(self) -> Iterator[Check]:
        study = self._study
        for item in [item for item in study.items.values() if any(map(_REFERS.search, self._options(item)))][:1]:
            text = f'an option of the item "{item.id}" refers to others by their place, which the shuffle changes.'
            yield Check("shuffle", False, f"{text} Reword such options.", warning=True)
        if not self._targets and any(isinstance(one, Judge | Python) for one in study.spec.scorers.values()):
            text = "no measure names a target, so a field that holds the right letter is not moved. Set its target."
            yield Check("shuffle", False, text, warning=True)
