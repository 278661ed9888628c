"""Reads PGN, EPD and FEN files, and samples positions from them by seed."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import chess
import chess.pgn

from equipoise.adapters.chess.table import board_fault
from equipoise.io.files import canonical, sha256

_RESULT = r"1-0|0-1|1/2-1/2|\*"
_TAG_LINE = re.compile(r'\s*\[\w+\s+"')
_FEN_LINE = re.compile(r"(?m)^\s*(?:[\w~]+/){7}\S+\s+[wb]\b")
_ENDS_IN_RESULT = re.compile(rf"(?:^|\s)(?:{_RESULT})\s*$")
_COMMENT = re.compile(r"\{[^}]*\}|;.*")
# python-chess passes over what it does not know, and would read the German "Sf3" as the pawn's move f3.
_WORD = re.compile(
    r"(?:\d+\.+|\.+)?(?:(?:[NBKRQ]?[a-h]?[1-8]?[-x]?[a-h][1-8](?:=?[NBRQnbrq])?|O-O(?:-O)?|0-0(?:-0)?|--|Z0)[+#]*)?"
    rf"[!?]*(?:\$\d+)*|\d+|{_RESULT}|e\.p\.|[-+=/∞±∓⩲⩱]+"
)


class Sampled(NamedTuple):
    """A position that was sampled from a game, before its moves are scored."""

    id: str
    game: str
    fen: str


@dataclass
class Source:
    """The positions of a file, game by game, and what was left out of it."""

    seed: int
    games: dict[str, Iterator[tuple[str, chess.Board]]] = field(default_factory=dict)
    """Each game's ids and boards, in its seeded order. They are set up only when they are asked for."""
    unread: list[str] = field(default_factory=list)
    """Each game or line that was not read, and why."""
    finished: int = 0
    repeated: int = 0

    def rank(self, *labels: str | int) -> str:
        """Return a seeded sort key for these labels."""
        return sha256(canonical([self.seed, *labels]))

    def sample(self, count: int | None) -> list[Sampled]:
        """Return up to `count` positions. Every game gives one before any gives a second, since tests count games."""
        taken: dict[str, Sampled] = {}
        games = sorted(self.games, key=self.rank) if count else list(self.games)
        while games:
            remaining = []
            for game in games:
                for name, board in self.games[game]:
                    if board.is_game_over():
                        self.finished += 1
                    elif board.epd() in taken:
                        self.repeated += 1
                    else:
                        taken[board.epd()] = Sampled(name, game, board.fen())
                        remaining.append(game)
                        break
                if len(taken) == count:
                    return list(taken.values())
            games = remaining
        return list(taken.values())


def is_pgn(name: str, text: str) -> bool:
    if name.lower().endswith((".pgn", ".epd", ".fen")):
        return name.lower().endswith(".pgn")
    return not _FEN_LINE.search(text)


def read_pgn(text: str, seed: int, min_ply: int) -> Source:
    source = Source(seed)
    seen: dict[str, int] = {}
    for number, (line, tags, movetext) in enumerate(_split_games(text), 1):
        game = _MainLine()
        chess.pgn.read_game(io.StringIO(f"{tags}\n\n{movetext}\n"), Visitor=lambda game=game: game)  # type: ignore[misc]
        fault = _game_fault(game, movetext)
        if not fault and (first := seen.setdefault(sha256(f"{game.start.fen()} {game.moves}"), number)) != number:
            fault = f"it repeats game {first}"
        if fault:
            players = " - ".join(game.tags[side] for side in ("White", "Black") if side in game.tags)
            source.unread.append(f"game {number}, line {line}{f' ({players})' if players else ''}: {fault}")
        else:
            name = f"game-{number}"
            source.games[name] = _boards(source, name, game.start, game.moves, 0 if "FEN" in game.tags else min_ply)
    return source


def _boards(
    source: Source, game: str, start: chess.Board, moves: Sequence[chess.Move], min_ply: int
) -> Iterator[tuple[str, chess.Board]]:
    """Yield the id and the board of each of a game's positions from `min_ply` on, in seeded order."""
    for ply in sorted(range(min_ply, len(moves) + 1), key=lambda ply: source.rank(game, ply)):
        board = start.copy()
        for move in moves[:ply]:
            board.push(move)
        yield f"{game}-ply-{ply}", board


def _split_games(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield each game's first line number, tags and moves.

    python-chess would end a game at any blank line, and at no other.
    """
    first, ended = 0, False
    tags: list[str] = []
    moves: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        line = line.lstrip("\ufeff")
        if not line.strip():
            ended = bool(moves and _ENDS_IN_RESULT.search(moves[-1]))
        elif not line.startswith("%") and (moves or not line.startswith(";")):
            is_tag = bool(_TAG_LINE.match(line))
            if moves and (is_tag or ended):
                yield first, "\n".join(tags), "\n".join(moves)
                tags, moves, ended = [], [], False
            first = first if tags or moves else number
            (tags if is_tag else moves).append(line)
    if tags or moves:
        yield first, "\n".join(tags), "\n".join(moves)


class _MainLine(chess.pgn.BaseVisitor[None]):
    """Keeps a game's main line and its errors, where python-chess's own builder would log them."""

    def __init__(self) -> None:
        self.tags: dict[str, str] = {}
        self.start = chess.Board()
        self.moves: list[chess.Move] = []
        self.errors: list[Exception] = []

    def visit_header(self, tagname: str, tagvalue: str) -> None:
        self.tags[tagname] = tagvalue

    def visit_board(self, board: chess.Board) -> None:
        if not self.moves:
            self.start = board.copy()

    def begin_variation(self) -> chess.pgn.SkipType:
        return chess.pgn.SKIP

    def visit_move(self, board: chess.Board, move: chess.Move) -> None:
        self.moves.append(move)

    def handle_error(self, error: Exception) -> None:
        self.errors.append(error)

    def result(self) -> None:
        return None


def _game_fault(game: _MainLine, movetext: str) -> str | None:
    """Return why a game of a PGN file cannot be used, or None if it can."""
    variant = game.tags.get("Variant", "standard")
    if variant.lower() not in ("standard", "chess", "classical", "normal", "from position"):
        return f'it is the variant "{variant}", not standard chess'
    bare = _COMMENT.sub(" ", movetext)
    words = re.sub(r"[()]", " ", bare).split()
    if unknown := next((word for word in words if not _WORD.fullmatch(word)), None):
        return f'"{unknown[:40]}" is not a move'
    if bare.count("(") != bare.count(")"):
        return "the brackets of its variations do not match"
    if fault := board_fault(game.start):
        return fault
    if game.errors:
        return str(game.errors[0])
    if not all(game.moves):
        return "it has a null move"
    results = [at for at, word in enumerate(words) if re.fullmatch(_RESULT, word)]
    if results and results[0] != len(words) - 1:
        return "it goes on after its result"
    if "Result" in game.tags and not results:
        return "it breaks off before its result"
    return None if game.moves or "FEN" in game.tags else "it has no moves"


def read_lines(text: str, seed: int) -> Source:
    """Read EPD or FEN, one position a line. The EPD operations `id` and `game` name the position and its cluster."""
    source = Source(seed)
    games: dict[str, list[tuple[str, chess.Board]]] = {}
    ids: set[str] = set()
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            board, operations = _parse_line(line)
        except ValueError as error:
            source.unread.append(f"line {number}: {str(error)[:200]}")
            continue
        name = _label(operations.get("id")) or f"line-{number}"
        name = f"{name}-line-{number}" if name in ids else name
        ids.add(name)
        games.setdefault(_label(operations.get("game")) or name, []).append((name, board))
    source.games = {
        game: iter(sorted(boards, key=lambda entry: source.rank(game, entry[0]))) for game, boards in games.items()
    }
    return source


def _parse_line(line: str) -> tuple[chess.Board, dict[str, object]]:
    fields = line.split(None, 4)
    if len(fields) < 4:
        raise ValueError("a position needs its pieces, the side to move, castling rights and the en passant square")
    # Some files put a FEN's two counters before EPD's operations.
    counters = re.match(r"(\d+)\s+(\d+)(?:\s|;|$)[\s;]*", fields[4]) if len(fields) > 4 else None
    if counters:
        fields[4] = f"hmvc {counters[1]}; fmvn {counters[2]}; {fields[4][counters.end() :]}"
    board, operations = chess.Board.from_epd(" ".join(fields))
    if fault := board_fault(board):
        raise ValueError(fault)
    return board, dict(operations)


def _label(value: object) -> str:
    """Return a value as short, stripped text, or "" if it is missing or cannot be printed."""
    text = "" if value is None else str(value).strip()[:150]
    return text if text.isprintable() else ""
