"""The verifier's bills against the real one, on whole and damaged bodies."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.spec.seats import Seat
from equipoise.tasks.verify import bills
from equipoise.tasks.wire.prices import Tariff
from equipoise.tasks.wire.replies import RawReply, parse

CACHED = {"cached_tokens": 4, "cache_write_tokens": 3}
CHAT = {
    "model": "m",
    "provider": "p",
    "system_fingerprint": "f",
    "openrouter_metadata": {"endpoints": {"available": [{"provider": "q"}, {"provider": "r", "selected": True}]}},
    "choices": [
        {
            "message": {
                "content": "<think>hm</think>yes",
                "refusal": None,
                "reasoning": None,
                "tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1e999}'}}],
            },
            "finish_reason": "stop",
            "error": None,
        }
    ],
    "usage": {
        "prompt_tokens": 9,
        "completion_tokens": 3,
        "total_tokens": 105,
        "prompt_tokens_details": CACHED,
        "cost": 0.0012345,
        "is_byok": True,
        "cost_details": {"upstream_inference_cost": 0.1},
    },
}
BODIES = {
    "openrouter": CHAT,
    "openai-chat": {
        "choices": [{"message": {"content": [{"type": "text", "text": "no"}]}, "finish_reason": "length"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 3, "prompt_tokens_details": CACHED}
        | {"prompt_cache_hit_tokens": 5, "cache_creation_input_tokens": 2, "cost_in_usd_ticks": 1234},
        "error": None,
    },
    "openai-responses": {
        "status": "completed",
        "incomplete_details": {"reason": None},
        "output": [
            {"type": "message", "content": [{"type": "output_text", "text": "yes", "refusal": "no"}]},
            {"type": "function_call", "name": "f", "arguments": "{}"},
        ],
        "usage": {"input_tokens": 9, "output_tokens": 3, "input_tokens_details": CACHED},
    },
    "anthropic": {
        "content": [{"type": "text", "text": "yes"}, {"type": "tool_use", "name": "f", "input": {"a": 1}}],
        "stop_reason": "end_turn",
        "usage": {
            "input_tokens": 9,
            "output_tokens": 3,
            "cache_read_input_tokens": 5,
            "cache_creation_input_tokens": 2,
            "cache_creation": {"ephemeral_1h_input_tokens": 1},
        },
    },
}
ODD = [None, None, "", [], {}, 0, -1, 7, 2.5, 10**12, True, ["x"], [{}], {"error_type": "refusal"}, "\ud800"]
ODD += [
    "stop",
    "length",
    "error",
    "content_filter",
    "refusal",
    "incomplete",
    "failed",
    "max_tokens",
    "schema_enforcement_failed",
    "text",
]
SEAT = {"model": "m", "price": {"input": 0.15, "output": 0.6, "cache_read": 0.0375001}}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(body, random):
    body = copy.deepcopy(body)
    for holder, key in random.sample(list(places(body)), random.randint(0, 4)):
        if isinstance(holder, dict) and random.random() < 0.3:
            del holder[key]
        else:
            holder[key] = random.choice(ODD)
    text = json.dumps(random.choice([body] * 9 + [[body]])).encode()
    return random.choice(
        [text] * 20 + [b"\n\n" + text, b"\xef\xbb\xbf" + text, text[:-9], b"", text.replace(b"ye", b"\xff")]
    )


@pytest.mark.parametrize("api", BODIES)
@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_usage_and_cost_agree_with_the_real_reading(api, random):
    seat = Seat(api=api, **SEAT)
    for _ in range(60):
        content, status = damaged(BODIES[api], random), random.choice([200] * 9 + [500])
        real = parse(seat.wire, RawReply(status, {}, content))
        tokens = bills.tokens_in(api, real.billed)
        assert tokens == (real.usage and list(real.usage)), content
        cost = bills.cost_of(real.billed, tokens, bills.rates_of(seat.model_dump(), {}, real.tier, tokens))
        assert cost == Tariff.of(seat).cost(real), content
