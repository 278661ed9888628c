"""Requests, held against the vendors' own SDK types."""

import json
from collections.abc import Iterator

import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

from equipoise.spec.seats import Seat
from equipoise.tasks.wire.quirks import quirks, schema_checks
from equipoise.tasks.wire.requests import build_body, forced_tool
from equipoise.units.messages import Message, Prompt, Tool

SCHEMA = {"type": "object", "properties": {"move": {"type": "string"}}, "required": ["move"]}
TURNS = [Message("system", "Be brief."), Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Go")]
TOOLS = [Tool("submit", "Submit a move.", SCHEMA), Tool("resign", "Give up.", {"type": "object"})]
PROMPTS = [
    Prompt(TURNS),
    Prompt(TURNS, TOOLS),
    Prompt(TURNS, TOOLS, "submit"),
    Prompt(TURNS, TOOLS[:1], "submit"),
    Prompt(TURNS, schema=SCHEMA),
]
VENDORS = {
    "openai-chat": (CompletionCreateParamsNonStreaming, {"reasoning_effort": "low"}),
    "openai-responses": (ResponseCreateParamsNonStreaming, {"reasoning_effort": "low"}),
    "anthropic": (MessageCreateParamsNonStreaming, {"reasoning_tokens": 1024, "reasoning_effort": "low"}),
}


def whole(value):
    """The SDKs' iterables are checked only as they are read."""
    if isinstance(value, dict):
        return {key: whole(inner) for key, inner in value.items()}
    return [whole(inner) for inner in value] if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize("api", VENDORS)
def test_requests_fit_the_vendor_s_types(api):
    kind, params = VENDORS[api]
    types = TypeAdapter(kind)
    for prompt in PROMPTS:
        body = json.loads(build_body(Seat(api=api, model="m"), prompt, {"max_tokens": 2000, **params}))
        # Validation drops the keys that a type lacks, so equality shows that there were none.
        assert whole(types.validate_python(body)) == body
        assert forced_tool(body) == prompt.require_tool


def test_openrouter_s_requests_fit_its_own_types():
    from openrouter.components import ChatRequest

    seat = Seat(api="openrouter", model="a/b", route=["deepinfra"])
    for prompt in PROMPTS:
        body = json.loads(build_body(seat, prompt, {"max_tokens": 2000, "reasoning_effort": "low"}))
        kept = ChatRequest.model_validate(body).model_dump(mode="json", by_alias=True)
        assert {key: kept[key] for key in body} == body


@pytest.mark.parametrize(
    ("seat", "fields"),
    [
        ({"api": "openrouter"}, {"max_tokens": 99, "reasoning": {"max_tokens": 9}}),
        ({"api": "anthropic"}, {"max_tokens": 99, "thinking": {"type": "enabled", "budget_tokens": 9}}),
        ({"server": "vllm"}, {"max_tokens": 99, "thinking_token_budget": 9}),
        (
            {"server": "gemini"},
            {"max_tokens": 99, "extra_body": {"google": {"thinking_config": {"thinking_budget": 9}}}},
        ),
        ({"server": "ollama"}, {"max_tokens": 99}),
        ({"server": "openai"}, {"max_completion_tokens": 99}),
        ({"api": "openai-responses"}, {"max_output_tokens": 99}),
    ],
)
def test_caps_go_out_under_each_endpoint_s_own_names(seat, fields):
    body = json.loads(
        build_body(Seat(model="m", **seat), PROMPTS[0], {"max_completion_tokens": 99, "reasoning_tokens": 9})
    )
    assert {key: body.get(key) for key in fields} == fields


def test_a_lone_surrogate_survives_in_a_request():
    body = build_body(Seat(model="m"), Prompt.of("a\ud800\\ud800\u2028é"), {})
    assert json.loads(body)["messages"][0]["content"] == "a\ud800\\ud800\u2028é"


@pytest.mark.parametrize(
    ("seat", "params", "tool", "warning", "words"),
    [
        ({"api": "anthropic"}, {"max_tokens": 9, "seed": 1}, False, False, '"seed"'),
        ({"api": "anthropic"}, {}, False, False, '"max_tokens"'),
        ({"api": "anthropic", "model": "claude-opus-5-5"}, {"max_tokens": 9}, True, True, "required tool"),
        ({"server": "gemini"}, {"top_k": 4}, False, False, '"top_k"'),
        ({"server": "openai", "model": "gpt-5.1"}, {"temperature": 0}, False, True, '"temperature"'),
        ({"api": "anthropic", "model": "claude-opus-4-7"}, {"max_tokens": 9, "top_p": 1}, False, True, '"top_p"'),
        ({"model": "openai/gpt-oss-20b"}, {"max_tokens": 16}, False, True, "cap of 16"),
        ({}, {"max_tokens": 200, "reasoning_effort": "low"}, False, True, "cap of 200"),
        ({"base_url": "http://127.0.0.1:11434/v1"}, {}, True, False, "required tool"),
        ({"api": "openrouter"}, {"seed": 1}, False, True, "silently drop"),
        ({"api": "openai-responses", "base_url": "http://127.0.0.1:8080/v1"}, {}, False, True, "cut-off reply"),
        ({"api": "local"}, {"reasoning_tokens": 1}, False, True, "silently drops"),
    ],
)
def test_known_refusals_and_drops_are_named(seat, params, tool, warning, words):
    found = next(quirks("s", Seat(**{"model": "m", **seat}), params, requires_tool=tool, tools=int(tool)))
    assert (found.passed, found.warning) == (False, warning)
    assert words in found.detail


@pytest.mark.parametrize(
    ("model", "params"),
    [
        ("gpt-5.1", {"max_tokens": 16, "reasoning_effort": "none", "temperature": 0}),
        ("gpt-4o-mini", {"max_tokens": 16}),
        ("o3", {"max_tokens": 8000}),
        ("Qwen3-8B", {"max_tokens": 16, "chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
def test_sound_parameters_get_no_warning(model, params):
    assert list(quirks("s", Seat(model=model), params, requires_tool=False, tools=0)) == []


CLOSED = SCHEMA | {"additionalProperties": False}


@pytest.mark.parametrize(
    ("seat", "schema", "warning", "words"),
    [
        ({}, SCHEMA, False, "at the top, the object is open"),
        ({}, CLOSED | {"required": []}, False, '"move" is optional'),
        ({}, CLOSED | {"properties": {"move": {"type": "array", "items": SCHEMA}}}, False, "at properties.move.items"),
        ({}, CLOSED | {"properties": {"move": {"type": "strng"}}}, False, "not a valid schema"),
        ({"api": "openai-responses"}, {"type": "string"}, False, 'must be "object"'),
        ({"api": "anthropic"}, CLOSED | {"properties": {"n": {"minimum": 0}}}, False, '"minimum" is not supported'),
        ({"base_url": "http://127.0.0.1:9/v1"}, SCHEMA, True, "may refuse"),
    ],
)
def test_a_schema_that_strict_mode_refuses_is_named(seat, schema, warning, words):
    seat = Seat(model="m", **seat)
    [found] = schema_checks("s", seat, schema)
    assert (found.passed, found.warning, words in found.detail) == (False, warning, True)
    assert list(schema_checks("s", seat, CLOSED)) == []
