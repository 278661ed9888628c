"""Names what went wrong with a call. The body says more than the status, so it is read first."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from equipoise.files import canonical


class Kind(Enum):
    ANSWERED = auto()
    PROVIDER = auto()
    """A dead call."""
    UNSERVABLE = auto()
    """This prompt can never be served."""
    THROTTLED = auto()
    FATAL = auto()
    NOT_CONNECTED = auto()


KINDS = {
    "ok": Kind.ANSWERED,
    **dict.fromkeys(["server_error", "error_body", "blank_body", "bad_body", "null_content"], Kind.PROVIDER),
    **dict.fromkeys(["deadline", "broken_connection", "too_large", "cached_reply"], Kind.PROVIDER),
    **dict.fromkeys(["too_long", "moderated"], Kind.UNSERVABLE),
    **dict.fromkeys(["bad_key", "no_credit", "unknown_model", "bad_request"], Kind.FATAL),
    "throttled": Kind.THROTTLED,
    "not_connected": Kind.NOT_CONNECTED,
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
    """The cause of an error: a JSON value, or None where the body was not JSON. `hinted`: it gave a time to wait."""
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


def retry_after(headers: Mapping[str, str], error: Any) -> float | None:
    """Seconds to wait: from either header, as a number or a date, or from the body."""
    text = headers.get("retry-after", "")
    hints = [_seconds(headers.get("retry-after-ms", ""), 0.001), _seconds(text), _until(text)]
    if error is not None and (found := re.search(r'"(?:retryDelay|retry_after)":"?([\d.]+)', canonical(error))):
        hints.append(_seconds(found[1]))
    return next((hint for hint in hints if hint is not None), None)


def _seconds(text: str, scale: float = 1) -> float | None:
    try:
        value = float(text) * scale
    except ValueError:
        return None
    return value if math.isfinite(value) and value >= 0 else None


def _until(text: str) -> float | None:
    try:
        return max(parsedate_to_datetime(text.replace("-0000", "+0000")).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None
