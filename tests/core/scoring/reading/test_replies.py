"""All the readers, on reported faults, on real replies and on nonsense."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.readers import SETS, agrees, reading, rows_of
from equipoise.scoring.reading.choices import read_choice
from equipoise.scoring.reading.fields import read_json
from equipoise.scoring.reading.grades import read_grade
from equipoise.scoring.reading.marks import read_text
from equipoise.scoring.reading.numbers import read_number
from equipoise.scoring.reading.reasoning import visible
from tests.support import shared


def test_the_reported_faults_are_read_rightly():
    for case in map(json.loads, shared("cases/answers.jsonl").read_text().splitlines()):
        found = read_json(case["reply"])[case["field"]] if case["kind"] == "json" else reading(case)
        assert (None if found is None else str(found)) in case["accept"], case["reply"]


@pytest.mark.parametrize(("name", "kind", "share"), SETS)
def test_real_replies_are_read_as_published(name, kind, share):
    shared("data/replies")
    rows = rows_of(name, kind).values()
    assert sum(map(agrees, rows)) >= share * len(rows) > 0


PIECES = (
    'Answer|Score|:| |  |A|b|I|not|1|0|,000|.|/|e|-|^|{|}|[[|]]|(|)|"|\n|\n\n|=|\ud800|²|½|٣|万|$|**'
    "|_|\\frac|\\boxed{|\\|"
    'one|hundred|million|point|yes|so|or|is|####|<answer>|</answer>|<think>|{"answer":|{"score":|999|×10^|İ|ſ|K|out of'
)


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES.split("|")), max_size=12).map("".join) | st.text())
def test_any_reply_gets_a_usable_answer_or_none(text):
    number, choice, grade = read_number(text), read_choice(text, ["A", "B", "I", "yes"]), read_grade(text, 0, 1)
    assert number is None or abs(float(number.value)) < float("inf")
    assert choice is None or choice.value in ("A", "B", "I", "yes")
    assert grade is None or 0 <= grade.value <= 1
    assert isinstance(read_text(text).value, str) and len(visible(text)) <= len(text)
    with suppress(ValueError):
        json.dumps(read_json(text))
