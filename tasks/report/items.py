"""The data of the report's item browser: each item's units, in compressed chunks that report.js reads."""

import gzip
import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from math import fsum
from typing import Any

from equipoise.design.adapter import Stage
from equipoise.results.scales import main_measure, scale_of
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.analysis.grades import Place, place
from equipoise.tasks.report.dossier import Dossier
from equipoise.tasks.report.episodes import pack_episode
from equipoise.units.measure import FAILURES, UNREADABLE, Measure
from equipoise.units.rows import Outcome, Row

BUDGET_BYTES = 25_000_000
# Text that repeats itself packs so well that the file's size alone would not bound the work.
TEXT_FOR_EACH_BYTE = 8
CHUNK_CHARACTERS, ITEMS_AT_ONCE = 1_000_000, 50
_OUTCOME_WORDS = {Outcome.FAILED: "model failure", Outcome.HARNESS_ERROR: "harness error"}


@dataclass
class Items:
    chunks: list[str]
    """Each is JSON, under gzip and base64: `texts`, and `items` that point into those by number."""
    held: int
    total: int
    filters: dict[str, list[str]]
    """The choices of each filter."""


def pack_items(dossier: Dossier, budget: float = BUDGET_BYTES) -> Items:
    """Return the items that fit in `budget` bytes: first those with a failure, then those on which arms disagree."""
    browser = _Browser(dossier)
    items = Items([], 0, len(browser.units), {})
    size = characters = 0
    for count, text in _chunks(browser):
        chunk = b64encode(gzip.compress(text.encode(), 3, mtime=0)).decode()
        size, characters = size + len(chunk), characters + len(text)
        if max(size, characters / TEXT_FOR_EACH_BYTE) > budget:
            break
        items.chunks.append(chunk)
        items.held += count
    items.filters = {name: sorted(choices) for name, choices in browser.choices.items() if choices}
    return items


def _chunks(browser: "_Browser") -> Iterator[tuple[int, str]]:
    """Yield each chunk's count of items and its JSON, in which a text that several units share stands once."""
    texts: dict[str, int] = {}
    items, characters = list[Any](), 0

    def number_of(text: str) -> int:
        nonlocal characters
        characters += 8 if text in texts else len(text)
        return texts.setdefault(text, len(texts))

    def chunk() -> tuple[int, str]:
        return len(items), json.dumps({"texts": list(texts), "items": items}, separators=(",", ":"))

    for item in browser.items(number_of):
        items.append(item)
        if characters >= CHUNK_CHARACTERS:
            yield chunk()
            texts, items, characters = {}, [], 0
    if items:
        yield chunk()


class _Browser:
    def __init__(self, dossier: Dossier) -> None:
        results, self._dossier = dossier.results, dossier
        judges = {stage.name: stage for stage in dossier.stages if stage.grades and stage.name in dossier.rows}
        rows = graded(dossier.stages, dossier.rows)
        self._staged = len(rows) - len(judges) > 1
        self._seated = len({row.stratum for found in rows.values() for row in found}) > 1
        self._verdicts: dict[tuple[str | None, Place], list[tuple[Stage, Row]]] = defaultdict(list)
        self.units: dict[str, list[Row]] = defaultdict(list)
        for name, found in rows.items():
            for row in found:
                if judge := judges.get(name):
                    self._verdicts[judge.grades, place(row, row.data.get("of"))].append((judge, row))
                else:
                    self.units[row.item].append(row)
        self._categories: dict[str, list[str]] = defaultdict(list)
        for category in results.get("breakdown", ()):
            for item in category.get("item_ids", ()):
                self._categories[item].append(f"{category['field']}: {category['value']}")
        self._dead: dict[str, list[str]] = defaultdict(list)
        for call in dossier.attrition:
            self._dead[call["unit"]].append(f"{call['cause']}: {call['excerpt']}")
        self._stage, self._measure = _compared(dossier)
        self._is_accuracy = scale_of(results, "score").words == "accuracy"
        self.choices: dict[str, set[str]] = {name: set() for name in ("arm", "outcome", "cause", "category", "won")}

    def items(self, number_of: Callable[[str], int]) -> Iterator[dict[str, Any]]:
        won = {item: self._who_won(rows) for item, rows in self.units.items()}

        def turn(item: str) -> tuple[bool, bool, int, str]:
            failed = any(row.outcome in FAILURES for row in self.units[item])
            return not failed, len(won[item]) < 2, len(item), item

        waiting = iter(sorted(self.units, key=turn))
        while some := list(islice(waiting, ITEMS_AT_ONCE)):
            prompts = self._dossier.prompts_of([row for item in some for row in self.units[item]])
            for item in some:
                self.choices["won"].update(won[item])
                self.choices["category"].update(categories := self._categories.get(item, []))
                stages = list(self._dossier.rows)
                rows = sorted(self.units[item], key=lambda row: (stages.index(row.stage), row.block, row.arm))
                draws = any(row.draw > 1 for row in rows)
                units = [self._unit(row, prompts.get(row.unit, ()), number_of, draws) for row in rows]
                yield {"id": item, "category": categories, "won": won[item], "units": units}

    def _who_won(self, rows: Sequence[Row]) -> list[str]:
        values = defaultdict(list)
        for row in rows:
            if row.stage == self._stage and (value := self._measure.of(row)) is not None:
                values[row.arm].append(value)
        means = {arm: round(fsum(found) / len(found), 12) for arm, found in values.items()}
        if len(set(means.values())) < 2:
            return ["all tie"] if len(means) > 1 else []
        best = (max if self._measure.better == "higher" else min)(means.values())
        return ["arms disagree", *(f"best: {arm}" for arm in sorted(means) if means[arm] == best)]

    def _unit(
        self, row: Row, prompt: Sequence[tuple[str, str]], number_of: Callable[[str], int], draws: bool
    ) -> list[Any]:
        """Return a unit's block, arm, outcomes, cause and reply, its labelled prompt and facts, and its episode."""
        outcomes = [_OUTCOME_WORDS.get(row.outcome, row.outcome.value)]
        if self._is_accuracy and row.stage == self._stage and row.usable and row.score is not None:
            outcomes.append("right" if row.score else "wrong")
        verdicts = self._verdicts.get((row.stage, place(row)), ()) if self._verdicts else ()
        if row.cut_off:
            outcomes.insert(0, "cut off")
        if any(verdict.outcome in FAILURES for _, verdict in verdicts):
            outcomes.append("not graded")
        cause = (row.cause or "").replace("_", " ") if row.outcome in FAILURES else ""
        self.choices["arm"].add(row.arm)
        self.choices["outcome"].update(outcomes)
        self.choices["cause"].update(filter(None, [cause]))
        where = row.stage * self._staged, row.variant, row.stratum * self._seated, f"draw {row.draw}" * draws
        facts = [*_facts(row), *map(_verdict, verdicts), *(("dead call", why) for why in self._dead.get(row.unit, ()))]
        return [
            *map(number_of, (" · ".join(filter(None, where)), row.arm)),
            [number_of(outcome) for outcome in outcomes],
            *map(number_of, (cause, row.text)),
            *([number_of(part) for pair in pairs for part in pair] for pairs in (prompt, facts)),
            pack_episode(row.transcript(), number_of) if row.transcript else None,
        ]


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
    if row.reason:
        yield "cause", row.reason
    yield from _expected(row.data, "expected")
    for measure, data in row.data["measures"].items() if isinstance(row.data.get("measures"), dict) else ():
        yield from _expected(data, f"expected for {measure}")
    if "answer" in row.fields:
        yield "guessed as" if row.fields.get("marked") is False else "read as", _said(row.fields["answer"])
    if any(score is not None for score in row.earlier_scores):
        yield "earlier turns' scores", ", ".join(map(_said, row.earlier_scores))
    if row.cut_off and row.usable:
        yield "cut off", "yes, by the output cap"
    if row.score is not None:
        yield "score", _said(row.score)
    for name, value in row.fields.items():
        if name not in ("answer", UNREADABLE) and name.rpartition(".")[2] != "marked" and value is not None:
            yield name, _said(value)


def _expected(data: Any, label: str) -> Iterator[tuple[str, str]]:
    if isinstance(data, Mapping) and (targets := data.get("targets", data.get("target"))) is not None:
        yield label, " or ".join(map(_said, targets)) if "targets" in data else _said(targets)


def _verdict(verdict: tuple[Stage, Row]) -> tuple[str, str]:
    judge, row = verdict
    label = "judge" + f" of {judge.supplies[0]}" * (judge.supplies[0] != "score")
    if order := judge.against and row.data.get("order"):
        label += f", this reply {order}"
    return label, row.text if row.usable else f"No grade ({row.reason}). {row.text}".strip()


def _said(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}" if value.is_integer() or abs(value) >= 1 else f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
