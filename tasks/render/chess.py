"""Chess prompts in which the board and the legal moves are each shown, or masked byte for byte."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import Literal

from equipoise.io.files import canonical, sha256
from equipoise.spec.contract import Span
from equipoise.units.messages import Prompt, Tool

Mask = Literal["constant", "cycle", "symbols", "letters"]
Order = Literal["board-first", "moves-first"]

_UCI = "^[a-h][1-8][a-h][1-8][qrbn]?$"
SUBMIT_MOVE = Tool(
    "submit_move",
    "Submit the move that you choose.",
    {
        "type": "object",
        "properties": {"move": {"type": "string", "description": "A legal move in UCI notation.", "pattern": _UCI}},
        "required": ["move"],
    },
)
INSTRUCTIONS = (
    "Choose the best move for the side to move in this chess position. The FEN describes it fully. "
    "Either panel may be masked, and a mask means nothing."
)
_REQUEST = (
    f"Call {SUBMIT_MOVE.name} with one legal move in UCI notation: "
    "the starting square, the target square, and the piece's letter if a pawn promotes."
)
_PLAIN_REQUEST = _REQUEST.replace(f"Call {SUBMIT_MOVE.name} with", "Reply with")
_RANKS = "87654321"
# No mark is a piece, a file, a rank or an empty square, and none needs an escape in JSON.
_MARKS: dict[Mask, str] = {"constant": "?", "cycle": "#%&@", "symbols": "!$%&*+=?@^~", "letters": "ijlmostuvwxyz"}


@lru_cache(maxsize=4096)
def mask_text(mask: Mask, seed: int, length: int) -> str:
    """Return a mask of this length. It depends on nothing else of the position, so it gives nothing else away."""
    marks = _MARKS[mask]
    if mask in ("constant", "cycle"):
        return (marks * length)[:length]
    return "".join(marks[int(sha256(canonical([seed, mask, at]))[:8], 16) % len(marks)] for at in range(length))


def board_panel(fen: str, mask: Mask | None, seed: int) -> str:
    """Return the board as text for a prompt, with its squares masked if a mask is given."""
    placement = fen.partition(" ")[0].replace("/", "")
    squares = "".join("." * int(mark) if mark.isdigit() else mark for mark in placement)
    squares = mask_text(mask, seed, len(squares)) if mask else squares
    rows = [" ".join(rank + squares[8 * at : 8 * at + 8]) for at, rank in enumerate(_RANKS)]
    return "\n".join(["<board>", *rows, "  a b c d e f g h", "</board>"])


def moves_panel(moves: Sequence[str], mask: Mask | None, seed: int) -> str:
    """Return the legal moves as text for a prompt, each masked to its own length if a mask is given."""
    moves = sorted(moves)
    if mask:
        marks = iter(mask_text(mask, seed, sum(map(len, moves))))
        moves = ["".join(islice(marks, len(move))) for move in moves]
    return f"<legal_moves>\n{' '.join(moves)}\n</legal_moves>"


def chess_prompt(
    fen: str, board: str, moves: str, order: Order, instructions: str = INSTRUCTIONS, *, with_tool: bool = True
) -> Prompt:
    """Return the prompt for a position. `board` and `moves` are the two panels. An application is given no tool."""
    panels = [board, moves] if order == "board-first" else [moves, board]
    text = "\n\n".join([instructions, f"FEN: {fen}", *panels, _REQUEST if with_tool else _PLAIN_REQUEST])
    return Prompt(Prompt.of(text).messages, [SUBMIT_MOVE], SUBMIT_MOVE.name) if with_tool else Prompt.of(text)


def chess_spans(most_moves: int) -> list[Span]:
    """Return the panels' spans: a group for each square and each move, so that labels and spaces stay outside."""
    board = "".join(rank + r" (\S)" * 8 + r"\n" for rank in _RANKS)
    # The lookahead passes over spare groups at the list's end alone, so a mismatch cannot backtrack.
    moves = r"(\S{4,5})" + r"(?: (\S{4,5})|(?=\n))" * (most_moves - 1)
    return [
        Span(name="board", pattern=rf"<board>\n{board}"),
        Span(name="moves", pattern=rf"<legal_moves>\n{moves}\n</legal_moves>"),
    ]
