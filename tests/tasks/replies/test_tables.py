"""A seat whose replies are rows of a table, keyed by item, arm and draw."""

import json
import sqlite3

import pytest

import equipoise
from equipoise.errors import DesignChanged, InputError
from equipoise.tasks.replies import table
from tests.support import edit, exported, run_plain
from tests.tasks.replies.studies import records, write_csv, write_study


def with_table(folder, rows, **parts):
    write_csv(write_study(folder, **parts) / "replies.csv", rows)
    return folder


def test_rows_are_scored_verified_and_labelled_and_a_missing_one_is_attrition(tmp_path):
    rows = records(24)
    rows[-1]["reply"] = ""
    folder = with_table(tmp_path / "study", rows[1:], items=24, seat='model = "the 2025 survey"')
    assert "no reply for 2 of 48 units" in equipoise.preflight(folder)["warnings"][0]
    results = run_plain(folder)

    assert (results["status"], results["spend_usd"], results["retried"]) == ("complete", 0, 0)
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], [])
    assert (results["units"]["scored"], results["units"]["dropped"]) == (46, 2)
    assert results["contrasts"][0]["estimate"] == pytest.approx(21 / 22)
    assert {(dead["item"], dead["cause"]) for dead in results["attrition"]} == {("q0", "no_row"), ("q23", "no_row")}
    assert "46 replies from the file replies.csv (the 2025 survey)" in (folder / results["report"]).read_text()
    assert {row["source"] for name in ("units", "attempts") for row in exported(folder, name)} == {"file"}
    equipoise.export(folder, format="folder", output=tmp_path / "copy")
    assert equipoise.verify(tmp_path / "copy")["verified"]
    assert equipoise.analyze(tmp_path / "copy")["differences"] == []


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"item": "q1"}, 'row 18: the item "q1" in the arm "plain" already has a reply, in replies.csv, row 4'),
        ({"item": "Q1"}, 'row 18: there is no item "Q1". Did you mean "q1"?'),
        ({"arm": "hintd"}, 'row 18: there is no arm "hintd". Did you mean "hinted"?'),
        ({"draw": "2"}, "row 18: it is draw 2, and the study has 1"),
        ({"draw": "0"}, 'row 18: the draw is "0"'),
        ({"stage": "anwser"}, 'Did you mean "answer"?'),
        ({"variant": "v2"}, 'row 18: there is no variant "v2"'),
        ({"turn": "2"}, "row 18: it is turn 2, and this unit has 1 turn"),
    ],
)
def test_a_row_that_answers_nothing_or_answers_twice_is_refused_by_its_place(tmp_path, row, words):
    blanks = dict.fromkeys(["draw", "stage", "variant", "turn"], "")
    rows = [blanks | record for record in (*records(), {"item": "q0", "arm": "plain", "reply": "no"} | row)]
    with pytest.raises(InputError) as refusal:
        run_plain(with_table(tmp_path, rows))
    assert words in str(refusal.value)


def test_a_table_may_answer_items_that_the_sample_leaves_out(tmp_path):
    edit(with_table(tmp_path, records(12), items=12), "[items]", "[items]\nsample = 8")
    assert run_plain(tmp_path)["units"]["scored"] == 16


def test_a_frozen_table_may_be_sorted_but_not_changed(tmp_path):
    rows = records()
    folder = with_table(tmp_path, rows[:-1])
    run_plain(folder)
    write_csv(folder / "replies.csv", rows[-2::-1])
    assert equipoise.analyze(folder)["differences"] == []

    write_csv(folder / "replies.csv", [rows[0] | {"reply": "no"}, *rows[2:]])
    for command in (run_plain, equipoise.analyze):
        with pytest.raises(DesignChanged) as refusal:
            command(folder)
        for change in ("row 2: it was changed", "row 3: its reply was taken out", "row 16: its reply was added"):
            assert f"replies.csv, {change} after the table was frozen" in refusal.value.problems
    assert equipoise.verify(folder)["verified"]
    again = run_plain(folder, reuse=True)
    assert (again["run"], again["reused"], again["contrasts"][0]["estimate"]) == (2, 0, pytest.approx(6 / 7))
    assert any("amended after run 1" in flag for flag in again["flags"])


def test_the_verifier_catches_a_reply_from_the_wrong_row_and_an_altered_table(tmp_path, monkeypatch):
    text = table._text
    monkeypatch.setattr(table, "_text", lambda cell: {"plain": "hinted", "hinted": "plain"}.get(cell) or text(cell))
    mismatches = run_plain(with_table(tmp_path, records()))["verification"]["mismatches"]
    assert len(mismatches) == 12
    assert all(line.endswith("its reply is not the one in the frozen table") for line in mismatches)
    with sqlite3.connect(tmp_path / "runs" / "ledger.sqlite") as ledger:
        content = (tmp_path / "replies.csv").read_bytes()
        ledger.execute("UPDATE blobs SET content = ? WHERE content = ?", [content.replace(b"no", b"yes"), content])
    assert "the ledger's copy of replies.csv: it was altered" in equipoise.verify(tmp_path)["mismatches"]


def test_replies_in_json_may_be_numbers_and_a_reader_of_two_arms_is_named(tmp_path):
    folder = write_study(tmp_path, "replies.jsonl", texts=list("12345678"))
    rows = [
        row | {"reply": int(row["item"][1]) + 1, "draw": 1.0, "reader": row["item"] < "q3" or row["arm"]}
        for row in records()
    ]
    (folder / "replies.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    results = run_plain(folder)
    assert [arm["mean"] for arm in results["arms"] if arm["measure"] == "score"] == [1, 1]
    assert results["verification"]["verified"]
    assert "In the seat readers, 1 reader answered one item or cluster in more than one arm." in results["flags"]


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"seat": "readers = 3", "top": "draws = 2"}, "need 4 readers or more"),
        ({"seat": "batch = true"}, '"batch" is for a model, and this seat is a table'),
        ({"path": "replies.ods"}, "give a file that ends in .xlsx"),
        ({"path": "."}, "or a folder"),
        ({"more": '[seats.more]\napi = "file"\npath = "./replies.csv"'}, "Give each seat its own table"),
        ({"more": '[critic]\nseats = ["readers"]'}, "a critique cannot wait"),
        ({"more": '[agent]\nmcp = ["server"]'}, "a table cannot take part in an agent's loop"),
    ],
)
def test_a_seat_that_no_table_can_serve_is_refused(tmp_path, parts, words):
    with pytest.raises(InputError, match=words):
        equipoise.load_study(write_study(tmp_path, **parts))
