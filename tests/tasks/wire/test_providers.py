"""Providers' odd replies and errors, rebuilt from public reports and SDKs. The right classes are model-labelled."""

import json

import pytest

import equipoise
from equipoise.ledger.run import CHARGED
from equipoise.results.wording import units_text
from equipoise.spec.prices import Price
from equipoise.spec.seats import Seat
from equipoise.tasks.wire import FORMATS
from equipoise.tasks.wire.prices import Tariff
from equipoise.tasks.wire.replies import RawReply, parse
from tests.provider import Raw, Say, error
from tests.support import exported, run_plain, write_study

WORDS = "insufficient_quota, 3 apples per day, invalid api key, overloaded, request too large, prompt is too long"
GROQ = {"message": "Failed to generate JSON.", "code": "json_validate_failed", "failed_generation": WORDS}
TOO_LARGE = "Request too large for some-model on tokens per min (TPM): Limit 30000, Requested 30601."
OUTPUT_LIMIT = "Could not finish the message because max_tokens or model output limit was reached."


def read(body, status=200, api="openai-chat"):
    return parse(FORMATS[api], RawReply(status, {}, json.dumps(body).encode()))


def cause_of(parsed):
    return next((name for name in ("cut_off", "refused", "malformed") if getattr(parsed.reply, name, 0)), parsed.cause)


def chat(reason, **more):
    return {"choices": [{"message": {"content": "First, 17 times"}, "finish_reason": reason, **more}]}


@pytest.mark.parametrize(
    ("api", "body", "cause"),
    [
        *[("openai-chat", chat(reason), "ok") for reason in ("stop", "STOP", "eos", "tool_calls", None)],
        *[("openai-chat", chat(reason), "cut_off") for reason in ("model_length", "token_limit")],
        ("openrouter", chat("stop", native_finish_reason="error"), "unfinished"),
        ("openai-chat", chat("sensitive"), "refused"),
        ("openai-chat", chat("function_call_filter: MALFORMED_FUNCTION_CALL"), "malformed"),
        *[("openai-chat", chat(one), "unfinished") for one in ("insufficient_system_resource", "network_error", "odd")],
        ("openrouter", chat("stop", native_finish_reason="insufficient_system_resource"), "unfinished"),
        ("openrouter", chat("stop", native_finish_reason="odd"), "ok"),
        ("anthropic", {"content": [{"type": "text", "text": "First"}], "stop_reason": "odd"}, "unfinished"),
        ("anthropic", {"content": [], "stop_reason": "schema_enforcement_failed"}, "malformed"),
        ("openai-responses", {"output": [], "status": "in_progress"}, "unfinished"),
    ],
)
def test_only_a_known_clean_finish_is_an_answer(api, body, cause):
    assert cause_of(read(body, api=api)) == cause


@pytest.mark.parametrize(
    ("status", "said", "cause", "free"),
    [
        (400, GROQ, "malformed", False),
        (400, {"message": f"Called the tool '{WORDS}'", "code": "tool_use_failed"}, "malformed", False),
        (400, {"message": "Provider returned error", "metadata": {"raw": json.dumps(GROQ)}}, "malformed", False),
        (500, {"message": f"error parsing tool call: raw='{WORDS}'"}, "malformed", False),
        (400, {"message": OUTPUT_LIMIT}, "cut_off", False),
        (400, {"message": "Output blocked by content filtering policy"}, "moderated", False),
        (400, {"message": "The prompt triggered Azure OpenAI's content management policy"}, "moderated", True),
        (429, {"message": TOO_LARGE, "code": "rate_limit_exceeded"}, "too_long", True),
        (413, {"message": TOO_LARGE, "code": "rate_limit_exceeded"}, "too_long", True),
        (429, {"message": TOO_LARGE.replace("30000", "0")}, "no_credit", True),
        (429, {"message": "Rate limit reached: Limit 30000, Used 29000, Requested 2000."}, "throttled", True),
        (529, {"type": "overloaded_error", "message": "Overloaded"}, "throttled", True),
        (529, None, "throttled", True),
        (200, {"code": 529, "message": "Try later"}, "throttled", True),
        (503, {"message": "The model is overloaded.", "status": "UNAVAILABLE"}, "throttled", True),
        (503, {"message": "server busy, please try again"}, "throttled", True),
        (503, {"message": "Service unavailable"}, "server_error", True),
        (400, {"message": "Unsupported parameter"}, "bad_request", True),
        (400, {"message": "Unknown parameter: 'moderation'", "code": "unknown_parameter"}, "bad_request", True),
        (400, {"message": "Input is too long for requested model."}, "too_long", True),
        (400, "This model's maximum prompt length is 131072 but the request contains more.", "too_long", True),
        (422, "Input validation error: `inputs` must have less than 4096 tokens.", "too_long", True),
        (400, {"message": "Please reduce the length of the messages or completion."}, "too_long", True),
        (400, {"message": "The input is longer than the model's context length."}, "too_long", True),
        (429, {"message": "Too many tokens, please wait before trying again."}, "throttled", True),
        (400, {"message": "Your request was rejected as a result of our safety system."}, "moderated", True),
        (403, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO", "moderated", True),
        (429, {"message": "Insufficient balance or no resource package."}, "no_credit", True),
        (429, {"message": "Budget has been exceeded!", "type": "budget_exceeded"}, "no_credit", True),
        (499, {"message": "The operation was cancelled."}, "server_error", False),
        (200, {"code": "429", "message": "Upstream error"}, "throttled", True),
        *[(status, {"message": "Something went wrong"}, "server_error", False) for status in (408, 500, 502, 504)],
    ],
)
def test_an_error_has_its_class_and_is_free_only_if_no_model_ran(status, said, cause, free):
    parsed = read({"error": said}, status)
    assert (cause_of(parsed), Tariff.of(Seat(model="m", price=Price(input=1, output=1))).cost(parsed)) == (
        cause,
        0 if free else None,
    )


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "It failed", "failed_generation": WORDS}},
        {"error": {"message": "It failed", "partial_output": {"message": WORDS}}},
        {"error": {"metadata": {"raw": json.dumps({"error": {"message": "It failed", "failed_generation": WORDS}})}}},
        {"error": {"message": f"[{{'msg': 'It failed', 'input': '{WORDS}'}}]"}},
        {"choices": [{"message": {"content": WORDS}}]},
    ],
)
def test_the_words_that_an_error_quotes_decide_nothing(body):
    assert read(body, 500).cause == "server_error"


CHAT = {"prompt_tokens": 100, "completion_tokens": 7}
WRITES = {"input_tokens": 10, "output_tokens": 7, "cache_creation_input_tokens": 80}


@pytest.mark.parametrize(
    ("api", "usage", "microdollars"),
    [
        ("openai-chat", CHAT | {"prompt_cache_hit_tokens": 60, "prompt_cache_miss_tokens": 40}, 40 + 6 + 70),
        ("openai-chat", CHAT | {"total_tokens": 150, "cost_in_usd_ticks": 4_200_000}, 420),
        ("openai-chat", CHAT | {"prompt_tokens_details": {"cache_write_tokens": 80}}, 20 + 100 + 70),
        ("openai-chat", CHAT | {"cache_creation_input_tokens": 80}, 20 + 100 + 70),
        ("anthropic", WRITES, 10 + 100 + 70),
        ("anthropic", WRITES | {"cache_creation": {"ephemeral_1h_input_tokens": 40}}, 10 + 50 + 80 + 70),
    ],
)
def test_each_provider_s_usage_is_billed(api, usage, microdollars):
    tariff = Tariff.of(Seat(model="m", price=Price(input=1, output=10, cache_read=0.1)))
    assert tariff.cost(read({"usage": usage}, api=api)) == microdollars * 10**6


def test_a_run_ends_each_unit_by_its_class_and_shows_assumed_spend_apart(tmp_path, provider):
    faults = {
        "Question 0? HINT": lambda call: Raw(400, {"error": GROQ}),
        "Question 1? HINT": lambda call: error(400, OUTPUT_LIMIT),
        "Question 2? HINT": lambda call: error(429, TOO_LARGE, code="rate_limit_exceeded"),
        "Question 3? HINT": lambda call: error(400, "Output blocked by content filtering policy"),
        "Question 4? HINT": lambda call: Say("yes", finish="insufficient_system_resource"),
        "Question 5? HINT": lambda call: error(529, type="overloaded_error") if call.nth < 4 else "yes",
    }
    provider.answer = lambda call: faults.get(call.text, lambda call: "yes")(call)
    folder = write_study(tmp_path / "study", provider.url, seat="prompt_tokens = 100")
    result = run_plain(folder)
    outcomes = {unit["item"]: unit["outcome"] for unit in exported(folder) if unit["arm"] == "hinted"}
    assert [outcomes[f"q{n}"] for n in range(6)] == ["failed", "failed", "dropped", "dropped", "dropped", "scored"]
    assert [sum(call.text == text for call in provider.calls) for text in faults] == [1, 1, 1, 1, 2, 4]

    billed, assumed = 17 * (10 + 5 * 2) / 1e6, 3 * (100 + 20 * 2) / 1e6
    for shown in (result, equipoise.status(folder)):
        assert (shown["spend_usd"], shown["assumed_usd"]) == pytest.approx((billed + assumed, assumed))
    assert (result["verification"]["mismatches"], result["verification"]["unchecked"]) == ([], [])
    assert "$0.0003 billed, and $0.0004 assumed" in units_text(result)
    assert "$0.0003 billed, and $0.0004 assumed" in (folder / result["report"]).read_text()


def test_the_verifier_finds_assumed_spend_that_is_counted_wrongly(tmp_path, provider, monkeypatch):
    monkeypatch.setattr("equipoise.ledger.run._ASSUMED", CHARGED)
    [mismatch] = run_plain(write_study(tmp_path, provider.url))["verification"]["mismatches"]
    assert "assumed_usd: it is 0.0004, and the ledger gives 0" in mismatch
