"""The freeze, blinding, exploratory analysis and errata."""

import json

import pytest

import equipoise
from equipoise.errors import CheckFailed, InputError
from equipoise.tasks.analysis import claims
from tests.provider import error
from tests.support import edit, exported, run_plain, write_study

SCORER = "from words import RIGHT\n\ndef score(text, fields):\n    return text == RIGHT\n"


def misled(call):
    return "no, yes" if "HINT" in call.text and "3" not in call.text else "yes"


@pytest.fixture
def stopped(tmp_path, provider):
    """A run that has made some calls, and has more to make."""
    folder = write_study(tmp_path / "s", provider.url, dispatch="concurrency = 1")
    edit(folder, 'kind = "exact"', 'kind = "python"\nfunction = "mine.py:score"')
    (folder / "mine.py").write_text(SCORER)
    (folder / "words.py").write_text('RIGHT = "yes"\n')
    provider.answer = lambda call: misled(call) if len(provider.calls) <= 8 else error(401)
    assert run_plain(folder)["status"] == "stopped"
    provider.answer = misled
    return folder


@pytest.fixture
def finished(tmp_path, provider):
    provider.answer = misled
    run_plain(folder := write_study(tmp_path / "s", provider.url))
    return folder


def test_freezing_again_is_free_until_the_first_call(tmp_path):
    first = equipoise.freeze(folder := write_study(tmp_path))
    edit(folder, "HINT", "GUESS")
    second = equipoise.freeze(folder)
    assert (first["run"], second["run"]) == (1, 1)
    assert json.loads((folder / second["lock"]).read_text())["digests"] == second["digests"] != first["digests"]


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("study.toml", "HINT", "GUESS", 'arms.hinted.hint: was " HINT", is now " GUESS"'),
        ("study.toml", 'name = "hint"', 'name = "hint"\nalpha = 0.1', "contrasts[0].alpha: was 0.05, is now 0.1"),
        ("study.toml", "{{ hint }}", "{{ hint }}!", "prompt.user"),
        ("study.toml", "[score]", '[arms.more]\nhint = " More."\n[score]', "arms.more: it is new"),
        ("items.csv", "Question 4?,yes", "Question 4?,no", "items.csv: row 5 of the data.answer"),
        ("mine.py", "==", "!=", "mine.py: the code has changed"),
        ("words.py", "yes", "no", "words.py: the code has changed"),
    ],
)
def test_a_changed_design_is_refused_with_the_change_named(stopped, provider, file, old, new, named):
    edit(stopped / file, old, new)
    for new_run in (False, True):
        with pytest.raises(CheckFailed) as caught:
            equipoise.run(stopped, new=new_run)
        assert named in str(caught.value)
    assert any(named in warning for warning in equipoise.preflight(stopped)["warnings"])
    assert len(provider.calls) == 9


def test_comments_key_order_line_ends_and_pace_are_no_change(stopped):
    lock = (stopped / "runs/1/lock.json").read_bytes()
    edit(stopped, '[arms.plain]\nhint = ""\n', "# a comment\n")
    edit(stopped, "[score]", '[arms.plain]\nhint = ""\n[score]\nbetter = "higher"')
    edit(stopped, "concurrency = 1", "concurrency = 3")
    edit(stopped, "simulated = true", "simulated = true\nrequests_per_minute = 60000")
    edit(stopped / "mine.py", "def", "# why\ndef")
    for name in ("study.toml", "items.csv", "mine.py"):
        (stopped / name).write_bytes((stopped / name).read_bytes().replace(b"\n", b"\r\n"))
    result = run_plain(stopped)
    assert (result["run"], result["status"], result["verification"]["verified"]) == (1, "complete", True)
    assert (stopped / "runs/1/lock.json").read_bytes() == lock


def test_an_amendment_records_its_reason_and_what_had_been_seen(finished):
    edit(finished, "HINT", "GUESS")
    result = run_plain(finished, new=True, reason="The hint was too blunt.")
    amendment = json.loads((finished / "runs/2/lock.json").read_text())["amendment"]
    assert amendment["seen"][0]["contrasts"] == [{"name": "hint", "estimate": -0.9, "p": 2 / 512}]
    assert "The hint was too blunt." in (finished / result["report"]).read_text()
    assert equipoise.status(finished, run=1)["contrasts"][0]["estimate"] == -0.9


def test_a_run_s_files_are_not_overwritten_when_its_ledger_is_gone(finished):
    lock = (finished / "runs/1/lock.json").read_bytes()
    (finished / "runs/ledger.sqlite").unlink()
    with pytest.raises(InputError, match="Move that folder aside"):
        equipoise.freeze(finished)
    assert (finished / "runs/1/lock.json").read_bytes() == lock


def test_no_score_is_shown_before_the_grid_is_complete(stopped):
    assert equipoise.status(stopped)["contrasts"] == equipoise.analyze(stopped)["contrasts"] == []
    assert {(unit["score"], unit["text"]) for unit in exported(stopped)} == {(None, None)}
    assert not any("yes" in (call["reply"] or "") for call in exported(stopped, "attempts"))
    assert not any("looked" in flag for flag in run_plain(stopped)["flags"])


def test_looking_early_is_possible_and_is_in_the_report(stopped):
    assert equipoise.analyze(stopped, unblind=True)["contrasts"][0]["items"] == 4
    assert "looked at early" in (stopped / run_plain(stopped)["report"]).read_text()


def test_stored_replies_can_be_scored_anew_as_exploratory(finished, provider):
    registered = (finished / "runs/1/results.json").read_bytes()
    assert equipoise.analyze(finished)["differences"] == []
    edit(finished, '"exact"', '"contains"')
    result = equipoise.analyze(finished)
    assert (result["label"], result["contrasts"][0]["estimate"], len(provider.calls)) == ("exploratory", 0, 20)
    assert "Exploratory" in (finished / result["report"]).read_text()
    assert (finished / "runs/1/results.json").read_bytes() == registered


def test_an_erratum_leaves_the_results_as_they_were(finished):
    before = {name: (finished / "runs/1" / name).read_bytes() for name in ("results.json", "report.html")}
    changes = {
        "figures": {"contrasts[0].p": 0.5},
        "statements": {"which is worse": "which is unclear"},
        "rerun": ["hinted"],
    }
    entry = equipoise.erratum(finished, fault="The key was wrong.", effect="The finding falls.", **changes)
    assert (entry["number"], entry["figures"][0]["stored"], entry["rerun"]["usd"]) == (1, 2 / 512, 0.0002)
    page = (finished / "runs/1/report.html").read_text()
    assert "<del>which is worse</del> <ins>which is unclear [erratum 1]</ins>" in page
    assert "0.0039 [see erratum 1] exact" in page
    assert (finished / "runs/1/results.json").read_bytes() == before["results.json"]
    assert (finished / "runs/1/before-erratum-1.html").read_bytes() == before["report.html"]
    assert equipoise.verify(finished)["verified"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"figures": {"contrasts[0].estimat": 1}}, 'Did you mean "estimate"'),
        ({"figures": {"contrasts[0].p": None}}, "--needs-new-calls"),
        ({"statements": {"never said": "x"}}, "Quote the words exactly"),
        ({"figures": {"contrasts[0].p": "abc"}}, "Give a number"),
        ({}, "must touch"),
    ],
)
def test_an_erratum_must_touch_something_that_is_there(finished, changes, words):
    with pytest.raises(InputError, match=words):
        equipoise.erratum(finished, fault="f", effect="e", **changes)


def test_a_figure_that_today_s_code_gives_otherwise_can_become_an_erratum(finished, monkeypatch):
    monkeypatch.setattr(claims, "adjusted", lambda tests, p: [0.04])
    assert equipoise.analyze(finished)["differences"] == [
        {"figure": "contrasts[0].p_adjusted", "stored": 2 / 512, "now": 0.04}
    ]
    entry = equipoise.erratum(finished, fault="Holm was wrong.", effect="None.", from_analysis=True)
    assert entry["figures"] == [{"figure": "contrasts[0].p_adjusted", "stored": 2 / 512, "replacement": 0.04}]
