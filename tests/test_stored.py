"""What a release has stored opens, whole, in every later one. Add a folder for each release or format, and edit none.

scripts/store_release.py makes a release's folder. All of the replies are simulated.
"""

import json
import re
import shutil
import socket
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from urllib.parse import urlsplit

import pytest

import equipoise
from tests.provider import Raw
from tests.releases import RELEASES, alter_ledger, changes, json_keys, lost_keys, tables_and_status, unpack
from tests.support import ROOT, exported, run_plain

ARCHIVES = [archive for release in RELEASES for archive in sorted(release.glob("*.tar.xz"))]
FINISHED = r"(?!halfway|compare).*"
WORDING = ("headline", "sentence", "flags", "notes", "sections", "detail")
ADDRESS = r'(?<=base_url = ")[^"]+'


def each(names):
    """Run a test on each archive whose name matches."""
    chosen = [archive for archive in ARCHIVES if re.fullmatch(names, archive.name.removesuffix(".tar.xz"))]
    assert chosen
    return pytest.mark.parametrize("archive", chosen, ids=lambda one: f"{one.parent.name}/{one.name.split('.')[0]}")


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


def received(provider):
    return [(call.path, call.raw.decode()) for call in provider.calls]


def logged(calls):
    return [(call["path"], call["request"]) for call in calls]


def figures_of_contrasts(report):
    section = re.search(r"(?ms)^## Contrasts$(.*?)^## ", report)
    rows = re.findall(r"(?m)^\|.*", section[1] if section else "")
    return Counter(re.findall(r"[+−-]?\d+\.\d+", "".join(rows)))


@pytest.mark.parametrize("stored", sorted((ROOT / "tests/stored").glob("format-*")), ids=lambda folder: folder.name)
def test_a_stored_study_opens_and_verifies(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "study")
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
def test_a_finished_run_verifies_exports_and_reports_with_the_same_figures(archive, tmp_path):
    folder, given = unpack(archive, tmp_path)
    kept = {path: path.read_bytes() for name in ("lock", "results") for path in folder.glob(f"runs/*/{name}.json")}
    for run, old in given["runs"].items():
        verification, verified_then = equipoise.verify(folder, run=run), old.pop("verify")
        assert (verification["verified"], verification["mismatches"]) == (True, [])
        assert len(verification["unchecked"]) <= len(verified_then["unchecked"]), verification["unchecked"]
        assert changes(old, tables_and_status(folder, run)) == []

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
def test_a_stopped_run_resumes_under_its_own_rules_and_sends_nothing_twice(archive, tmp_path, provider, monkeypatch):
    folder, given = unpack(archive, tmp_path)
    assert changes(given["stopped"], tables_and_status(folder)) == []

    # The address is frozen with the design, so the lookup of its host leads to this provider's port.
    frozen, resolve = urlsplit(re.search(ADDRESS, (folder / "study.toml").read_text())[0]), socket.getaddrinfo

    def redirected(host, port, *rest, **options):
        place = ("127.0.0.1", urlsplit(provider.url).port) if port == frozen.port else (host, port)
        return resolve(*place, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", redirected)
    old = given["resumed"]
    owed = logged(old.pop("calls"))
    replay(provider, old["attempts"])
    assert run_plain(folder)["verification"]["mismatches"] == []

    before, after = logged(given["calls"]), received(provider)
    assert before and after and len({*before, *after}) == len(before) + len(after)
    assert sorted(after) == sorted(owed)
    differing, now = [*WORDING, "seal", "sent_at", "ended_at", "latency_s", "checked"], tables_and_status(folder)
    for arms in (old["status"].get("arms", []), now["status"]["arms"]):
        arms[:] = [one for one in arms if one["measure"] != "latency_s"]
    assert changes(old, now, ignore=differing) == []


# The other scorers' requests are among those of "number". A new run need not misread Windows-1251.
@each("(template|own-adapter|wire-formats|exact|contains|number|judge).*")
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


@each(FINISHED)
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
