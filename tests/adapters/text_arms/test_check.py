import json

import pytest
from hypothesis import given, settings

import equipoise
from equipoise.adapters.text_arms import TextArms, figures
from equipoise.adapters.text_arms.answers import AnswerReader
from equipoise.adapters.text_arms.check import plain_letters
from tests.adapters.text_arms.layouts import EXPRESSIONS, KEY, ROSTER, lines, replies
from tests.adapters.text_arms.studies import missing, planted, template
from tests.support import edit, point_at, run_plain


@pytest.fixture
def folder(tmp_path, provider):
    provider.answer = planted
    study = point_at(template(tmp_path), provider)
    edit(study, "draws = 6", "draws = 3")
    return study


def mismatches(verification):
    return "\n".join(verification["mismatches"])


@settings(max_examples=300)
@given(replies())
def test_the_second_reader_is_right_or_abstains(case):
    answers, reply = case
    assert plain_letters(reply, ROSTER, EXPRESSIONS) in (answers, None)


def test_the_second_reader_knows_the_common_layouts():
    named = "\n".join(f"| **{at + 1}** | {letter} ({ROSTER[letter]}) |" for at, letter in enumerate(KEY))
    for reply in (lines(KEY), lines(KEY).replace("\n", ", "), json.dumps(dict(enumerate(KEY, 1))), f"Here:\n{named}"):
        assert plain_letters(reply, ROSTER, EXPRESSIONS) == KEY
    for reply in (lines(KEY[:-1]), lines(KEY[:-1] + "Z"), "No idea."):
        assert plain_letters(reply, ROSTER, EXPRESSIONS) == ""


def test_an_edited_figure_is_caught(folder):
    assert run_plain(folder)["verification"]["verified"]
    path = folder / "runs/1/results.json"
    results = json.loads(path.read_text())
    results["adapter"]["figures"]["loci"][8]["hit_rates"]["A0"] += 0.01
    results["adapter"]["figures"]["primary_gaps"][0]["gaps"][13] += 0.01
    results["adapter"]["figures"]["ceiling"]["reached"] = True
    path.write_text(json.dumps(results))
    found = mismatches(equipoise.verify(folder))
    assert all(place in found for place in ("loci[8].hit_rates.A0", "primary_gaps[0].gaps[13]", "ceiling.reached"))


def test_a_reader_that_swaps_two_loci_is_caught(folder, monkeypatch):
    read = AnswerReader.read
    monkeypatch.setattr(AnswerReader, "read", lambda self, text: (one := read(self, text))[1::-1] + one[2:])
    assert "answers" in mismatches(run_plain(folder)["verification"])


def test_a_wrong_score_is_caught_in_a_layout_that_the_verifier_cannot_read(folder, provider, monkeypatch):
    provider.answer = lambda call: " ".join(missing(9))
    record = TextArms._record
    monkeypatch.setattr(
        TextArms, "_record", lambda *given: equipoise.Record(given[1], score=8, fields=record(*given).fields)
    )
    verdict = run_plain(folder)["verification"]
    assert "do not follow from its letters" in mismatches(verdict)
    assert 'the stage "answer"' in " ".join(verdict["unchecked"])


def test_a_bug_in_the_figures_is_caught(folder, monkeypatch):
    frame_of = figures.frame_of
    monkeypatch.setattr(figures, "frame_of", lambda rows, measure: frame_of(rows))
    assert "on_controls[0].estimate" in mismatches(run_plain(folder)["verification"])
