"""The pictures that `prompt.images` names for each item and arm. Each is frozen with the study."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from equipoise.design.adapter import Check
from equipoise.design.study import Study, abridge
from equipoise.errors import InputError
from equipoise.io.cells import parse_nested
from equipoise.io.differences import pairs
from equipoise.io.pictures import EmbeddedFile, Picture, read_picture
from equipoise.io.study_file import STUDY_FILE
from equipoise.tasks.render.templates import Template
from equipoise.units.messages import Message
from equipoise.units.rows import Item

PLACE = f"{STUDY_FILE}: prompt.images"
ANTHROPIC_BYTES, ANTHROPIC_PIXELS = 5 * 2**20 * 3 // 4, 8000
"""Anthropic's limit of 5 MB is on the picture in base64."""


class Images:
    """Fills the templates of `prompt.images`, and reads each picture that they name once."""

    def __init__(self, study: Study, templates: Sequence[Template]) -> None:
        self._study, self._templates = study, templates
        self._read: dict[str, Picture] = {}

    def shown(self, messages: Sequence[Message], values: Mapping[str, Any], item: Item) -> list[Message]:
        """Return the messages with the pictures in the last of the user's."""
        pictures, messages = self._pictures(values, item), list(messages)
        if pictures:
            last = max((at for at, message in enumerate(messages) if message.role == "user"), default=None)
            if last is None:
                raise InputError(f'{PLACE}: no message of the user could hold them. Add "user" under [prompt].')
            messages[last] = replace(messages[last], images=pictures)
        return messages

    def faults(self, seats: Sequence[str], values_for: Callable[[str, Item], Mapping[str, Any]]) -> list[str]:
        """Read every picture, so that it is frozen, and return what would keep any from arriving."""
        if not self._templates:
            return []
        faults = list(self._seat_faults(seats))
        for item in self._study.items.values():
            for arm in self._study.arms:
                try:
                    self._pictures(values_for(arm, item), item)
                except InputError as error:
                    faults += error.problems
        if not (faults or self._read):
            faults.append(f"{PLACE}: it is empty for every item and arm. Name a picture, or take it out.")
        return abridge(list(dict.fromkeys(faults)))

    def _seat_faults(self, seats: Sequence[str]) -> Iterator[str]:
        spec = self._study.spec
        for name in seats:
            if spec.seats[name].wire.application:
                yield f"{PLACE}: seats.{name} is an application, which gets text alone. Put the path in the prompt."
            elif spec.seats[name].wire.local:
                cure = 'Start llama-server with --mmproj yourself, and give it api = "openai-chat" and a base_url.'
                yield f"{PLACE}: seats.{name} is a local seat, which loads no vision model. {cure}"
        if spec.contract.stacks:
            yield f"{PLACE}: a client stack is captured with text alone. Take contract.stacks out."

    def _pictures(self, values: Mapping[str, Any], item: Item) -> tuple[Picture, ...]:
        """Return the pictures that the templates name for an item. Each gives one path, a list of paths, or nothing."""
        texts = [template.render(values, item.fields, item=item.id).strip() for template in self._templates]
        listed = [(text, parse_nested(text)) for text in texts]
        names = [
            str(name) for text, entries in listed for name in (entries if isinstance(entries, list) else [text]) if name
        ]
        for name in names:
            if name not in self._read:
                try:
                    self._read[name] = read_picture(self._content(name, item), name)
                except InputError as error:
                    raise InputError(f'{PLACE}: the item "{item.id}": {error}') from None
        return tuple(self._read[name] for name in names)

    def _content(self, name: str, item: Item) -> bytes:
        """Return a picture's bytes, from the item itself or from a file."""
        study, materials = self._study, self._study.materials
        for _, cell, _ in pairs(item.fields, item.fields):
            if isinstance(cell, EmbeddedFile) and cell == name:
                materials.files[name] = cell.content
                return cell.content
        if "://" in name or name.startswith("data:") or len(name) > 4000:
            raise InputError(f"{name[:60]}: this is not a path. Save the picture as a file, and give its path.")
        is_from_hub = study.spec.items and study.spec.items.dataset
        if is_from_hub and (posixpath.isabs(name) or ".." in name.split("/")):
            raise InputError(f"{name}: a data set may not name a file outside the study's folder. Copy it there.")
        beside_items = posixpath.join(posixpath.dirname(study.items_file), name)
        return materials.content(beside_items if not materials.has(name) and materials.has(beside_items) else name)


def size_checks(study: Study, seats: Sequence[str]) -> Iterator[Check]:
    """Warn of a picture that Anthropic is known to refuse."""
    if not any(study.spec.seats[seat].api == "anthropic" for seat in seats):
        return
    for name, content in study.materials.files.items():
        try:
            picture = read_picture(content, name)
        except InputError:
            continue
        if picture.size > ANTHROPIC_BYTES or max(picture.width, picture.height) > ANTHROPIC_PIXELS:
            text = f"{name} is over Anthropic's limit of 5 MB in base64, or of 8,000 pixels a side. Shrink it."
            yield Check("images", False, text, warning=True)
            return
