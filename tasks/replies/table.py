"""Reads a table of replies. A row names its unit by item, arm and draw, or by the id that a blind sheet gave it."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from equipoise.design.study import abridge
from equipoise.errors import InputError
from equipoise.io.fields import Fields, fold, root_of
from equipoise.io.tables import Table, read_table
from equipoise.results.records import Json
from equipoise.tasks.treatment.audit import Definitions, recorded_settings
from equipoise.tasks.wire.requests import merge
from equipoise.units.rows import Row

COLUMNS = ("id", "item", "arm", "draw", "stage", "variant", "turn", "reader", "prompt", "reply")


class Key(NamedTuple):
    """The unit that a row answers. A sheet's row has only `id`, and any other row has all but `id`."""

    id: str = ""
    stage: str = ""
    item: str = ""
    arm: str = ""
    variant: str = ""
    draw: int = 1


class Entry(NamedTuple):
    """One row of a table of replies."""

    place: str
    """Its file and row, as a message names them."""
    key: Key
    turn: int | None
    reply: str
    """Empty if nobody has answered."""
    fields: Json
    """Who answered, and the settings that were applied, as far as the table says."""


class Asked(NamedTuple):
    """A unit on a file seat."""

    row: Row
    id: str
    """What a blind sheet calls it."""
    variants: Collection[str]
    """The variants that its item has in its stage."""

    @property
    def keys(self) -> set[Key]:
        """Each way in which a row may name the unit. A row can leave out what is not needed to tell units apart."""
        row = self.row
        whole = Key("", row.stage, row.item, row.arm, row.variant, row.draw)
        keys = {Key(self.id), whole, whole._replace(stage="")}
        return keys | {whole._replace(variant="")} if len(self.variants) == 1 else keys


class ReplyTable:
    """The rows of one seat's files."""

    def __init__(
        self, files: Mapping[str, bytes], first_stage: str, settings: Definitions, *, frozen: bool = False
    ) -> None:
        """A row with no stage and no variant belongs to the seat's `first_stage`. `settings` defines each arm."""
        self._first_stage, self._settings, self._faults = first_stage, settings, list[str]()
        self.entries = [
            entry
            for name, content in files.items()
            for entry in self._read(read_table(content, name, expect=["reply"], as_typed=COLUMNS, frozen=frozen))
        ]
        self._answered: dict[Key, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            if entry.reply:
                self._answered[entry.key].append(entry)
        for entries in self._answered.values():
            self._faults += _repeats(entries)
        if self._faults:
            raise InputError(*abridge(self._faults))

    @property
    def has_records(self) -> bool:
        """Whether any reply is keyed by item and arm, and so was not collected with a sheet."""
        return any(not key.id for key in self._answered)

    def turns_of(self, unit: Asked) -> dict[int, Entry]:
        """Return the row that answers each of a unit's turns."""
        entries = [entry for key in sorted(unit.keys) for entry in self._answered.get(key, ())]
        if faults := list(_repeats(entries)):
            raise InputError(*faults)
        return {entry.turn or 1: entry for entry in entries}

    def _read(self, table: Table) -> Iterator[Entry]:
        is_sheet = table.has("id") and not (table.has("item") or table.has("arm"))
        table.require("reply", *(() if is_sheet else ("item", "arm")))
        records_settings = any(map(self._is_setting, table.columns))
        for row, line in zip(table.rows, table.lines, strict=True):
            place, cells = f"{table.name}, row {line}", {name: _text(row.get(name)) for name in COLUMNS}
            if not any(cells[name] for name in ("id", "item", "arm", "reply")):
                continue
            draw, turn = (self._number(place, name, cells[name]) for name in ("draw", "turn"))
            stage = cells["stage"] or ("" if cells["variant"] else self._first_stage)
            key = Key("", stage, cells["item"], cells["arm"], cells["variant"], draw or 1)
            if is_sheet and not cells["id"]:
                self._faults.append(f"{place}: it has a reply and no id. Put the reply in the row of its prompt.")
            fields: Json = {"reader": cells["reader"]} if cells["reader"] else {}
            if records_settings:
                fields["applied"] = self._applied(place, table, row)
            yield Entry(place, Key(cells["id"]) if is_sheet else key, turn, cells["reply"], fields)

    def _number(self, place: str, column: str, cell: str) -> int | None:
        """Return a cell's whole number of 1 or more, or None. Anything else but a blank is recorded as a fault."""
        with suppress(ValueError):
            if (number := float(cell.replace(",", "."))) >= 1 and number.is_integer():
                return int(number)
        if cell:
            self._faults.append(f'{place}: the {column} is "{cell[:40]}". Give a whole number, counted from 1.')
        return None

    def _is_setting(self, column: str) -> bool:
        """Say whether a column records a setting. One named after an arm's text is more likely a label for it."""
        names = {fold(name) for arm in self._settings.values() for name, value in arm.items() if type(value) is not str}
        return root_of(column) == "applied" or root_of(column) in names - set(COLUMNS)

    def _applied(self, place: str, table: Table, row: Fields) -> Json:
        """Return the settings that a row records as applied."""
        columns = {name.removeprefix("applied."): row[name] for name in row if self._is_setting(name)}
        source = row.get("applied") if table.has("applied") else columns
        applied: Json = reduce(merge, (recorded_settings(arm, source) or {} for arm in self._settings.values()), {})
        try:
            json.dumps(applied, allow_nan=False)
        except (TypeError, ValueError):
            self._faults.append(f"{place}: a setting is not a finite number or text. Leave it empty if it is unknown.")
        return applied


def _text(cell: Any) -> str:
    """Return a cell as stripped text, or "" if it is missing."""
    if isinstance(cell, dict | list) and not isinstance(cell, str):
        return json.dumps(cell, ensure_ascii=False)
    return "" if cell is None or cell != cell else str(cell).strip()  # pandas writes a missing cell as NaN.


def _repeats(entries: Collection[Entry]) -> Iterator[str]:
    """Yield a fault for each of one unit's rows that answers the same turn as an earlier row."""
    first: dict[int, Entry] = {}
    for entry in entries:
        if (earlier := first.setdefault(entry.turn or 1, entry)) is not entry:
            key = entry.key
            named = f'the id "{key.id}"' if key.id else f'the item "{key.item}" in the arm "{key.arm}"'
            cure = "Keep one." if key.id else 'Keep one, or number them in a column "draw" and set draws in the study.'
            yield f"{entry.place}: {named} already has a reply, in {earlier.place}. {cure}"
