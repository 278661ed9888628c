"""A stored run, as plain values."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from equipoise.io.files import decode
from equipoise.io.tables import Table, read_item_table, read_table
from equipoise.results.lock import FrozenStage, Lock
from equipoise.results.records import RULEBOOK
from equipoise.scoring.scorers import AnyScorer, Scorer
from equipoise.spec.items import Items
from equipoise.units.measure import OF_THE_CALL, UNREADABLE, CallMeasure, Measure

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
    """The cost, latency and output tokens of its calls together."""
    applied: Mapping[str, Any] | None = None
    """The settings that a check in code says that it ran under."""
    cause: str | None = None
    cut_off: bool = False
    earlier_scores: Sequence[float | None] = ()
    transcript: str | None = None

    @property
    def usable(self) -> bool:
        """Whether the unit was scored."""
        return self.outcome == "scored"

    @property
    def was_cut_off(self) -> bool:
        """Whether the output cap cut off a reply of the unit, or had the unit dropped."""
        return self.cut_off or self.cause == "cut_off"

    @property
    def has_reply(self) -> bool:
        """Whether the unit has a whole reply, though the score may have found no answer in it."""
        return self.usable or (self.outcome == "failed" and UNREADABLE in self.fields)

    def failed(self, measure: str) -> bool:
        """Return whether the unit is a model failure on a measure."""
        return measure in self.fields.get(UNREADABLE, ()) if self.has_reply else self.outcome == "failed"

    @property
    def place(self) -> str:
        """The words by which a mismatch names the unit."""
        parts = {"stage": self.stage, "item": self.item, "arm": self.arm, "variant": self.variant, "seat": self.seat}
        named = ", ".join(f"{name} {part}" for name, part in parts.items() if part)
        return f"unit {self.unit} ({named}, draw {self.draw})"

    def measure(self, name: str = "score") -> float | None:
        """Return the score or a numeric field, by intention to treat. None is missing."""
        value = self.score if name == "score" else self.fields.get(name)
        if self.call and name in OF_THE_CALL and name not in self.fields:
            value = self.call[OF_THE_CALL.index(name)]
        return float(value) if self.outcome in ("scored", "failed") and isinstance(value, _NUMBER) else None


class Item(NamedTuple):
    """An item's cluster and fields, as the verifier reads them."""

    cluster: str
    fields: Mapping[str, Any]


@dataclass
class Stored:
    """A run as the verifier sees it: its lock, its frozen files and its rows."""

    lock: Lock
    blob: Callable[[str], bytes]
    request: Callable[[Row], Any]
    """A unit's frozen request as JSON, or None if it has none. Each call is a query."""
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """Each stage's rows, in the order of dispatch."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The bytes in each frozen file."""
    reported: Mapping[str, Any] = field(default_factory=dict)
    """The adapter's stored figures, only to tell a test, as its `reported`, whether that one sampled."""
    unchecked: list[str] = field(default_factory=list)
    """An adapter's check names here whatever else it has to leave."""
    waves: Mapping[str, int] = field(default_factory=dict)
    """The wave of each cluster, from 1. Empty for a run with no looks."""

    @cached_property
    def look_sizes(self) -> list[int]:
        """The number of clusters that each look has seen."""
        waves = list(self.waves.values()) or [1]
        return [sum(wave <= look for wave in waves) for look in range(1, max(waves) + 1)]

    @cached_property
    def look_times(self) -> tuple[float, ...]:
        """The share of the clusters that each look has seen."""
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
    def is_older(self) -> bool:
        """Whether an earlier release froze the run. Its rules are gone, so only its digests and seals are checked."""
        return self.lock.get("rulebook") != RULEBOOK

    @cached_property
    def scorer(self) -> Scorer | None:
        """The scorer of `[score]`, or None if the study has none."""
        return TypeAdapter(AnyScorer).validate_python(self.design["score"]) if self.design["score"] else None

    @cached_property
    def scorers(self) -> Mapping[str, Scorer]:
        """The scorer of the score, and of each table in `[measures]`."""
        scoring = {name: table for name, table in self.design.get("measures", {}).items() if "kind" in table}
        tables = TypeAdapter(dict[str, AnyScorer]).validate_python(scoring)
        return tables | ({"score": self.scorer} if self.scorer else {})

    def measures(self, stage: str) -> dict[str, Measure]:
        """Return a stage's measures, of which the verifier uses only the ranges and directions."""
        frozen = self.stages[stage]
        found = {"score": Measure("score", frozen["score_range"], frozen["better"])} if frozen["score_range"] else {}
        found |= {measure["name"]: Measure(**measure) for measure in frozen.get("measures", ())}
        for name in () if frozen["in_code"] else OF_THE_CALL:
            cap, derived = self._registered(name), self.lock["preflight"].get("ranges", {}).get(stage, {}).get(name)
            found.setdefault(name, CallMeasure(name, cap.get("range"), cap.get("better") or "lower", "worst", derived))
        return found

    def measure(self, stage: str, name: str) -> Measure:
        """Return a measure of a stage, with its range and its better direction."""
        table = self._registered(name)
        field = Measure(name, table.get("range"), table.get("better") or self.stages[stage]["better"], "missing")
        return self.measures(stage).get(name, field)

    def _registered(self, name: str) -> Mapping[str, Any]:
        """Return the table that registers the range of a built-in measure or a field. It is empty if there is none."""
        table = self.design.get("measures", {}).get(name, {})
        return {} if "kind" in table else table

    @cached_property
    def stages(self) -> Mapping[str, FrozenStage]:
        return {stage["name"]: stage for stage in self.lock["stages"]}

    @cached_property
    def main_stage(self) -> str:
        """The name of the first stage that gives scores."""
        scored = (name for name, stage in self.stages.items() if stage["score_range"] or "measures" in stage)
        return next(scored, next(iter(self.stages)))

    @cached_property
    def arms(self) -> list[str]:
        """The arms' names, sorted. The lock keeps no table's order of keys."""
        return sorted({*self.design["arms"], *self.lock["levels"]})

    @property
    def seed(self) -> int:
        return int(self.design["seed"])

    def given_up(self, stage: str) -> list[str]:
        """Return the seats that were given up by the end of this stage, if its pooled tests leave them out."""
        if self.waves:
            return []
        rows = self.rows[stage]
        gone = [
            seat
            for seat in sorted(set(self.design["rules"]["give_up"]))
            if any((row.seat, row.stratum, row.cause) == (seat, seat, "given_up") for row in rows)
        ]
        return gone if gone and {row.stratum for row in rows} != set(gone) else []

    def by_seat(self, stage: str, rows: Iterable[Row] | None = None) -> dict[str | None, list[Row]]:
        """Return the stage's rows, or some of them, for each seat that has figures. A single seat's key is None."""
        rows = list(self.rows[stage] if rows is None else rows)
        seats = {row.stratum for row in self.rows[stage]}
        if len(seats) < 2:
            return {None: rows}
        if not any(contrast["by"] for contrast in self.design["contrasts"]):
            seats.difference_update(self.given_up(stage))
        return {seat: [row for row in rows if row.stratum == seat] for seat in sorted(seats)}

    def rank(self, *labels: str | int) -> str:
        """Return the study's seeded sort key for these labels."""
        return digest(compact([self.seed, *labels]).encode())

    @property
    def materials(self) -> list[str]:
        """The names of the frozen files."""
        return list(self.lock["digests"]["materials"])

    def content(self, name: str) -> bytes:
        """Return the bytes of a frozen file."""
        return self.blob(self.lock["digests"]["materials"][name])

    def text(self, name: str) -> str:
        """Return the decoded text of a frozen file."""
        return decode(self.content(name), name, frozen=True)

    def table(self, name: str, *columns: str) -> Table:
        """Return a frozen table, whose header is expected to have these columns."""
        return read_table(self.content(name), name, expect=columns, frozen=True)

    @cached_property
    def items_file(self) -> str:
        """The frozen file that holds the items. A data set's copy is named after its commit."""
        source = Items(**self.design["items"])
        if source.on_hub is None:
            return source.name
        return next(name for name in self.materials if name.rpartition("/")[0] == source.on_hub.folder)

    @cached_property
    def items(self) -> Mapping[str, Item]:
        """The study's items by id, though a pilot uses only some. Empty without such a file."""
        if (source := self.design["items"]) is None:
            return {}
        keys = [column for column in (source["id"], source["cluster"]) if column]
        path, digests = self.items_file, self.lock["digests"]["materials"]
        table = read_item_table(digests[path], lambda: self.content(path), path, keys, frozen=True)
        column = source["id"] or ("id" if table.has("id") else None)
        items = {}
        for number, fields in enumerate(table.rows[: source["limit"]], 1):
            name = str(fields[column] if column else number).strip()
            items[name] = Item(str(fields[source["cluster"]]).strip() if source["cluster"] else name, fields)
        if "sample" not in source:
            return items
        last = sorted(self.rank("sample", name) for name in items)[: source["sample"]][-1]
        return {name: item for name, item in items.items() if self.rank("sample", name) <= last}
