"""What each vendor is sent, and what preflight refuses to send. No test here leaves the loopback address."""

import json

import pytest

import equipoise
from equipoise.errors import CheckFailed, InputError
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.chat import Chat
from equipoise.tasks.wire.messages import Messages
from equipoise.tasks.wire.quirks import quirks, schema_checks
from equipoise.tasks.wire.requests import addressed, build_body
from equipoise.units.messages import Prompt
from tests.provider import Provider
from tests.support import edit, run_plain, write_study


def study_of(folder, seat, plain="", hinted="", contract=""):
    """A study whose seat has these lines. If an arm is given parameters, the arms differ in nothing else."""
    write_study(folder, items=6, seat=seat, more=contract and f"[contract]\nparams = {json.dumps([contract])}")
    edit(folder, 'api = "openai-chat"\nbase_url = "http://127.0.0.1:9/v1"\nmodel = "simulated"\n', "")
    if plain or hinted:
        edit(folder, 'hint = ""', f'hint = ""\nparams = {{ {plain} }}')
        edit(folder, 'hint = " HINT"', f'hint = ""\nparams = {{ {hinted} }}')
    return folder


@pytest.fixture
def openai(monkeypatch):
    """A second local server, to which the default address leads."""
    server = Provider()
    monkeypatch.setattr(Chat, "address", server.url)
    yield server
    server.close()


def test_a_claude_model_and_key_go_to_anthropic(tmp_path, provider, openai, monkeypatch):
    monkeypatch.setattr(Messages, "address", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "simulated-key")
    run_plain(study_of(tmp_path, 'model = "claude-sonnet-4-5"\napi_key_env = "ANTHROPIC_API_KEY"'))
    assert {(call.path, call.headers["x-api-key"]) for call in provider.calls} == {("/v1/messages", "simulated-key")}
    assert not openai.calls


@pytest.mark.parametrize(
    ("model", "key", "host"),
    [
        ("claude-sonnet-4-5", "ANTHROPIC_API_KEY", "api.anthropic.com"),
        ("gemini-2.5-flash", "GOOGLE_API_KEY", "generativelanguage.googleapis.com"),
        ("grok-4", "XAI_API_KEY", "api.x.ai"),
        ("deepseek-chat", "DEEPSEEK_API_KEY", "api.deepseek.com"),
        ("anthropic/claude-sonnet-4.5", "OPENROUTER_API_KEY", "openrouter.ai"),
        ("gpt-4o", "MY_KEY", "api.openai.com"),
    ],
)
def test_preflight_shows_the_host_that_gets_the_request(tmp_path, model, key, host):
    folder = study_of(tmp_path, f'model = "{model}"\napi_key_env = "{key}"')
    assert [seat["host"] for seat in equipoise.preflight(folder)["seats"]] == [host]
    assert addressed(equipoise.load_study(folder).spec.seats["small"], b"").url.startswith(f"https://{host}/")


@pytest.mark.parametrize(
    "seat",
    [
        'model = "claude-sonnet-4-5"\napi_key_env = "MY_KEY"',
        'model = "gpt-4o"\napi_key_env = "ANTHROPIC_API_KEY"',
        'model = "gpt-4o"\nheaders_env = { api-key = "AZURE_OPENAI_KEY" }',
        'model = "gemini-2.5-flash"\napi_key_secret = "anthropic-key"',
        'model = "llama-3.1-8b"\napi = "openai-chat"\napi_key_env = "MY_KEY"',
        'model = "our-own"\napi_key_env = "MY_KEY"',
        'model = "gpt-4o"\nserver = "vllm"',
    ],
)
def test_a_seat_that_may_not_be_openai_s_sends_it_nothing(tmp_path, openai, monkeypatch, seat):
    for variable in ("MY_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_KEY"):
        monkeypatch.setenv(variable, "simulated-key")
    for command in (equipoise.preflight, run_plain):
        with pytest.raises(InputError, match=r'seats\.small: with no address.*OpenAI.*Set "base_url"'):
            command(study_of(tmp_path, seat))
    assert not openai.calls


@pytest.mark.parametrize("key", ["base_url", "base_url_env"])
@pytest.mark.parametrize("path", ["/chat/completions", "/chat/completions/", "/responses", "/messages"])
def test_an_address_that_ends_in_a_call_s_path_is_refused(tmp_path, provider, monkeypatch, key, path):
    monkeypatch.setenv("GATEWAY", provider.url + path)
    folder = study_of(tmp_path, f'model = "m"\n{key} = "{provider.url + path if key == "base_url" else "GATEWAY"}"')
    for command in (equipoise.preflight, run_plain):
        with pytest.raises(InputError, match=f'ends in "{path.rstrip("/")}"'):
            command(folder)
    assert not provider.calls


@pytest.mark.parametrize("name", ["temperature", "max_tokens", "reasoning_effort", "presence_penalty"])
def test_a_parameter_on_a_seat_is_shown_its_place(tmp_path, name):
    with pytest.raises(InputError, match=rf"seats\.small\.{name}: .* params = {{ {name} = "):
        equipoise.load_study(write_study(tmp_path, seat=f"{name} = 1"))


@pytest.mark.parametrize(("hinted", "required"), [("temperature = 1", True), ("", None)])
def test_openrouter_must_heed_a_parameter_in_which_arms_differ(tmp_path, provider, hinted, required):
    seat = f'api = "openrouter"\nmodel = "a/b"\nbase_url = "{provider.url}"'
    folder = study_of(tmp_path, seat, hinted=hinted, contract=hinted and "temperature")
    assert any('data_collection = "deny"' in warning for warning in equipoise.preflight(folder)["warnings"])
    edit(folder, "max_tokens = 20", 'max_tokens = 20, provider = { data_collection = "deny" }')
    assert not any("OpenRouter" in warning for warning in equipoise.preflight(folder)["warnings"])
    assert run_plain(folder)["verification"]["verified"]
    routings = [call.body["provider"] for call in provider.calls]
    assert {(routing["data_collection"], routing.get("require_parameters")) for routing in routings} == {
        ("deny", required)
    }


def test_arms_that_differ_only_in_a_dropped_parameter_send_nothing(tmp_path, provider):
    folder = study_of(tmp_path, f'model = "m"\nserver = "ollama"\nbase_url = "{provider.url}"', hinted="top_k = 4")
    with pytest.raises(CheckFailed, match=r'differ only in what their endpoint ignores.*"top_k"'):
        run_plain(folder)
    assert not provider.calls


OFF = 'thinking = { type = "disabled" }'


@pytest.mark.parametrize(
    ("plain", "hinted", "go"),
    [
        ("temperature = 0", "temperature = 1", False),
        ('reasoning_effort = "medium"', 'reasoning_effort = "xhigh"', False),
        ('reasoning_effort = "high"', 'reasoning_effort = "max"', True),
        (f"temperature = 0, {OFF}", f"temperature = 1, {OFF}", True),
    ],
)
def test_deepseek_s_thinking_makes_some_arms_alike(tmp_path, plain, hinted, go):
    folder = study_of(tmp_path, 'model = "deepseek-v4-pro"\nbase_url = "https://api.deepseek.com"', plain, hinted)
    assert equipoise.preflight(folder)["go"] == go


@pytest.mark.parametrize(
    ("model", "more", "thinking"),
    [
        ("claude-opus-4-6", "", "adaptive"),
        ("claude-sonnet-4-6", "", "adaptive"),
        ("claude-sonnet-4-5", ', model = "claude-opus-4-8"', "adaptive"),
        ("claude-opus-4-6", f", {OFF}", "disabled"),
        ("claude-opus-4-5-20251101", "", None),
        ("claude-opus-4-20250514", "", None),
    ],
)
def test_an_effort_turns_claude_s_thinking_on(tmp_path, provider, model, more, thinking):
    seat = f'api = "anthropic"\nmodel = "{model}"\nbase_url = "{provider.url}"'
    run_plain(
        study_of(tmp_path, seat, hinted=f'reasoning_effort = "high"{more}', contract="" if more else "reasoning_effort")
    )
    sent = {("output_config" in call.body, call.body.get("thinking", {}).get("type")) for call in provider.calls}
    assert sent == {(False, None), (True, thinking)}


def test_openai_is_told_not_to_store_and_replies_from_before_that_are_reused(tmp_path, provider, monkeypatch):
    folder = write_study(tmp_path, provider.url, seat='server = "openai"')
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Chat, "implied_fields", lambda *_: {})
        run_plain(folder)
    assert {call.body.get("store") for call in provider.calls} == {None}
    edit(folder, "[score]", '[arms.third]\nhint = "!"\n[score]')
    result = run_plain(folder, new=True, reuse=True, reason="a third arm")
    assert result["status"] == "complete", result["reasons"]
    assert (result["reused"], result["verification"]["mismatches"]) == (20, [])
    assert [call.body["store"] for call in provider.calls[20:]] == [False] * 10


@pytest.mark.parametrize(
    ("seat", "params", "store"),
    [({}, {}, False), ({}, {"store": True}, True), ({"server": "gemini"}, {}, None)],
)
def test_only_openai_gets_store_and_a_study_can_set_it(seat, params, store):
    assert json.loads(build_body(Seat(model="gpt-4o", **seat), Prompt.of("?"), params)).get("store") is store


@pytest.mark.parametrize(
    ("seat", "params", "tools", "words"),
    [
        ({"model": "gpt-6-sol"}, {"temperature": 0}, 0, 'may refuse "temperature"'),
        ({"model": "gpt-4o"}, {"model": "gpt-7.2", "top_p": 0.5}, 0, 'gpt-7.2 may refuse "top_p"'),
        ({"model": "gpt-6"}, {"max_tokens": 16}, 0, "cap of 16"),
        ({"model": "gpt-6-astra"}, {}, 1, "openai-responses"),
        ({"model": "gpt-6.1-sol"}, {}, 1, "openai-responses"),
        ({"model": "claude-sonnet-5", "api": "anthropic"}, {"max_tokens": 2000, "top_k": 1}, 0, 'refuse "top_k"'),
        ({"model": "claude-opus-6-1", "api": "anthropic"}, {"max_tokens": 16}, 0, "cap of 16"),
        ({"model": "gemini-2.0-flash", "server": "gemini"}, {"logprobs": True}, 0, 'Gemini refuses "logprobs"'),
        ({"model": "gpt-35-turbo"}, {"max_tokens": 16, "temperature": 0}, 1, None),
        ({"model": "claude-3-7-sonnet-20250219", "api": "anthropic"}, {"max_tokens": 16, "top_k": 1}, 1, None),
    ],
)
def test_a_warning_covers_a_version_and_all_later_ones(seat, params, tools, words):
    found = list(quirks("s", Seat(**seat), params, requires_tool=False, tools=tools))
    assert [check.warning and words in check.detail for check in found] == ([True] if words else [])


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"oneOf": [{"type": "string"}]}, '"oneOf"'),
        ({"not": {"type": "null"}}, '"not"'),
        ({"type": "string", "minLength": 1}, '"minLength"'),
        ({"type": "string", "maxLength": 9}, '"maxLength"'),
        ({"type": "array", "uniqueItems": True}, '"uniqueItems"'),
        ({"type": "array", "minItems": 2}, '"minItems"'),
        ({"$ref": "#"}, "recursive"),
        ({"$ref": "#/$defs/list"}, None),
        ({"type": "array", "minItems": 1}, None),
    ],
)
def test_anthropic_s_limits_on_a_schema_are_a_no_go(answer, words):
    shared = {"list": {"type": "array", "items": {"$ref": "#/$defs/word"}}, "word": {"type": "string"}}
    schema = {"type": "object", "properties": {"answer": answer}, "additionalProperties": False, "$defs": shared}
    found = list(schema_checks("s", Seat(api="anthropic", model="m"), schema))
    assert [not check.warning and words in check.detail for check in found] == ([True] if words else [])


def test_recursion_through_two_definitions_is_found():
    shared = {name: {"type": "array", "items": {"$ref": f"#/$defs/{other}"}} for name, other in ("ab", "ba")}
    [check] = schema_checks("s", Seat(api="anthropic", model="m"), {"$ref": "#/$defs/a", "$defs": shared})
    assert "recursive" in check.detail
