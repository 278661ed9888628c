import json

import pytest

import equipoise
from equipoise.adapters import chess as adapter
from equipoise.adapters.chess import findings
from equipoise.tasks.render import chess as render
from tests.adapters.chess.simulated import helped_by_the_list, template
from tests.support import point_at, run_plain


def finished(folder, provider):
    provider.answer = helped_by_the_list(point_at(template(folder, positions=8), provider))
    run_plain(folder)
    return folder


def test_an_edited_figure_is_caught(tmp_path, provider):
    assert equipoise.verify(finished(tmp_path, provider))["verified"]
    path = tmp_path / "runs/1/results.json"
    results = json.loads(path.read_text())
    results["adapter"]["figures"]["cells"][0]["best_rate"] -= 0.25
    path.write_text(json.dumps(results))
    assert "best_rate" in " ".join(equipoise.verify(tmp_path)["mismatches"])


@pytest.mark.parametrize(
    ("module", "name", "bug", "mismatch"),
    [
        (adapter, "regret", lambda expected, move: 1 - expected[move], "score"),
        (findings, "regret", lambda expected, move: 1 - expected[move], "random_move_regret"),
        (adapter, "board_panel", lambda fen, *rest: render.board_panel(fen.swapcase(), *rest), "the board shown"),
        (adapter, "moves_panel", lambda moves, *rest: render.moves_panel(moves[1:], *rest), "the moves masked"),
    ],
)
def test_a_bug_in_the_adapter_is_caught(tmp_path, provider, monkeypatch, module, name, bug, mismatch):
    monkeypatch.setattr(module, name, bug)
    assert mismatch in " ".join(equipoise.verify(finished(tmp_path, provider))["mismatches"])
