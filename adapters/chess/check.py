"""Recomputes each regret from the frozen table, each figure from the rows, and each prompt's panels from its FEN."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import chess

from equipoise.tasks.verify.check import Expected, IndependentCheck
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units.messages import Reply

# Reading a request takes a query, so only this many of a run's prompts are checked.
MOST_PROMPTS = 2000
_last_table: dict[str, dict[str, Any]] = {}


def _positions(stored: Stored) -> dict[str, Any]:
    """Return the frozen positions, by id."""
    name = stored.options["positions"]
    digest = stored.lock["digests"]["materials"][name]
    if digest not in _last_table:
        table = json.loads(stored.text(name), parse_float=Decimal)
        _last_table.clear()
        _last_table[digest] = {position["id"]: position for position in table["positions"]}
    return _last_table[digest]


def _regrets(position: dict[str, Any]) -> dict[str, float]:
    """Return how much expected score each legal move loses against the best."""
    best = max(position["expected"].values())
    return {move: float(best - score) for move, score in position["expected"].items()}


def items(stored: Stored) -> dict[str, Item]:
    """Return the frozen positions as items, each in the cluster of its game."""
    return {
        name: Item(position["game"], position | {"turn": {"w": "white", "b": "black"}[position["fen"].split()[1]]})
        for name, position in _positions(stored).items()
    }


def read(stored: Stored, row: Row, reply: Reply) -> Expected:
    """Return the regret of the move in a reply, or a failure if the reply has no single legal move."""
    moves: set[str] = set()
    for call in reply.tool_calls:
        if call.name == "submit_move":
            given = call.arguments.get("move") if call.arguments else None
            moves.add(given.lower().strip() if isinstance(given, str) else "")
    if stored.design["seats"][row.seat]["api"] in ("python", "command", "http", "file"):
        words = re.split("[^a-z0-9]", reply.text.lower())
        moves = {word for word in words if re.fullmatch("[a-h][1-8][a-h][1-8][qrbn]?", word)} or {reply.text.strip()}
    regrets = _regrets(_positions(stored)[row.item])
    if len(moves) == 1 and (move := min(moves)) in regrets:
        return Expected(regrets[move], {"move": move})
    fault = "missing" if moves <= {""} else "null" if moves in ({"0000"}, {"--"}) else "illegal"
    return Expected(fields={"fault": fault}, failed=True)


def _share(total: float, among: int) -> float | None:
    """Return `total` divided by `among`, or None if that is 0."""
    return total / among if among else None


def _cell(rows: Sequence[Row]) -> dict[str, Any]:
    """Return the regret, the rates and the counts of faults of one seat in one arm."""
    legal = [row.score or 0 for row in rows if row.outcome == "scored"]
    faults = [row.fields.get("fault") for row in rows if row.outcome == "failed"]
    answered = len(legal) + len(faults)
    return {
        "answered": answered,
        "regret": _share(sum(legal) + len(faults), answered),
        "legal_rate": _share(len(legal), answered),
        "best_rate": _share(legal.count(0), answered),
        "legal_regret": _share(sum(legal), len(legal)),
        "illegal": faults.count("illegal"),
        "null": faults.count("null"),
        "missing": faults.count("missing") + faults.count(None),
    }


def figures(stored: Stored) -> dict[str, Any]:
    """Recompute the chess study's own figures."""
    rows = stored.rows["move"]
    used = [_positions(stored)[name] for name in {row.item for row in rows}]
    chance = [sum(regrets.values()) / len(regrets) for regrets in map(_regrets, used)]
    return {
        "positions": len(used),
        "games": len({position["game"] for position in used}),
        "random_move_regret": _share(sum(chance), len(chance)),
        "cells": [
            {"seat": seat, "arm": arm} | _cell([row for row in rows if (row.seat, row.arm) == (seat, arm)])
            for seat, arm in sorted({(row.seat, row.arm) for row in rows})
        ],
    }


def _arm(stored: Stored, name: str) -> dict[str, Any]:
    """Return an arm's values, with those of its factors' levels."""
    values = dict(stored.design["arms"].get(name, {}))
    for factor, level in sorted(stored.lock["levels"].get(name, {}).items()):
        values |= stored.design["factors"][factor][level]
    return values


def check(stored: Stored) -> Iterator[str]:
    """Yield a fault for each prompt that does not show or mask a panel as its arm says.

    The span contract only shows where the arms differ.
    """
    for row in stored.rows["move"][:MOST_PROMPTS]:
        request, fen = stored.request(row), _positions(stored)[row.item]["fen"]
        text = request.get("messages", request.get("input"))[-1]["content"].rpartition(f"\nFEN: {fen}\n")
        if not text[1]:
            yield f"{row.place}: its prompt lacks the position's FEN"
            continue
        board, arm = chess.Board(fen), _arm(stored, row.arm)
        listed = re.search(r"<legal_moves>\n(.*)", text[2])
        panels = {
            "board": (" ".join(re.findall(r"(?m)^[1-8] (.*)", text[2])).split(), str(board).split()),
            "moves": (listed[1].split() if listed else [], sorted(move.uci() for move in board.legal_moves)),
        }
        for panel, (sent, true) in panels.items():
            opaque = list(map(len, sent)) == list(map(len, true)) and not set("".join(sent)) & set("".join(true))
            if not (sent == true if arm[panel] == "shown" else opaque):
                yield f"{row.place}: its prompt does not have the {panel} {arm[panel]}"


CHECK = IndependentCheck(read=read, figures=figures, items=items, check=check)
