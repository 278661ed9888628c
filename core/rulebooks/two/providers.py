"""Why a provider's reply ended, what its error means, and whether it is billed."""

import json
import re
from contextlib import suppress
from typing import Any

from equipoise.files import canonical
from equipoise.rulebooks.one import replies as one
from equipoise.rulebooks.rulebook import Billing

OPENAI_ADDRESS = (
    r"//([\w-]+\.)?api\.openai\.com/"
    r"|//[\w-]+\.(openai\.azure\.(com|us)|(cognitiveservices|services\.ai)\.azure\.com/openai)/"
)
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


def finish(field: str, reason: str) -> str:
    """An unknown reason is never a clean answer. Many servers give none at all, which is no sign of trouble."""
    word = reason.partition(":")[0].strip().lower()
    # OpenRouter passes on its upstream's own word, and has already translated those that we do not know.
    return _FINISHES.get(word, "ok" if not word or field == "native_finish_reason" else "unfinished")


def classify(error: Any, status: int, hinted: bool) -> str:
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
    cause = one.classify(error, status, hinted)
    if cause in ("bad_request", "error_body") or (cause == "bad_key" and status == 403):
        cause = next((name for name, sign in _OF_THE_PROMPT.items() if re.search(sign, text)), cause)
    if cause == "bad_request" and status in (424, 425, 499):
        cause = "server_error"
    if cause in ("server_error", "error_body", "bad_request") and (status in (498, 529) or _OVERLOADED.search(text)):
        return "throttled"
    return cause


def unbilled(error: Any, status: int) -> bool:
    """Whether the request was refused before a model ran. A timeout or a server's fault may have come after."""
    error = _own_words(error)
    status = _status(error, status)
    refused = (300 <= status < 500 and status not in (408, 424, 499)) or status in (501, 503, 529)
    return refused and not _after_generation(canonical(error).lower())


def _after_generation(text: str) -> str | None:
    return next((cause for cause, sign in _AFTER_GENERATION.items() if re.search(sign, text)), None)


def _status(error: Any, status: int) -> int:
    """An error inside a 200 has its true status as its code."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if status == 200 and re.fullmatch("[45][0-9][0-9]", code) else status


def _own_words(value: Any, depth: int = 0) -> Any:
    """An error without what it quotes. A gateway gives its upstream's error as JSON inside a string."""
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


BILLING = Billing(
    unbilled=unbilled,
    cache_reads=("prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens"),
    cache_writes=("cache_creation_input_tokens", "cache_creation_tokens"),
    costs={"cost_in_usd_ticks": 100},
    write_percent=125,
    hour_write_percent=200,
)
