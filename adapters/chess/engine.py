"""Scores every legal move with a UCI engine. It is used to build a table of positions, and never by a study."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import chess
import chess.engine

from equipoise.errors import InputError, describe

# Stockfish's own expectation is exactly 0 or 1 for most moves, which would hide most differences in regret.
EXPECTATION: chess.engine.WdlModel = "lichess"
# More threads would make the search vary from one time to the next.
SETTINGS = {"Threads": 1, "Hash": 16}


def find_engine(path: str | None) -> str:
    name = str(Path(path).expanduser()) if path else "stockfish"
    # Debian puts its games off PATH. A bare name may also be a file here.
    folders = (None, "/usr/games", str(Path.cwd())) if path else (None, "/usr/games")
    if program := next(filter(None, (shutil.which(name, path=folder) for folder in folders)), None):
        return program
    if path:
        raise InputError(f"{path}: there is no such program. Give the path of a UCI engine.")
    raise InputError("Stockfish was not found. Install it (apt install stockfish), or give a UCI engine with --engine.")


@contextmanager
def open_engine(path: str | None) -> Iterator[chess.engine.SimpleEngine]:
    program = find_engine(path)
    try:
        with chess.engine.SimpleEngine.popen_uci(program) as engine:
            engine.configure({name: value for name, value in SETTINGS.items() if name in engine.options})
            yield engine
    except (chess.engine.EngineError, TimeoutError) as error:
        raise InputError(f"{program}: it failed as a UCI engine ({describe(error)}). Give another.") from None


def expected_scores(engine: chess.engine.SimpleEngine, fen: str, depth: int) -> dict[str, float]:
    """Return the expected score of each legal move, for the side that plays it.

    Each move has a search of its own, so all get the same depth, and the engine needs no MultiPV.
    """
    board, scores = chess.Board(fen), {}
    mover = board.turn
    for move in sorted(board.legal_moves, key=chess.Move.uci):
        board.push(move)
        if outcome := board.outcome():
            scores[move.uci()] = 0.5 if outcome.winner is None else 1.0
        else:
            # A new game clears the hash. Without that, a score depends on what was searched before it.
            info = engine.analyse(board, chess.engine.Limit(depth=depth), game=object(), info=chess.engine.INFO_SCORE)
            if "score" not in info:
                raise chess.engine.EngineError(f"it gave no score for {board.fen()}")
            scores[move.uci()] = round(info["score"].pov(mover).wdl(model=EXPECTATION).expectation(), 4)
        board.pop()
    return scores
