import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from equipoise.scoring.reading.fields import read_json
from equipoise.scoring.reading.marks import read_text
from equipoise.scoring.reading.matching import plain
from equipoise.scoring.reading.reasoning import visible


@pytest.mark.parametrize(
    "reply",
    [
        *(f"<{tag}>no</{tag}>yes" for tag in ("think", "THINKING", "thought", "reasoning", "mm:think", "seed:think")),
        *("no</mm:think>yes", "yes<reasoning>no", "[THINK]no[/THINK]yes", "no[/THINK]yes", "◁think▷no◁/think▷yes"),
        "<think>no</think>y<think>no</think>es",
        "<think>I write <reasoning>no</reasoning> no</think>yes",
        "<|channel>thought\nno<channel|>yes",
        "no<channel|>yes",
        "<|channel|>analysis<|message|>no<|end|><|start|>assistant<|channel|>final<|message|>yes<|return|>",
        "no<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>yes",
        "<|channel|>commentary<|message|>no<|end|><|start|>assistant<|channel|>final<|message|>yes",
        "analysisMaybe no.assistantfinalyes",
        "analysis2 is no assistantfinalyes",
        "assistantfinalyes",
        *(f"<{tag}>no</{tag}>yes" for tag in ("scratchpad", "thinking_process", "longcat_think", "chain_of_thought")),
        *("[THINKING]no[/THINKING]yes", "<unused94>thought\nno<unused95>yes", "<|inner_prefix|>no<|inner_suffix|>yes"),
        "<|START_THINKING|>no<|END_THINKING|><|START_RESPONSE|>yes<|END_RESPONSE|>",
        "Here are my reasoning steps: no[BEGIN FINAL RESPONSE]yes[END FINAL RESPONSE]",
    ],
)
def test_reasoning_is_never_the_answer(reply):
    assert visible(reply) == "yes"


@pytest.mark.parametrize(
    "reply", ["<|channel|>analysis<|message|>no", "analysisWe say no", "[THINK]no", "<|channel>thought\nno"]
)
def test_reasoning_that_was_cut_off_leaves_nothing(reply):
    assert visible(reply) == ""


@pytest.mark.parametrize(
    "reply", ["analysis shows 4", "I think 3 < 4", "<b>final</b>", 'It prints "assistantfinal".', "<think/>4"]
)
def test_an_ordinary_reply_is_kept_whole(reply):
    assert visible(reply) == reply


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ('{"a": "x\ny\tz"}', {"a": "x\ny\tz"}),
        (
            r'{"a": "\(\frac{1}{2} \times \sqrt{2}\) \underline{x}"}',
            {"a": r"\(\frac{1}{2} \times \sqrt{2}\) \underline{x}"},
        ),
        (r'{"a": "\\frac \alpha\nNext \"b\" \u00e9"}', {"a": '\\frac \\alpha\nNext "b" é'}),
        ('Like {"a": 0}:\n```json\n{"a": {"b": [1]}}\n``` See [1].', {"a": {"b": [1]}}),
        ('Here: [{"a": 1}, {"a": 2}] and [3]', [{"a": 1}, {"a": 2}]),
        (r"\frac{1}{2} " * 2000 + '{"a": 1}', {"a": 1}),
        ('{"a": 1}\nUse {} for none.', {"a": 1}),
        (r'{"a": "\tan \tau \nabla \rangle"}', {"a": r"\tan \tau \nabla \rangle"}),
    ],
    ids=range(8),
)
def test_json_is_read_as_models_write_it(reply, value):
    assert read_json(reply) == value


@pytest.mark.parametrize(
    "reply", ["", "none", '{"a": "cut of', '{"a": {"b": 1},}', '{"a": [{"b": 1}], "b": ', "{'a': [1, 2]}"]
)
def test_json_is_never_made_up(reply):
    with pytest.raises(ValueError, match="no JSON"):
        read_json(reply)


@given(st.dictionaries(st.sampled_from("ab"), st.text(st.characters(exclude_characters="\b\f")) | st.integers()))
def test_sound_json_is_read_unchanged(value):
    assert read_json(f"Sure: {json.dumps(value)}") == value


@pytest.mark.parametrize(
    ("reply", "text", "marked"),
    [
        ("Paris", "Paris", False),
        ("Lyon is small.\n**Answer:** Paris\nIt is big.", "Paris", True),
        ('{"answer": "Paris"}', "Paris", True),
        ("<answer> Paris </answer>", "Paris", True),
        ("The capital is **Paris**.", "Paris", True),
        (r"So \boxed{\frac{1}{2}}.", r"\frac{1}{2}", True),
        (r"The answer is $\boxed{\text{Paris}}$.", "Paris", True),
        ("The answer is Paris. It is big.", "Paris", True),
        ("The answer is **Paris**, the capital.", "Paris", True),
        ("The answer is $42$.", "42", True),
        ("Answer: St. Louis", "St. Louis", True),
        ("#### Cities of France\nParis", "#### Cities of France\nParis", False),
        ("Kim's score is low", "Kim's score is low", False),
    ],
)
def test_the_marked_text_is_read(reply, text, marked):
    answer = read_text(reply)
    assert (plain(answer.value), answer.marked) == (plain(text), marked)
