"""Plays the chess template's games, and builds its positions from them.

    python scripts/play_chess_games.py experiments/chess

Stockfish plays both sides, and the seed picks among its nearly best moves. With Stockfish 15.1 the files
come out byte for byte as they are committed.
"""

import argparse
from pathlib import Path

import chess
import chess.engine
import chess.pgn

from equipoise.adapters.chess.build import build_positions
from equipoise.adapters.chess.engine import open_engine
from equipoise.io.files import canonical, sha256, write_whole

SEED = 20260825
GAMES = 16
PLIES = 60
DEPTH = 5
CANDIDATES = 4
MARGIN_CENTIPAWNS = 40


def choose(engine: chess.engine.SimpleEngine, board: chess.Board, number: int) -> chess.Move:
    lines = engine.analyse(board, chess.engine.Limit(depth=DEPTH), multipv=CANDIDATES, game=object())
    scores = {line["pv"][0]: line["score"].relative.score(mate_score=10_000) for line in lines}
    near = [move for move, score in scores.items() if score >= max(scores.values()) - MARGIN_CENTIPAWNS]
    return min(near, key=lambda move: sha256(canonical([SEED, number, board.ply(), move.uci()])))


def play(engine: chess.engine.SimpleEngine, number: int) -> chess.pgn.Game:
    board = chess.Board()
    while board.ply() < PLIES and not board.is_game_over():
        board.push(choose(engine, board, number))
    game = chess.pgn.Game.from_board(board)
    game.headers.update(Event="Seeded self-play", Round=str(number), White=engine.id["name"], Black=engine.id["name"])
    return game


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with open_engine(None) as engine:
        games = [play(engine, number).accept(chess.pgn.StringExporter()) for number in range(1, GAMES + 1)]
    write_whole(folder / "games.pgn", "\n\n".join(games) + "\n")
    print(build_positions(folder / "games.pgn", folder, seed=SEED, replace=True))


if __name__ == "__main__":
    main()
