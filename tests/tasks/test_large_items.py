"""A large table of items is stored in place and read once, and its run is verified as any other."""

import sqlite3
from contextlib import closing

import equipoise
from equipoise.io import materials, tables
from equipoise.io.files import sha256
from equipoise.ledger import database
from equipoise.tasks.dispatch import plan
from tests.support import edit, run_plain, write_study


def test_large_items_are_read_once_and_a_change_to_their_stored_copy_is_still_found(tmp_path, provider, monkeypatch):
    for module in (tables, materials, database):
        monkeypatch.setattr(module, "LARGE_BYTES", 1000)
    monkeypatch.setattr(plan, "HELD_BYTES", 1000)
    readings, read = [], tables.read_table
    monkeypatch.setattr(tables, "read_table", lambda *given, **more: readings.append(1) or read(*given, **more))
    provider.answer, folder = lambda call: "yes", write_study(tmp_path, provider.url, 60)
    edit(folder, 'kind = "exact"', 'kind = "python"\nfunction = "mine.py:score"')  # Its process needs the items too.
    (folder / "mine.py").write_text("def score(text, fields):\n    return text == fields['answer']\n")
    for new in (False, True):  # The second finds the file stored already.
        result = run_plain(folder, new=new)
        assert (result["units"]["scored"], result["verification"]["verified"]) == (120, True)
        assert len(readings) <= 1 + new

    held, items = equipoise.load_study(folder), (folder / "items.csv").read_bytes()
    held.items["q0"].fields["answer"] = "no"
    assert equipoise.verify(folder)["verified"]
    with closing(sqlite3.connect(folder / "runs/ledger.sqlite")) as ledger, ledger:
        assert ledger.execute("SELECT content FROM blobs WHERE digest = ?", [sha256(items)]).fetchall() == [(items,)]
        assert ledger.execute("SELECT max(slice) FROM units").fetchone()[0] > 10
        ledger.execute("UPDATE blobs SET content = ? WHERE digest = ?", [items.replace(b"yes", b"no"), sha256(items)])
    assert "copy of items.csv" in " ".join(equipoise.verify(folder)["mismatches"])
