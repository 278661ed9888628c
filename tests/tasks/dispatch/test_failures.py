"""What becomes of a unit, over real HTTP."""

import json
from collections import Counter

import pytest

from equipoise.processes.children import free_port
from tests.provider import HANG_UP, TRICKLE, Provider, Raw, Say, error
from tests.support import edit, events, exported, run_plain, write_study

DEATHS = {
    "server_error": Raw(502, b"<html>Bad gateway</html>"),
    "error_body": Raw(200, {"error": {"message": "upstream broke"}}),
    "blank_body": Raw(200, b"\n\n"),
    "bad_body": Raw(200, b'{"choices": [{"mess'),
    "null_content": Say(None),
    "broken_connection": HANG_UP,
    "deadline": TRICKLE,
    "too_large": Say("x" * 20_000),
    "cached_reply": Raw(200, {"choices": [{"message": {"content": "yes"}}]}, {"X-OpenRouter-Cache-Status": "HIT"}),
}
VICTIM = "Question 3? HINT"


@pytest.mark.parametrize("cause", DEATHS)
def test_a_dead_call_is_sent_exactly_twice(tmp_path, provider, cause):
    provider.answer = lambda call: DEATHS[cause] if call.text == VICTIM else "yes"
    limits = "timeout_s = 2" if cause == "deadline" else "max_reply_bytes = 10000"
    result = run_plain(write_study(tmp_path / "s", provider.url, dispatch=limits))
    assert Counter(call.text for call in provider.calls)[VICTIM] == 2
    assert (result["units"]["scored"], result["units"]["dropped"], result["retried"]) == (19, 1, 1)
    assert [(call["attempt"], call["cause"]) for call in result["attrition"]] == [(1, cause), (2, cause)]


def test_a_retry_that_is_answered_is_scored(tmp_path, provider):
    provider.answer = lambda call: error(500) if call.text == VICTIM and call.nth == 1 else "yes"
    result = run_plain(folder := write_study(tmp_path / "s", provider.url))
    assert (result["units"]["scored"], result["retried"]) == (20, 1)
    assert Counter(unit["attempts"] for unit in exported(folder)) == {1: 19, 2: 1}


@pytest.mark.parametrize("api", ["openai-chat", "openrouter", "openai-responses", "anthropic"])
def test_each_format_runs_whole(tmp_path, provider, api):
    provider.answer = lambda call: (
        Say("yes", finish="length") if call.text == VICTIM else "no" if "HINT" in call.text else "yes"
    )
    result = run_plain(write_study(tmp_path / "s", provider.url, api=api))
    assert (result["units"]["scored"], result["units"]["failed"]) == (19, 1)
    assert result["contrasts"][0]["p"] == 2 / 1024
    assert result["spend_usd"] == pytest.approx(20 * (10 * 1.0 + 5 * 2.0) / 1e6)
    assert result["verification"]["verified"]


@pytest.mark.parametrize(("rule", "outcome", "sent"), [("worst", "failed", 1), ("retry", "dropped", 2)])
def test_a_model_failure_follows_the_study_s_rule(tmp_path, provider, rule, outcome, sent):
    provider.answer = lambda call: Say("", finish="content_filter") if call.text == VICTIM else "yes"
    result = run_plain(write_study(tmp_path / "s", provider.url, rules=f'on_model_failure = "{rule}"'))
    assert result["units"][outcome] == 1
    assert len(provider.calls) == 19 + sent
    assert result["contrasts"][0]["estimate"] == (-0.1 if rule == "worst" else 0)


def test_a_prompt_that_is_too_long_is_not_sent_again(tmp_path, provider):
    provider.answer = lambda call: error(400, code="context_length_exceeded") if call.text == VICTIM else "yes"
    result = run_plain(write_study(tmp_path / "s", provider.url, rules="max_dropped = 0"))
    assert (len(provider.calls), result["units"]["dropped"], result["status"]) == (20, 1, "unreliable")


@pytest.mark.parametrize(
    "refusal",
    [
        error(401),
        error(429, type="insufficient_quota"),
        error(404),
        error(404, "no route fits a guardrail"),
        error(400),
    ],
)
def test_being_turned_away_stops_the_run_and_uses_up_no_retry(tmp_path, provider, refusal):
    folder = write_study(tmp_path / "s", provider.url)
    provider.answer = lambda call: refusal
    for _ in range(3):
        result = run_plain(folder)
        assert (result["status"], result["units"]["pending"], result["spend_usd"]) == ("stopped", 20, 0)
    provider.answer = lambda call: "yes"
    result = run_plain(folder)
    assert (result["units"]["scored"], result["retried"]) == (20, 0)


@pytest.mark.parametrize(("odd", "runs"), [(1, 1), (6, 2)])
def test_odd_prompts_that_go_first_do_not_block_the_run(tmp_path, provider, odd, runs):
    def answer(call):
        return error(400) if call.raw in list(dict.fromkeys(one.raw for one in provider.calls))[:odd] else "yes"

    provider.answer = answer
    folder = write_study(tmp_path / "s", provider.url, dispatch="concurrency = 1")
    result = [run_plain(folder) for _ in range(runs)][-1]
    assert (result["units"]["scored"], result["units"]["dropped"]) == (20 - odd, odd)


def test_an_endpoint_that_is_down_costs_no_attempt(tmp_path):
    port = free_port()
    folder = write_study(tmp_path / "s", f"http://127.0.0.1:{port}/v1", dispatch="max_outage_s = 0.3")
    result = run_plain(folder)
    assert result["status"] == "stopped"
    assert "cannot connect" in result["reasons"][0]
    assert exported(folder, "attempts") == []
    provider = Provider(port)
    try:
        result = run_plain(folder)
    finally:
        provider.close()
    assert (result["units"]["scored"], result["retried"]) == (20, 0)


def test_five_draws_are_five_requests_and_five_rows(tmp_path, provider):
    run_plain(folder := write_study(tmp_path / "s", provider.url, top="draws = 5"))
    assert set(Counter(call.raw for call in provider.calls).values()) == {5}
    assert sorted(unit["draw"] for unit in exported(folder) if (unit["item"], unit["arm"]) == ("q0", "plain")) == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_units_go_out_block_by_block_in_the_seed_s_order(tmp_path, provider):
    def order(name, seed):
        provider.calls.clear()
        folder = write_study(tmp_path / name, provider.url, 60, dispatch="concurrency = 1")
        edit(folder, "seed = 7", f"seed = {seed}")
        run_plain(folder)
        return [call.text for call in provider.calls]

    sent = order("a", 1)
    assert [text.removesuffix(" HINT") for text in sent[::2]] == [text.removesuffix(" HINT") for text in sent[1::2]]
    assert 15 < sum("HINT" in text for text in sent[::2]) < 45
    assert order("b", 1) == sent != order("c", 2)


def test_a_key_is_stored_nowhere_even_when_it_is_echoed(tmp_path, provider, monkeypatch):
    key = "sk-test/0123456789abcdef"
    monkeypatch.setenv("TRIAL_KEY", key + "\n")
    echo = json.dumps({"error": {"message": f"bad {key}"}}).replace("/", "\\/").encode()
    provider.answer = lambda call: Raw(500, echo) if call.text == VICTIM else call.headers["authorization"]
    result = run_plain(folder := write_study(tmp_path / "s", provider.url, seat='api_key_env = "TRIAL_KEY"'))
    assert {call.headers["authorization"] for call in provider.calls} == {f"Bearer {key}"}
    assert result["attrition"][0]["excerpt"] == "bad [key]"
    assert not [path for path in folder.rglob("*") if path.is_file() and b"0123456789abcdef" in path.read_bytes()]


def test_openrouter_s_route_cost_and_key_usage_are_recorded(tmp_path, provider):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "cost": 0.00001}
    provider.answer = lambda call: Say(
        "yes", extra={"provider": "Upstream", "system_fingerprint": "fp1", "usage": usage}
    )
    provider.pages["/v1/key"] = lambda: {"data": {"usage": len(provider.calls)}}
    result = run_plain(
        folder := write_study(tmp_path / "s", provider.url, api="openrouter", seat='route = ["upstream"]')
    )
    sent = provider.calls[0]
    assert sent.headers["x-openrouter-cache"] == "false"
    assert sent.body["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert sent.body["provider"] == {"order": ["upstream"], "allow_fallbacks": False, "require_parameters": True}
    assert result["served"] == [
        {"seat": "small", "model": "simulated", "route": "Upstream", "fingerprint": "fp1", "calls": 20}
    ]
    assert result["spend_usd"] == 0.0002
    assert [(event["when"], event["usd"]) for event in events(folder, "key_usage")] == [("before", 0), ("after", 20)]
