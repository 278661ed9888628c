"""The blind sheet that goes out when a file seat has no table, and its way back."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from openpyxl import load_workbook

import equipoise
from equipoise.cli.output import exit_code
from equipoise.errors import DesignChanged, InputError
from tests.support import edit, exported, published, run_plain
from tests.tasks.replies.studies import AWKWARD, fill, records, rows_of, write_csv, write_study

SAVED = Path(__file__).with_name("saved_by_libreoffice")
"""LibreOffice Calc 7.4 opened each sheet, had replies typed into its cells by a script, and saved it."""


def by_hint(row):
    return "yes" if "closely" in row["prompt"] else "no"


def test_a_blind_sheet_goes_out_and_comes_back_as_a_verified_result(tmp_path):
    folder = write_study(tmp_path / "study", items=16, per_passage=2)
    waiting = run_plain(folder)
    assert (waiting["status"], exit_code(waiting)) == ("stopped", 4)
    assert f"written to {folder / 'replies.csv'} (32 rows for 2 readers)" in waiting["reasons"][0]
    sheet = (folder / "replies.csv").read_text()
    assert sheet.startswith("\ufeffid,reader,prompt,reply\n")
    assert not re.search("plain|hinted", sheet)
    assert "There is no reply yet" in run_plain(folder)["reasons"][0]

    fill(folder / "replies.csv", by_hint)
    results = run_plain(folder)
    assert (results["run"], results["status"], results["verification"]["mismatches"]) == (1, "complete", [])
    assert (results["contrasts"][0]["estimate"], results["contrasts"][0]["p"]) == (1, 2 / 2**8)
    assert any("on a blind sheet, after the design was frozen" in flag for flag in results["flags"])


@pytest.mark.parametrize(("readers", "draws"), [(2, 1), (3, 1), (6, 1), (4, 2), (6, 2)])
def test_no_reader_gets_a_passage_twice_and_each_gets_the_arms_equally(tmp_path, readers, draws):
    run_plain(write_study(tmp_path, items=24, per_passage=2, seat=f"readers = {readers}", top=f"draws = {draws}"))
    read = [
        (row["reader"], int(re.search(r"\d+", row["prompt"])[0]) // 2, by_hint(row))
        for row in rows_of(tmp_path / "replies.csv")
    ]
    assert set(Counter(read).values()) == set(Counter(row[:2] for row in read).values()) == {2}
    shares = Counter((reader, arm) for reader, _, arm in read)
    assert (len(shares), set(shares.values())) == (2 * readers, {24 * draws // readers})
    orders = [[passage for reader, passage, _ in read if reader == name] for name in ("reader-1", "reader-2")]
    assert orders[0] != orders[1]
    assert all(order != sorted(order) and order[::2] == order[1::2] for order in orders)


@pytest.mark.parametrize("saved", ["replies.xlsx", "replies.csv"])
def test_a_sheet_that_a_spreadsheet_program_saved_keeps_every_text(tmp_path, saved):
    folder = write_study(tmp_path / "study", saved, texts=AWKWARD)
    run_plain(folder)
    sent = [row["prompt"] for row in rows_of(folder / saved)]
    shutil.copy(SAVED / saved, folder)
    assert [row["prompt"] for row in rows_of(folder / saved)] == sent
    results = run_plain(folder)
    assert (results["status"], results["verification"]["verified"]) == ("complete", True)
    typed = {(unit["arm"], unit["text"]) for unit in exported(folder)}
    # CSV cannot tell a spreadsheet to take what is typed as text, so there the replies are words.
    wanted = AWKWARD if saved.endswith("xlsx") else ["zwölf, or so"]
    assert typed == {*(("hinted", text) for text in wanted), ("plain", "no idea")}
    assert "The replies of readers were filled in on a blind sheet" in published(folder)


def test_records_put_in_a_sheet_s_place_are_not_called_blind(tmp_path):
    folder = write_study(tmp_path / "study")
    assert run_plain(folder)["status"] == "stopped"
    write_csv(folder / "replies.csv", records())
    assert "This run did not collect them" in " ".join(run_plain(folder)["flags"])
    assert "blind sheet" not in published(folder)


def test_a_folder_gets_a_workbook_for_each_reader_in_which_a_long_passage_is_whole(tmp_path):
    texts = [f"{n} " + "word\x07 " * 6000 + "end" for n in range(8)]
    folder = write_study(tmp_path, "sheets", texts=texts, seat="readers = 4")
    run_plain(folder)
    books = sorted((folder / "sheets").iterdir())
    assert [book.name for book in books] == [f"reader-{n}.xlsx" for n in range(1, 5)]
    for path in books[:3]:
        book = load_workbook(path)
        for _, reader, *parts, reply in book.active.iter_rows(min_row=2):
            assert reader.value == path.stem
            assert (
                "".join(part.value for part in parts).replace("\ufffd", "\x07").removesuffix(" Look closely.") in texts
            )
            reply.value = "no"
        book.save(path)
    (folder / "sheets" / "~$reader-1.xlsx").write_text("A spreadsheet's lock file.")
    results = run_plain(folder)
    assert (results["units"]["dropped"], results["status"], results["verification"]["verified"]) == (
        4,
        "unreliable",
        True,
    )


def test_once_a_sheet_is_out_a_change_is_an_amendment_and_old_replies_answer_no_new_prompt(tmp_path):
    folder = write_study(tmp_path)
    run_plain(folder)
    edit(folder, "closely", "closely again")
    with pytest.raises(DesignChanged):
        run_plain(folder)
    run_plain(folder, new=True, reason="Clearer.")
    assert "closely again" in (folder / "replies.csv").read_text()

    fill(folder / "replies.csv", by_hint)
    filled = (folder / "replies.csv").read_bytes()
    edit(folder, "closely again", "away")
    with pytest.raises(InputError, match="no prompt of this run has the id"):
        run_plain(folder, new=True, reason="Another hint.")
    assert (folder / "replies.csv").read_bytes() == filled


def test_a_repeated_or_lost_id_is_refused_and_can_be_mended(tmp_path):
    folder = write_study(tmp_path)
    run_plain(folder)
    rows = [row | {"reply": "yes"} for row in rows_of(folder / "replies.csv")]
    for extra, words in [(rows[0], "already has a reply, in replies.csv, row 2"), (rows[0] | {"id": ""}, "no id")]:
        write_csv(folder / "replies.csv", [*rows, extra])
        with pytest.raises(InputError, match=words):
            run_plain(folder)
    write_csv(folder / "replies.csv", rows)
    assert run_plain(folder)["units"]["scored"] == 16


def test_each_turn_wave_and_stage_gets_its_rows(tmp_path):
    judge = 'kind = "judge"\nseat = "graders"\nprompt = "Is this right? {{ reply }}"'
    more = '[seats.graders]\napi = "file"\npath = "grades.csv"\n[stopping]\nlooks = 2'
    folder = write_study(tmp_path, items=12, prompt='follow_ups = ["Sure?{{ hint }}"]', score=judge, more=more)
    edit(folder, "{{ question }}{{ hint }}", "{{ question }}")
    for sheet in ("replies.csv", "grades.csv", "replies-wave-2.csv", "grades-wave-2.csv"):
        assert str(folder / sheet) in run_plain(folder)["reasons"][0]
        if "replies" in sheet:
            assert [row["prompt"][:5] for row in rows_of(folder / sheet)] == ["Quest", "Sure?"] * 12
        fill(folder / sheet, by_hint if "replies" in sheet else lambda row: int(row["prompt"].endswith("yes")))
    results = run_plain(folder)
    assert (results["contrasts"][0]["estimate"], results["verification"]["mismatches"]) == (1, [])
    assert equipoise.analyze(folder)["differences"] == []
