"""The file of positions, each with the expected score of every legal move."""

from collections.abc import Iterator
from typing import Annotated, Literal

import chess
from pydantic import Field, JsonValue

from equipoise.design.study import abridge
from equipoise.errors import InputError
from equipoise.io.materials import Materials
from equipoise.io.validation import Strict, salvage

TABLE_FILE = "positions.json"
Label = Annotated[str, Field(pattern=r"^[^\p{C}]{1,200}$")]


class Position(Strict):
    """A chess position, with the engine's score for each legal move."""

    id: Label
    game: Label
    """The source game, which is the position's cluster."""
    fen: str
    expected: dict[str, Annotated[float, Field(ge=0, le=1)]]
    """For each legal move in UCI notation, the expected score of the side that plays it."""


class Table(Strict):
    """The contents of positions.json."""

    format: Literal[1] = 1
    source: dict[str, JsonValue] = Field(default={})
    engine: dict[str, JsonValue] = Field(default={})
    positions: Annotated[list[Position], Field(min_length=1)]


def board_fault(board: chess.Board) -> str | None:
    """Return the reason why a board is not a position of standard chess, or None if it is one."""
    if board.chess960 or board.has_chess960_castling_rights():
        return "it is Chess960, not standard chess"
    if status := board.status():
        return f"the position is impossible ({', '.join(str(flag.name).lower().replace('_', ' ') for flag in status)})"
    return None


def read_table(materials: Materials, name: str) -> Table:
    cure = "Build the file with: equipoise positions GAMES.pgn DIR"
    if name.lower().endswith((".pgn", ".epd", ".fen")):
        raise InputError(f"{name}: its moves have no scores yet. {cure}")
    raw = materials.json(name)
    if not isinstance(raw, dict):
        raise InputError(f"{name}: this is not a table of positions. {cure}")
    table, faults = salvage(Table, raw, file=name)
    if table is None or faults:
        raise InputError(*abridge(faults))
    if faults := [f"{name}: {fault}. {cure}" for fault in _faults(table)]:
        raise InputError(*abridge(faults))
    return table


def _faults(table: Table) -> Iterator[str]:
    """Yield the faults in a table of positions, such as a repeated id or a legal move with no score."""
    ids: dict[str, int] = {}
    boards: dict[str, int] = {}
    for at, position in enumerate(table.positions):
        place = f"positions[{at}]"
        if ids.setdefault(position.id, at) != at:
            yield f'{place}: the id "{position.id}" is taken'
        try:
            board = chess.Board(position.fen)
        except ValueError as error:
            yield f"{place}: {error}"
            continue
        legal = {move.uci() for move in board.legal_moves}
        if fault := board_fault(board):
            yield f"{place}: {fault}"
        elif board.fen() != position.fen:
            yield f'{place}: its FEN must be written in full, as "{board.fen()}"'
        elif board.is_game_over():
            yield f"{place}: the game is over"
        elif (first := boards.setdefault(board.epd(), at)) != at:
            yield f"{place}: it repeats positions[{first}]"
        elif unscored := sorted(legal - position.expected.keys()):
            yield f"{place}: the legal move {unscored[0]} has no score"
        elif illegal := sorted(position.expected.keys() - legal):
            yield f'{place}: "{illegal[0]}" has a score, and is not a legal move'
