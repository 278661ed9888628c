"""Reads the gate's files through the study's materials, so that they are frozen with it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import PurePosixPath
from typing import Any

from equipoise.adapters.lora_gate.damage import content_words, in_band
from equipoise.adapters.lora_gate.loss import LossCurve
from equipoise.adapters.lora_gate.options import Options
from equipoise.adapters.lora_gate.provenance import by_path, flattened, translated
from equipoise.design.study import Study, abridge
from equipoise.errors import InputError, unknown
from equipoise.io.files import sha256
from equipoise.io.study_file import STUDY_FILE
from equipoise.io.tables import Fields, read_table
from equipoise.units.rows import Item

STAGE = "write"
COLUMNS = ("id", "work", "split", "beat", "response")
SPLITS = ("train", "held_out")
PLACE = f"{STUDY_FILE}: lora_gate"


class Inputs:
    """The gate's files and arms. Each file is read and checked when it is first needed."""

    def __init__(self, study: Study, options: Options) -> None:
        self.study, self.options, self._files = study, options, study.materials
        self.checkpoints = [name for name, arm in sorted(study.arms.items()) if arm.lora is not None]

    @property
    def base(self) -> str:
        """The name of the arm that has no LoRA adapter."""
        return next(name for name, arm in self.study.arms.items() if arm.lora is None)

    def faults(self) -> list[str]:
        """Read every file, and return the faults of the files and of the arms together."""
        faults = list(self._arm_faults())
        for part in ("fixture", "corpus", "reference", "source", "names", "phrases", "curve", "facts"):
            try:
                getattr(self, part)
            except InputError as error:
                faults += error.problems
        return faults

    def _arm_faults(self) -> Iterator[str]:
        study = self.study
        if len(study.arms) - len(self.checkpoints) != 1 or not self.checkpoints:
            yield f'{STUDY_FILE}: arms: the gate needs one arm with no "lora", the base, and one or more with it.'
        if len(study.seats) > 1:
            yield f"{STUDY_FILE}: seats: the gate compares arms on one seat. Keep one of {', '.join(study.seats)}."
        seeds = self.options.seeds
        if seeds and (study.spec.draws > len(seeds) or "draws" not in study.spec.model_fields_set):
            yield f"{PLACE}.seeds: there are {len(seeds)}, and each is one draw. Set draws = {len(seeds)} at the top."
        if study.spec.items or study.spec.score:
            yield f"{STUDY_FILE}: the gate draws and scores its own items. Take [items] and [score] out."
        yield from unknown(f"{PLACE}.default", "gated checkpoint", [self.options.default], self.checkpoints)
        for name, arm in study.arms.items():
            place = f"{STUDY_FILE}: arms.{name}"
            if arm.params or arm.seat:
                yield f'{place}: arms may differ in their LoRA alone. Take "params" and "seat" out.'
            yield from unknown(place, "key", arm.values, ["lora", "step"])
            if type(arm.values.get("step", 0)) is not int:
                yield f"{place}.step: give the checkpoint's training step, as a whole number."

    @cached_property
    def seeds(self) -> list[int]:
        """The generation seed of each draw."""
        draws = range(1, self.study.spec.draws + 1)
        listed = self.options.seeds
        return [listed[draw - 1] if listed else int(self.study.rank("generation", draw)[:7], 16) for draw in draws]

    def step(self, arm: str) -> int | None:
        """Return a checkpoint's training step: the arm's `step`, or else the number in "checkpoint-200"."""
        defined = self.study.arms[arm]
        named = re.search(r"checkpoint-(\d+)", defined.lora or "")
        step: int | None = defined.values.get("step", int(named[1]) if named else None)
        return step

    @cached_property
    def training_pairs(self) -> list[Fields]:
        """Return the rows of the pairs file, after checking their cells, ids and splits."""
        name = self.options.pairs
        table = read_table(self._files.content(name), name, expect=COLUMNS, as_typed=["id"])
        table.require(*COLUMNS)
        faults: list[str] = []
        seen: dict[str, int] = {}
        for row, line in zip(table.rows, table.lines, strict=True):
            place = f"{name}, row {line}"
            row.update({column: "" if row.get(column) is None else str(row[column]) for column in COLUMNS})
            if empty := [column for column in COLUMNS if not row[column].strip()]:
                faults.append(f'{place}: "{empty[0]}" is empty. Fill it in.')
            elif not row["id"].isprintable() or seen.setdefault(row["id"], line) != line:
                faults.append(f"{place}: the id {row['id']!r} is taken, or not printable. Give it its own.")
            else:
                faults += unknown(place, "split", [row["split"]], SPLITS)
        if not faults and not any(row["split"] == "train" for row in table.rows):
            faults.append(f'{name}: no pair has the split "train". Give the pairs that the LoRA was trained on too.')
        if faults:
            raise InputError(*abridge(faults))
        return table.rows

    @cached_property
    def trained(self) -> dict[str, str]:
        """The passage of each pair in the training split, by id."""
        return {pair["id"]: pair["response"] for pair in self.training_pairs if pair["split"] == "train"}

    @cached_property
    def fixture(self) -> list[Item]:
        """The items: held-out pairs whose passage is in band, drawn by seed from each work in turn."""
        works: dict[str, list[Fields]] = defaultdict(list)
        rank, band, beats = self.study.rank, self.options.band, self.options.beats
        fit = [pair for pair in self.training_pairs if pair["split"] == "held_out" and in_band(pair["response"], band)]
        for pair in sorted(fit, key=lambda pair: rank("fixture", pair["id"])):
            works[pair["work"]].append(pair)
        turns = zip_longest(*(works[work] for work in sorted(works, key=lambda work: rank("work", work))))
        drawn = [pair for pair in chain.from_iterable(turns) if pair][:beats]
        if len(drawn) < beats:
            raise InputError(
                f"{self.options.pairs}: {len(drawn)} held-out passages have {band[0]} to {band[1]} words, and the "
                f"fixture needs {beats}. Hold more out, or lower lora_gate.beats."
            )
        if bare := [pair["id"] for pair in drawn if not content_words(pair["beat"])]:
            raise InputError(f"{self.options.pairs}: the beats of {', '.join(bare)} have no content word. Write them.")
        return [Item(pair["id"], pair["id"], pair) for pair in drawn]

    def _texts(self, pattern: str, option: str) -> dict[str, str]:
        """Return the text of each file that an option's pattern matches, and refuse a pattern that matches none."""
        names = self._files.glob(pattern) if pattern else []
        if not names:
            raise InputError(f'{PLACE}.{option}: no file matches "{pattern}". Give a pattern such as "books/*.txt".')
        return {name: self._files.text(name) for name in names}

    @cached_property
    def corpus(self) -> dict[str, str]:
        """The texts against which copying is measured, by file name."""
        return self._texts(self.options.corpus, "corpus")

    @cached_property
    def reference(self) -> dict[str, str]:
        """The texts that define the voice, by file name. By default they are the corpus."""
        pattern = self.options.voice.reference
        return self.corpus if pattern is None else self._texts(pattern, "voice.reference")

    @cached_property
    def source(self) -> dict[str, str]:
        """The books before their names were changed, by file name."""
        pattern = self.options.leaks.source
        return {} if pattern is None else self._texts(pattern, "leaks.source")

    @cached_property
    def names(self) -> list[str]:
        """The removed names, which must not survive in the training data."""
        path = self.options.leaks.names
        lines = self._files.text(path).split("\n") if path else []
        return [line.strip() for line in lines if any(map(str.isalpha, line))]

    @cached_property
    def phrases(self) -> list[str]:
        """The removed phrases, which must not survive in the training data."""
        path = self.options.leaks.phrases
        if path is None:
            return []
        replacements = self._files.json(path)
        if not (isinstance(replacements, dict) and all(any(map(str.isalnum, phrase)) for phrase in replacements)):
            raise InputError(
                f'{path}: give an object from phrase to replacement, such as {{"the red room": "the loft"}}.'
            )
        return list(replacements)

    @cached_property
    def curve(self) -> LossCurve:
        """Return the evaluation loss at each training step, from a trainer's state file or a table."""
        path = self.options.loss.path
        state = self._files.json(path) if path.endswith(".json") else None
        if isinstance(state, dict) and isinstance(state.get("log_history"), list):
            rows = [row for row in state["log_history"] if isinstance(row, dict)]
        else:
            rows = list(self._files.table(path, "step", "eval_loss").rows)
        try:
            losses = {
                int(row["step"]): float(row["eval_loss"]) for row in rows if row.get("eval_loss") not in (None, "")
            }
            if not all(map(math.isfinite, losses.values())):
                raise ValueError("a loss is not finite")
            return LossCurve(losses)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f'{path}: {error}. Give each evaluation a whole "step" and an "eval_loss".') from None

    @cached_property
    def recorded(self) -> Mapping[str, Any] | None:
        """The values in the training run's record, or None where there is no record."""
        path = self.options.provenance.path
        try:
            self._files.content(path)
        except InputError:
            return None
        record = self._files.json(path)
        if not isinstance(record, dict):
            raise InputError(f'{path}: give an object with "label", "commit", "counts" and "sha256".')
        keys = self.options.provenance.keys
        if faults := list(unknown(f"{PLACE}.provenance.keys", f"key in {path} called", keys.values(), by_path(record))):
            raise InputError(*faults)
        return translated(record, keys)

    @cached_property
    def facts(self) -> Mapping[str, Any]:
        """Return the label, commit, split counts and file hashes that the training record should hold.

        The values that the record should have. It must cover the pairs and the corpus, and may name other files.
        """
        registered = self.options.provenance
        folder = PurePosixPath(registered.path).parent
        hashes = {}
        for key in self.recorded or ():
            name = PurePosixPath(key.removeprefix("sha256."))
            # Whatever is read is frozen, so a record may not reach outside its own folder.
            if key.startswith("sha256.") and not name.is_absolute() and ".." not in name.parts:
                with suppress(InputError):
                    hashes[key.removeprefix("sha256.")] = sha256(self._files.content(str(folder / name)))
        for path in (self.options.pairs, *self.corpus):
            name = PurePosixPath(path)
            hashes[str(name.relative_to(folder) if name.is_relative_to(folder) else name)] = sha256(
                self._files.content(path)
            )
        counts = Counter(pair["split"] for pair in self.training_pairs)
        return flattened({"label": registered.label, "commit": registered.commit, "counts": counts, "sha256": hashes})
