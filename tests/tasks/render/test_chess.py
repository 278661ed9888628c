import re
from typing import get_args

import chess
import pytest

from equipoise.spec.contract import Contract
from equipoise.spec.seats import Seat
from equipoise.tasks.render.chess import Mask, board_panel, chess_prompt, chess_spans, mask_text, moves_panel
from equipoise.tasks.render.contracts import ContractChecker
from equipoise.tasks.wire.requests import addressed, build_body

PROMOTIONS = "1n2k3/P7/8/3pP3/8/8/8/R3K2R w KQ d6 0 30"
MOST_MOVES = "R6R/3Q4/1Q4Q1/4Q3/2Q4Q/Q4Q2/pp1Q4/kBNN1KB1 w - - 0 1"
ONE_MOVE = "7k/8/8/8/8/8/6q1/7K w - - 0 1"


def legal(fen):
    return [move.uci() for move in chess.Board(fen).legal_moves]


def test_shown_panels_hold_the_board_and_the_sorted_moves():
    rows = board_panel(PROMOTIONS, None, 0).split("\n")[1:9]
    assert [row[2:] for row in rows] == str(chess.Board(PROMOTIONS)).split("\n")
    moves = moves_panel(legal(PROMOTIONS), None, 0).split("\n")[1].split(" ")
    assert moves == sorted(legal(PROMOTIONS))
    assert {"a7b8n", "e1g1", "e5d6"} < set(moves)


@pytest.mark.parametrize("mask", get_args(Mask))
@pytest.mark.parametrize("fen", [PROMOTIONS, MOST_MOVES, ONE_MOVE])
def test_a_mask_changes_every_byte_of_the_squares_and_moves_and_no_other(fen, mask):
    seat, moves, block = Seat(model="simulated"), legal(fen), {}
    for arm in (None, mask):
        prompt = chess_prompt(fen, board_panel(fen, arm, 0), moves_panel(moves, arm, 0), "moves-first")
        block[str(arm)] = addressed(seat, build_body(seat, prompt, {}))
    changed = sum(one != other for one, other in zip(*(one.body for one in block.values()), strict=True))
    assert changed == 64 + len("".join(moves))
    checker = ContractChecker(Contract(spans=chess_spans(218), equal_bytes=True))
    assert checker.check(block, {}) == ([], {"board": 64, "moves": len("".join(moves))})
    assert not [move for move in moves if move.encode() in block[mask].body]


def test_the_families_differ_and_none_looks_like_chess():
    masks = {mask_text(mask, 0, 500) for mask in get_args(Mask)}
    assert len(masks) == 4
    assert not re.search(r"(?i)[a-h1-8pnrqk.]", "".join(masks))


def test_the_order_swaps_the_panels():
    assert "FEN: fen\n\nB\n\nM\n" in chess_prompt("fen", "B", "M", "board-first").messages[0].content
    assert "FEN: fen\n\nM\n\nB\n" in chess_prompt("fen", "B", "M", "moves-first").messages[0].content
