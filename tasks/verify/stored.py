"""A stored run, as plain values."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from equipoise.files import decode
from equipoise.measure import OF_THE_CALL, UNREADABLE, CallMeasure, Measure
from equipoise.records import FrozenStage, Lock
from equipoise.rulebooks import RULEBOOKS, Rulebook
from equipoise.scorers import AnyScorer, Scorer
from equipoise.tables import Table, read_item_table, read_table
from equipoise.units import GIVEN_UP

compact = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode
_NUMBER = int | float
quoted = json.encoder.encode_basestring_ascii


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(slots=True)
class Row:
    """A unit and what became of it. `score` is the judge's where there is one, and the worst for a model failure."""

    unit: str
    stage: str
    item: str
    cluster: str
    arm: str
    variant: str
    seat: str
    stratum: str
    """The seat that the unit counts under in a test."""
    draw: int
    position: int
    data: Mapping[str, Any]
    outcome: str
    """scored, failed, dropped, skipped or harness_error."""
    score: float | None
    text: str
    fields: Mapping[str, Any]
    reason: str | None
    route: str | None
    call: tuple[float | None, float | None, int | None] | None = None
    """The cost, latency and output tokens of its last attempt."""
    applied: Mapping[str, Any] | None = None
    """The settings that a check in code says that it ran under."""

    @property
    def usable(self) -> bool:
        return self.outcome == "scored"

    @property
    def has_reply(self) -> bool:
        """A whole one, though the score may have found no answer in it."""
        return self.usable or (self.outcome == "failed" and UNREADABLE in self.fields)

    def failed(self, measure: str) -> bool:
        return measure in self.fields.get(UNREADABLE, ()) if self.has_reply else self.outcome == "failed"

    @property
    def place(self) -> str:
        """How a mismatch names the unit."""
        parts = {"stage": self.stage, "item": self.item, "arm": self.arm, "variant": self.variant, "seat": self.seat}
        return (
            f"unit {self.unit} ({', '.join(f'{name} {one}' for name, one in parts.items() if one)}, draw {self.draw})"
        )

    def measure(self, name: str = "score") -> float | None:
        """The score or a numeric field, by intention to treat. None is missing."""
        value = self.score if name == "score" else self.fields.get(name)
        if self.call and name in OF_THE_CALL and name not in self.fields:
            value = self.call[OF_THE_CALL.index(name)]
        return float(value) if self.outcome in ("scored", "failed") and isinstance(value, _NUMBER) else None


class Item(NamedTuple):
    cluster: str
    fields: Mapping[str, Any]


@dataclass
class Stored:
    lock: Lock
    blob: Callable[[str], bytes]
    request: Callable[[Row], Any]
    """A unit's frozen request as JSON, or None if it has none. Each call is a query."""
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """Each stage's rows, in the order of dispatch."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The bytes in each frozen file."""
    claimed: Mapping[str, Any] = field(default_factory=dict)
    """The adapter's stored figures, only to tell a test, as its `claimed`, whether that one sampled."""
    unchecked: list[str] = field(default_factory=list)
    """An adapter's check names here whatever else it has to leave."""
    waves: Mapping[str, int] = field(default_factory=dict)
    """The wave of each cluster, from 1. Empty for a run with no looks."""

    @cached_property
    def look_sizes(self) -> list[int]:
        waves = list(self.waves.values()) or [1]
        return [sum(wave <= look for wave in waves) for look in range(1, max(waves) + 1)]

    @cached_property
    def look_times(self) -> tuple[float, ...]:
        return tuple(size / self.look_sizes[-1] for size in self.look_sizes)

    @cached_property
    def design(self) -> Mapping[str, Any]:
        """The study file with its defaults spelled out, less `[dispatch]`."""
        return dict(self.lock["design"])

    @cached_property
    def options(self) -> Mapping[str, Any]:
        """The adapter's own table."""
        return dict(self.design["options"])

    @cached_property
    def rulebook(self) -> Rulebook:
        return RULEBOOKS[self.lock.get("rulebook", 1)]

    @cached_property
    def scorer(self) -> Scorer | None:
        return TypeAdapter(AnyScorer).validate_python(self.design["score"]) if self.design["score"] else None

    @cached_property
    def scorers(self) -> Mapping[str, Scorer]:
        """The score's, and those of `[measures]`."""
        tables = TypeAdapter(dict[str, AnyScorer]).validate_python(self.design.get("measures", {}))
        return tables | ({"score": self.scorer} if self.scorer else {})

    def measures(self, stage: str) -> dict[str, Measure]:
        """For their ranges and directions alone."""
        frozen = self.stages[stage]
        found = {"score": Measure("score", frozen["score_range"], frozen["better"])} if frozen["score_range"] else {}
        found |= {one["name"]: Measure(**one) for one in frozen.get("measures", ())}
        for name in () if frozen["in_code"] else self.rulebook.call_measures:
            found.setdefault(name, CallMeasure(name, better="lower"))
        return found

    def measure(self, stage: str, name: str) -> Measure:
        return self.measures(stage).get(name, Measure(name, better=self.stages[stage]["better"]))

    @cached_property
    def stages(self) -> Mapping[str, FrozenStage]:
        return {stage["name"]: stage for stage in self.lock["stages"]}

    @cached_property
    def main_stage(self) -> str:
        """The first that gives scores."""
        scored = (name for name, stage in self.stages.items() if stage["score_range"] or "measures" in stage)
        return next(scored, next(iter(self.stages)))

    @cached_property
    def arms(self) -> list[str]:
        """In the order of their names. The lock keeps no table's order of keys."""
        return sorted({*self.design["arms"], *self.lock["levels"]})

    @property
    def seed(self) -> int:
        return int(self.design["seed"])

    def given_up(self, stage: str) -> list[str]:
        """The seats that were given up by the end of this stage, if its pooled tests leave them out."""
        if self.waves or not self.rulebook.leaves_out_given_up:
            return []
        rows = self.rows[stage]
        gone = [
            seat
            for seat in sorted(set(self.design["rules"]["give_up"]))
            if any((row.seat, row.stratum, row.reason) == (seat, seat, GIVEN_UP) for row in rows)
        ]
        return gone if gone and {row.stratum for row in rows} != set(gone) else []

    def rank(self, *labels: str | int) -> str:
        """The study's seeded sort key."""
        return digest(compact([self.seed, *labels]).encode())

    @property
    def materials(self) -> list[str]:
        """The names of the frozen files."""
        return list(self.lock["digests"]["materials"])

    def content(self, name: str) -> bytes:
        return self.blob(self.lock["digests"]["materials"][name])

    def text(self, name: str) -> str:
        return decode(self.content(name), name, frozen=True)

    def table(self, name: str, *columns: str) -> Table:
        return read_table(self.content(name), name, expect=columns, frozen=True)

    @cached_property
    def items(self) -> Mapping[str, Item]:
        """The whole `[items]` file by id, though a pilot uses only some. Empty without such a file."""
        if (source := self.design["items"]) is None:
            return {}
        keys = [column for column in (source["id"], source["cluster"]) if column]
        path, digests = source["path"], self.lock["digests"]["materials"]
        table = read_item_table(digests[path], lambda: self.content(path), path, keys, frozen=True)
        column = source["id"] or ("id" if table.has("id") else None)
        items = {}
        for number, fields in enumerate(table.rows[: source["limit"]], 1):
            name = str(fields[column] if column else number).strip()
            items[name] = Item(str(fields[source["cluster"]]).strip() if source["cluster"] else name, fields)
        return items
