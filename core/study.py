"""Loads a study's folder, and reports all of its faults at once."""

import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from importlib import import_module
from itertools import product
from pathlib import Path
from random import Random
from typing import Any, Literal, Union

from pydantic import create_model

from equipoise.adapter import Adapter, Stage
from equipoise.applications import freeze_files
from equipoise.errors import EquipoiseError, InputError, describe, suggest
from equipoise.files import canonical, check_nesting, sha256
from equipoise.materials import Materials
from equipoise.measure import CallMeasure, Measure
from equipoise.measure_faults import measure_faults, measure_name_faults
from equipoise.rulebooks import Rulebook, newest
from equipoise.scorers import Scorer, table_of
from equipoise.spec import Arm, Contrast, Difference, Spec
from equipoise.stopping import Waves, stopping_faults
from equipoise.tables import read_item_table
from equipoise.template_files import values_from_files
from equipoise.units import Item, Unit
from equipoise.validation import not_json, salvage

STUDY_FILE = "study.toml"
MAX_UNITS = 2_000_000
MAX_ARMS = 1024
BUILT_IN = {
    "prompt": "PromptAdapter",
    "text_arms": "TextArms",
    "chess": "Chess",
    "rerolls": "Rerolls",
    "lora_gate": "LoraGate",
    "pipeline": "Pipeline",
}


@dataclass(frozen=True)
class Study:
    """A loaded study: its file, its adapter, and the files that it has read."""

    spec: Spec
    adapter: Adapter
    materials: Materials
    sample: int | None = None
    """A pilot keeps only so many items, drawn by seed."""
    rulebook: Rulebook = field(default_factory=newest)

    def under(self, rulebook: Rulebook) -> "Study":
        """The study as a run that was frozen under this rulebook reads it."""
        return self if rulebook is self.rulebook else replace(self, spec=self.spec.under(rulebook), rulebook=rulebook)

    @property
    def folder(self) -> Path:
        return self.materials.folder

    @cached_property
    def items(self) -> Mapping[str, Item]:
        items = self.adapter.items(self)
        if self.sample is not None:
            items = sorted(items, key=lambda item: self.rank("pilot", item.id))[: self.sample]
        return {item.id: item for item in items}

    @cached_property
    def stages(self) -> Sequence[Stage]:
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
        """The seats that every arm shares: all but the judge, the critics, the arms' own and an application's."""
        apart = {arm.seat for arm in self.arms.values()} | {one.seat for one in self.spec.scorers.values()}
        apart |= {used for seat in self.spec.seats.values() for used in seat.uses}
        shared = [seat for seat in self.spec.seats if seat not in apart]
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
        """A unit that is about no item stands alone."""
        return self.items[item].cluster if item in self.items else item

    def stage(self, name: str | None = None) -> Stage:
        """A stage by its name, or else the first that gives scores."""
        named = (stage for stage in self.stages if stage.name == name or (name is None and stage.is_scored))
        return next(named, self.stages[0])

    def measures(self, stage: Stage) -> dict[str, Measure]:
        """A stage's score, the measures that it declares, and those of its calls."""
        score = [Measure("score", stage.score_range, stage.better)] if stage.score_range else []
        of_calls = [CallMeasure(name, better="lower") for name in self.rulebook.call_measures if stage.read]
        declared = {one.name: one for one in (*score, *stage.measures)}
        return declared | {one.name: one for one in of_calls if one.name not in declared}

    def measure(self, stage: Stage, name: str) -> Measure:
        """Any other name is that of a numeric field, with no range."""
        return self.measures(stage).get(name) or Measure(name, better=stage.better)

    def on_model_failure(self, stage: Stage) -> Literal["worst", "retry"]:
        return stage.on_model_failure or self.spec.rules.on_model_failure

    def grid(self, seats: Sequence[str] | None = None, variants: Sequence[str] = ("",)) -> Iterator[Unit]:
        """Every item, variant, seat, draw and arm, block by block, as units that still lack a prompt."""
        owned = all(arm.seat for arm in self.arms.values())
        strata = [""] if owned else self.seats if seats is None else seats
        count = len(self.items) * len(variants) * len(strata) * self.spec.draws * len(self.arms)
        check_units(count)
        for item, variant, stratum in product(self.items, variants, strata):
            for draw in range(1, self.spec.draws + 1):
                for name, arm in self.arms.items():
                    yield Unit(item, name, arm.seat or stratum, draw, variant, stratum=stratum)

    def rank(self, *labels: str | int) -> str:
        """A sort key drawn from the study's seed. It is the same on every machine and in every release."""
        return sha256(canonical([self.spec.seed, *labels]))

    def random(self, *labels: str | int) -> Random:
        """A stream for synthetic data. For anything that is frozen or verified, sort by `rank`."""
        return Random(self.rank(*labels))

    def side(self, contrast: Contrast, names: str | Sequence[str]) -> list[str]:
        """The arms on one side of a contrast."""
        if contrast.factor is None:
            return listed(names)
        return [arm for arm, levels in self.levels.items() if levels[contrast.factor] in listed(names)]

    def read_items(self) -> list[Item]:
        source = self.spec.items
        if source is None:
            raise InputError(f'{STUDY_FILE}: items: this table is required. Add [items] with path = "items.csv".')
        keys = [column for column in (source.id, source.cluster) if column]
        content = self.materials.content(source.path, source.sha256)
        frozen = self.materials.is_frozen(source.path)
        table = read_item_table(sha256(content), lambda: content, source.path, keys, frozen=frozen)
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
        return items


def listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def abridge(faults: Sequence[str], most: int = 10) -> list[str]:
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
    text = "" if value is None else str(value).strip()
    return text if text.isprintable() else ""


def study_folder(path: str | Path) -> Path:
    folder = Path(path).expanduser().resolve()
    folder = folder.parent if folder.name == STUDY_FILE else folder
    if not (folder / STUDY_FILE).is_file():
        raise InputError(f"{path}: there is no {STUDY_FILE} here. Start one with: equipoise init prompt {path}")
    return folder


def read_study_file(materials: Materials) -> dict[str, Any]:
    try:
        raw = tomllib.loads(materials.text(STUDY_FILE))
        check_nesting(raw, STUDY_FILE)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{STUDY_FILE}: this is not valid TOML: {error}. Mend it there.") from None
    except RecursionError:
        raise InputError(f"{STUDY_FILE}: nested too deeply. Flatten it.") from None
    except ValueError:
        raise InputError(f"{STUDY_FILE}: a number has too many digits. Put it in quotes.") from None
    if faults := [f"{STUDY_FILE}: {fault}" for fault in not_json(raw)]:
        raise InputError(*faults)
    return {"name": re.sub(r"[^\w.-]+", "-", materials.folder.name).strip(".-")[:100] or "study", **raw}


def load_study(folder: str | Path, frozen: Mapping[str, bytes] | None = None) -> Study:
    """Read and check a study. Files in `frozen` stand in for those on disk."""
    materials = Materials(study_folder(folder) if frozen is None else Path(folder), frozen)
    raw = read_study_file(materials)
    faults: list[str] = []
    kind = adapter = None
    try:
        kind = adapter_class(str(raw.get("adapter", "prompt")), materials)
    except InputError as error:
        faults += error.problems
        raw = {key: value for key, value in raw.items() if key in Spec.model_fields or not isinstance(value, dict)}
    # A misspelt table is not reported again as missing.
    if kind and (kind.name in raw or not get_close_matches(kind.name, raw.keys() - Spec.model_fields.keys())):
        adapter, found = salvage(kind, raw.pop(kind.name, {}), file=STUDY_FILE, prefix=[kind.name])
        faults += found
    spec, found = salvage(Spec, raw, file=STUDY_FILE, beside=[kind.name] if kind else [])
    faults += found
    if spec is None or math.prod(map(len, spec.factors.values())) > MAX_ARMS:
        raise InputError(*faults or [f"{STUDY_FILE}: factors: they cross to over {MAX_ARMS} arms. Use fewer."])
    study = Study(spec, adapter or Adapter(), materials)
    faults += [f"{STUDY_FILE}: {fault}" for fault in _name_faults(study, raw)]
    # A table that was too faulty to keep would only be reported again, as missing.
    lost = any(
        key in raw and not getattr(spec, key) for key in ("items", "score", "measures", "seats", "arms", "factors")
    )
    if spec.items or not lost:
        faults += _stage_faults(study, whole=adapter is not None and not (lost and faults))
    if faults:
        raise InputError(*faults)
    return study


def adapter_class(name: str, materials: Materials) -> type[Adapter]:
    if name in BUILT_IN:
        kind = getattr(import_module(f"equipoise.adapters.{name}"), BUILT_IN[name])
    elif ":" in name:
        kind = materials.code(name)
    else:
        from importlib.metadata import entry_points

        installed = entry_points(group="equipoise.adapters")
        if name not in installed.names:
            known = [*BUILT_IN, *installed.names]
            raise InputError(f'{STUDY_FILE}: adapter: there is no adapter "{name}". {suggest(name, known)}')
        kind = installed[name].load()
    if not (isinstance(kind, type) and issubclass(kind, Adapter) and hasattr(kind, "name")):
        raise InputError(f'{STUDY_FILE}: adapter: "{name}" must be a subclass of equipoise.Adapter, with a `name`.')
    return kind


def study_schema(adapter: str) -> dict[str, Any]:
    """A JSON Schema of the study file, with a built-in or installed adapter's options."""
    kind = adapter_class(adapter, Materials(Path()))
    scorer: Any = Union[*Scorer.kinds.values()]
    options: dict[str, Any] = {
        kind.name: (kind, None),
        "score": (scorer | None, None),
        "measures": (dict[str, scorer], {}),
    }
    return create_model("Study", __base__=Spec, **options).model_json_schema()


def unknown(place: str, noun: str, names: Iterable[str | None], known: Iterable[str]) -> list[str]:
    """A fault for each name that is not among those known."""
    known = list(known)
    missing = [name for name in names if name is not None and name not in known]
    return [f'{place}: there is no {noun} "{name}". {suggest(name, known)}' for name in missing]


def _name_faults(study: Study, raw: Mapping[str, Any]) -> Iterator[str]:
    spec = study.spec
    seats, arms = (list(raw[key]) if isinstance(raw.get(key), dict) else [] for key in ("seats", "arms"))
    arms += study.levels
    if not seats:
        yield "seats: a study needs a seat. Add a table such as [seats.small], with its api and model."
    if not arms:
        yield "arms: a study needs arms. Add tables such as [arms.plain] and [arms.changed]."
    for name, arm in study.arms.items():
        yield from unknown(f"arms.{name}.seat", "seat", [arm.seat], seats)
    if spec.seats and not study.seats and not all(arm.seat for arm in study.arms.values()):
        yield "arms: each seat is an arm's own or the judge's, and an arm has none. Give that arm a seat."
    for name, scorer in spec.scorers.items():
        yield from unknown(f"{table_of(name)}.seat", "seat", [scorer.seat], seats)
    yield from measure_name_faults(spec)
    yield from unknown("rules.give_up", "seat", spec.rules.give_up, seats)
    yield from unknown("critic.seats", "seat", spec.critic.seats if spec.critic else [], seats)
    yield from unknown("rules.void_under", "arm", [floor.arm for floor in spec.rules.void_under], arms)
    for name, seat in spec.seats.items():
        local = [other for other in spec.seats if spec.seats[other].wire.local]
        yield from unknown(f"seats.{name}.uses", "local seat", seat.uses, local)
        if seat.function and spec.dispatch.work_pool:
            yield f'seats.{name}: workers cannot run a Python application. Take work_pool out, or use api = "http".'
        try:
            freeze_files(name, seat, study.materials)
        except InputError as error:
            yield from error.problems
        if seat.batch and spec.dispatch.work_pool:
            yield f'seats.{name}.batch: the provider does a batch\'s work, and no worker. Take "work_pool" out.'
        if seat.concurrency and seat.concurrency < spec.dispatch.workers:
            yield (
                f"seats.{name}.concurrency: it is shared among the workers, "
                f"so it must be {spec.dispatch.workers} or more."
            )
    for at, contrast in enumerate(spec.contrasts):
        yield from _contrast_faults(study, f"contrasts[{at}]", contrast, arms)
        if contrast.name in [earlier.name for earlier in spec.contrasts[:at]]:
            yield f'contrasts[{at}].name: "{contrast.name}" is taken. Give each contrast its own name.'


def _contrast_faults(study: Study, place: str, contrast: Contrast, arms: Sequence[str]) -> Iterator[str]:
    factors = study.spec.factors
    if contrast.factor is not None and contrast.factor not in factors:
        yield from unknown(f"{place}.factor", "factor", [contrast.factor], factors)
        return
    noun, known = ("level", list(factors[contrast.factor])) if contrast.factor else ("arm", arms)
    differences: dict[str, Difference | None] = {place: contrast, f"{place}.minus": contrast.minus}
    used: list[str] = []
    for where, difference in differences.items():
        for key in ("treatment", "control") if difference else ():
            used += listed(getattr(difference, key))
            yield from unknown(f"{where}.{key}", noun, listed(getattr(difference, key)), known)
    if len(set(used)) < len(used):
        yield f"{place}: the same {noun} stands twice. Each may be on one side only."
    if contrast.minus and contrast.test != "sign_flip":
        yield f'{place}.minus: an interaction needs test = "sign_flip".'
    if contrast.interval == "bootstrap" and contrast.test != "sign_flip":
        yield f'{place}.interval: the bootstrap needs test = "sign_flip". Take one of them out.'


def _stage_faults(study: Study, *, whole: bool) -> list[str]:
    try:
        if not whole:
            if study.spec.items:
                study.read_items()
            return []
        if not study.items or not study.stages:
            return [f"{STUDY_FILE}: the adapter gave no items or no stages. Check its options."]
    except EquipoiseError as error:
        return error.problems
    except Exception as error:
        return [f"{STUDY_FILE}: the adapter raised {describe(error)}. Mend its options, or the adapter."]
    faults = []
    for at, stage in enumerate(study.stages):
        faults += unknown(f'the stage "{stage.name}"', "seat", stage.seats, study.spec.seats)
        if (stage.read is None) == (stage.compute is None):
            faults.append(f'the stage "{stage.name}" needs one of `read` and `compute`.')
        elif stage.read and not (stage.needs if at else stage.seats):
            faults.append(f'the stage "{stage.name}" calls a model, so it needs `seats`, and after the first, `needs`.')
    scored = [stage.name for stage in study.stages if stage.is_scored]
    for at, contrast in enumerate(study.spec.contrasts):
        faults += unknown(f"contrasts[{at}].stage", "scored stage", [contrast.stage], scored)
    faults += unknown(
        "rules.void_under", "scored stage", [floor.stage for floor in study.spec.rules.void_under], scored
    )
    return [f"{STUDY_FILE}: {fault}" for fault in (*faults, *measure_faults(study), *stopping_faults(study))]
