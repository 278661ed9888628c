"""The prompt adapter: a required tool, a whole grid, whole conversations, and the items' own targets and clusters."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from equipoise.io.tables import fold
from equipoise.scoring.options import LETTERS, SHUFFLED, options_in, position
from equipoise.scoring.scorers import Scorer
from equipoise.scoring.tools import OFFERED_TOOLS, with_tools
from equipoise.tasks.verify.check import Expected, IndependentCheck, Step, conversation_faults, read_by_score
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units.messages import Reply

# The table of items is read whole, and verifying must stay within a small part of the run's own memory.
MOST_BYTES, MOST_ITEMS = 5_000_000, 50_000


def read(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    """Return what a reply in a prompt study should have scored."""
    if row.stage == "answer" and reply.is_blank and stored.options.get("follow_ups"):
        return Expected(failed=True)
    if row.stage == "answer" and "agent" in stored.design:
        return Expected(failed=True) if row.cause == "max_steps" else read_by_score(stored, row, reply)
    if row.stage == "answer":
        tools = stored.options["tools"]
        offered = row.data[OFFERED_TOOLS] if isinstance(tools, str) else [tool["name"] for tool in tools]
        scored = with_tools(reply, offered, stored.options["require_tool"])
        return read_by_score(stored, row, scored) if scored else Expected(text=reply.text, failed=True)
    return read_by_score(stored, row, reply)


def check(stored: Stored) -> Iterator[str]:
    """Yield a fault if the units do not fill the design, or if a unit's target is not its frozen item's."""
    rows, design = stored.rows["answer"], stored.design
    used = {row.item for row in rows}
    whole = len(used) * len(stored.arms) * len({row.stratum for row in rows}) * design["draws"]
    if len(rows) != whole:
        yield f'the stage "answer": it has {len(rows):,} units, and its items, arms, seats and draws make {whole:,}'
    if stored.sizes[stored.items_file] > MOST_BYTES or len(used) > MOST_ITEMS:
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


def episode_faults(stored: Stored, row: Row, steps: Sequence[Step]) -> Iterator[str]:
    """Yield the faults in the calls of an agent's episode or of a conversation."""
    if "agent" in stored.design:
        return _agent_faults(stored, row, steps)
    return conversation_faults(stored, row, steps, len(stored.options["follow_ups"]) + 1)


def _agent_faults(stored: Stored, row: Row, steps: Sequence[Step]) -> Iterator[str]:
    """Check an agent's counts and its end against its calls, and that the model was shown its transcript."""
    turns = [step for step in steps if step.purpose == "turn" and step.reply]
    replies = [step.reply for step in turns if step.reply]
    transcript = json.loads(stored.blob(row.transcript or ""))
    said = transcript["messages"][transcript["start"] :]
    counts = len(turns), sum(len(reply.tool_calls) for reply in replies), sum("is_error" in message for message in said)
    for name, count in zip(("steps", "tool_calls", "tool_errors"), counts, strict=True):
        if row.fields[name] != count:
            yield f"its {name} are {row.fields[name]}, and its calls give {count}"
    spoken = [message.get("content", "") for message in said if message["role"] == "assistant"]
    if spoken != [reply.text.strip() for reply in replies]:
        yield "its transcript does not hold the model's replies"
    last_request = json.dumps(json.loads(turns[-1].request or b"null"))
    last_reply = max(at for at, message in enumerate(said) if message["role"] == "assistant")
    for message in said[:last_reply]:
        if message["role"] != "assistant" and json.dumps(message.get("content", "")) not in last_request:
            yield f"its last request lacks a message of the {message['role']} that its transcript has"
    if len(turns) > row.data["max_steps"] or (row.cause == "max_steps" and len(turns) < row.data["max_steps"]):
        yield f"it took {len(turns)} steps, against a limit of {row.data['max_steps']}"
    if row.usable and replies[-1].tool_calls:
        yield "it is scored, though its last reply still calls a tool"


def _options(fields: Mapping[str, Any], names: str | list[str]) -> list[str]:
    """Return an item's options, from one field that lists them or from a field each."""
    return options_in(fields.get(names) if isinstance(names, str) else [fields.get(name) for name in names])


def _order(stored: Stored, row: Row, count: int) -> list[int]:
    """Return, for each option as it was shown, its position in the item."""
    ranks = [stored.rank("shuffle", row.item, row.draw, at) for at in range(count)]
    return [ranks.index(rank) for rank in sorted(ranks)]


def _is_in_seeded_order(stored: Stored, row: Row, item: Item) -> bool:
    if not (names := stored.options.get("shuffle")):
        return True
    given = _options(item.fields, names)
    return _options(row.data.get(SHUFFLED, {}), names) == [given[at] for at in _order(stored, row, len(given))]


def _has_its_target(stored: Stored, row: Row, data: Mapping[str, Any], item: Item, scorer: Scorer) -> bool:
    target: Any = item.fields.get(scorer.target or "")
    wanted = list(map(str, scorer.alternatives(target)))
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
    right = [position(target, given, start) if given else None for target in wanted]
    right = [
        position(target, labels[:count], start) if at is None else at for target, at in zip(wanted, right, strict=True)
    ]
    scored = [position(target, labels) for target in data["targets"]]
    return [order[at] for at in scored if at is not None] == right


def _should_move(stored: Stored, row: Row, data: Mapping[str, Any], item: Item, wanted: list[str]) -> bool:
    """Return whether a target is a label that the shuffle put on another option."""
    options = _options(item.fields, stored.options["shuffle"])
    labels, order = data.get("choices", LETTERS)[: len(options)], _order(stored, row, len(options))
    places = [labels.index(target) for target in wanted if target in labels and target not in options]
    return all(len(label) == 1 for label in labels) and any(order[at] != at for at in places)


CHECK = IndependentCheck(read=read, check=check, episode=episode_faults)
