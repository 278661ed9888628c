from fractions import Fraction
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from equipoise import read_choice, read_number
from equipoise.errors import InputError
from equipoise.scoring.scorers import Scorer
from equipoise.units.messages import Reply, ToolCall
from equipoise.units.rows import Item
from tests.support import edit, run_plain, write_study


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("Answer: Definitely B", "B"),
        ("b", "B"),
        ("**Answer:** (c)", "C"),
        ("It is not A. I choose C.", "C"),
        ("A is wrong, so B.", "B"),
        ("The answer is not A, it is D.", "D"),
        ("A good guess would be (D).", "D"),
        ("B. Paris is larger than option C.", "B"),
        ("The answer is A. Wait. The answer is C, because B is too small.", "C"),
        ("The answer is A because it fits.", "A"),
        ("\\boxed{D}", "D"),
        ("The answer is A which is better than B", "A"),
        ("The answer is A or B.", None),
        ("A) one\nB) two", None),
        ("Not B.", None),
        ("Definitely Bad", None),
    ],
)
def test_a_choice_is_read_as_a_careful_person_would(text, choice):
    assert value_of(read_choice(text, "ABCD")) == choice


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("She pays $1,250.00.", 1250),
        ("The answer is 3 + 4 = 7, in 2 steps.", 7),
        ("It is 18, not 20.", 18),
        ("9 * 2 = 18\n#### 18\nI used 2 steps", 18),
        ("It fell to −$5", -5),
        ("pages 3-4", None),
        ("\\boxed{\\frac{3}{4}}", Fraction(3, 4)),
        ("There are seven.", 7),
        ("twenty-one", 21),
        ("The answer is 3 or 4.", None),
        ("I cannot say.", None),
    ],
)
def test_a_number_is_read_as_a_careful_person_would(text, number):
    assert value_of(read_number(text)) == number


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["{:,}", "So it is {}.", "Answer: **{:,}** dollars"]))
def test_any_written_amount_is_read_back(amount, form):
    assert read_number(form.format(amount)).value == Fraction(amount)


def value_of(answer):
    return answer and answer.value


def scored(reply, fields=None, **score):
    item = Item("q", "q", fields or {})
    scorer = Scorer.kinds[score["kind"]](**score)
    record = scorer.read(reply if isinstance(reply, str) else reply.content, scorer.data(item))
    return "failure" if record.failure else record.score


@pytest.mark.parametrize(
    ("score", "target", "replies"),
    [
        ({"kind": "exact"}, "Paris", {' "paris". ': 1, "Answer: Paris": 1, "Paris, Texas": 0, " ": "failure"}),
        ({"kind": "exact"}, "1.10", {"1.10": 1, "1.1": 0}),
        ({"kind": "contains"}, ["ice", "snow"], {"It is Ice.": 1, "nice": 0, "It is not ice.": 1, "snow": 1}),
        ({"kind": "contains"}, "5", {"15 or 1.5": 0, "It is 5.": 1}),
        (
            {"kind": "choice", "choices": ["Ana", "Ana Lee"]},
            "Ana",
            {"It was ana.": 1, "Ana Lee did": 0, "Bo": "failure"},
        ),
        ({"kind": "number", "tolerance": 0.1}, "1,000", {"1000.1": 1, "1000.2": 0, "many": "failure"}),
        ({"kind": "regex", "pattern": "<(.*?)>"}, "x", {"<y> <X>": 1, "<y>": 0, "x": "failure"}),
        (
            {"kind": "json", "field": "a.1"},
            "7.0",
            {'So: ```{"a": [1, 7]}```': 1, '{"a": [7, 1]}': 0, '{"b": 1}': "failure"},
        ),
        ({"kind": "value", "range": (0, 8)}, "", {"7/8": 7, "I give it 3 out of 8": 3, "9": "failure"}),
    ],
)
def test_a_wrong_answer_is_counted_apart_from_no_answer(score, target, replies):
    assert {text: scored(text, {"gold": target}, target="gold", **score) for text in replies} == replies


def test_a_tool_call_s_arguments_are_what_is_scored():
    assert (
        scored(Reply("Sure", [ToolCall("f", {"x": True})]), {"gold": "TRUE"}, kind="json", field="x", target="gold")
        == 1
    )


PIECES = [
    "Answer",
    ":",
    " ",
    "A",
    "B",
    "not",
    "1",
    ",000",
    ".",
    "/",
    "0",
    "e",
    "-",
    "{",
    "}",
    "[",
    '"',
    "\n",
    "=",
    "\ud800",
    "²",
    "٣",
]


@given(
    st.lists(st.sampled_from(PIECES)).map("".join) | st.text(),
    st.sampled_from(["exact", "contains", "choice", "number", "json", "value"]),
)
def test_any_reply_gets_a_score_or_a_failure(text, kind):
    outcome = scored(text, {"gold": "A" if kind == "choice" else "1"}, kind=kind, target="gold")
    assert outcome == "failure" or 0 <= outcome <= 1


def test_a_scorer_is_one_class(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(Scorer, "kinds", dict(Scorer.kinds))

    class Brief(Scorer):
        needs = None
        kind: Literal["brief"] = "brief"
        words: int

        def score(self, text, data):
            return len(text.split()) <= self.words, None

    provider.answer = lambda call: "one two three" if "HINT" in call.text else "one two"
    edit(
        folder := write_study(tmp_path, provider.url), 'kind = "exact"\ntarget = "answer"', 'kind = "brief"\nwords = 2'
    )
    result = run_plain(folder)
    assert result["contrasts"][0]["estimate"] == -1
    assert (result["verification"]["verified"], result["verification"]["unchecked"]) == (True, [])
    edit(folder, "words = 2", "wods = 2")
    with pytest.raises(InputError, match=r"score\.wods"):
        run_plain(folder)
