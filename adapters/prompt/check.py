"""The prompt adapter: a required tool, a whole grid, whole conversations, and the items' own targets and clusters."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from equipoise.choices import LETTERS, SHUFFLED, options_in, position
from equipoise.scorers import Scorer
from equipoise.tables import fold
from equipoise.tasks.verify.check import Expected, IndependentCheck, read_by_score, read_text
from equipoise.tasks.verify.grades import Place, place
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units import Reply

# The table of items is read whole, and verifying must stay within a small part of the run's own memory.
MOST_BYTES, MOST_ITEMS = 5_000_000, 50_000


def read(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    if row.stage.startswith("turn_"):
        return read_text(reply)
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
    yield from _conversations(stored)
    if stored.sizes[design["items"]["path"]] > MOST_BYTES or len(used) > MOST_ITEMS:
        stored.unchecked.append("the targets and clusters against so large an items file")
        return
    for row in rows:
        if (item := stored.items.get(row.item)) is None:
            yield f"{row.place}: the frozen items have no such item"
        elif row.cluster != item.cluster:
            yield f'{row.place}: its cluster is "{row.cluster}", and the frozen items have "{item.cluster}"'
        elif not _is_in_seeded_order(stored, row, item):
            yield f"{row.place}: its options are not in the order that the seed gives"
        elif not all(
            _has_its_target(stored, row, row.data.get("measures", {}).get(name, row.data), item, scorer)
            for name, scorer in stored.scorers.items()
            if not scorer.graded
        ):
            yield f"{row.place}: its target is not that of the frozen items"


def _conversations(stored: Stored) -> Iterator[str]:
    """Each later request holds the very replies that its arm was given, and a failed one fails the conversation."""
    turns = [f"turn_{at + 1}" for at in range(len(stored.options.get("follow_ups", ())))]
    said: dict[Place, list[Row]] = defaultdict(list)
    for stage in [*turns, "answer"] if turns else ():
        for row in stored.rows[stage]:
            earlier = said[place(row)]
            broken = next((one for one in earlier if not one.usable), None)
            if broken and stage == "answer" and (row.outcome == "failed") != (broken.outcome == "failed"):
                yield f"{row.place}: it is {row.outcome}, after a turn that was {broken.outcome}"
            elif earlier and not broken and (request := stored.request(row) or {}, row.outcome) != ({}, "skipped"):
                messages = request.get("messages") or request.get("input") or []
                replies = [one["content"] for one in messages if one["role"] == "assistant"]
                if replies[-len(earlier) :] != [one.text for one in earlier]:
                    yield f"{row.place}: its request does not hold the replies of its earlier turns"
            for arm in (row.arm, *row.data.get("shared_with", ())):
                said[place(row, arm)].append(row)


def _options(fields: Mapping[str, Any], names: str | list[str]) -> list[str]:
    return options_in(fields.get(names) if isinstance(names, str) else [fields.get(name) for name in names])


def _order(stored: Stored, row: Row, count: int) -> list[int]:
    """For each place as shown, the option's place in the item."""
    ranks = [stored.rank("shuffle", row.item, row.draw, at) for at in range(count)]
    return [ranks.index(rank) for rank in sorted(ranks)]


def _is_in_seeded_order(stored: Stored, row: Row, item: Item) -> bool:
    if not (names := stored.options.get("shuffle")):
        return True
    given = _options(item.fields, names)
    return _options(row.data.get(SHUFFLED, {}), names) == [given[at] for at in _order(stored, row, len(given))]


def _has_its_target(stored: Stored, row: Row, data: Mapping[str, Any], item: Item, scorer: Scorer) -> bool:
    target: Any = item.fields.get(scorer.target or "")
    wanted = list(map(str, target)) if isinstance(target, list) else [str(target)]
    start, names = getattr(scorer, "index_from", None), stored.options.get("shuffle")
    moved = fold(scorer.target or "") in map(fold, row.data.get(SHUFFLED, ()))
    if "targets" not in data:
        return "target" not in data or moved or bool(data["target"] == target)
    if not (moved or "options" in data or start is not None):
        return bool(data["targets"] == wanted) and not (names and _should_move(stored, row, data, item, wanted))
    # Go back from each place that was scored as right to the option that the item has there.
    labels, source = data.get("choices", LETTERS), getattr(scorer, "choices", None)
    reordered = moved or (names and isinstance(source, str) and fold(source) == fold(str(names)))
    count = len(_options(item.fields, names)) if reordered and names else len(labels)
    order = _order(stored, row, count) if reordered else range(count)
    given = options_in(item.fields.get(source) if isinstance(source, str) else source) if "options" in data else []
    right = [position(one, given, start) if given else None for one in wanted]
    right = [position(one, labels[:count], start) if at is None else at for one, at in zip(wanted, right, strict=True)]
    scored = [position(one, labels) for one in data["targets"]]
    return [order[at] for at in scored if at is not None] == right


def _should_move(stored: Stored, row: Row, data: Mapping[str, Any], item: Item, wanted: list[str]) -> bool:
    """Whether a target is a label that the shuffle put on another option."""
    options = _options(item.fields, stored.options["shuffle"])
    labels, order = data.get("choices", LETTERS)[: len(options)], _order(stored, row, len(options))
    places = [labels.index(one) for one in wanted if one in labels and one not in options]
    return all(len(label) == 1 for label in labels) and any(order[at] != at for at in places)


CHECK = IndependentCheck(read=read, check=check)
