"""Holds each reply of a file seat against the table that the run froze, and audits the settings that it records."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from equipoise.io.tables import read_table
from equipoise.results.records import Json
from equipoise.tasks.verify.queries import Sending, StoredCall
from equipoise.tasks.verify.stored import Row, Stored, compact, digest
from equipoise.tasks.verify.tally import Tally

_AS_TYPED = ("id", "item", "arm", "draw", "stage", "variant", "turn", "reader", "prompt", "reply")


class _Copy(NamedTuple):
    """A reply that the run says it took from a table."""

    row: Row
    turn: int
    text: str | None
    """None where the run found no row."""


class TableReplies:
    """Checks that each reply of a file seat stands in the frozen table."""

    def __init__(self, tally: Tally, stored: Stored) -> None:
        self._tally, self._stored = tally, stored
        self._copies: list[_Copy] = []
        self._sheet_ids: dict[str, str] = {}
        self._applied: dict[str, Json] = {}

    def add(self, row: Row, call: StoredCall, sending: Sending) -> None:
        """Take an attempt that a file seat answered, or that claims to be from a table."""
        if (sending.source, self._stored.design["seats"][call.seat]["api"]) != ("file", "file"):
            self._tally.mismatch(row, f"its reply is labelled {sending.source}, which is not its seat's source")
            return
        reply = json.loads(sending.body or b"{}")
        self._copies.append(_Copy(row, call.step, reply.get("text")))
        if call.step == 1:
            self._sheet_ids[row.unit] = "u" + digest(compact([self._stored.seed, row.unit, call.request]).encode())[:12]
        self._applied.pop(row.unit, None)  # A unit has the fields of its last reply.
        if "applied" in reply.get("fields", ()):
            self._applied[row.unit] = reply["fields"]["applied"]

    def check(self, tables: Sequence[Json]) -> None:
        """Look each reply up in the frozen files. `tables` are the events that froze them."""
        unchecked = set(range(len(self._copies)))
        variants: dict[tuple[str, str, str], set[str]] = defaultdict(set)
        for row in (row for rows in self._stored.rows.values() for row in rows) if tables else ():
            variants[row.stage, row.seat, row.item].add(row.variant)
        for table in tables:
            replies, (start, end) = dict(self._replies(table)), table["positions"]
            for at, (row, turn, text) in enumerate(self._copies):
                if (row.seat, row.stage) != (table["seat"], table["stage"]) or not start <= row.position < end:
                    continue
                unchecked.discard(at)
                namings = [(row.stage, row.variant), ("", row.variant)]
                namings += [(row.stage, "")] * (len(variants[row.stage, row.seat, row.item]) == 1)
                keys = [
                    (self._sheet_ids[row.unit], turn),
                    *((*name, row.item, row.arm, row.draw, turn) for name in namings),
                ]
                in_table = next((replies[key] for key in keys if key in replies), None)
                self._tally.expect(text == in_table, row, "its reply is not the one in the frozen table")
        for at in sorted(unchecked):
            self._tally.mismatch(self._copies[at].row, "no frozen table covers its reply")

    def _replies(self, table: Json) -> Iterator[tuple[tuple[Any, ...], str]]:
        """Yield each reply in a frozen table, with the key of the unit and turn that it answers."""
        for name, frozen in table["files"].items():
            content = self._stored.blob(frozen)
            self._tally.expect(digest(content) == frozen, f"the ledger's copy of {name}", "it was altered")
            rows = read_table(content, name, expect=["reply"], as_typed=_AS_TYPED, frozen=True)
            is_keyed = rows.has("item")
            for fields in rows.rows:
                id, item, arm, draw, stage, variant, turn, _, _, reply = (_cell(fields.get(key)) for key in _AS_TYPED)
                if reply and is_keyed:
                    stage = stage if stage or variant else table["first_stage"]
                    yield (stage, variant, item, arm, _count(draw), _count(turn)), reply
                elif reply:
                    yield (id, _count(turn)), reply

    def treatment_rule(self, rows: Mapping[str, Sequence[Row]], tables: Sequence[Json]) -> Iterator[Json]:
        """Yield the rule that each of these rows records its arm's settings, if any records settings."""
        answered = (row for stage in rows.values() for row in stage if row.outcome in ("scored", "failed"))
        audited = [(row.arm, self._applied[row.unit]) for row in answered if row.unit in self._applied]
        if audited:
            names, arms = {name for _, applied in audited for name in applied}, tables[0]["settings"]
            wrong = sum(
                not (applied and _holds(applied, {name: arms[arm][name] for name in names & arms.get(arm, {}).keys()}))
                for arm, applied in audited
            )
            yield {"rule": "treatment", "breaks": "unreliable", "value": wrong, "passed": not wrong}


def _holds(recorded: Any, wanted: Any) -> bool:
    """Return whether the recorded settings include all of the wanted ones."""
    if isinstance(wanted, dict) and isinstance(recorded, dict):
        return all(name in recorded and _holds(recorded[name], value) for name, value in wanted.items())
    return bool(recorded == wanted)


def _cell(value: Any) -> str:
    """Return a cell as stripped text, or "" if it is missing."""
    if value is None or value != value:
        return ""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value).strip()


def _count(cell: str) -> int:
    """Return a cell's draw or turn, which is 1 if the cell is empty."""
    return int(float(cell.replace(",", ".") or 1))
