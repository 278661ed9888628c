import json
import re

import pytest
from jsonschema import Draft202012Validator

import equipoise
from equipoise.scoring.scorers import ToolCalls
from equipoise.units.messages import Reply, ToolCall
from equipoise.units.rows import Item
from tests.provider import Raw, Say
from tests.support import edit, run_plain, shared, write_study


def score_of(target, *calls):
    scorer, item = ToolCalls(target="gold"), Item("q", "q", {"gold": target})
    assert scorer.item_fault(item, "score") is None
    return scorer.read_reply(Reply("Sure.", [ToolCall(*call) for call in calls]), scorer.data(item)).score


def bfcl_items():
    def rows(name):
        return map(json.loads, shared(f"data/bfcl/{name}.jsonl").read_text().splitlines())

    return [a | b for name in ("simple", "parallel") for a, b in zip(rows(name), rows(f"{name}_answers"), strict=True)]


def first_allowed(value):
    if isinstance(value, dict):
        given = {key: [choice for choice in choices if choice != ""] for key, choices in value.items()}
        return {key: first_allowed(choices[0]) for key, choices in given.items() if choices}
    return [first_allowed(entry) for entry in value] if isinstance(value, list) else value


def right_calls(item):
    return [(name, first_allowed(allowed)) for call in item["ground_truth"] for name, allowed in call.items()]


def test_all_of_bfcl_passes_in_any_order_and_none_with_a_call_dropped_renamed_or_added():
    totals = [0] * 5
    for item in bfcl_items():
        calls = right_calls(item)
        renamed = [*calls[:-1], (calls[-1][0] + "2", calls[-1][1])]
        for at, made in enumerate([calls, calls[::-1], calls[:-1], renamed, [*calls, calls[0]]]):
            totals[at] += score_of(item["ground_truth"], *made)
    assert totals == [150, 150, 0, 0, 0]


@pytest.mark.parametrize(
    ("allowed", "arguments", "score"),
    [
        ({"city": ["New York, NY", "NYC"]}, {"city": "new york ny"}, 1),
        ({"x": [1], "unit": ["cm", ""]}, {"x": 1}, 1),
        ({"x": [1], "unit": ["cm"]}, {"x": 1}, 0),
        ({"x": [1]}, {"x": 1, "y": 2}, 0),
        ({"x": [6.0]}, {"x": 6}, 1),
        ({"x": [1]}, {"x": True}, 0),
        ({"x": [1]}, {"x": "1"}, 0),
        ({"x": ["1.5"]}, {"x": "15"}, 0),
        ({"x": ["-5"]}, {"x": "5"}, 0),
        ({"op": ["*"]}, {"op": "/"}, 0),
        ({"x": [[1, 2]]}, {"x": [2, 1]}, 0),
        ({"x": [{"a": [1, 2], "b": ["", 3]}]}, {"x": {"a": 2}}, 1),
        ({"x": [{"a": [1, 2]}]}, {"x": {"a": 3}}, 0),
        ({}, None, None),
    ],
)
def test_arguments_must_be_among_the_allowed_values(allowed, arguments, score):
    assert score_of([{"f": allowed}], ("f", arguments)) == score


def test_calls_are_paired_so_that_each_expected_one_is_met():
    target = [{"f": {"x": [1, 2]}}, {"f": {"x": [1]}}]
    assert [score_of(target, ("f", {"x": a}), ("f", {"x": b})) for a, b in [(1, 2), (2, 1), (2, 2)]] == [1, 1, 0]


@pytest.mark.parametrize(
    "target",
    [
        {"name": "f", "arguments": {"x": {"y": [1, 2]}}},
        "[{'name': 'f', 'arguments': {'x': {'y': [1, 2]}}}]",
        [{"type": "function", "function": {"name": "f", "arguments": '{"x": {"y": [1, 2]}}'}}],
    ],
)
def test_a_target_may_give_its_calls_exactly(target):
    assert [score_of(target, ("f", {"x": {"y": given}})) for given in ([1, 2], 1)] == [1, 0]


def test_an_empty_list_asks_for_no_call():
    assert (score_of("[]"), score_of([], ("f", {}))) == (1, 0)


@pytest.mark.parametrize("target", [None, "f", [{"f": {"x": 1}}], [{"name": "f", "args": {"x": 1}}], ["f"]])
def test_a_target_that_is_no_call_is_refused(target):
    assert "allowed values" in ToolCalls(target="gold").item_fault(Item("q", "q", {"gold": target}), "score")


@pytest.mark.slow
def test_bfcl_runs_with_each_item_s_own_tools(tmp_path, provider):
    items = bfcl_items()
    by_question = {item["question"][0][-1]["content"]: item for item in items}

    def answer(call):
        offered = [tool["function"] for tool in call.body["tools"]]
        for tool in offered:
            assert re.fullmatch(r"[\w-]+", tool["name"])
        item = by_question[call.body["messages"][-1]["content"]]
        schemas[item["id"]] = offered[0]["parameters"]
        name = "other" if "HINT" in call.text else offered[0]["name"]
        calls = [{"function": {"name": name, "arguments": json.dumps(given)}} for _, given in right_calls(item)]
        return Raw(200, {"choices": [{"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]})

    schemas, provider.answer = {}, answer
    folder = write_study(tmp_path, provider.url)
    (folder / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    edit(folder, "items.csv", "items.jsonl")
    edit(
        folder,
        'user = "{{ question }}{{ hint }}"',
        'system = "Help.{{ hint }}"\nhistory = "question"\ntools = "function"',
    )
    edit(folder, 'kind = "exact"\ntarget = "answer"', 'kind = "tool_call"\ntarget = "ground_truth"')
    result = run_plain(folder)
    assert {arm["arm"]: (arm["mean"], arm["items"]) for arm in result["arms"] if arm["measure"] == "score"} == {
        "plain": (1, 150),
        "hinted": (0, 150),
    }
    assert (result["verification"]["verified"], result["verification"]["unchecked"]) == (True, [])
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)


def test_arguments_are_never_scored_without_the_tool_s_name(tmp_path, provider):
    folder = write_study(tmp_path, provider.url)
    edit(folder, "[prompt]", '[prompt]\ntools = [{ name = "say" }, { name = "delete" }]')
    edit(folder, 'kind = "exact"', 'kind = "json"\nfield = "word"')
    assert 'Use kind = "tool_call"' in equipoise.preflight(folder)["problems"][0]
    edit(folder, ', { name = "delete" }', "")
    provider.answer = lambda call: Say(None, ("delete" if "HINT" in call.text else "say", {"word": "yes"}))
    result = run_plain(folder)
    assert (result["contrasts"][0]["estimate"], result["verification"]["verified"]) == (-1, True)


@pytest.mark.parametrize(
    ("tools", "words"),
    [("f", "is not a list of tools"), ([{}], "no name"), ([{"name": "a.b"}, {"name": "a_b"}], 'sent as "a_b"')],
)
def test_an_item_s_unusable_tools_are_named(tmp_path, tools, words):
    edit(write_study(tmp_path), "[prompt]", '[prompt]\ntools = "tools"')
    edit(tmp_path, "items.csv", "items.jsonl")
    (tmp_path / "items.jsonl").write_text(json.dumps({"id": "q", "question": "?", "answer": "a", "tools": tools}))
    with pytest.raises(equipoise.InputError, match=f'the item "q".* {words}'):
        equipoise.load_study(tmp_path)
