"""Builds a study's table of positions from a PGN, EPD or FEN file."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypedDict

from equipoise.adapters.chess.engine import EXPECTATION, expected_scores, open_engine
from equipoise.adapters.chess.sources import Sampled, is_pgn, read_lines, read_pgn
from equipoise.adapters.chess.table import TABLE_FILE, Position, Table
from equipoise.design.study import abridge
from equipoise.errors import InputError, counted
from equipoise.io.files import decode, read_bytes, sha256, write_json

PGN_COUNT = 16


class BuiltTable(TypedDict):
    """What was written to a table of positions, and what was left out of it."""

    table: str
    positions: int
    games: int
    moves: int
    engine: dict[str, Any]
    unread: list[str]
    finished: int
    repeated: int


def build_positions(
    file: str | Path,
    folder: str | Path,
    *,
    count: int | None = None,
    seed: int = 0,
    min_ply: int = 12,
    depth: int = 10,
    engine: str | None = None,
    replace: bool = False,
    track: Callable[[Sequence[Sampled]], Iterable[Sampled]] = iter,
) -> BuiltTable:
    """Sample positions, score their moves, and write the folder's positions.json. `track` can show progress."""
    file, target = Path(file), Path(folder) / TABLE_FILE
    if Path(folder).is_file():
        raise InputError(f"{folder}: this is a file. Give the study's folder.")
    if target.exists() and not replace:
        raise InputError(f"{target}: this file is already there. Give --replace, or choose another folder.")
    content = read_bytes(file)
    text = decode(content, str(file))
    pgn = is_pgn(file.name, text)
    source = read_pgn(text, seed, min_ply) if pgn else read_lines(text, seed)
    count = count or (PGN_COUNT if pgn else None)
    sampled = source.sample(count)
    if len(sampled) < (count or 1):
        fewer = "Lower --count or --min-ply" if pgn else "Lower --count"
        cure = f"{fewer}, or give a larger file." if source.games else "Give standard chess as PGN, EPD or FEN."
        raise InputError(
            *abridge([f"{file}, {fault}." for fault in source.unread]),
            f"{file}: it has {counted(len(sampled), 'usable position')}, short of {count or 1:,}. {cure}",
        )
    with open_engine(engine) as running:
        positions = [
            Position(**sample._asdict(), expected=expected_scores(running, sample.fen, depth))
            for sample in track(sampled)
        ]
        scorer: dict[str, Any] = {"name": running.id.get("name"), "depth": depth, "expectation": EXPECTATION}
    left_out = {"unread": source.unread, "finished": source.finished, "repeated": source.repeated}
    origin: dict[str, Any] = {"file": file.name, "sha256": sha256(content), "seed": seed, **left_out}
    origin |= {"min_ply": min_ply} if pgn else {}
    write_json(target, Table(source=origin, engine=scorer, positions=positions).model_dump())
    return {
        "table": str(target),
        "positions": len(positions),
        "games": len({position.game for position in positions}),
        "moves": sum(len(position.expected) for position in positions),
        "engine": scorer,
        "unread": source.unread,
        "finished": source.finished,
        "repeated": source.repeated,
    }
