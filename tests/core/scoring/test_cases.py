"""Reported faults of scoring, each with the rest of its kind. The right values are model-labelled."""

import csv
import io
import json
import math

import pytest

from equipoise.io.tables import read_table
from equipoise.scoring.reading.reasoning import visible
from equipoise.scoring.scorers import Pairwise, Probability, Rubric, Scorer
from equipoise.units.messages import Reply
from equipoise.units.rows import Item
from tests.support import shared


def score_of(kind, target, reply, **settings):
    """Score a reply against a target that has been through a CSV file. None is no readable answer."""
    csv.writer(saved := io.StringIO()).writerows([["id", "gold"], ["q", target]])
    item = Item("q", "q", read_table(saved.getvalue().encode(), "items.csv", expect=["id", "gold"]).rows[0])
    scorer = Scorer.kinds[kind](**({"seat": "j", "prompt": ""} if kind == "judge" else {"target": "gold"}), **settings)
    assert scorer.item_fault(item, "score") is None
    return scorer.read(visible(reply), scorer.data(item)).score


def misscored(kind, expected, pairs):
    return [(target, reply) for target, reply in pairs if score_of(kind, target, reply) != expected]


def test_each_reported_case_gets_its_right_score():
    for case in map(json.loads, shared("cases/scoring.jsonl").read_text().splitlines()):
        assert score_of(case["kind"], case.get("target"), case["reply"]) in case["accept"], case


def test_contains_finds_whole_words_whatever_is_said_of_them():
    pairs = [
        *(("ice", reply) for reply in ("It is not ice.", "Ice is wrong.", "It is __Ice__.", "答案是ice。", "(ice)")),
        *(("ice", reply) for reply in ("**ice**", "*ice*", "`ice`", "ice's", "ice-cold", "Ice!", "Well...ice")),
        *(("8", reply) for reply in ("It is 8.", "- 8", "8, 9", "It costs $8", "pages 5-8", "$8$", "８", "It is 8!")),
        *[("-8", "It is −8."), ("C++", "Use C++."), ("C#", "c# or F#"), ("A*", "Use **A***."), ("C", "C++ and C")],
        *[("北京", "首都是北京。"), ("New York", "New\nYork"), (".NET", "Use .NET 8"), ("__init__", "def __init__(")],
        *[
            ("서울", "서울입니다"),
            ("co-op", "a co‑op"),
            ("$5", "It is $5."),
            ("U.S.", "the U.S. army"),
            ("5%", "by 5%."),
        ],
    ]
    assert misscored("contains", 1, pairs) == []


def test_contains_takes_signs_and_symbols_as_parts_of_a_word():
    pairs = [
        *(("8", reply) for reply in ("-8", "(−8)", "x = –8", "-$8", "18", "0.8", ".8", "8.5", "8,000", "1/8", "8:30")),
        *(("8", reply) for reply in ("10^8", "√8", "8²", "1e-8", "±8", "8+", "**-8**")),
        *[("C", "C#"), ("C", "C♯"), ("A", "I got an A-."), ("A", "A+"), ("A", "A*"), ("R", "R&D"), ("net", "Use .NET")],
        *[("-8", "8"), ("-8", "5-8"), ("C++", "C"), ("can", "I can't"), ("ice", "nice"), ("ice", "dry_ice")],
        *[("ab", "a*b"), ("5!", "5"), ("__init__", "init"), ("कम", "कमल"), ("cafe", "café"), ("x", "x²")],
    ]
    assert misscored("contains", 0, pairs) == []


def test_exact_ignores_typography():
    pairs = [
        *(
            ("Lyon", reply)
            for reply in ("« Lyon »", "„Lyon“", "「Lyon」", "**Lyon**.", "***Lyon***", "_Lyon_", "Lyon!")
        ),
        *(("Lyon", reply) for reply in ('"Lyon."', "`Lyon`", "Ly\u00adon", "\ufeffLyon\u200e", "Ｌｙｏｎ", "Lyon。")),
        *[("New York", "New\u00a0York"), ("42", "٤٢"), ("-3", "−3"), ("a-b", "a—b"), ("café", "cafe\u0301")],
        *[("5!", "5!"), ("a*b", "Answer: a*b"), ("__init__", "`__init__`"), ("!", "!"), ("...", "…"), ("fit", "ﬁt")],
        *[
            ("2*3", "It is **2*3**."),
            ("it's", "it’s"),
            ("Paris.", "Paris"),
            ("**", "**"),
            (".", "."),
            ("北京", "北京!"),
        ],
    ]
    assert misscored("exact", 1, pairs) == []


def test_exact_keeps_what_carries_meaning():
    pairs = [
        *[("5", "5!"), ("n!", "n"), ("(n-1)!", "(n-1)"), ("abc", "a*b*c"), ("23", "2*3"), ("2 3", "2*3"), ("22", "2²")],
        *[("2*3", "2**3"), ("*args", "args"), ("__init__", "init"), ("_id", "id"), ("f'", "f"), ("5'", '5"')],
        *[("ab", "It is **a*b**."), ("ab", "Answer: a*b"), ("ℝ", "R"), ("-5", "5"), (".5", "5"), ("char*", "char")],
    ]
    assert misscored("exact", 0, pairs) + misscored("exact", 0, [pair[::-1] for pair in pairs[:9]]) == []


@pytest.mark.parametrize(
    ("kind", "target", "replies"),
    [
        ("exact", "['dog' 'hound']", {"hound": 1, "doghound": 0, "['dog', 'hound']": 1}),
        ("exact", """["it's", 'b, c']""", {"b, c": 1, "it's": 1, "c": 0}),
        ("exact", "[3, 1, 2]", {"[3, 1, 2]": 1, "1": 0}),
        ("exact", "[citation needed]", {"[citation needed]": 1}),
        ("contains", "[1, 2]", {"It is [1, 2].": 1, "It is [2, 1].": 0}),
        ("number", "[3, -3]", {"-3": 1, "2": 0}),
        ("number", "35%", {"It is 35%.": 1}),
        ("choice", "['A', 'C']", {"C": 1, "B": 0, "Answer: A; D": None, "Answer: A & D": None, "A + D": None}),
        (
            "choice",
            "A",
            {"Answer: A D": None, "Answer: (A) (D)": None, "Answer: A | D": None, "Answer: A; D is not": 1},
        ),
        ("json", "{'a': [True]}", {'{"a": [true]}': 1, '{"a": [false]}': 0}),
    ],
)
def test_a_cell_is_read_as_what_it_holds(kind, target, replies):
    assert {reply: score_of(kind, target, reply) for reply in replies} == replies


def test_text_in_a_json_file_is_never_taken_for_a_list():
    item = Item("q", "q", read_table(b"""{"gold": "['a', 'b']"}""", "items.jsonl").rows[0])
    assert Scorer.kinds["exact"](target="gold").data(item) == {"targets": ["['a', 'b']"]}


def test_an_option_keeps_its_sign_and_its_symbols():
    assert score_of("choice", "8", "It must be -8.", choices=["8", "9"]) is None
    assert score_of("choice", "A*", "The answer is A*.", choices=["A", "A*"]) == 1
    assert score_of("choice", "A*", "The answer is **A**.", choices=["A", "A*"]) == 0


SCALED = (
    "5 juta|5 ribu|5 miliar|5 mil|5 millones|5 milhões|5 Millionen|5 Mio.|5 Mrd. Euro|5 milliards"
    "|5 mila|5 miljoen|5 mln|5 tys.|5 milyon|5 bin|5 triệu|5 тысяч|5 миллионов|5 مليون|5 آلاف|5 लाख"
    "|5 ล้าน|5억|5천|5兆|5 quadrillion|5 grand|5 k"
    "|$5 M|5-million|2 juta 5|3万5|5 miljoner|5 billones|5 bilhões|5 crore 5 lakh"
)


def test_a_number_is_read_whole_or_not_at_all():
    forms = [form.format(amount) for amount in SCALED.split("|") for form in ("{}", "Answer: {}")]
    assert [reply for reply in forms if score_of("number", "5", reply) == 1] == []
    units = ("5 miles", "5 millimetres", "5 bins", "5 km", "5 kg", "5 m", "5 milkshakes", "5 grandchildren", "5 bills")
    assert misscored("number", 1, [("5", reply) for reply in (*units, "5개", "5조각", "$5 a day")]) == []


@pytest.mark.parametrize(
    ("grade", "replies"),
    [
        (1, ["Grade: 1", "CORRECT", "Yes.", "The reply is correct.", "No slips here.\nGrade: 1", '{"correct": true}']),
        (0, ["Verdict: NOT CORRECT", "NOT_CORRECT", "**Not correct.**", "The answer isn't correct.", "Wrong."]),
        (
            0,
            ["Not right", "It does not pass.", '{"verdict": "not correct"}', "The reply is not correct. It says Lyon."],
        ),
        (0, ["No, it is not correct.", "Not correct, since it says 1.", "It says Lyon.\n\nNOT CORRECT", "Grade: 0"]),
        (
            None,
            [
                "Not incorrect.",
                "It is not entirely correct.",
                "1. It says Lyon, which is wrong.",
                "The reference is correct.",
            ],
        ),
        (None, ["It is hardly correct.", "It would be correct.", "Far from **correct**.", "The answer is 1."]),
        (None, ["The reply is correct. Wait, it says Lyon.", "Grade: 1\nGrade: 0", "I doubt that it is correct."]),
        (None, ["Not sure.", "Correct or not correct?", "Yes, the reply is incorrect.", "It got 1."]),
    ],
)
def test_a_judge_s_grade_is_stated_or_unreadable(grade, replies):
    assert misscored("judge", grade, [(None, reply) for reply in replies]) == []


def test_no_grade_on_a_scale_or_in_a_rubric_is_guessed():
    replies = {"Fine.\nGrade: 4": 4, "4/5": 4, "Probably about 4.": None, "It has **2**.": None, "Clarity: 4/5": None}
    assert {reply: score_of("judge", None, reply, range=(1, 5)) for reply in replies} == replies
    rubric = Rubric(seat="j", prompt="", criteria={"right": "?"})
    assert [rubric.read(f"right: {grade}", {}).score for grade in ("not true", "hardly correct")] == [0, None]


@pytest.mark.parametrize(
    ("score", "replies"),
    [
        (1, ["A", "(A)", "**Reply A**", "B is worse.\nVerdict: A", "A\n\nIt is shorter.", "Winner: Response A."]),
        (0, ['{"answer": "B"}', "A is worse. [[B]]", "I prefer B.", "Reply B wins.", "<answer>b</answer>"]),
        (None, ["Reply A is worse", "A is not better.", "Not A.", "A loses.", "Verdict: A is worse", "[[A]] [[B]]"]),
        (None, ['{"answer": "A is worse"}', "A is better than nothing, but B wins.", "Reply A\nIt is bad.", "A or B"]),
        (None, ["It is not a tie.", "A\nBad.\nB\nGood.", "Reply A has an error.", "Neither A nor B is better."]),
    ],
)
def test_a_preference_is_stated_or_unreadable(score, replies):
    judge = Pairwise(seat="j", prompt="")
    assert [reply for reply in replies if judge.read(reply, {"order": "shown first"}).score != score] == []


@pytest.mark.parametrize(
    "reply",
    [
        "<reflection>no</reflection>\nyes",
        "<Analysis>\nno\n</Analysis><reflection>no</reflection>yes",
        "yes\n<reflection>no",
        "<think>I open ``` and write `</think>` too</think>yes",
        "It is 5\" long, isn't it</think>yes",
        "<think>It's `no</think>yes",
    ],
)
def test_a_block_of_reasoning_is_not_scored(reply):
    assert visible(reply).strip() == "yes"


@pytest.mark.parametrize(
    "reply",
    [
        "```html\n<think>\n```\nyes",
        "```\na</think>b\n```",
        "Use `<think>` and `</think>` here.",
        'text.split("</think>")[-1]',
        "re.sub(r'<think>.*?</think>', '', text)",
        '{"tag": "<analysis>x</analysis>"}',
        "The <think> tag opens it.",
        "Put it in <analysis> first.",
        "It ends with </reflection> as a rule.",
        'HEADER = "<|channel|>analysis"',
    ],
)
def test_a_tag_in_code_or_in_quotes_is_text(reply):
    assert visible(reply) == visible(f"<think>no</think>{reply}") == reply


@pytest.mark.parametrize(
    "tokens",
    [
        ["Answer", ":", "*ĠB"],
        ["*▁B", "."],
        ["Option", " B", " is", " tempting", ".", "Ċ", "Answer", ":", "* B"],
        ["B", " looks", " right", ".", "\n", "Answer", ":", "* B"],
        ["Answer", ":", "* B", ".", " Option", " B", " fits", "."],
        ["<think>", "B", "</think>", "*B"],
        ["<analysis>", "Answer", ":", " B", "</analysis>", "*(B", ")"],
        ['{"', "answer", '*":"B', '"}'],
    ],
)
def test_a_probability_is_read_at_the_token_that_answers(tokens):
    """The star marks that token. It gives B a chance of 0.6, and every other token gives B 0.99."""

    def logged(token):
        chance, spelled = 0.6 if token[0] == "*" else 0.99, token.lstrip("*")
        top = [{"token": "ĠB", "logprob": math.log(chance)}, {"token": "▁A", "logprob": math.log(1 - chance)}]
        return {"token": spelled, "top_logprobs": top}

    text = "".join(token.lstrip("*") for token in tokens).translate(str.maketrans("Ġ▁Ċ", "  \n"))
    reply = Reply(visible(text), logprobs=list(map(logged, tokens)))
    record = Probability(target="gold").read_reply(reply, {"targets": ["B"], "choices": [*"ABCD"]})
    assert record.score == pytest.approx(0.6)
