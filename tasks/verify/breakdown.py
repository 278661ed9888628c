"""The figures of each category of `breakdown`, recomputed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from equipoise.results.records import Json
from equipoise.tasks.verify.arms import recompute_arms
from equipoise.tasks.verify.contrasts import registered
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units.measure import category_of


def recompute_breakdown(stored: Stored, reported: Sequence[Json], items: Mapping[str, Item]) -> Iterator[Json]:
    kept = {(entry["field"], entry["value"], test["name"]): test for entry in reported for test in entry["contrasts"]}
    contrasts = list(registered(stored))
    for field in stored.design["breakdown"]:
        category = {name: category_of(item.fields.get(field)) for name, item in items.items()}
        rows: dict[str, list[Row]] = defaultdict(list)
        for row in stored.rows[stored.main_stage]:
            rows[category[row.item]].append(row)
        for value in sorted(rows):
            members = {name for name in items if category[name] == value}
            tests = [
                {"name": contrast.name, "measure": contrast.measure.name}
                | contrast.among(members, kept.get((field, value, contrast.name), {}))
                for contrast in contrasts
            ]
            yield {
                "field": field,
                "value": value,
                "item_ids": sorted({row.item for row in rows[value]}),
                "arms": list(recompute_arms(stored, rows[value])),
                "contrasts": tests,
            }
