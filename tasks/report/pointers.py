"""Puts an erratum's pointer on the figure itself, so that it shows wherever the figure is printed.

An arm's mean is one figure in every table that has it. So are `p` and `p_adjusted` outside a family. Flags and an
adapter's own sections are stored as text, so there the pointer follows any number with the same three decimals.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, TypeVar, cast

from equipoise.io.differences import Path
from equipoise.results.errata import CorrectedFigure, Erratum
from equipoise.results.records import Json
from equipoise.results.sections import Section
from equipoise.results.wording import number
from equipoise.tasks.freeze.errata import steps_of
from equipoise.tasks.report.errata import restated_lines


class CorrectsFigures(TypedDict):
    """The keys of an erratum that its pointers need."""

    number: int
    figures: list[CorrectedFigure]


Figures = TypeVar("Figures", bound=Mapping[str, object])


class Pointed:
    """A value that compares and computes as the stored one, and prints with its pointer."""

    plain: Any
    pointer: str

    def __format__(self, spec: str) -> str:
        return f"{self.plain:{spec}} {self.pointer}"

    def __str__(self) -> str:
        return format(self)


def _keeping_pointer(operation: str) -> Callable[..., Any]:
    """Return an arithmetic method whose result keeps the figure's pointer to its erratum."""

    def compute(value: Pointed, *others: Any) -> Any:
        return _with_pointer(getattr(value.plain, operation)(*others), value.pointer)

    return compute


# A total that holds a corrected figure is in doubt too.
_SUMS = {name: _keeping_pointer(name) for name in ("__add__", "__radd__", "__sub__", "__mul__", "__round__")}
_KINDS = {kind: type("Pointed", (Pointed, kind), {} if kind is str else _SUMS) for kind in (int, float, str)}


def _with_pointer(value: Any, pointer: str) -> Any:
    """Return a value that prints with a pointer to an erratum, if its type can carry one."""
    if type(value) not in _KINDS:
        return value
    marked = _KINDS[type(value)](value)
    marked.plain, marked.pointer = value, pointer
    return marked


def pointed(record: Figures, errata: Sequence[CorrectsFigures], words: str = "see erratum") -> Figures:
    """Return a copy of the results, or of a summary of them, in which each corrected figure carries its pointer."""
    results: Json = dict(record)  # An erratum names its figures by their paths, which no type can follow.
    touched: dict[Path, set[int]] = defaultdict(set)
    for erratum in errata:
        for figure in erratum["figures"]:
            for path in _same_figure(results, steps_of(figure["figure"])):
                touched[path].add(erratum["number"])
    whole = cast(Sequence[Erratum], errata)  # A history's short errata restate nothing.
    relabellings = [
        restated_lines(erratum["number"], erratum["restated"]) for erratum in whole if "restated" in erratum
    ]
    if not (touched or relabellings):
        return record

    def pointer(numbers: Iterable[int]) -> str:
        return f"[{words} {', '.join(map(str, sorted(numbers)))}]"

    def under(*start: str | int, but: str = "") -> set[int]:
        found = (numbers for path, numbers in touched.items() if path[: len(start)] == start and but not in path)
        return set().union(*found)

    spelled: dict[str, str] = {}

    def copy(value: Any, path: Path, numbers: set[int]) -> Any:
        numbers = numbers | touched.get(path, set())
        if isinstance(value, dict):
            return {key: copy(inner, (*path, key), numbers) for key, inner in value.items()}
        if isinstance(value, list):
            return [copy(inner, (*path, at), numbers) for at, inner in enumerate(value)]
        if numbers and isinstance(value, float) and not value.is_integer():
            spelled[number(abs(value))] = pointer(numbers)
        return _with_pointer(value, pointer(numbers)) if numbers else value

    marked: Json = copy(results, (), set())
    if "headline" not in marked:
        return cast(Figures, marked)
    # Sentences and an adapter's sections were stored as text, so their figures can only be known by their digits.
    for key in ("flags", "reasons", "rules"):
        marked[key] = _in_prose(marked[key], spelled)
    note = f"Some of these figures are corrected {pointer(under('adapter'))}.\n" if under("adapter") else ""
    sections = _in_prose(marked["adapter"]["sections"], spelled)
    marked["adapter"]["sections"] = [section | {"text": note + section["text"]} for section in sections]
    lines = {line: under() for line in results["headline"].split("\n")}
    for at, contrast in enumerate(marked["contrasts"]):
        numbers = under("contrasts", at, but="supporting") | touched.get(("contrasts",), set())
        lines |= {contrast["sentence"]: numbers} if contrast["sentence"] in lines else {}
        contrast["sentence"] = results["contrasts"][at]["sentence"] + (f" {pointer(numbers)}" if numbers else "")
        contrast["corrected"] = bool(numbers)
    opening = [*relabellings[-1], "What follows is the original result, under the old labels."] if relabellings else []
    said = [f"{line} {pointer(found)}" if found else line for line, found in lines.items()]
    marked["headline"] = "\n".join([*opening, *said])
    return cast(Figures, marked)


def _in_prose(value: Any, spelled: Mapping[str, str]) -> Any:
    """Return a JSON value with a pointer added wherever a corrected figure stands, as a number or in text."""
    if isinstance(value, dict):
        return {key: _in_prose(inner, spelled) for key, inner in value.items()}
    if isinstance(value, list):
        return [_in_prose(inner, spelled) for inner in value]
    if type(value) is float and number(abs(value)) in spelled:
        return _with_pointer(value, spelled[number(abs(value))])
    if type(value) is str:
        return re.sub(r"\d[\d,]*\.\d+", lambda found: f"{found[0]} {spelled.get(found[0], '')}".rstrip(), value)
    return value


def _same_figure(results: Json, path: Path) -> Iterator[Path]:
    """Yield the place, and the others at which the results hold the same figure."""
    yield path
    if len(path) != 3 or not isinstance(entries := results.get(str(path[0])), list):
        return
    if path[0] == "contrasts" and path[2] in ("p", "p_adjusted") and not entries[int(path[1])].get("family"):
        yield from ((*path[:2], key) for key in ("p", "p_adjusted"))
    means = dict(_means(results))
    yield from (other for other, mean in means.items() if mean == means.get(path))


def _means(results: Json) -> Iterator[tuple[Path, tuple[Any, ...]]]:
    """Yield each mean's place, with its stage, seat, measure, arms and value."""
    has_seats = any(arm.get("seat") for arm in results.get("arms", ()))

    def seat(entry: Json) -> str | None:
        return entry.get("seat") if has_seats else None

    for table in ("arms", "cells"):
        for at, entry in enumerate(results.get(table, ())):
            place = entry["stage"], seat(entry), entry.get("measure", "score")
            yield (table, at, "mean"), (*place, [entry["arm"]], number(entry["mean"]))
    for at, entry in enumerate(results.get("ranking") or ()):
        for key, measure in {"mean": entry["measure"], "cost_usd": "cost_usd", "latency_s": "latency_s"}.items():
            yield (
                ("ranking", at, key),
                (results["arms"][0]["stage"], seat(entry), measure, [entry["arm"]], number(entry[key])),
            )
    for at, entry in enumerate(results["contrasts"]):
        for side in {"treatment", "control"} & entry.keys():
            mean = number(entry[f"{side}_mean"])
            yield ("contrasts", at, f"{side}_mean"), (entry["stage"], seat(entry), entry["measure"], entry[side], mean)


def with_plot_pointers(section: Section) -> Section:
    """Return the section with each plot's title carrying the pointers of the figures that it draws."""
    plots = []
    for plot in section.plots:
        values: list[object] = [value for series in plot.series.values() for value in series]
        drawn = {value.pointer for value in values if isinstance(value, Pointed)}
        plots.append(replace(plot, title=" ".join([plot.title, *sorted(drawn)])))
    return replace(section, plots=plots)
