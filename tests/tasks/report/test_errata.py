"""What readers see of an erratum."""

import re

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.tasks.freeze.errata import figure_name, figure_texts
from equipoise.tasks.report.history import history_sections
from equipoise.tasks.report.markdown import markdown_of
from equipoise.tasks.report.pointers import pointed
from equipoise.tasks.report.sections import summary_sections
from tests.support import edit, run_plain, write_study

WHY = {"fault": "The key was wrong.", "effect": "The finding falls."}


@pytest.fixture
def finished(tmp_path, provider):
    """The hinted arm is right on 1 item of 7, so its mean is 0.143 and the estimate is −0.857."""
    provider.answer = lambda call: "no" if "HINT" in call.text and "3" not in call.text else "yes"
    folder = write_study(tmp_path / "s", provider.url, items=7)
    run_plain(folder)
    return folder


def unpointed(digits, page):
    """The lines that show a figure with no pointer, but for the erratum's own."""
    lines = [line for line in page.splitlines() if digits in line]
    assert lines
    return [line for line in lines if not re.search(rf"{digits}.*erratum 1|is withdrawn|should be", line)]


def test_a_corrected_figure_has_its_pointer_wherever_it_is_shown(finished):
    equipoise.history(finished)
    edit(finished, '" HINT"', '" HINT!"')
    run_plain(finished, new=True, reason="A louder hint.")
    figures = {"contrasts[0].estimate": None, "contrasts[0].treatment_mean": 2 / 7, "contrasts[0].p": 0.0625}
    entry = equipoise.erratum(finished, run=1, figures=figures, needs_new_calls="No key.", **WHY)
    assert "The estimate of hint, −0.857, is withdrawn" in entry["text"]
    assert "The treatment mean of hint, 0.143, should be 0.286." in entry["text"]

    markdown, html = ((finished / f"runs/1/report.{kind}").read_text() for kind in ("md", "html"))
    status = markdown_of(summary_sections(equipoise.report(finished, run=1), None))
    for page in (markdown, html, status):
        assert [unpointed(digits, page) for digits in ("0.143", "0.0312")] == [[], []]
        assert not re.search(r"contrasts\\?\[0|\d\.\d{9}", re.sub(r"base64,[^\"]*", "", page))
    assert unpointed("0.857", status) == []
    assert "| registered | −0.857 \\[see erratum 1\\] |" in markdown
    assert "bounds (bar) [see erratum 1]</figcaption>" in html
    assert "1.000 \\[see" not in markdown
    assert "−0.857 [see run 1&#39;s erratum 1]" in (finished / "runs/2/report.html").read_text()

    assert "−0.857 [withdrawn: see erratum 1]" in (finished / "runs/history.html").read_text()
    _, contrast, _, errata = history_sections(equipoise.history(finished))
    assert [row["p"] for row in contrast.table] == ["0.0312 [withdrawn: see erratum 1]", "0.0312"]
    assert ["withdrawn" in label for label in contrast.plots[0].notes["hint"]] == [True, False]
    assert errata.text.startswith("Run 1, erratum 1: The key was wrong.")


def test_any_sentence_can_be_struck_and_no_reply_is(finished):
    equipoise.erratum(finished, figures={"units.scored": 13}, **WHY)
    statements = {
        "each test can reach its threshold": "one test cannot",
        r"the study registers no \[contract\]": "it has one",
        "14 units planned: 14 scored.": "One was not.",
        "The result holds for these items": "It holds for <none>",
        "Question 3?": "",
    }
    with pytest.raises(InputError, match="does not say") as refusal:
        equipoise.erratum(finished, statements=statements | {"each test can reach it's threshold": ""}, **WHY)
    assert ['"Question 3?"' in refusal.value.problems[0], "The nearest are" in refusal.value.problems[1]] == [True] * 2
    del statements["Question 3?"]
    equipoise.erratum(finished, statements=statements | {"hint": "clue"}, **WHY)
    markdown, html = ((finished / f"runs/1/report.{kind}").read_text() for kind in ("md", "html"))
    assert "<del>each test can reach its threshold</del> <ins>one test cannot [erratum 2]</ins>" in html
    assert "<del>14 units planned: 14 [see erratum 1] scored.</del>" in html
    assert "<ins>It holds for &lt;none&gt; [erratum 2]</ins>" in html
    assert "<title>Does a hint mislead?</title>" in html
    assert r"~~the study registers no \[contract\]~~ **it has one \[erratum 2\]**" in markdown
    assert equipoise.verify(finished)["verified"]


RESULTS = {
    "headline": "The gap is 0.812.",
    "flags": ["The gap, 0.812, is wide."],
    "reasons": [],
    "rules": [],
    "units": {"scored": 9},
    "contrasts": [
        {
            "name": "A2−A0",
            "sentence": "",
            "estimate": 19 / 6,
            "interval": [1, 4],
            "supporting": [{"kind": "seat", "label": "big", "p": 0.5}],
        }
    ],
    "cells": [{"stage": "answer", "arm": "A2", "seat": "big", "mean": 4.0}],
    "adapter": {"figures": {"loci": {"gap": 0.8125}}, "sections": [{"text": "", "table": [{"gap": 0.8125, "n": 3}]}]},
}


@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("contrasts[0].estimate", "the estimate of A2−A0"),
        ("contrasts[0].interval[1]", "the upper end of the interval of A2−A0"),
        ("contrasts[0].supporting[0].p", 'the p-value of the analysis "seat big" of A2−A0'),
        ("cells[0].mean", "the mean of the arm A2 (seat big, stage answer)"),
        ("units.scored", "the number of scored units"),
        ("adapter.figures.loci.gap", "the gap (loci)"),
    ],
)
def test_a_figure_is_named_in_words(place, name):
    assert figure_name(RESULTS, place) == name


def test_more_digits_are_given_only_to_tell_two_values_apart():
    assert figure_texts("contrasts[0].estimate", 19 / 6, 2.5) == ["3.167", "2.500"]
    assert figure_texts("contrasts[0].estimate", 19 / 6, 3.1668) == ["3.1667", "3.1668"]


def test_an_adapter_s_figure_is_pointed_in_its_sections_and_sentences():
    marked = pointed(RESULTS, [{"number": 2, "figures": [{"figure": "adapter.figures.loci.gap"}]}])
    assert [str(cell) for cell in marked["adapter"]["sections"][0]["table"][0].values()] == [
        "0.8125 [see erratum 2]",
        "3",
    ]
    assert marked["flags"] == ["The gap, 0.812 [see erratum 2], is wide."]
    assert marked["headline"] == "The gap is 0.812. [see erratum 2]"


@pytest.fixture
def ranked(tmp_path, provider):
    provider.answer = lambda call: "no" if "HINT" in call.text and "3" not in call.text else "yes"
    run_plain(folder := write_study(tmp_path / "s", provider.url, items=7, more="[ranking]"))
    return folder


def test_a_corrected_mean_has_its_pointer_in_the_ranking_too(ranked):
    equipoise.erratum(ranked, figures={"contrasts[0].treatment_mean": 2 / 7}, **WHY)
    assert unpointed("0.143", (ranked / "runs/1/report.md").read_text()) == []


def test_an_erratum_from_the_analysis_corrects_the_ranking(ranked, monkeypatch):
    monkeypatch.setattr("equipoise.tasks.analysis.ranking.Contest.beaten_by", lambda *given: None)
    figures = equipoise.erratum(ranked, from_analysis=True, **WHY)["figures"]
    assert {"figure": "ranking[1].could_be_best", "stored": False, "replacement": True} in figures
