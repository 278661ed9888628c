"""A rule can be corrected, and the runs made before that still verify. Replies are simulated."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.rulebooks import RULEBOOKS, Answer, newest
from tests.provider import error
from tests.support import run_plain, write_study


@pytest.fixture
def study(tmp_path, provider):
    provider.answer = lambda call: "Reckoning >> yes" if "HINT" in call.text else "yes"
    return write_study(tmp_path, provider.url)


def correct_a_rule(monkeypatch):
    book = replace(newest(), number=newest().number + 1, read_text=lambda text: Answer(text.split(">>")[-1]))
    monkeypatch.setitem(RULEBOOKS, book.number, book)
    return book.number


def test_a_new_rule_leaves_old_runs_verified_and_tampering_found(study, monkeypatch):
    assert run_plain(study)["contrasts"][0]["estimate"] == -1
    number = correct_a_rule(monkeypatch)
    second = run_plain(study, new=True)
    assert (second["contrasts"][0]["estimate"], second["rulebook"]) == (0, number)
    assert [equipoise.verify(study, run=run)["verified"] for run in (1, 2)] == [True, True]
    assert [run["rulebook_changed"] for run in equipoise.history(study)["runs"]] == [False, True]

    analysis = equipoise.analyze(study, run=1)
    assert {"figure": "contrasts[0].estimate", "stored": -1, "now": 0} in analysis["differences"]
    assert f"uses rulebook {number}" in analysis["flags"][0]
    erratum = equipoise.erratum(study, run=1, fault="A marker was missed.", effect="No loss.", from_analysis=True)
    assert "contrasts[0].estimate" in [figure["figure"] for figure in erratum["figures"]]

    with closing(sqlite3.connect(study / "runs/ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE outcomes SET score = 1 WHERE run = 1")
    assert "its score is 1, and its reply gives 0" in " ".join(equipoise.verify(study, run=1)["mismatches"])


def test_a_run_keeps_its_rulebook_when_it_is_resumed(study, provider, monkeypatch):
    answer = provider.answer
    provider.answer = lambda call: answer(call) if len(provider.calls) < 5 else error(401)
    assert run_plain(study)["status"] == "stopped"
    correct_a_rule(monkeypatch)
    provider.answer = answer
    result = run_plain(study)
    assert (result["contrasts"][0]["estimate"], result["verification"]["verified"]) == (-1, True)


def test_a_run_under_a_later_rulebook_asks_for_an_upgrade(study, monkeypatch):
    with monkeypatch.context() as later:
        correct_a_rule(later)
        run_plain(study)
    with pytest.raises(InputError, match="Upgrade"):
        equipoise.verify(study)
