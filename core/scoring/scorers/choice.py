"""The scorer for multiple choice."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import Field

from equipoise.io.tables import fold
from equipoise.io.validation import is_unset
from equipoise.scoring.options import LETTERS, ShuffledItem, moved_label, options_in, position
from equipoise.scoring.reading.choices import read_choice
from equipoise.scoring.reading.matching import equals_any
from equipoise.scoring.scorers.base import Data, Scored, Scorer
from equipoise.units.rows import Item

_ONE_LETTER = re.compile(r"\W*\w\W*$")


class Choice(Scorer):
    """Scores 1 if the option that the reply chooses is the target."""

    knows_options = True
    kind: Literal["choice"] = "choice"
    choices: list[str] | str = Field(default=["A", "B", "C", "D"])
    """The options, or the item's field that lists them."""
    index_from: Literal[0, 1] | None = Field(default=None, exclude_if=is_unset)
    """Set this if the target is an index into the choices. It is the index of the first choice."""
    letters: bool | None = Field(default=None, exclude_if=is_unset)
    """Whether a reply may name an option by its letter. By default, if shuffled, indexed or keyed by letter."""

    def lists_answers(self, entries: Sequence[Any]) -> bool:
        return bool(entries) and (self.index_from is not None or super().lists_answers(entries))

    def is_lettered(self, item: Item, options: Sequence[str], targets: Sequence[str]) -> bool:
        """Return whether a reply to this item may name an option by its letter."""
        if self.letters is not None or not isinstance(self.choices, str):
            return bool(self.letters)
        letters = LETTERS[: len(options)]
        by_letter = all(target in letters for target in targets) and not any(map(_ONE_LETTER.match, options))
        return by_letter or self.index_from is not None or isinstance(item, ShuffledItem)

    def data(self, item: Item) -> dict[str, Any]:
        listed = item.fields.get(self.choices) if isinstance(self.choices, str) else self.choices
        options, targets = options_in(listed), super().data(item)["targets"]
        lettered = self.is_lettered(item, options, targets)
        if not lettered and self.index_from is None:
            return {"targets": targets, "choices": [option for option in options if option]}
        names = LETTERS[: len(options)] if lettered else options

        def name_of(target: str) -> str:
            at = position(target, options, self.index_from)
            at = position(target, names) if at is None and self.index_from is None else at
            return target if at is None or at >= len(names) else names[at]

        data: dict[str, Any] = {"targets": list(map(name_of, targets)), "choices": names}
        if lettered:
            data["options"] = options
        if self.index_from is not None and None in [position(target, options, self.index_from) for target in targets]:
            data["stray_index"] = True
        return data

    def target_fault(self, target: str, data: Data, table: str) -> str | None:
        options = data.get("options", data["choices"])
        if "stray_index" in data:
            return f"is no index of {options}, counted from {self.index_from}. Set {table}.index_from, or fix the item."
        if len(options) > len(data["choices"]):
            return f"has over {len(LETTERS)} options, too many for letters. Set {table}.letters = false."
        cure = f"Set {table}.index_from = 0 or 1, if it is an index." if target.isdigit() else f"Set {table}.choices."
        return None if equals_any(target, data["choices"]) else f"is not among the choices {options}. {cure}"

    def ambiguous_items(self, items: Iterable[Item]) -> list[str]:
        """Return the items whose target could mean two options, as "C" could among A, C, D and K if keyed by letter."""
        if not isinstance(self.choices, str) or self.index_from is not None:
            return []
        keyed_by_letter, ambiguous = False, []
        for item in items:
            options, target = options_in(item.fields.get(self.choices)), item.fields.get(self.target or "")
            if target in LETTERS[: len(options)]:
                in_words = position(target, options)
                keyed_by_letter |= in_words is None
                if in_words not in (None, LETTERS.index(target)):
                    ambiguous.append(item.id)
        return ambiguous if keyed_by_letter else []

    def moved_target(self, target: Any, options: Sequence[str], order: Sequence[int], field: str, table: str) -> Any:
        labels = LETTERS[: len(options)]
        if isinstance(self.choices, str):
            if fold(self.choices) != fold(field):
                return target  # This scorer chooses among other options.
            if self.index_from is None and position(target, options) is not None:
                return target
        elif any(len(choice) > 1 for choice in self.choices):  # The choices are the options' own words.
            return target
        elif len(self.choices) < len(options):
            raise ValueError(f"it has {len(options)} options, and {table}.choices has fewer labels. Add more.")
        else:
            labels = self.choices[: len(options)]
        at = position(target, labels, self.index_from)
        if at is None:
            return target
        if self.index_from is not None:
            return order.index(at) + self.index_from
        by_letter = self.choices == LETTERS[: len(self.choices)]
        return moved_label(target, labels, order, clashing=() if by_letter else options)

    def score(self, text: str, data: Data) -> Scored:
        answer = read_choice(text, data["choices"])
        if "options" in data and (words := read_choice(text, data["options"])):
            # In "Vitamin C", the letter is a part of the option's words.
            within = answer and answer.value in re.findall(r"\w+", words.value) and answer.value != words.value
            if answer is None or within or (words.marked and not answer.marked):
                answer = words._replace(value=data["choices"][data["options"].index(words.value)])
        return answer and (equals_any(answer.value, data["targets"]), answer.value, answer.marked)
