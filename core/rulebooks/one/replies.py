"""Reads a provider's reply: what is reasoning, why it ended, and what an error means."""

import re
from typing import Any

from equipoise.files import canonical

_THINKING = re.compile(r"<(think|thinking|thought)>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_THINKING_END = re.compile(r"</(?:think|thinking|thought)>", re.IGNORECASE)
_FINISHES = {
    ("finish_reason", "length"): "cut_off",
    ("stop_reason", "max_tokens"): "cut_off",
    ("stop_reason", "model_context_window_exceeded"): "cut_off",
    ("stop_reason", "pause_turn"): "cut_off",
    ("stop_reason", "refusal"): "refusal",
    ("status", "incomplete"): "cut_off",
}
# Gemini words a per-minute limit as "exceeded your current quota" too, so those words decide nothing.
_SIGNS = {
    "no_credit": r"insufficient_quota|credit_balance_exhausted|(usage|spend)_limit_(exceeded|reached)|billing_error"
    r"|credit balance is too low|insufficient credits|specified (api |workspace )*usage limits|spend(ing)? limit"
    r"|budget (limit )?(exceeded|exhausted)|key limit exceeded|per.?day",
    "bad_key": r"invalid_api_key|authentication_error|api_key_invalid|api key not valid|(invalid|incorrect) api key",
    "too_long": r"context_length_exceeded|exceed_context_size|request_too_large|maximum context length"
    r"|prompt is too long|context (window|size|limit)|exceeds the maximum number of tokens",
    "moderated": r'content_policy|content_filter|moderation|"reasons":|invalid_prompt|_policy"|guardrail',
    "refusal": r'"error_type":"refusal"',
    "cut_off": r'"error_type":"max_tokens_exceeded"',
    "unknown_model": r"model_not_found|not a valid model|no endpoints found|unknown model",
    "throttled": r"rate_limit|slow_down|resource_exhausted",
}
_BY_STATUS = {
    401: "bad_key",
    402: "no_credit",
    403: "bad_key",
    404: "unknown_model",
    413: "too_long",
    429: "throttled",
}


def classify(error: Any, status: int, hinted: bool) -> str:
    # A moderation error quotes the prompt, whose words must not decide.
    text = re.sub(r'"flagged_input":"(\\.|[^"\\])*"', "", canonical(error)).lower() if error is not None else ""
    code = error.get("code") if isinstance(error, dict) else None
    if status == 200 and type(code) is int and 400 <= code < 600:
        status = code
    if status == 402 and hinted:
        return "throttled"
    for cause, sign in _SIGNS.items():
        # A missing route or a server's fault can speak of guardrails and moderation, and is not this prompt's doing.
        if re.search(sign, text) and not (cause == "moderated" and (status == 404 or status >= 500)):
            return cause
    if '"retryable":false' in text:
        return "unknown_model"
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status >= 500 or status in (408, 409):
        return "server_error"
    return "error_body" if status < 300 else "bad_request"


def visible(text: str) -> str:
    """A reply without its hidden reasoning, whose opening tag may have been in the chat template."""
    return _THINKING_END.split(_THINKING.sub("", text))[-1]


def finish(field: str, reason: str) -> str:
    if field == "finish_reason" and reason.startswith("content_filter"):
        return "refusal"
    return _FINISHES.get((field, reason), "ok")
