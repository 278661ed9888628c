import json
import socket
import subprocess
from collections import Counter
from dataclasses import replace
from random import Random
from statistics import fmean

import pytest

import equipoise
from equipoise.adapters import chess as adapter
from equipoise.errors import InputError
from equipoise.results.finding import finding
from equipoise.tasks.render import chess as render
from equipoise.units.messages import Reply, ToolCall
from tests.adapters.chess.simulated import helped_by_the_list, rewrite, scores_by_fen, seen, submit, template
from tests.provider import Say, error
from tests.support import edit, exported, point_at, run_plain


def results(folder):
    return json.loads((folder / "runs/1/results.json").read_text())


def test_the_template_passes_preflight_with_no_network_and_no_engine(tmp_path, monkeypatch):
    used = []
    monkeypatch.setattr(socket.socket, "connect", lambda *call: used.append(call))
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *call, **options: used.append(call))
    verdict = equipoise.preflight(template(tmp_path))
    assert (verdict["go"], verdict["units"], verdict["network_calls"], used) == (True, 256, 0, [])
    assert [(seat["units"], seat["blocks"]) for seat in verdict["seats"]] == [(128, 32), (128, 32)]
    assert verdict["treatment_bytes"]["board"] == {"least": 64, "most": 64, "total": 64 * 64}
    moves = sum(len(move) for scores in scores_by_fen(tmp_path).values() for move in scores)
    assert verdict["treatment_bytes"]["moves"]["total"] == 4 * moves
    masks = [check for check in verdict["checks"] if check["name"].startswith("mask families")]
    assert [(check["passed"], check["detail"][:12]) for check in masks] == [(True, "512 requests")] * 2
    assert len({item.cluster for item in equipoise.load_study(tmp_path).items.values()}) >= 12


def test_all_four_mask_families_can_be_sent(tmp_path):
    edit(template(tmp_path), 'masks = ["constant"] ', 'masks = ["constant", "cycle", "symbols", "letters"] ')
    verdict = equipoise.preflight(tmp_path)
    assert (verdict["go"], [seat["units"] for seat in verdict["seats"]]) == (True, [512, 512])


def test_a_checked_family_whose_marks_need_an_escape_is_a_no_go(tmp_path, monkeypatch):
    real = render.mask_text
    monkeypatch.setattr(render, "mask_text", lambda mask, seed, n: '"' * n if mask == "cycle" else real(mask, seed, n))
    problems = equipoise.preflight(template(tmp_path))["problems"]
    assert len(problems) == 2
    assert all("cycle" in problem and "equally long" in problem for problem in problems)


@pytest.mark.parametrize(
    ("panel", "old", "new"),
    [("board_panel", "a b c", "A b c"), ("board_panel", "? ?", "??_"), ("moves_panel", "? ?", "?,?")],
)
def test_a_renderer_that_changes_a_label_or_a_space_is_a_no_go(tmp_path, monkeypatch, panel, old, new):
    real = getattr(render, panel)
    monkeypatch.setattr(adapter, panel, lambda what, mask, seed: real(what, mask, seed).replace(old, new, bool(mask)))
    verdict = equipoise.preflight(template(tmp_path))
    assert not verdict["go"]
    assert verdict["problems"][0].startswith("span contract")


def test_a_planted_effect_of_the_list_is_found_and_verified(tmp_path, provider):
    folder = point_at(template(tmp_path / "study"), provider)
    play = helped_by_the_list(folder)
    provider.answer = lambda call: replace(play(call), extra={"provider": Random(call.raw).choice("AB")})
    summary = run_plain(folder)
    scores = scores_by_fen(folder)
    played = {seen(call)[0]: call.answer.tool[1]["move"] for call in provider.calls if not seen(call)[2]}
    lost = [max(scores[fen].values()) - scores[fen][move] if move != "a1a1" else 1 for fen, move in played.items()]
    assert 1 in lost
    assert Counter(seen(call)[1:] for call in provider.calls) == {(a, b): 64 for a in (0, 1) for b in (0, 1)}
    tests = {test["name"]: test for test in summary["contrasts"]}
    assert len(tests) == 4
    for seat in ("gpt", "gemini"):
        found = tests[f"legal-moves:{seat}"]
        assert found["estimate"] == pytest.approx(-fmean(lost))
        assert found["p_adjusted"] == pytest.approx(4 * 2 / 2 ** sum(one > 0 for one in lost))
        assert (tests[f"board:{seat}"]["estimate"], tests[f"board:{seat}"]["p"]) == (pytest.approx(0), 1)
        routes = [one for one in found["supporting"] if one["kind"] == "route"]
        assert len(routes) == 2 and all(one["items"] >= 12 and one["units"] >= 48 for one in routes)
        assert [one["estimate"] for one in routes] == pytest.approx([found["estimate"]] * 2, abs=0.15)
    assert not any("sign reverses" in flag for flag in summary["flags"])
    lines = summary["headline"].splitlines()[-4:]
    assert all(f"moves listed had {fmean(lost):.3f} lower regret than moves unlisted" in line for line in lines[:2])
    assert all("board shown differs from board masked in regret" in line for line in lines[2:])
    assert "against moves unlisted, moves listed cut regret from" in finding(summary)
    cell = next(one for one in results(folder)["adapter"]["figures"]["cells"] if one["arm"] == "shown+unlisted")
    assert (cell["illegal"], cell["legal_rate"]) == (2 * lost.count(1), 1 - lost.count(1) / 16)
    verification = equipoise.verify(folder)
    assert verification["verified"]
    assert set(verification["unchecked"]) <= {"adapter.sections"}


def test_a_model_failure_has_regret_one_and_a_provider_failure_stays_missing(tmp_path, provider):
    folder = point_at(template(tmp_path / "study", positions=8), provider)
    lost = next(iter(scores_by_fen(folder)))
    faults = {(0, 0): submit("0000"), (0, 1): "e2e4", (1, 0): submit("a1a1"), (1, 1): Say("", finish="length")}
    provider.answer = lambda call: error(500) if seen(call) == (lost, 0, 0) else faults[seen(call)[1:]]
    run_plain(folder)
    assert Counter((row["outcome"], row["score"]) for row in exported(folder)) == {
        ("failed", 1): 124,
        ("dropped", None): 4,
    }
    cells = [one for one in results(folder)["adapter"]["figures"]["cells"] if one["seat"] == "gpt"]
    assert {one["arm"]: (one["illegal"], one["null"], one["missing"], one["legal_regret"]) for one in cells} == {
        "masked+unlisted": (0, 14, 0, None),
        "masked+listed": (0, 0, 16, None),
        "shown+unlisted": (16, 0, 0, None),
        "shown+listed": (0, 0, 16, None),
    }
    assert "gemini made no legal move" in " ".join(results(folder)["flags"])
    assert equipoise.verify(folder)["verified"]


@pytest.mark.parametrize(
    ("calls", "score", "fault"),
    [
        ([{"move": "a7a8q"}], 0, None),
        ([{"move": " A7A8N\n"}], 0.4, None),
        ([{"move": "a7a8n"}, {"move": "a7a8n"}], 0.4, None),
        ([{"move": "a7a8q"}, {"move": "a7a8n"}], None, "illegal"),
        ([{"move": "a7a8"}], None, "illegal"),
        ([{"move": "a8=Q"}], None, "illegal"),
        ([{"move": "0000"}], None, "null"),
        ([{"move": None}], None, "missing"),
        ([{"move": ["a7a8q"]}], None, "missing"),
        ([None], None, "missing"),
        ([], None, "missing"),
    ],
)
def test_only_one_legal_submitted_move_is_scored(calls, score, fault):
    reply = Reply("a7a8q", [ToolCall("other", {"move": "a7a8q"}), *(ToolCall("submit_move", one) for one in calls)])
    record = adapter.read_move(reply, {"a7a8q": 0.9, "a7a8n": 0.5})
    assert (record.score, record.fields.get("fault"), record.failure is None) == (score, fault, fault is None)


def test_all_faults_of_a_table_are_named_at_once(tmp_path):
    def damage(table):
        one = table["positions"]
        one[0]["expected"].popitem()
        one[1]["expected"]["a1a1"] = 0.5
        one[2]["fen"] = "nonsense"
        one[3]["fen"] = "7k/5Q2/6K1/8/8/8/8/8 b - - 0 1"
        one[5] = one[4] | {"id": "other"}
        one[7]["id"] = one[6]["id"]
        one[8]["fen"] = "8/8/8/8/8/8/8/K7 w - - 0 1"
        one[9]["fen"] = one[9]["fen"].rsplit(" ", 2)[0]

    rewrite(template(tmp_path), damage)
    with pytest.raises(InputError) as raised:
        equipoise.load_study(tmp_path)
    causes = ["no score", "not a legal", "nonsense", "is over", "repeats", "is taken", "missing king", "in full"]
    assert [cause in problem for cause, problem in zip(causes, raised.value.problems, strict=True)] == [True] * 8


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{ board = "masked" }', '{ board = "hidden" }', 'needs board = "shown"'),
        ('{ moves = "shown" }', '{ move = "shown" }', 'Did you mean "moves"'),
        ('{ moves = "shown" }', '{ moves = "shown", seat = "gpt" }', "every seat plays every arm"),
        ('masks = ["constant"] ', 'masks = ["cycle", "cycle"] ', "stands twice"),
        ('positions = "positions.json"', 'positions = "games.pgn"', "equipoise positions"),
        ("[contract]", '[contract]\nspans = [{ role = "user" }]', "registers its own"),
        ("[contract]", '[score]\nkind = "value"\n[contract]', "the score is regret"),
    ],
)
def test_a_faulty_design_is_refused_with_its_cure(tmp_path, old, new, message):
    edit(template(tmp_path), old, new)
    with pytest.raises(InputError, match=message):
        equipoise.load_study(tmp_path)
