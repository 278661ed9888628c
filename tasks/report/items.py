"""The data of the report's item browser: each item's units, in compressed chunks that report.js reads.

The items stream past once, so a run of any size is packed in the memory of a few chunks.
"""

import gzip
import json
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import chain
from math import fsum
from typing import Any, NamedTuple

from equipoise.design.adapter import Stage
from equipoise.results.scales import arm_label, main_measure, scale_of
from equipoise.tasks.analysis.frames import graded, was_cut_off
from equipoise.tasks.analysis.grades import Place, place
from equipoise.tasks.report.dossier import Dossier, Prompts
from equipoise.tasks.report.episodes import pack_episode
from equipoise.units.measure import FAILURES, UNREADABLE, Measure
from equipoise.units.rows import Outcome, Row

CHUNK_FORMAT = 2
"""Raise this when report.js can no longer read the chunks of reports that are already written."""
BUDGET_BYTES = 25_000_000
# Text that repeats itself packs so well that the file's size alone would not bound the work.
TEXT_FOR_EACH_BYTE = 8
CHUNK_CHARACTERS, UNITS_AT_ONCE, FIRST_PAGE = 1_000_000, 250, 20
_OUTCOME_WORDS = {Outcome.FAILED: "model failure", Outcome.HARNESS_ERROR: "harness error"}
Verdicts = Mapping[tuple[str | None, Place], Sequence[tuple[Stage, Row]]]
_Kind = tuple[object, ...]
"""All that decides a unit's block, arm, outcomes, cause and seat. A run has few of these."""
_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Interest(IntEnum):
    """The order in which items are listed, and kept in a file that cannot hold them all."""

    FAILURE = 0
    DISAGREEMENT = 1
    OTHER = 2


class Chunk(NamedTuple):
    """Some of a report's items, compressed for the browser."""

    interest: Interest
    items: int
    characters: int
    packed: bytes
    """JSON under gzip and base64: `texts`, `items` that point into those by number, and the filters' `choices`."""


class Items(NamedTuple):
    """The chunks that a report holds, with the numbers of items held and in all."""

    chunks: list[bytes]
    held: int
    total: int


def pack_items(dossier: Dossier, budget: float = BUDGET_BYTES) -> Items:
    """Return the items that fit in `budget` bytes: first those with a failure, then those on which arms disagree."""
    kept: list[Chunk] = []
    total, shut_out = 0, len(Interest)

    def is_wanted(item: str, interest: Interest) -> bool:
        nonlocal total
        total += 1
        return interest < shut_out

    def size() -> float:
        text = sum(chunk.characters for chunk in kept)
        return max(sum(len(chunk.packed) for chunk in kept), text / TEXT_FOR_EACH_BYTE)

    for chunk in chunks_of(dossier, is_wanted):
        kept = sorted([*kept, chunk], key=lambda chunk: chunk.interest)
        while size() > budget:
            shut_out = min(shut_out, kept.pop().interest)
    return Items([chunk.packed for chunk in kept], sum(chunk.items for chunk in kept), total)


def ids_in(packed: bytes) -> list[str]:
    """Return the ids of a chunk's items."""
    return [item[0] for item in json.loads(gzip.decompress(b64decode(packed)))["items"]]


def chunks_of(dossier: Dossier, is_wanted: Callable[[str, Interest], bool]) -> Iterator[Chunk]:
    """Yield the wanted items in chunks. The first of each interest is one page, so that it can be shown at once."""
    browser, packers = _Browser(dossier), [_Packer(interest, FIRST_PAGE) for interest in Interest]
    for rows in _groups_of_items(dossier.by_item()):
        units, verdicts = browser.sort_out(rows)
        won = {item: browser.who_won(own) for item, own in units.items()}
        interests = {item: browser.interest(item, own, won[item], verdicts) for item, own in units.items()}
        wanted = [item for item in units if is_wanted(item, interests[item])]
        prompts = dossier.prompts_of([row for item in wanted for row in units[item]])
        for item in wanted:
            packer = packers[interests[item]]
            packer.add(_compact(browser.item(units[item], won[item], verdicts, prompts, packer)))
            if packer.is_full:
                packers[packer.interest] = _Packer(packer.interest)
                yield packer.chunk()
    yield from (packer.chunk() for packer in packers if packer.entries)


def _groups_of_items(rows: Iterator[Row]) -> Iterator[list[Row]]:
    """Yield the rows in groups of whole items."""
    group: list[Row] = []
    for row in rows:
        if len(group) >= UNITS_AT_ONCE and row.item != group[-1].item:
            yield group
            group = []
        group.append(row)
    if group:
        yield group


class _Packer(dict[str, int]):
    """A chunk in the making. It maps each text to its number, so a text that several units share stands once."""

    def __init__(self, interest: Interest, most_items: int = 5000) -> None:
        self.interest, self._most_items, self._characters = interest, most_items, 0
        self.entries: list[str] = []
        """Each item as JSON. As lists, they would keep the garbage collector busy."""
        self.kinds: dict[_Kind, tuple[int, int, list[int], int, int]] = {}
        self.choices: dict[str, set[str]] = defaultdict(set)

    def __missing__(self, text: str) -> int:
        self._characters += len(text)
        number = self[text] = len(self)
        return number

    def add(self, entry: str) -> None:
        self.entries.append(entry)
        self._characters += len(entry)

    @property
    def is_full(self) -> bool:
        return self._characters >= CHUNK_CHARACTERS or len(self.entries) >= self._most_items

    def chunk(self) -> Chunk:
        """Return the items gathered so far as one compressed chunk."""
        choices = {name: sorted(filter(None, own)) for name, own in self.choices.items()}
        rest = _compact({"interest": self.interest, "choices": choices, "texts": list(self)})
        text = f'{{"items":[{",".join(self.entries)}],{rest[1:]}'.encode()
        return Chunk(self.interest, len(self.entries), len(text), b64encode(gzip.compress(text, 2, mtime=0)))


class _Browser:
    """Turns an item's rows into what the browser shows of it."""

    def __init__(self, dossier: Dossier) -> None:
        results, self._dossier, self._fields = dossier.results, dossier, dossier.fields()
        self._judges = {stage.name: stage for stage in dossier.stages if stage.grades}
        self._order = {name: at for at, name in enumerate(dossier.rows)}
        self._staged = len(self._order.keys() - self._judges.keys()) > 1
        self._seated = len({cell["seat"] for cell in results["cells"] if cell["stage"] not in self._judges} - {""}) > 1
        self._categories: dict[str, list[str]] = defaultdict(list)
        for category in results.get("breakdown", ()):
            for item in category.get("item_ids", ()):
                self._categories[item].append(f"{category['field']}: {category['value']}")
        self._fell: dict[str, list[str]] = defaultdict(list)
        for arm in results["drift"]["arms"] if "drift" in results else ():
            for item in arm["fall"]["items"] if arm["fall"] else ():
                self._fell[item].append(f"got worse: {arm_label(arm)}")
        self._dead: dict[str, list[str]] = defaultdict(list)
        for call in dossier.attrition:
            self._dead[call["unit"]].append(f"{call['cause']}: {call['excerpt']}")
        self._stage, self._measure = _compared(dossier)
        self._is_accuracy = scale_of(results, "score").words == "accuracy"

    def sort_out(self, group: Sequence[Row]) -> tuple[dict[str, list[Row]], Verdicts]:
        """Return each item's graded units, and the judges' verdicts by the stage and place that they grade."""
        stages: dict[str, list[Row]] = {name: [] for name in self._order}
        units: dict[str, list[Row]] = {}
        for row in group:
            stages[row.stage].append(row)
            units.setdefault(row.item, [])
        verdicts = defaultdict(list)
        for name, rows in graded(self._dossier.stages, stages).items():
            judge = self._judges.get(name)
            for row in rows:
                if judge:
                    verdicts[judge.grades, place(row, row.data.get("of"))].append((judge, row))
                else:
                    units[row.item].append(row)
        return {item: rows for item, rows in units.items() if rows}, verdicts

    def who_won(self, rows: Sequence[Row]) -> list[str]:
        """Return the filter labels that say which arms did best on an item, or that all tie."""
        values = defaultdict(list)
        for row in rows:
            if row.stage == self._stage and (value := self._measure.of(row)) is not None:
                values[row.arm].append(value)
        means = {arm: round(fsum(found) / len(found), 12) for arm, found in values.items()}
        if len(set(means.values())) < 2:
            return ["all tie"] if len(means) > 1 else []
        best = (max if self._measure.better == "higher" else min)(means.values())
        return ["arms disagree", *(f"best: {arm}" for arm in sorted(means) if means[arm] == best)]

    def interest(self, item: str, rows: Sequence[Row], won: Sequence[str], verdicts: Verdicts) -> Interest:
        """Return how much an item deserves a look: for a failure or a fall, for a disagreement, or for neither."""
        judged = [own for row in rows for _, own in verdicts.get((row.stage, place(row)), ())] if verdicts else []
        if item in self._fell or any(row.outcome in FAILURES for row in (*rows, *judged)):
            return Interest.FAILURE
        return Interest.DISAGREEMENT if len(won) > 1 else Interest.OTHER

    def item(self, rows: list[Row], won: list[str], verdicts: Verdicts, prompts: Prompts, texts: _Packer) -> list[Any]:
        """Return an item's id, categories, winners, drift, fields and units."""
        item, draws = rows[0].item, any(row.draw > 1 for row in rows)
        category, drift = self._categories.get(item, ()), self._fell.get(item, ())
        for name, own in (("category", category), ("won", won), ("drift", drift)):
            texts.choices[name].update(own)
        rows.sort(key=lambda row: (self._order[row.stage], row.variant, row.stratum, row.draw, row.arm))
        fields = [(name, "" if value is None else _said(value)) for name, value in self._fields(item).items()]
        units = [self._unit(row, verdicts, prompts.get(row.unit, ()), texts, draws) for row in rows]
        return [item, *[list(map(texts.__getitem__, own)) for own in (category, won, drift, chain(*fields))], units]

    def _unit(
        self, row: Row, judged: Verdicts, prompt: Sequence[tuple[str, str]], texts: _Packer, draws: bool
    ) -> list[Any]:
        """Return a unit's block, arm, outcomes, cause and reply, its labelled prompt and facts, episode and seat."""
        facts, is_ungraded = list(_facts(row)), False
        if verdicts := judged and judged.get((row.stage, place(row))):
            facts += map(_verdict, verdicts)
            is_ungraded = any(verdict.outcome in FAILURES for _, verdict in verdicts)
        if row.unit in self._dead:
            facts += (("dead call", why) for why in self._dead[row.unit])
        where = row.stage, row.variant, row.stratum, row.draw * draws, row.arm, row.seat
        kind = where, row.outcome, row.cause, row.cut_off, row.score, is_ungraded
        if kind not in texts.kinds:
            texts.kinds[kind] = self._labels(row, texts, draws=draws, is_ungraded=is_ungraded)
        block, arm, outcomes, cause, seat = texts.kinds[kind]
        number = texts.__getitem__
        asked, known = list(map(number, chain(*prompt))), list(map(number, chain(*facts)))
        episode = pack_episode(row.transcript(), number) if row.transcript else 0
        return [block, arm, outcomes, cause, number(row.text), asked, known, episode, seat]

    def _labels(
        self, row: Row, texts: _Packer, *, draws: bool, is_ungraded: bool
    ) -> tuple[int, int, list[int], int, int]:
        """Return a unit's block, arm, outcomes, cause and seat, and offer them to the filters."""
        outcomes = ["cut off"] * was_cut_off(row) + [_OUTCOME_WORDS.get(row.outcome, row.outcome.value)]
        if self._is_accuracy and row.stage == self._stage and row.usable and row.score is not None:
            outcomes.append("right" if row.score else "wrong")
        outcomes += ["not graded"] * is_ungraded
        cause = (row.cause or "").replace("_", " ") if row.outcome in FAILURES else ""
        seat = (row.seat or row.stratum) * self._seated
        for name, own in {"arm": [row.arm], "seat": [seat], "outcome": outcomes, "cause": [cause]}.items():
            texts.choices[name].update(own)
        where = row.stage * self._staged, row.variant, row.stratum * self._seated, f"draw {row.draw}" * draws
        block = " · ".join(filter(None, where))
        return texts[block], texts[row.arm], [texts[outcome] for outcome in outcomes], texts[cause], texts[seat]


def _compared(dossier: Dossier) -> tuple[str, Measure]:
    """Return the stage and the measure by which an arm wins an item."""
    results = dossier.results
    name = main_measure(results) or next((contrast["measure"] for contrast in results["contrasts"]), "score")
    contrasts = [contrast for contrast in results["contrasts"] if contrast["measure"] == name]
    stages = [arm["stage"] for arm in results.get("arms", ()) if arm["measure"] == name]
    compared = next(filter(None, [*stages, *(contrast["stage"] for contrast in contrasts)]), next(iter(dossier.rows)))
    for stage in dossier.stages:
        for measure in (*stage.measures, Measure("score", stage.score_range, stage.better)):
            if (stage.name, measure.name) == (compared, name):
                return compared, measure
    return compared, Measure(name, better=contrasts[0]["better"] if contrasts else "higher")


def _facts(row: Row) -> Iterator[tuple[str, str]]:
    """Yield the labelled facts shown beside a reply, such as its cause, its target and its score."""
    if row.reason:
        yield "cause", row.reason
    yield from _expected(row.data, "expected")
    for measure, data in row.data["measures"].items() if isinstance(row.data.get("measures"), dict) else ():
        yield from _expected(data, f"expected for {measure}")
    if "answer" in row.fields:
        yield "guessed as" if row.fields.get("marked") is False else "read as", _said(row.fields["answer"])
    if row.earlier_scores and any(score is not None for score in row.earlier_scores):
        yield "earlier turns' scores", ", ".join(map(_said, row.earlier_scores))
    if row.cut_off and row.usable:
        yield "cut off", "yes, by the output cap"
    if row.score is not None:
        yield "score", _said(row.score)
    for name, value in row.fields.items():
        if name not in ("answer", UNREADABLE) and name.rpartition(".")[2] != "marked" and value is not None:
            yield name, _said(value)


def _expected(data: Any, label: str) -> Iterator[tuple[str, str]]:
    """Yield a unit's target under a label, if it has one."""
    if isinstance(data, dict) and (targets := data.get("targets", data.get("target"))) is not None:
        yield label, " or ".join(map(_said, targets)) if "targets" in data else _said(targets)


def _verdict(verdict: tuple[Stage, Row]) -> tuple[str, str]:
    """Return the label and the text of a judge's reply."""
    judge, row = verdict
    label = "judge" + f" of {judge.supplies[0]}" * (judge.supplies[0] != "score")
    if order := judge.against and row.data.get("order"):
        label += f", this reply {order}"
    return label, row.text if row.usable else f"No grade ({row.reason}). {row.text}".strip()


def _said(value: Any) -> str:
    """Return a value as the item browser shows it."""
    if isinstance(value, float):
        return f"{value:.12g}" if value.is_integer() or abs(value) >= 1 else f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
