"""`init prompt` with the user's own items and prompt files."""

import json

import pytest
from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from equipoise.errors import InputError
from tests.support import edit, run_plain, write_study


@pytest.fixture
def start(tmp_path, provider):
    def start(row, prompts=("Be brief.", "Be kind."), **options):
        (tmp_path / "items.jsonl").write_text("".join(json.dumps(row(number)) + "\n" for number in range(12)))
        arms = {f"arm {at}": tmp_path / f'prompt "{at}".txt' for at in range(len(prompts))}
        for path, text in zip(arms.values(), prompts, strict=True):
            path.write_text(text)
        options = {"model": "simulated", "base_url": provider.url, "simulated": True, "target": "answer"} | options
        return equipoise.init("prompt", tmp_path / "study", items=tmp_path / "items.jsonl", arms=arms, **options)

    return start


def sums(number):
    return {"Question": f"What is {number} + 0?", "answer": number, "solution": "SECRET"}


@pytest.mark.parametrize(
    ("fields", "scorer", "reply", "shown"),
    [
        (lambda n: {"answer": f"1,00{n % 2}"}, "number", "It is 1000.", ""),
        (lambda n: {"answer": "AB"[n % 2], "A": "cat", "B": "dog"}, "choice", "A", "B. dog"),
        (lambda n: {"answer": n % 2, "choices": ["cat", "dog", "hen"]}, "choice", "A", "C. hen"),
        (lambda n: {"answer": ["spam", "ham"][n % 2]}, "choice", "spam", ""),
        (lambda n: {"answer": ["Paris", "Lutetia"] if n % 2 else f"Town {n}"}, "contains", "It is Paris.", ""),
    ],
)
def test_the_scorer_fits_the_targets(start, provider, fields, scorer, reply, shown):
    made = start(lambda number: {"question": f"Question {number}?"} | fields(number))
    provider.answer = lambda call: reply
    result = run_plain(made["folder"])
    assert (made["scorer"], made["go"], result["contrasts"][0]["control_mean"]) == (scorer, True, 0.5)
    assert result["contrasts"][0]["decision"] == "inconclusive" and shown in provider.calls[0].text


def test_a_file_is_the_message_if_it_names_a_field_and_three_arms_are_ranked(start, provider):
    provider.answer = lambda call: "3"
    result = run_plain(start(sums, ["Be brief.", "Q: {{ question }}", "Be kind."])["folder"])
    asked = {call.text for call in provider.calls if " 3 " in call.text}
    assert asked == {"Be brief.\nWhat is 3 + 0?", "Q: What is 3 + 0?", "Be kind.\nWhat is 3 + 0?"}
    assert (len(result["ranking"]), len(result["contrasts"]), result["verification"]["verified"]) == (3, 2, True)


@pytest.mark.parametrize(
    ("model", "base_url", "api", "key"),
    [
        ("gpt-4o-mini", None, "openai-chat", "OPENAI_API_KEY"),
        ("claude-haiku-4-5", None, "anthropic", "ANTHROPIC_API_KEY"),
        ("gemini-2.5-flash", None, "openai-chat", "GEMINI_API_KEY"),
        ("qwen/qwen3-32b", None, "openrouter", "OPENROUTER_API_KEY"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", None, "local", None),
        ("gpt-4o-mini", "http://127.0.0.1:9/v1", "openai-chat", None),
    ],
)
def test_a_vendor_s_key_is_named_only_for_that_vendor(start, model, base_url, api, key):
    made = start(sums, model=model, base_url=base_url, simulated=False)  # Nothing is sent.
    seat = equipoise.load_study(made["folder"]).spec.seats["model"]
    assert (made["go"], seat.api, seat.api_key_env) == (True, api, key)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        (sums, {"target": "answr"}, 'no column "answr"'),
        (sums, {"prompts": ["Q: {question}", "Be kind."]}, "Write {{ question }}"),
        (sums, {"prompts": ["{{ questoin }}", "Be kind."]}, 'no field "questoin"'),
        (sums, {"prompts": ["{{ question", "Be kind."]}, r"\.txt: the template is broken"),
        (sums, {"prompts": ["Be kind."]}, "two arms or more"),
        (sums, {"base_url": None}, "--base-url"),
        (lambda n: {"left": n, "right": n, "answer": n}, {}, "--question"),
        (lambda n: {"question": n, "answer": "word " * 30}, {}, "long texts"),
    ],
)
def test_bad_input_is_named_and_leaves_no_study(start, tmp_path, row, options, message):
    with pytest.raises(InputError, match=message):
        start(row, **options)
    assert not (tmp_path / "study/study.toml").exists()


def test_no_study_is_overwritten_and_no_arm_is_named_twice(start):
    start(sums)
    with pytest.raises(InputError, match="already there"):
        start(sums)
    done = CliRunner().invoke(group, ["init", "prompt", "--arm", "a=x.txt", "--arm", "a=y.txt"])
    assert done.exit_code == 2 and "a name of its own" in done.output


def test_three_arms_with_no_contrast_are_ranked(tmp_path, provider):
    folder = write_study(tmp_path, provider.url)
    edit(folder, '[[contrasts]]\nname = "hint"\ntreatment = "hinted"\ncontrol = "plain"', "")
    assert equipoise.load_study(folder).spec.ranking is None
    edit(folder, "[score]", '[arms.best]\nhint = " BEST"\n[score]')
    provider.answer = lambda call: "yes" if "BEST" in call.text else "no"
    result = run_plain(folder)
    assert [entry["arm"] for entry in result["ranking"] if entry["could_be_best"]] == ["best"]
    assert result["verification"]["verified"]


def test_a_temperature_on_a_seat_is_told_where_it_goes(tmp_path):
    with pytest.raises(InputError, match=r"seats.small.temperature: .* params = \{ temperature"):
        equipoise.load_study(write_study(tmp_path, seat="temperature = 0"))
