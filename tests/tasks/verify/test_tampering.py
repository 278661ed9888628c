"""Each change to a finished run is found, and its place is named. All replies are simulated."""

import json
import shutil
import sqlite3
from contextlib import closing
from random import Random

import pytest

import equipoise
from equipoise.adapters.prompt.check import CHECK
from equipoise.io.files import canonical, sha256
from equipoise.ledger.database import Ledger
from equipoise.tasks.verify.figures import DESCRIPTIVE, PROSE
from equipoise.tasks.verify.run import verify_run
from tests.provider import Provider, error
from tests.support import command, edit, run_plain, write_study

RETRIED = "(SELECT min(unit) FROM outcomes WHERE sendings = 2 AND score = 1)"
MORE = """family = "both"
subsets.one.id = ["q1", "q2", "q3"]
[[contrasts]]
name = "calls"
treatment = "hinted"
control = "plain"
test = "stratified_permutation"
family = "both"
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with closing(Provider()) as provider:
        answers = ["yes"] * 4 + ["no", "no", "", error(500), error(500)]
        provider.answer = lambda call: Random(call.text + str(call.nth)).choice(answers)
        folder = write_study(tmp_path_factory.mktemp("run"), provider.url, 14, rules="max_dropped = 9", more=MORE)
        run_plain(folder)
    assert equipoise.verify(folder)["verified"]
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / "runs/ledger.sqlite")) as connection, connection:
        cursor = connection.execute(statement, values)
        assert cursor.rowcount != 0
        return cursor.fetchall()


def mismatches(folder):
    with Ledger(folder / "runs/ledger.sqlite") as ledger:
        found = verify_run(ledger, 1, folder / "runs/1", CHECK)
    assert not found["verified"]
    return found["mismatches"]


def assert_named(folder, *words):
    lines = mismatches(folder)
    assert any(all(word in line for word in words) for line in lines), lines


def figures(value, place=""):
    """Each number, truth value and null, with its place."""
    for key in value if isinstance(value, dict) else range(len(value)):
        inner = f"{place}[{key}]" if isinstance(value, list) else f"{place}.{key}".lstrip(".")
        if key not in PROSE | DESCRIPTIVE and isinstance(value[key], dict | list):
            yield from figures(value[key], inner)
        elif key not in PROSE | DESCRIPTIVE and not isinstance(value[key], str):
            yield inner, value, key


def forge_results(folder, results):
    """Change results.json, the ledger's copy and its digest alike."""
    content = json.dumps(results).encode()
    (folder / "runs/1/results.json").write_bytes(content)
    sql(folder, "INSERT INTO blobs VALUES (?, ?)", sha256(content), content)
    sql(folder, "UPDATE events SET detail = ? WHERE kind = 'finished'", canonical({"results": sha256(content)}))


def test_the_command_exits_3_and_names_an_edited_figure(folder):
    edit(folder / "runs/1/results.json", '"planned": 28', '"planned": 29')
    done = command("verify", folder, "--json")
    assert done.returncode == 3
    assert json.loads(done.stdout)["mismatches"] == [
        "results.json: units.planned: it is 29, and the ledger's copy has 28"
    ]


def test_edited_wording_is_named(folder):
    edit(folder / "runs/1/results.json", '"headline": "', '"headline": "Proven! ')
    assert_named(folder, "results.json: headline")


def test_every_figure_is_recomputed_even_if_the_ledgers_copy_was_changed_to_match(folder):
    results = json.loads((folder / "runs/1/results.json").read_text())
    found = list(figures(results))
    assert len(found) > 100
    for start in range(0, len(found), 90):
        forged = json.loads(json.dumps(results))
        chosen = list(figures(forged))[start : start + 90]
        for _, holder, key in chosen:
            was = holder[key]
            holder[key] = 0.5 if was is None else (not was) if isinstance(was, bool) else was + 1e-6
        forge_results(folder, forged)
        assert {line.split(": ")[1] for line in mismatches(folder)} == {place for place, *_ in chosen}


def test_a_contrast_that_was_left_out_is_named(folder):
    results = json.loads((folder / "runs/1/results.json").read_text())
    forge_results(folder, results | {"contrasts": results["contrasts"][:1]})
    assert_named(folder, "results.json: contrasts")


@pytest.mark.parametrize(
    ("statements", "fault"),
    [
        (
            "UPDATE replies SET body = CAST(replace(body, 'yes', 'no') AS BLOB) {of_call}",
            "attempt 2 or the reply to it was",
        ),
        ("UPDATE replies SET charged = 0 {of_call}", "attempt 1 or the reply to it was altered"),
        (
            "DELETE FROM attempts {of_call} AND number = 1; DELETE FROM replies {of_call} AND number = 1",
            "attempt 1 was removed",
        ),
        ("DELETE FROM attempts {of_call} AND number = 2", "attempt 2 was removed"),
        ("DELETE FROM replies {of_call} AND number = 2", "the reply to its attempt 2 is missing"),
        (
            "INSERT INTO attempts SELECT run, call, 3, 2, request, 0, 0, source FROM attempts {of_call} LIMIT 1",
            "attempt 3 was added",
        ),
        ("UPDATE attempts SET request = 'other' {of_call}", "another request than the frozen one"),
        ("UPDATE blobs SET content = x'7b7d' WHERE digest = (SELECT request FROM units {of})", "request was altered"),
        ("DELETE FROM blobs WHERE digest = (SELECT request FROM units {of})", "request is missing"),
        ("UPDATE outcomes SET score = 0 {of}", "its score is 0, and its reply gives 1"),
        ("UPDATE outcomes SET outcome = 'dropped' {of}", "its outcome is dropped, and its attempts give scored"),
        ('UPDATE outcomes SET record = \'{{"text": "\\u001b[2J"}}\' {of}', 'its text is "\\u001b[2J"'),
        ("UPDATE outcomes SET record = '[' {of}", "could not be read"),
        ("UPDATE outcomes SET cost = 1 {of}", "its cost, latency or tokens are not those of its calls"),
        ("UPDATE outcomes SET cause = 'given_up' {of}", "its cause is given_up"),
        ("UPDATE calls SET step = 2 {of}", "its call at step 2 sent another request"),
        ("DELETE FROM outcomes {of}", "its outcome is missing"),
        ("DELETE FROM units {of}", "its unit was removed"),
        (
            "UPDATE units SET condition = (SELECT condition FROM conditions EXCEPT SELECT units.condition) {of}",
            "arm was altered",
        ),
        ("UPDATE units SET cluster = 'other' {of}", 'its cluster is "other"'),
        ('UPDATE units SET data = \'{{"targets": ["yes", "no"]}}\' {of}', "its target is not that of the frozen"),
        ("UPDATE units SET position = -1 {of}", "seeded order"),
    ],
)
def test_a_change_to_a_unit_names_that_unit(folder, statements, fault):
    [(unit,)] = sql(folder, f"SELECT {RETRIED}")
    for statement in statements.format(of=f"WHERE unit = '{unit}'", of_call=f"WHERE call = '{unit}'").split(";"):
        sql(folder, statement)
    assert_named(folder, unit, fault)


@pytest.mark.parametrize(
    ("statement", "place"),
    [
        ("UPDATE runs SET lock = replace(lock, '\"alpha\":0.05', '\"alpha\":0.5')", "design.contrasts[0].alpha"),
        ("UPDATE runs SET lock = replace(lock, '\"output\":2.0', '\"output\":1.0')", "digests.design"),
        ("UPDATE runs SET lock = '{}'", "could not be read"),
        ("DELETE FROM runs", "there is no run"),
        ("DROP TABLE replies", "no such table"),
        ("UPDATE conditions SET arm = iif(arm = 'plain', 'hinted', 'plain')", "arm was altered"),
        (
            "UPDATE blobs SET content = x'00' WHERE CAST(content AS TEXT) LIKE 'id,%'",
            "copy of items.csv: it was altered",
        ),
        ("UPDATE blobs SET content = x'00' WHERE CAST(content AS TEXT) LIKE '%headline%'", "copy of results.json"),
        ("DELETE FROM events WHERE kind = 'sealed'", "the seal: it is missing"),
        ("DELETE FROM events WHERE kind = 'finished'", "the run's end"),
        ("INSERT INTO attempts VALUES (1, 'stray', 1, 1, '', 0, 0, 'live')", "call stray: a row of attempts was added"),
    ],
)
def test_a_change_to_the_ledger_is_named(folder, statement, place):
    sql(folder, statement)
    assert_named(folder, place)


def test_a_request_swapped_with_all_its_references_is_not_the_frozen_one(folder):
    sql(folder, "INSERT INTO blobs VALUES (?, ?)", sha256(b"{}"), b"{}")
    for table, key in (("units", "unit"), ("calls", "unit"), ("attempts", "call")):
        sql(folder, f"UPDATE {table} SET request = ? WHERE {key} = {RETRIED}", sha256(b"{}"))
    assert_named(folder, 'the stage "answer"', "not those that were frozen")


def test_a_dead_call_erased_without_a_gap_breaks_the_seal(folder):
    [(unit,)] = sql(folder, f"SELECT {RETRIED}")
    for table in ("attempts", "replies"):
        sql(folder, f"DELETE FROM {table} WHERE call = ? AND number = 1", unit)
        sql(folder, f"UPDATE {table} SET number = 1 WHERE call = ?", unit)
    sql(folder, "UPDATE outcomes SET sendings = 1 WHERE unit = ?", unit)
    assert_named(folder, "the seal", "attempts")


def test_an_edited_lock_file_is_named(folder):
    edit(folder / "runs/1/lock.json", '"seed": 7', '"seed": 8')
    assert mismatches(folder) == ["lock.json: design.seed: it is 8, and the ledger's copy has 7"]


@pytest.mark.parametrize("name", ["results.json", "lock.json"])
@pytest.mark.parametrize("content", [None, b"", b"\xff{", b"[]", b"null", b"[" * 100_000], ids=range(6))
def test_a_missing_or_damaged_file_is_a_mismatch(folder, name, content):
    path = folder / "runs/1" / name
    path.unlink() if content is None else path.write_bytes(content)
    assert mismatches(folder)[0].startswith(name)


def test_a_ledger_with_damaged_pages_is_a_mismatch(folder):
    [(size,)], [(page,)] = (
        sql(folder, "PRAGMA page_size"),
        sql(folder, "SELECT rootpage FROM sqlite_master WHERE name = 'replies'"),
    )
    with (folder / "runs/ledger.sqlite").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert_named(folder, "the ledger", "malformed")
