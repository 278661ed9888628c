"""A study, resolved: its items, arms, seats, stages and measures."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from random import Random
from typing import Any, Literal

from equipoise.design.adapter import Adapter, Stage
from equipoise.design.waves import Waves
from equipoise.errors import InputError
from equipoise.io.files import canonical, sha256
from equipoise.io.hub import dataset_file
from equipoise.io.materials import Materials
from equipoise.io.study_file import STUDY_FILE
from equipoise.io.tables import read_item_table
from equipoise.io.template_files import values_from_files
from equipoise.results.preflight import Ranges
from equipoise.spec.contrasts import Contrast, listed
from equipoise.spec.study_file import Arm, Spec
from equipoise.units.measure import OF_THE_CALL, CallMeasure, Measure
from equipoise.units.rows import Item, Unit

MAX_UNITS = 2_000_000


@dataclass(frozen=True)
class Study:
    """A loaded study: its file, its adapter, and the files that it has read."""

    spec: Spec
    """The study file, as typed values."""
    adapter: Adapter
    """The study's adapter, with its options."""
    materials: Materials
    """The reader of the study's files. A file that is read through it is frozen with the run."""
    sample: int | None = None
    """A pilot keeps only so many items, drawn by seed."""
    ranges: Ranges = field(default_factory=dict)
    """The built-in measures' ranges, which preflight derives and the lock freezes."""

    def with_ranges(self, ranges: Ranges) -> "Study":
        """Return the study with these ranges."""
        return self._with("ranges", ranges)

    def with_money(self, spec: Spec) -> "Study":
        """Return the study with a spec that differs from its own only in prices and the ceiling."""
        return self._with("spec", spec)

    def _with(self, name: str, value: object) -> "Study":
        """Return a copy with one field changed. It keeps the items and stages, which are slow to build and large."""
        study = copy(self)
        object.__setattr__(study, name, value)
        return study

    @property
    def folder(self) -> Path:
        """The study's folder."""
        return self.materials.folder

    @cached_property
    def items(self) -> Mapping[str, Item]:
        """The items, by id."""
        items = self.adapter.items(self)
        if self.sample is not None:
            items = sorted(items, key=lambda item: self.rank("pilot", item.id))[: self.sample]
        return {item.id: item for item in items}

    @cached_property
    def stages(self) -> Sequence[Stage]:
        """The adapter's stages, in order."""
        return tuple(self.adapter.stages(self))

    @cached_property
    def templates(self) -> dict[str, Any]:
        """Each template that the stages have compiled, by its place, for preflight to look over."""
        return {}

    @cached_property
    def levels(self) -> Mapping[str, Mapping[str, str]]:
        """Each crossed arm's level of each factor. Its name joins its levels, in the order of the factors' names."""
        factors = sorted(self.spec.factors)
        crossings = product(*(self.spec.factors[factor] for factor in factors)) if factors else ()
        return {"+".join(levels): dict(zip(factors, levels, strict=True)) for levels in crossings}

    @cached_property
    def arms(self) -> Mapping[str, Arm]:
        """The arms, by name, with those that the factors make."""
        arms = dict(self.spec.arms)
        for name, levels in self.levels.items():
            merged: dict[str, Any] = {"params": {}}
            for factor, level in levels.items():
                part = self.spec.factors[factor][level].model_dump(exclude_unset=True)
                merged |= part | {"params": merged["params"] | part.get("params", {})}
            arms[name] = Arm.model_validate(merged)
        return {
            name: arm.model_copy(update=values_from_files(arm.values, self.materials, f"{STUDY_FILE}: arms.{name}"))
            for name, arm in arms.items()
        }

    @cached_property
    def seats(self) -> Sequence[str]:
        """The seats that every arm shares: not those of a judge, a critic, a simulated user, an arm or a program."""
        taken = {arm.seat for arm in self.arms.values()} | {scorer.seat for scorer in self.spec.scorers.values()}
        taken |= {self.spec.agent.user.seat} if self.spec.agent and self.spec.agent.user else set()
        taken |= {used for seat in self.spec.seats.values() for used in seat.uses}
        shared = [seat for seat in self.spec.seats if seat not in taken]
        critics = self.spec.critic.seats if self.spec.critic else []
        return [seat for seat in shared if seat not in critics] or shared

    @cached_property
    def waves(self) -> Waves | None:
        """The clusters, in seeded order, dealt out to the looks. A pilot takes no looks."""
        if self.spec.stopping is None or self.sample is not None:
            return None
        clusters = sorted({item.cluster for item in self.items.values()}, key=lambda name: self.rank("wave", name))
        return Waves.of(clusters, self.spec.stopping.looks)

    def cluster_of(self, item: str) -> str:
        """Return an item's cluster. A unit that is about no item is a cluster of its own."""
        return self.items[item].cluster if item in self.items else item

    def stage(self, name: str | None = None) -> Stage:
        """Return the stage with this name, or with no name, the first stage that gives scores."""
        named = (stage for stage in self.stages if stage.name == name or (name is None and stage.is_scored))
        return next(named, self.stages[0])

    def needs_proxy(self, stage: Stage) -> bool:
        """Return whether a seat of the stage is a program that calls its models through the proxy."""
        return any(self.spec.seats[seat].uses for seat in stage.seats)

    def measures(self, stage: Stage) -> dict[str, Measure]:
        """Return a stage's score, the measures that it declares, and those of its calls."""
        score = [Measure("score", stage.score_range, stage.better)] if stage.score_range else []
        measures = {measure.name: measure for measure in (*score, *stage.measures)}
        for name in OF_THE_CALL if stage.read else ():
            cap, derived = self.spec.registered_ranges.get(name), self.ranges.get(stage.name, {}).get(name)
            worst_case = (derived[0], derived[1]) if derived else None  # A lock holds it as a list.
            ends, better = (cap.range, cap.better) if cap else (None, None)
            built_in = CallMeasure(name, ends, better or "lower", worst_case=worst_case)
            measures.setdefault(name, built_in)
        return measures

    def measure(self, stage: Stage, name: str) -> Measure:
        """Return a measure by its name. Any other name is a numeric field's, with the range registered for it."""
        if measure := self.measures(stage).get(name):
            return measure
        if registered := self.spec.registered_ranges.get(name):
            return Measure(name, registered.range, registered.better or stage.better, on_failure="missing")
        return Measure(name, better=stage.better)

    def on_model_failure(self, stage: Stage) -> Literal["worst", "retry"]:
        """Return the rule for a model failure in a stage."""
        return stage.on_model_failure or self.spec.rules.on_model_failure

    def grid(self, seats: Sequence[str] | None = None, variants: Sequence[str] = ("",)) -> Iterator[Unit]:
        """Yield a unit with no prompt yet for every item, variant, seat, draw and arm, block by block."""
        owned = all(arm.seat for arm in self.arms.values())
        strata = [""] if owned else self.seats if seats is None else seats
        count = len(self.items) * len(variants) * len(strata) * self.spec.draws * len(self.arms)
        check_units(count)
        for item, variant, stratum in product(self.items, variants, strata):
            for draw in range(1, self.spec.draws + 1):
                for name, arm in self.arms.items():
                    yield Unit(item, name, arm.seat or stratum, draw, variant, stratum=stratum)

    def rank(self, *labels: str | int) -> str:
        """Return a sort key drawn from the study's seed. It is the same on every machine and in every release."""
        return sha256(canonical([self.spec.seed, *labels]))

    def random(self, *labels: str | int) -> Random:
        """Return a seeded generator for synthetic data. For anything that is frozen or verified, sort by `rank`."""
        return Random(self.rank(*labels))

    def side(self, contrast: Contrast, names: str | Sequence[str]) -> list[str]:
        """Return the arms on one side of a contrast."""
        if contrast.factor is None:
            return listed(names)
        return [arm for arm, levels in self.levels.items() if levels[contrast.factor] in listed(names)]

    @cached_property
    def items_file(self) -> str:
        """The file that holds the items: the study's own, or its copy of a data set."""
        source = self.spec.items
        assert source is not None
        return dataset_file(source.on_hub, self.materials, f"{STUDY_FILE}: items") if source.on_hub else source.name

    def read_items(self) -> list[Item]:
        """Return the items that the study's `[items]` table names."""
        source = self.spec.items
        if source is None:
            raise InputError(f'{STUDY_FILE}: items: this table is required. Add [items] with path = "items.csv".')
        keys = [column for column in (source.id, source.cluster) if column]
        content, frozen = (
            self.materials.content(self.items_file, source.sha256),
            self.materials.is_frozen(self.items_file),
        )
        table = read_item_table(sha256(content), lambda: content, self.items_file, keys, frozen=frozen)
        self.materials.item_table = table.original
        table.require(*keys)
        column = source.id or ("id" if table.has("id") else None)
        items, faults = [], []
        seen: dict[str, int] = {}
        for number, (row, line) in enumerate(zip(table.rows[: source.limit], table.lines, strict=False), 1):
            name = _label(row.get(column)) if column else str(number)
            cluster = _label(row.get(source.cluster)) if source.cluster else name
            if not (name and cluster):
                lacking = source.cluster if name else column
                faults.append(f'{table.name}, row {line}: "{lacking}" is empty or not printable. Fill it in.')
            elif seen.setdefault(name, line) != line:
                faults.append(
                    f'{table.name}, rows {seen[name]} and {line}: both have the id "{name}". Ids must be unique.'
                )
            items.append(Item(name, cluster, row))
        if faults:
            raise InputError(*abridge(faults))
        if source.sample is None:
            return items
        drawn = set(sorted(seen, key=lambda name: self.rank("sample", name))[: source.sample])
        return [item for item in items if item.id in drawn]


def abridge(faults: Sequence[str], most: int = 10) -> list[str]:
    """Return the first `most` faults, and a line that counts the rest."""
    return [
        *faults[:most],
        *([f"... and {len(faults) - most:,} more like these."] if len(faults) > most else []),
    ]


def check_units(count: int) -> None:
    if count > MAX_UNITS:
        raise InputError(
            f"{STUDY_FILE}: this study would plan {count:,} units, over the limit of {MAX_UNITS:,}. "
            "Use fewer items, arms, seats or draws."
        )


def _label(value: object) -> str:
    """Return a value as stripped text, or "" if it is missing or cannot be printed."""
    text = "" if value is None else str(value).strip()
    return text if text.isprintable() else ""
