import json
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from equipoise.spec.prices import Price
from equipoise.spec.seats import Seat
from equipoise.tasks.wire import FORMATS
from equipoise.tasks.wire.failures import KINDS, retry_after
from equipoise.tasks.wire.prices import Tariff
from equipoise.tasks.wire.replies import RawReply, parse


def read(body, status=200, headers=None, api="openai-chat"):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return parse(FORMATS[api], RawReply(status, headers or {}, content))


def chat(content="hi", finish="stop", **message):
    return {"choices": [{"message": {"content": content, **message}, "finish_reason": finish}]}


def gemini(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "45.8s"}]
    return [
        {
            "error": {
                "code": 429,
                "message": "You exceeded your current quota",
                "status": "RESOURCE_EXHAUSTED",
                "details": details,
            }
        }
    ]


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, {"error": {"code": 429, "message": "slow"}}, "throttled"),
        (200, {"error": {"code": 402, "message": "pay"}}, "no_credit"),
        (200, {"choices": [{"message": {"content": "par"}, "error": {"code": 502}}]}, "server_error"),
        (200, {"choices": []}, "bad_body"),
        (200, b"\n\n" + json.dumps(chat()).encode(), "ok"),
        (429, {"error": {"type": "insufficient_quota"}}, "no_credit"),
        (429, {"error": {"code": "project_spend_limit_exceeded"}}, "no_credit"),
        (
            429,
            {"error": {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}},
            "no_credit",
        ),
        (429, {"error": {"code": "rate_limit_exceeded", "message": "Too many tokens for this context"}}, "throttled"),
        (429, gemini("GenerateRequestsPerMinutePerProject"), "throttled"),
        (429, gemini("GenerateRequestsPerDayPerProject"), "no_credit"),
        (429, b"<html>Too many requests</html>", "throttled"),
        (400, {"error": {"type": "invalid_request_error", "message": "Your credit balance is too low"}}, "no_credit"),
        (400, {"object": "error", "message": "This model's maximum context length is 8"}, "too_long"),
        (400, {"error": {"type": "exceed_context_size_error"}}, "too_long"),
        (400, {"error": {"message": "Unsupported parameter"}}, "bad_request"),
        (403, {"error": {"metadata": {"reasons": ["x"], "flagged_input": "my spending limit per day"}}}, "moderated"),
        (403, {"error": {"message": "no permission"}}, "bad_key"),
        (402, {"error": {"metadata": {"limit_source": "openrouter_in_flight_budget"}}}, "no_credit"),
        (529, {"error": {"type": "overloaded_error"}}, "throttled"),
        (408, b"", "server_error"),
        (301, b"", "redirected"),
    ],
)
def test_the_body_is_read_before_the_status(status, body, cause):
    assert read(body, status).cause == cause


def test_a_402_that_gives_a_time_to_wait_is_temporary():
    assert read({"error": {"message": "in flight"}}, 402, {"retry-after": "2"}).cause == "throttled"


def test_retry_after_is_read_in_all_its_forms():
    assert retry_after({"retry-after-ms": "250", "retry-after": "9"}, None) == 0.25
    assert retry_after({"retry-after": "1.5"}, None) == 1.5
    assert retry_after({"retry-after": formatdate(time.time() + 600, usegmt=True)}, None) == pytest.approx(600, abs=30)
    assert retry_after({"retry-after": formatdate(0, usegmt=True)}, None) == 0
    assert read(gemini("PerMinute"), 429).wait_s == 45.8
    assert [retry_after({"retry-after": text}, None) for text in ("-1", "nan", "inf", "soon")] == [None] * 4


@pytest.mark.parametrize(
    "body",
    [
        chat("<think>It is A</think>B"),
        chat("It is A</think>B"),
        chat("B<think>or A"),
        chat("B", reasoning_content="It is A"),
        chat([{"type": "thinking", "thinking": "It is A"}, {"type": "text", "text": "B"}]),
    ],
)
def test_hidden_reasoning_is_never_the_text(body):
    assert read(body).reply.text == "B"


def test_null_content_is_the_model_s_failure_only_where_it_had_its_say():
    assert read(chat(None, "length")).reply.cut_off
    assert read(chat(None, refusal="No.")).reply.refused
    assert read(chat(None)).reply is None


@pytest.mark.parametrize(
    ("api", "usage", "microdollars"),
    [
        (
            "openai-chat",
            {
                "prompt_tokens": 100,
                "completion_tokens": 7,
                "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
            },
            30 + 6 + 20 + 70,
        ),
        ("openai-chat", {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 105}, 9 + 960),
        (
            "openai-responses",
            {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}},
            40 + 6 + 70,
        ),
        (
            "anthropic",
            {
                "input_tokens": 100,
                "output_tokens": 7,
                "cache_read_input_tokens": 60,
                "cache_creation_input_tokens": None,
            },
            100 + 6 + 70,
        ),
        ("openrouter", {"cost": 0.000005, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.0001}}, 105),
    ],
)
def test_each_token_is_in_one_price_class(api, usage, microdollars):
    tariff = Tariff.of(Seat(model="m", price=Price(input=1, output=10, cache_read=0.1, cache_write=2)))
    assert tariff.cost(read({"usage": usage}, api=api)) == microdollars * 10**6


KEYS = "choices message content tool_calls function name arguments "
KEYS += "finish_reason error usage output type text refusal code cost"
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.sampled_from([*KEYS.split(), "stop", "tool_use", "output_text"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
)
SHAPED = (
    JSON
    | st.builds(lambda one: {"choices": [{"message": one}]}, JSON)
    | st.builds(lambda one: {"output": [one], "content": [one]}, JSON)
)


@given(
    st.binary() | SHAPED,
    st.sampled_from([200, 400, 429, 500]),
    st.sampled_from(["openai-chat", "openai-responses", "anthropic"]),
)
def test_any_body_is_classified(body, status, api):
    response = read(body, status, api=api)
    assert response.cause in KINDS
    assert response.reply is None or isinstance(response.reply.text, str)
