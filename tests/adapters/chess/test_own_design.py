"""A chess study that shares no text with the template, in which an agent has a seat. Replies are simulated."""

import json
import re
from random import Random

import chess
import pytest

import equipoise
from equipoise.adapters.chess import read_move
from equipoise.units.messages import Reply
from tests.adapters.chess.simulated import scores_by_fen, seen, submit
from tests.support import assert_page_shows, edit, published, run_plain, text_shared_with_template
from tests.tasks.dispatch.proxy.test_proxy import POSTING

STUDY = """
question = "Does a move list help our agent as it helps its model?"
seed = 3
adapter = "chess"
[chess]
orders = ["moves-first"]
masks = ["letters"]
instructions = "Find a strong continuation."
[factors]
list.off.moves = "masked"
diagram.off.board = "masked"
list.on.moves = "shown"
diagram.on.board = "shown"
[seats.agent]
uses = ["inner"]
function = "agent.py:play"
concurrency = 1
api = "python"
[seats.model]
model = "pawn-1"
{simulated}
[seats.inner]
model = "inner"
{simulated}
[dispatch]
ceiling_usd = 1
"""
SIMULATED = 'base_url = "{url}"\nsimulated = true\nparams.max_tokens = 40\nprice = {{ output = 2, input = 1 }}'
CONTRAST = """
[[contrasts]]
by = "seat"
interval = "bootstrap"
name = "list"
control = "off"
treatment = "on"
factor = "list"
"""
AGENT = """
def play(messages, params):
    text = messages[0]["content"]
    {leak}
    return "I play " + ask("You are a careful player.\\n" + text) + "."
"""
LEAK = """import chess
    board = chess.Board(text.split("FEN: ")[1].splitlines()[0])
    text += json.dumps([move.uci() for move in board.legal_moves]) if FIRST in text else "\\n" + str(board)"""


def own_design(folder, provider, games, leak=""):
    """Each position ends a game of random moves, and its moves have made-up scores."""
    positions = []
    for game in range(games):
        random, board = Random(game), chess.Board()
        for _ in range(20):
            board.push_uci(random.choice(sorted(move.uci() for move in board.legal_moves)))
        scores = {move: random.randint(20, 80) / 100 for move in sorted(move.uci() for move in board.legal_moves)}
        positions.append({"game": f"g{game}", "expected": scores, "id": f"p{game}", "fen": board.fen()})
    folder.mkdir()
    (folder / "positions.json").write_text(json.dumps({"positions": positions}))
    (folder / "study.toml").write_text(
        STUDY.format(simulated=SIMULATED.format(url=provider.url)) + CONTRAST * (games > 2)
    )
    (folder / "agent.py").write_text(POSTING + AGENT.format(leak=leak))
    scores = scores_by_fen(folder)

    def answer(call):
        fen, _, listed = seen(call)
        moves = sorted(scores[fen], key=scores[fen].get)
        move = moves[-1] if listed else Random(fen + call.body["model"]).choice(moves[:-1])
        return submit(move) if "tools" in call.body else move

    provider.answer = answer
    return folder


def test_an_agent_and_a_model_each_get_their_own_result_and_the_manual_shows_the_export(tmp_path, provider):
    folder = own_design(tmp_path / "own", provider, games=10)
    assert text_shared_with_template(folder, "chess") == set()
    results = run_plain(folder)
    assert (results["status"], results["units"]["scored"], results["verification"]["mismatches"]) == (
        "complete",
        80,
        [],
    )
    # The list helps in all ten games, on both seats.
    assert [(test["name"], test["p"]) for test in results["contrasts"]] == [
        ("list:agent", 2 / 2**10),
        ("list:model", 2 / 2**10),
    ]
    export = published(folder)
    first_table = re.findall(r"(?m)^\| (\w+) \|", export.partition("## Contrasts")[0])
    assert first_table == ["seat", *["agent"] * 4, *["model"] * 4]
    assert "All 40 requests that passed through the proxy kept the span contract." in export
    assert_page_shows("reference/adapters/chess.md", export, "Contrasts", "Methods")


def test_an_agent_that_leaks_a_masked_panel_in_every_arm_voids_the_run(tmp_path, provider):
    folder = own_design(tmp_path / "own", provider, games=2, leak=LEAK)
    first, _ = scores_by_fen(folder)
    edit(folder / "agent.py", "FIRST", repr(first))
    results = run_plain(folder)
    # In each position, two arms mask the panel that is leaked. The verifier counts them from the stored requests.
    assert (results["status"], results["rules"][0]["value"], results["verification"]["mismatches"]) == ("void", 4, [])
    assert re.search('agent leaked the span "(moves|board)" of another arm', results["reasons"][0])
    assert published(folder).startswith("This run is void.")


def test_an_application_with_no_proxy_is_said_to_be_unproven(tmp_path, provider):
    edit(
        folder := own_design(tmp_path / "own", provider, games=1),
        "[dispatch]",
        '[contract]\nprograms = "unchecked"\n[dispatch]',
    )
    study = equipoise.load_study(folder)
    assert "Nothing shows that agent kept the masks" in study.adapter.findings(study, {"move": []}).flags[0]


@pytest.mark.parametrize(
    ("text", "score", "fault"),
    [
        ("E2E4", 0, None),
        ('{"move": "d2d4"}', 0.25, None),
        ("e2e4 or d2d4", None, "illegal"),
        ("e4", None, "illegal"),
        ("0000", None, "null"),
        (" ", None, "missing"),
    ],
)
def test_an_application_s_move_is_the_one_that_its_text_names(text, score, fault):
    record = read_move(Reply(text), {"e2e4": 0.75, "d2d4": 0.5}, in_text=True)
    assert (record.score, record.fields.get("fault")) == (score, fault)
