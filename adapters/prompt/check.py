"""The prompt adapter: a required tool, a whole grid, and targets and clusters that are the items' own."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from equipoise.tasks.verify.check import Expected, IndependentCheck, read_by_score
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units import Reply

# The table of items is read whole, and verifying must stay within a small part of the run's own memory.
MOST_BYTES, MOST_ITEMS = 5_000_000, 50_000


def read(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    if (tool := stored.options["require_tool"]) and row.stage == "answer":
        calls = tuple(call for call in reply.tool_calls if call.name == tool)
        return (
            read_by_score(stored, row, replace(reply, tool_calls=calls))
            if calls
            else Expected(text=reply.text, failed=True)
        )
    return read_by_score(stored, row, reply)


def check(stored: Stored) -> Iterator[str]:
    rows, design = stored.rows["answer"], stored.design
    used = {row.item for row in rows}
    whole = len(used) * len(stored.arms) * len({row.stratum for row in rows}) * design["draws"]
    if len(rows) != whole:
        yield f'the stage "answer": it has {len(rows):,} units, and its items, arms, seats and draws make {whole:,}'
    if stored.sizes[design["items"]["path"]] > MOST_BYTES or len(used) > MOST_ITEMS:
        stored.unchecked.append("the targets and clusters against so large an items file")
        return
    for row in rows:
        if (item := stored.items.get(row.item)) is None:
            yield f"{row.place}: the frozen items have no such item"
        elif row.cluster != item.cluster:
            yield f'{row.place}: its cluster is "{row.cluster}", and the frozen items have "{item.cluster}"'
        elif not all(
            _has_its_target(row.data.get("measures", {}).get(name, row.data), item, scorer.target or "")
            for name, scorer in stored.scorers.items()
            if not scorer.graded
        ):
            yield f"{row.place}: its target is not that of the frozen items"


def _has_its_target(data: Mapping[str, Any], item: Item, field: str) -> bool:
    if "targets" not in data:
        return "target" not in data or bool(data["target"] == item.fields.get(field))
    target: Any = item.fields[field]
    return bool(data["targets"] == (list(map(str, target)) if isinstance(target, list) else [str(target)]))


CHECK = IndependentCheck(read=read, check=check)
