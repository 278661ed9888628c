"""What a release has stored opens, whole, in every later one. Add a folder for each release or format, and edit none.

scripts/store_release.py makes a release's folder. All of the replies are simulated.
"""

import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest

import equipoise
from equipoise.results.records import RULEBOOK
from tests.provider import Raw
from tests.releases import alter_ledger, changes, json_keys, lost_keys, tables_and_status, unpack
from tests.support import ROOT, exported, run_plain, write_study

ARCHIVES = sorted((ROOT / "tests/stored").glob("*/*.tar.xz"))
FINISHED = r"(?!halfway|compare).*"
WITH_LEDGER_1 = r"release-0\.[12]\.0|commit-96cd07f"
WORDING = ("headline", "sentence", "flags", "notes", "sections", "detail")
ADDRESS = r'(?<=base_url = ")[^"]+'


def each(names, folders=".*"):
    """Run a test on each archive whose name and folder match."""
    chosen = [archive for archive in ARCHIVES if re.fullmatch(names, archive.name.removesuffix(".tar.xz"))]
    chosen = [archive for archive in chosen if re.fullmatch(folders, archive.parent.name)]
    assert chosen
    return pytest.mark.parametrize("archive", chosen, ids=lambda one: f"{one.parent.name}/{one.name.split('.')[0]}")


@pytest.fixture
def stored(archive, tmp_path, request, monkeypatch):
    """The archive's study, with its ledger in a PostgreSQL database if it was stored from one."""
    folder, given = unpack(archive, tmp_path)
    if (dump := tmp_path / "ledger.sql").exists():
        url = request.getfixturevalue("postgres")
        with psycopg.connect(url) as database:
            database.execute(dump.read_bytes())
        monkeypatch.setenv("EQUIPOISE_LEDGER_URL", url)
    return folder, given


def replay(provider, attempts):
    """Answer each request as it was answered then, or with "yes" where that was an error."""
    replies = defaultdict(list)
    for attempt in attempts:
        if attempt["http_status"] == 200 and not attempt["dead"]:
            replies[attempt["request"]].append(Raw(200, attempt["reply"].encode()))

    def answer(call):
        known = replies[call.raw.decode()] or ["yes"]
        return known[(call.nth - 1) % len(known)]

    provider.answer = answer


def lead_frozen_address_to(provider, folder, monkeypatch):
    # The address is frozen with the design, so the lookup of its host leads to this provider's port.
    frozen, resolve = urlsplit(re.search(ADDRESS, (folder / "study.toml").read_text())[0]), socket.getaddrinfo

    def redirected(host, port, *rest, **options):
        place = ("127.0.0.1", urlsplit(provider.url).port) if port == frozen.port else (host, port)
        return resolve(*place, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", redirected)


def in_order(tables):
    """Attempts that were committed together had no fixed order."""
    return tables | {"attempts": sorted(tables["attempts"], key=lambda row: (row["sent_at"], row["unit"]))}


def received(provider):
    return [(call.path, call.raw.decode()) for call in provider.calls]


def logged(calls):
    return [(call["path"], call["request"]) for call in calls]


def figures_of_contrasts(report):
    section = re.search(r"(?ms)^## Contrasts$(.*?)^## ", report)
    rows = re.findall(r"(?m)^\|.*", section[1] if section else "")
    return Counter(re.findall(r"[+−-]?\d+\.\d+", "".join(rows)))


@pytest.mark.parametrize("source", sorted((ROOT / "tests/stored").glob("format-*")), ids=lambda folder: folder.name)
def test_a_stored_study_opens_and_verifies(source, tmp_path):
    folder = shutil.copytree(source, tmp_path / "study")
    (folder / "stored-runs").rename(folder / "runs")
    with closing(sqlite3.connect(folder / "runs/ledger.sqlite")) as ledger:
        ledger.executescript((folder / "ledger.sql").read_text())
    results = json.loads((folder / "runs/1/results.json").read_text())

    assert equipoise.verify(folder)["mismatches"] == []
    resumed = equipoise.run(folder)  # It has finished, so this only finds the design unchanged.
    assert results.items() <= resumed.items()
    assert (len(resumed["errata"]), len(resumed["attrition"]), len(exported(folder))) == (1, 2, 14)
    assert "erratum 1" in (folder / resumed["report"]).read_text()


@each(FINISHED)
def test_a_finished_run_verifies_exports_and_reports_with_the_same_figures(stored):
    folder, given = stored
    kept = {path: path.read_bytes() for name in ("lock", "results") for path in folder.glob(f"runs/*/{name}.json")}
    for run, old in given["runs"].items():
        del old["verify"]
        verification = equipoise.verify(folder, run=run)
        assert (verification["verified"], verification["mismatches"]) == (True, [])
        is_older = old["status"].get("rulebook") != RULEBOOK
        assert any("equipoise analyze" in unchecked for unchecked in verification["unchecked"]) == is_older
        assert changes(in_order(old), in_order(tables_and_status(folder, run))) == []

        page = folder / "runs" / run / "report.md"
        published = figures_of_contrasts(page.read_text())
        assert bool(published) == bool(old["status"]["contrasts"])
        page.unlink()
        page.with_suffix(".html").unlink()
        assert changes(old["status"], equipoise.report(folder, run=run), ignore=["checked", "unchecked"]) == []
        assert published - figures_of_contrasts(page.read_text()) == Counter()
        html = page.with_suffix(".html").read_text()
        assert [one for one in [*published, *(e["fault"] for e in old["status"]["errata"])] if one not in html] == []

    # It has finished, so this only finds the design unchanged.
    assert changes(old["status"], equipoise.run(folder), ignore=["checked", "unchecked"]) == []
    assert [path.name for path, content in kept.items() if path.read_bytes() != content] == []


@each("exact-with-erratum")
def test_the_history_of_stored_runs_is_the_same(archive, tmp_path):
    folder, given = unpack(archive, tmp_path)
    assert changes(given["history"], equipoise.history(folder), ignore=WORDING) == []


@each("halfway.*")
def test_a_stopped_run_continues_by_today_s_rules_and_sends_nothing_twice(stored, provider, monkeypatch):
    folder, given = stored
    assert changes(in_order(given["stopped"]), in_order(tables_and_status(folder))) == []

    lead_frozen_address_to(provider, folder, monkeypatch)
    old = given["resumed"]
    owed = logged(old.pop("calls"))
    replay(provider, old["attempts"])
    result = run_plain(folder)
    assert (result["verification"]["mismatches"], result["rulebook"], result["units"]["pending"]) == ([], 3, 0)
    is_older = old["status"].get("rulebook") != RULEBOOK
    assert any("scored by today's rules" in flag for flag in result["flags"]) == is_older

    before, after = logged(given["calls"]), received(provider)
    assert before and after and {*before}.isdisjoint(after)
    assert set(after) == set(owed)
    assert result["spend_usd"] == pytest.approx(given["stopped"]["status"]["spend_usd"] + len(after) * 20e-6)
    assert equipoise.analyze(folder)["differences"] == []


@each("halfway-misread")
def test_replies_that_a_release_misread_are_scored_anew_when_the_run_continues(stored, provider, monkeypatch):
    folder, given = stored
    assert given["resumed"]["status"]["contrasts"][0]["estimate"] == -1
    lead_frozen_address_to(provider, folder, monkeypatch)
    provider.answer = lambda call: "Penguins cannot fly."
    assert run_plain(folder)["contrasts"][0]["estimate"] == 0
    assert [unit["score"] for unit in exported(folder)] == [1] * 16


@each("number")
def test_today_s_rules_show_what_they_change_and_an_erratum_can_record_it(stored):
    folder, given = stored
    analysis = equipoise.analyze(folder)
    assert "uses rulebook 3" in analysis["flags"][0]
    assert analysis["contrasts"][0]["p"] == given["runs"]["1"]["status"]["contrasts"][0]["p"]
    if analysis["differences"]:
        erratum = equipoise.erratum(folder, fault="Numbers were misread.", effect="Small.", from_analysis=True)
        assert {figure["figure"] for figure in erratum["figures"]} <= {d["figure"] for d in analysis["differences"]}


@each("number|conversation")
def test_a_new_run_reuses_a_release_s_replies_and_the_history_marks_the_new_rules(stored):
    folder, given = stored
    result = run_plain(folder, new=True, reuse=True, reason="Today's rules.")  # Nothing listens at its address.
    assert (result["reused"], result["spend_usd"]) == (len(given["calls"]), 0)
    assert [run["rulebook_changed"] for run in equipoise.history(folder)["runs"]] == [False, True]


def test_a_run_from_a_later_release_asks_for_an_upgrade(tmp_path, provider):
    run_plain(write_study(tmp_path, provider.url))
    alter_ledger(tmp_path, """UPDATE runs SET lock = replace(lock, '"rulebook":3', '"rulebook":4')""")
    with pytest.raises(equipoise.InputError, match="Upgrade"):
        equipoise.verify(tmp_path)


# The other scorers' requests are among those of "number". A new run need not misread Windows-1251.
@each("(template|own-adapter|wire-formats|exact|contains).*|number|judge")
def test_the_same_study_frozen_afresh_sends_the_same_bytes_and_gives_the_same_keys(archive, tmp_path, provider):
    folder, given = unpack(archive, tmp_path)
    old = list(given["runs"].values())[-1]
    shutil.rmtree(folder / "runs")
    (folder / "study.toml").write_text(re.sub(ADDRESS, provider.url, (folder / "study.toml").read_text()))
    provider.pages = given["pages"]
    replay(provider, old["attempts"])
    result = run_plain(folder)
    assert set(received(provider)) == set(logged(given["calls"]))
    assert lost_keys(json_keys(old["status"]), json_keys(result)) == []


@each(r"(?!halfway|compare|.*postgresql).*")
def test_an_altered_score_does_not_verify(archive, tmp_path):
    folder, _ = unpack(archive, tmp_path)
    last = "(SELECT max(rowid) FROM outcomes)"
    alter_ledger(folder, f"UPDATE outcomes SET score = coalesce(score, 0) + 0.5 WHERE rowid = {last}")
    assert equipoise.verify(folder)["verified"] is False


@each("number")
@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE replies SET body = CAST(replace(CAST(body AS TEXT), '3 400', '3400') AS BLOB)",
        "UPDATE replies SET charged = 0 WHERE rowid = 1",
        "UPDATE blobs SET content = CAST(replace(CAST(content AS TEXT), 'Be brief', 'Be terse') AS BLOB)",
        "DELETE FROM outcomes WHERE rowid = 1",
    ],
    ids=["reply", "bill", "request", "outcome"],
)
def test_an_altered_ledger_does_not_verify(archive, statement, tmp_path):
    folder, _ = unpack(archive, tmp_path)
    alter_ledger(folder, statement)
    assert equipoise.verify(folder)["verified"] is False


@each("number")
@pytest.mark.parametrize(("name", "added"), [("results.json", {"spend_usd": 0}), ("lock.json", {"rulebook": 999})])
def test_an_altered_file_does_not_verify(archive, name, added, tmp_path):
    folder, _ = unpack(archive, tmp_path)
    path = folder / "runs/1" / name
    path.write_text(json.dumps(json.loads(path.read_bytes()) | added))
    assert equipoise.verify(folder)["verified"] is False


@each("compare")
def test_a_comparison_made_again_in_its_folder_has_the_same_estimate_and_p(archive, tmp_path, monkeypatch):
    folder, given = unpack(archive, tmp_path)
    monkeypatch.chdir(folder)
    old = json.loads((folder / "comparison/results.json").read_bytes())
    new = equipoise.compare(*given["compare"]["files"])
    # It has no lock, so it takes the newest rules for its interval.
    intervals = ["interval", "interval_method", "inverted_interval", "degenerate", "detectable", "standard_error"]
    assert changes(old, new, ignore=[*WORDING, *intervals, "format"]) == []
    assert lost_keys(json_keys(old), json_keys(new)) == []


def test_the_comparison_allows_an_added_key_and_no_other_change():
    old = {"p": 0.25, "rows": [{"arm": "a", "score": None}]}
    assert changes(old, {"p": 0.25, "rows": [{"arm": "a", "score": None, "more": 1}], "more": 2}) == []
    for planted in ({"p": 0.2501}, {"p": None}, {"rows": []}, {"rows": [{"arm": "a"}]}, {"rows": old["rows"] * 2}):
        assert len(changes(old, old | planted)) == 1


KILLED_WHILE_MIGRATING = """
import os, sys
import sqlalchemy as sa
import equipoise

@sa.event.listens_for(sa.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *rest):
    if sys.argv[2] in statement:
        os._exit(9)

equipoise.status(sys.argv[1])
"""


@each("number(-on-postgresql)?|conversation", WITH_LEDGER_1)
def test_a_migration_that_is_killed_midway_loses_no_reply_and_no_bill(stored):
    folder, given = stored
    for statement in ("RENAME COLUMN", "UPDATE outcomes"):
        assert subprocess.run([sys.executable, "-P", "-c", KILLED_WHILE_MIGRATING, folder, statement]).returncode == 9
    del given["runs"]["1"]["verify"]
    assert changes(in_order(given["runs"]["1"]), in_order(tables_and_status(folder))) == []
    assert equipoise.verify(folder)["verified"]


@each("conversation")
def test_a_read_only_ledger_of_a_release_opens_and_is_left_as_it_was(stored, monkeypatch):
    folder, given = stored
    before = (folder / "runs/ledger.sqlite").read_bytes()
    access = os.access  # Root may write anywhere.
    monkeypatch.setattr(os, "access", lambda path, mode: str(folder) not in str(path) and access(path, mode))
    assert changes(given["runs"]["1"]["status"], equipoise.status(folder)) == []
    assert equipoise.verify(folder)["verified"]
    assert (folder / "runs/ledger.sqlite").read_bytes() == before


@each("conversation")
def test_a_release_s_conversation_is_read_again_turn_by_turn(stored):
    folder, _ = stored
    assert not [found for found in equipoise.analyze(folder)["differences"] if "estimate" in found["figure"]]
