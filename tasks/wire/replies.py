"""Reads the bytes of a reply, in each provider's format."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from equipoise.tasks.wire.failures import KINDS, Kind, classify, retry_after
from equipoise.units import NOTHING, Reply, ToolCall

_THINKING = re.compile(r"<(think|thinking|thought)>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_THINKING_END = re.compile(r"</(?:think|thinking|thought)>", re.IGNORECASE)
_loads = json.JSONDecoder(parse_constant=lambda _: None, parse_float=lambda text: _finite(float(text))).decode


class Usage(NamedTuple):
    """Tokens, each in exactly one price class."""

    input: int
    cache_read: int
    cache_write: int
    output: int

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Response(NamedTuple):
    cause: str
    status: int | None = None
    body: bytes = b""
    reply: Reply | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    """The provider's own figure."""
    served: Mapping[str, str] | None = None
    """The model, route and fingerprint, as far as the reply gives them."""
    wait_s: float | None = None
    message: str = ""

    @property
    def kind(self) -> Kind:
        return KINDS[self.cause]


def parse(api: str, status: int, headers: Mapping[str, str], body: bytes) -> Response:
    try:
        data = _loads(body.removeprefix(BOM_UTF8).decode("utf-8", "replace"))
    except (ValueError, RecursionError):
        data = None
    if isinstance(data, list) and data:
        data = data[0]
    known = data if isinstance(data, dict) else NOTHING
    usage, cost = _bill(api, _table(known.get("usage")))
    served = _served(known)
    error = _error(known)
    if error is not None or not 200 <= status < 300:
        error = data if error is None else error
        wait = retry_after(headers, error)
        cause = classify(error, status, wait is not None)
        if cause in ("refusal", "cut_off"):
            return Response(
                "ok", status, body, Reply("", (), cause == "cut_off", cause == "refusal"), usage, cost, served
            )
        message = _table(error).get("message") or body[:2000].decode("utf-8", "replace")
        return Response(cause, status, body, None, usage, cost, served, wait, str(message))
    try:
        reply = {"openai-responses": _responses, "anthropic": _anthropic}.get(api, _chat)(known)
        cause = "ok" if reply else "null_content"
    except (AttributeError, LookupError, TypeError):
        reply, cause = None, "bad_body" if body.strip() else "blank_body"
    if "x-openrouter-cache-status" in headers and headers["x-openrouter-cache-status"].upper() == "HIT":
        reply, cause = None, "cached_reply"
    if reply and "<" in reply.text:
        reply = replace(reply, text=visible(reply.text))
    message = "" if reply else body[:2000].decode("utf-8", "replace")
    return Response(cause, status, body, reply, usage, cost, served, None, message)


def visible(text: str) -> str:
    """A reply without its hidden reasoning, whose opening tag may have been in the chat template."""
    return _THINKING_END.split(_THINKING.sub("", text))[-1]


def _finite(number: float) -> float | None:
    return number if abs(number) < float("inf") else None


def _table(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else NOTHING


def _error(data: Mapping[str, Any]) -> Any:
    choices = data.get("choices")
    choice = _table(choices[0]) if isinstance(choices, list) and choices else NOTHING
    if error := data.get("error") or choice.get("error"):
        return error
    if data.get("object") == "error" or data.get("status") in ("failed", "cancelled"):
        return {key: data.get(key) for key in ("message", "type", "code")}
    return {"message": "the reply ended in an error"} if choice.get("finish_reason") == "error" else None


def _served(data: Mapping[str, Any]) -> dict[str, str]:
    endpoints = _table(_table(data.get("openrouter_metadata")).get("endpoints")).get("available")
    chosen = [one for one in endpoints if _table(one).get("selected")] if isinstance(endpoints, list) else []
    route = data.get("provider") or (chosen[0].get("provider") if chosen else None)
    found = {"model": data.get("model"), "route": route, "fingerprint": data.get("system_fingerprint")}
    return {name: value[:200] for name, value in found.items() if isinstance(value, str)}


def _count(table: Mapping[str, Any], name: str) -> int | None:
    value = table.get(name)
    return value if type(value) is int and 0 <= value < 10**9 else None


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 10**5 else None


def _bill(api: str, usage: Mapping[str, Any]) -> tuple[Usage | None, float | None]:
    cost = _dollars(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):
        cost += _dollars(_table(usage.get("cost_details")).get("upstream_inference_cost")) or 0
    names = ("input", "output") if api in ("anthropic", "openai-responses") else ("prompt", "completion")
    prompt, output = (_count(usage, f"{name}_tokens") for name in names)
    if prompt is None or output is None:
        return None, cost
    if api == "anthropic":  # Its cached tokens are additional to the input.
        read, write = (_count(usage, f"cache_{name}_input_tokens") or 0 for name in ("read", "creation"))
        return Usage(prompt, read, write, output), cost
    details = _table(usage.get(f"{names[0]}_tokens_details"))
    read = min(_count(details, "cached_tokens") or 0, prompt)
    write = min(_count(details, "cache_write_tokens") or 0, prompt - read)
    # Gemini leaves its thinking out of the completion, but not out of the total.
    return Usage(prompt - read - write, read, write, max(output, (_count(usage, "total_tokens") or 0) - prompt)), cost


def _call(name: Any, arguments: Any) -> ToolCall:
    try:
        arguments = _loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        arguments = None
    return ToolCall(str(name), arguments if isinstance(arguments, dict) else None)


def _chat(data: Mapping[str, Any]) -> Reply | None:
    choice = data["choices"][0]
    message, finish = choice.get("message") or {}, choice.get("finish_reason") or ""
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    calls = [
        _call(one["function"]["name"], one["function"].get("arguments")) for one in message.get("tool_calls") or ()
    ]
    refused = bool(message.get("refusal")) or finish.startswith("content_filter")
    reasoned = message.get("reasoning") or message.get("reasoning_content")
    # No text, and no sign that the model had its say: the provider lost the reply.
    if not (content or calls or refused or reasoned) and (not finish or (finish == "stop" and content is None)):
        return None
    return Reply("" + (content or message.get("refusal") or ""), calls, finish == "length", refused)


def _responses(data: Mapping[str, Any]) -> Reply | None:
    output = data["output"]
    parts = [part for one in output if one["type"] == "message" for part in one["content"]]
    calls = [_call(one["name"], one.get("arguments")) for one in output if one["type"] == "function_call"]
    filtered = (data.get("incomplete_details") or {}).get("reason") == "content_filter"
    refusals = [part["refusal"] for part in parts if part["type"] == "refusal"]
    incomplete = data.get("status") == "incomplete"
    if not (output or incomplete):
        return None
    text = "".join([part["text"] for part in parts if part["type"] == "output_text"] or refusals)
    return Reply(text, calls, incomplete and not filtered, filtered or bool(refusals))


def _anthropic(data: Mapping[str, Any]) -> Reply | None:
    blocks, stop = data["content"] or [], data.get("stop_reason")
    if not (blocks or stop):
        return None
    if stop == "schema_enforcement_failed":
        return Reply("")
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = [_call(block["name"], block.get("input")) for block in blocks if block["type"] == "tool_use"]
    return Reply(text, calls, stop in ("max_tokens", "model_context_window_exceeded", "pause_turn"), stop == "refusal")
