"""Why a provider's reply ended, what its error means, and whether it is billed."""

import json
import re
from contextlib import suppress
from typing import Any

from equipoise.io.files import canonical

_REASONS = {
    "ok": "stop stop_sequence end end_turn eos eos_token complete completed "
    "tool_call tool_calls tool_use function_call",
    "cut_off": "length model_length max_tokens max_output_tokens max_completion_tokens token_limit "
    "model_context_window_exceeded context_length_exceeded pause_turn incomplete",
    "refusal": "content_filter content_filtered refusal safety sensitive recitation blocklist prohibited_content spii "
    "guardrail_intervened",
    "malformed": "function_call_filter malformed_function_call malformed_tool_use malformed_model_output "
    "unexpected_tool_call schema_enforcement_failed repetition",
    "unfinished": "insufficient_system_resource network_error abort error",
}
_FINISHES = {reason: finish for finish, reasons in _REASONS.items() for reason in reasons.split()}

# An error may quote the prompt or the model, under any name. So only these fields are searched.
_PROVIDERS_OWN = re.compile(
    r"(error_?)?(message|msg|type|code|status|description|details?)|(inner_?)?errors?|__type|title|cause|reasons?"
    r"|metadata|raw|availability|retryable|limit_source|violations|quota_?(id|metric)",
    re.IGNORECASE,
)
_DEEPEST = 8

# The model ran, so these may be billed. They come first, since their messages go on to quote it.
_AFTER_GENERATION = {
    "malformed": r"json_validate_failed|tool_use_failed|output_parse_failed|error parsing tool call"
    r"|failed to parse input at pos|model produced (invalid content|output that does not match)",
    "cut_off": r'max_tokens or model output limit was reached|"error_type":"max_tokens_exceeded"',
    "refusal": r'"error_type":"refusal"',
    "moderated": r"output blocked by content filter|output data may contain inappropriate content",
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
_TOO_LARGE = re.compile(r"request too large")
_NO_ALLOWANCE = re.compile(r"\blimit:? 0\b(?![.,]\d)")
# Each of these is one prompt's doing. As a bad request, it would stop the run at that prompt on every resume.
_OF_THE_PROMPT = {
    "too_long": r"(input|prompt|string|messages?|request)( is| was)? too long|maximum (prompt|model|input) length"
    r"|longer than the (model|maximum)|reduce the length of|exceeded model token limit|range of input length"
    r"|`inputs`.{0,40} must (be <=|have less than)|too many (input )?tokens",
    "moderated": r"content (filtering|management) policy|data_inspection_failed|content exists risk|safety.system"
    r'|safety_check|violates usage guidelines|censorship_blocked|"code":"1301"',
}
_NO_BALANCE = re.compile(r"insufficient.(account.)?(balance|funds)|budget.(has been )?exceeded|exceeded_current_quota")
_UNKNOWN_PARAMETER = re.compile(r"unknown_parameter|unsupported_parameter")
_OVERLOADED = re.compile(r"overload|(over|at) capacity|capacity.exceeded|high demand|(server|is) busy|queue is full")


def finish_cause(field: str, reason: str) -> str:
    """Return the cause of a reply's end. An unknown reason is never a clean answer, but a missing one is."""
    word = reason.partition(":")[0].strip().lower()
    # OpenRouter passes on its upstream's own word, and has already translated those that we do not know.
    return _FINISHES.get(word, "ok" if not word or field == "native_finish_reason" else "unfinished")


def error_cause(error: Any, status: int, hinted: bool) -> str:
    """Return the cause of an error, from its JSON or None, its HTTP status, and whether it named a time to wait."""
    error = _own_words(error)
    text, status = canonical(error).lower(), _status(error, status)
    if 300 <= status < 400:
        return "redirected"
    if cause := _after_generation(text):
        return cause
    if status in (413, 429) and _NO_ALLOWANCE.search(text):
        return "no_credit"
    if _TOO_LARGE.search(text):
        return "too_long"
    if _UNKNOWN_PARAMETER.search(text):  # The parameter's name may be any sign's word.
        return "bad_request"
    if _NO_BALANCE.search(text) and not (status == 402 and hinted):
        return "no_credit"
    cause = _by_sign_or_status(text, status, hinted)
    if cause in ("bad_request", "error_body") or (cause == "bad_key" and status == 403):
        cause = next((name for name, sign in _OF_THE_PROMPT.items() if re.search(sign, text)), cause)
    if cause == "bad_request" and status in (424, 425, 499):
        cause = "server_error"
    if cause in ("server_error", "error_body", "bad_request") and (status in (498, 529) or _OVERLOADED.search(text)):
        return "throttled"
    return cause


def is_unbilled(error: Any, status: int) -> bool:
    """Return whether the request was refused before a model ran, which a timeout or a 500 does not show."""
    error = _own_words(error)
    status = _status(error, status)
    refused = (300 <= status < 500 and status not in (408, 424, 499)) or status in (501, 503, 529)
    return refused and not _after_generation(canonical(error).lower())


def _by_sign_or_status(text: str, status: int, hinted: bool) -> str:
    """Return the cause of an error, from the words in its body or else from its HTTP status."""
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


def _after_generation(text: str) -> str | None:
    """Return the cause of an error that came after the model had answered, or None for any other."""
    return next((cause for cause, sign in _AFTER_GENERATION.items() if re.search(sign, text)), None)


def _status(error: Any, status: int) -> int:
    """Return an error's true HTTP status, which is its code if it came inside a 200."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if status == 200 and re.fullmatch("[45][0-9][0-9]", code) else status


def _own_words(value: Any, depth: int = 0) -> Any:
    """Return an error without what it quotes. A gateway gives its upstream's error as JSON inside a string."""
    if depth > _DEEPEST:
        return None
    if isinstance(value, dict):
        return {key: _own_words(inner, depth + 1) for key, inner in value.items() if _PROVIDERS_OWN.fullmatch(key)}
    if isinstance(value, list):
        return [_own_words(inner, depth + 1) for inner in value]
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            start = value.index('{"')
            return [value[:start], _own_words(json.JSONDecoder().raw_decode(value, start)[0], depth + 1)]
        return re.split(r"""['"](?:failed_generation|flagged_input|input)['"]:""", value)[0]
    return value if isinstance(value, int) else None
