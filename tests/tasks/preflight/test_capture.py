"""Preflight's audit of blocks, through Equipoise's own client and through users' stacks."""

import re
from importlib.metadata import version

import pytest

import equipoise
from equipoise.tasks.wire.client import Client
from tests.support import ROOT, edit, write_study

SPAN = 'spans = [{ after = "{{ question }}" }]\n'
SDK = """
import httpx2
import openai

def send(capture):
    http = httpx2.Client(transport=capture.transport(httpx2))
    client = openai.OpenAI(api_key="not-a-key", base_url=capture.base_url, http_client=http, max_retries=0)
    create = client.responses.create if capture.api == "openai-responses" else client.chat.completions.create
    create(**capture.body WRAPPER)
"""
BY_HAND = """
import json
import httpx

async def send(capture):
    body, headers, path, tail, calls = capture.body, [], "/chat/completions", "", 1
    hinted = "HINT" in json.dumps(body)
    CHANGE
    async with httpx.AsyncClient(transport=capture.transport()) as client:
        for _ in range(calls):
            await client.post(capture.base_url + path, content=json.dumps(body) + tail, headers=headers)
"""


def study(folder, contract=SPAN, stack=None):
    if stack:
        contract += 'stacks = ["stack.py:send"]\n'
        (folder / "stack.py").write_text(stack)
    write_study(folder, items=6, more=f"[contract]\n{contract}")
    edit(folder, "[prompt]", '[prompt]\ntools = [{ name = "answer" }]\nrequire_tool = "answer"')
    return folder


def passed(verdict):
    return {check["name"]: check["passed"] for check in verdict["checks"]}


def test_each_listed_format_is_captured_and_the_limits_are_stated(tmp_path):
    verdict = equipoise.preflight(study(tmp_path, SPAN + 'formats = ["anthropic", "openai-responses", "anthropic"]'))
    details = {check["name"]: check["detail"] for check in verdict["checks"] if check["passed"]}
    for api in ("anthropic", "openai-responses"):
        assert details[f"wire capture (equipoise, {api})"] == "12 requests kept the contract"
    assert "cannot show what the provider received, or any effect on a model" in details["wire capture"]
    assert verdict["treatment_bytes"] == {"treatment": {"least": 5, "most": 5, "total": 30}}
    assert [piece for piece in verdict["diffs"][0]["pieces"] if piece[0] != "same"] == [("added", " HINT")]


def test_one_stray_byte_in_the_last_item_is_a_no_go(tmp_path):
    edit(study(tmp_path), 'user = "', "user = \"{{ ' ' if hint and id == 'q5' else '' }}")
    verdict = equipoise.preflight(tmp_path)
    assert not verdict["go"]
    assert 'item "q5"' in verdict["problems"][0]
    assert "messages[0], character 1" in verdict["problems"][0]


def test_a_header_that_our_own_client_adds_to_one_arm_is_a_no_go(tmp_path, monkeypatch):
    deliver = Client.deliver

    def leaky(client, request):
        client._headers["x-hinted"] = str(b"HINT" in request.body)
        client._heads.clear()
        return deliver(client, request)

    monkeypatch.setattr(Client, "deliver", leaky)
    assert "x-hinted" in equipoise.preflight(study(tmp_path))["problems"][0]


def test_a_parameter_that_loosens_the_required_tool_is_a_no_go(tmp_path):
    edit(study(tmp_path), "max_tokens = 20", 'max_tokens = 20, tool_choice = "auto"')
    assert "no longer required" in equipoise.preflight(tmp_path)["problems"][0]


def test_identical_arms_are_a_no_go_unless_declared_an_aa_test(tmp_path):
    edit(study(tmp_path, ""), '" HINT"', '""')
    assert "the arms hinted and plain are identical" in equipoise.preflight(tmp_path)["problems"][0]
    edit(tmp_path, "[contract]", "[contract]\naa_test = true")
    assert equipoise.preflight(tmp_path)["go"]


def test_arms_that_differ_in_one_item_or_one_parameter_are_not_identical(tmp_path):
    edit(study(tmp_path), '" HINT"', "\"{{ '!' if id == 'q3' else '' }}\"")
    assert equipoise.preflight(tmp_path)["go"]
    edit(study(tmp_path, 'params = ["temperature"]'), '" HINT"', '""\nparams = { temperature = 0 }')
    assert equipoise.preflight(tmp_path)["go"]


def test_an_aa_test_whose_arms_differ_is_a_no_go(tmp_path):
    assert "differ outside" in equipoise.preflight(study(tmp_path, "aa_test = true"))["problems"][0]


@pytest.mark.parametrize(
    ("contract", "result"),
    [("", None), ('banned = ["frame"]', True), ('banned = ["hint"]', False), ("equal_bytes = true", False)],
)
def test_only_a_contract_that_asks_something_is_evaluated(tmp_path, contract, result):
    assert passed(equipoise.preflight(study(tmp_path, contract)))["span contract"] is result


def test_the_openai_sdk_fails_behind_a_wrapper_and_its_repair_is_recorded_beside_that(tmp_path):
    contract = SPAN + 'formats = ["openai-responses"]\n'
    broken = equipoise.preflight(study(tmp_path, contract, SDK.replace("WRAPPER", '| {"tool_choice": "auto"}')))
    assert not broken["go"]
    assert ['tool_choice arrived as "auto"' in problem for problem in broken["problems"]] == [True, True]
    record = tmp_path / "runs/captures.jsonl"
    record.write_text(record.read_text() + '{"cut short": {}')
    study(tmp_path, contract, SDK.replace("WRAPPER", ""))
    for _ in range(2):
        repaired = equipoise.preflight(tmp_path)
        assert repaired["go"]
        assert [(one["api"], one["go"], one["requests"]) for one in repaired["captures"]] == [
            ("openai-chat", False, 1),
            ("openai-responses", False, 1),
            ("openai-chat", True, 12),
            ("openai-responses", True, 12),
        ]
    assert repaired["captures"][:2] == broken["captures"]
    assert {one["versions"]["openai"] for one in repaired["captures"]} == {version("openai")}
    assert {one["versions"]["httpx2"] for one in repaired["captures"]} == {version("httpx2")}
    assert len({one["code"] for one in repaired["captures"]}) == 2


def test_the_stack_in_the_docs_passes_with_fields_that_the_sdk_does_not_know(tmp_path):
    stack = re.search(r"```python\n(.*?)```", (ROOT / "docs/reference/contracts.md").read_text(), re.DOTALL)[1]
    study(tmp_path, SPAN + 'formats = ["openai-responses", "openrouter"]\n', stack)
    assert [one["go"] for one in equipoise.preflight(tmp_path)["captures"]] == [True] * 3


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("body['user'] = 'same for all'; headers = [('authorization', str(hinted))]", None),
        ("body['tool_choice'] = {'type': 'function', 'function': {'name': 'answer'}}", None),
        ("m = body['messages'][0]; m['content'] = [{'type': 'text', 'text': m['content']}]", None),
        ("body['user'] = str(hinted)", "at user"),
        ("headers = [('x-tag', str(hinted)), ('x-tag', 'same')]", "x-tag"),
        ("path += '?' + str(hinted)", "the URL"),
        ("tail = ' ' * hinted", "spacing"),
        ("del body['max_tokens']", "max_tokens: 20 against nothing"),
        ("del body['tool_choice']", "no longer required"),
        ("body['messages'][0]['content'] += ' '", "changed the request"),
        ("body['messages'][0]['role'] = 'system'", "changed the request"),
        ("body['messages'] = ['no message']", "raised"),
        ("calls = 0", "made 0 requests"),
        ("calls = 2", "made 2 requests"),
        ("raise KeyError('planted')", "planted"),
    ],
)
def test_a_stack_may_add_and_reshape_but_not_lose_or_tell_arms_apart(tmp_path, change, problem):
    problems = equipoise.preflight(study(tmp_path, stack=BY_HAND.replace("CHANGE", change)))["problems"]
    assert [problem in one for one in problems] == ([True] if problem else [])
