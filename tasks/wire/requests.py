"""Builds the bytes of a request, in each provider's format."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from equipoise.spec import Seat
from equipoise.units import Prompt, Tool

CAP_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
PROMPT_FIELDS = ("messages", "system", "input")

_VENDORS = {
    "openai-chat": ("https://api.openai.com/v1", "/chat/completions"),
    "openai-responses": ("https://api.openai.com/v1", "/responses"),
    "openrouter": ("https://openrouter.ai/api/v1", "/chat/completions"),
    "anthropic": ("https://api.anthropic.com/v1", "/messages"),
    "local": ("http://127.0.0.1/v1", "/chat/completions"),
}
_SERVERS = {
    "//api.openai.com/": "openai",
    "//generativelanguage.googleapis.com/": "gemini",
    ":11434/": "ollama",
}
_HEADERS = {
    "openrouter": {"x-openrouter-cache": "false", "x-openrouter-metadata": "enabled"},
    # The later version of the API refuses temperature, top_p and top_k.
    "anthropic": {"anthropic-version": "2023-06-01"},
}
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=dict).encode


class Request(NamedTuple):
    """All that goes out, but for the key."""

    url: str
    headers: Mapping[str, str]
    body: bytes


def base_url(seat: Seat) -> str:
    if seat.api == "anthropic" and seat.base_url and not seat.base_url.endswith("/v1"):
        return f"{seat.base_url}/v1"  # Anthropic's own SDK takes the address without it.
    return seat.base_url or _VENDORS[seat.api][0]


def server(seat: Seat) -> str | None:
    """What answers at a seat, where that is known."""
    if seat.api != "openai-chat":
        return "llama.cpp" if seat.api == "local" else seat.api
    return seat.server or _server_at(base_url(seat))


@lru_cache(maxsize=256)
def _server_at(url: str) -> str | None:
    return next((name for mark, name in _SERVERS.items() if mark in f"{url}/"), None)


def output_cap(params: Mapping[str, Any]) -> int | None:
    """The most output tokens that a call can be billed for: the largest of its caps, for each of its `n` replies."""
    caps, replies = [params[name] for name in CAP_NAMES if name in params], params.get("n", 1)
    if not (caps and all(type(count) is int and count > 0 for count in (*caps, replies))):
        return None
    return most if (most := int(max(caps) * replies)) < 2**31 else None


def addressed(seat: Seat, body: bytes) -> Request:
    headers = {"content-type": "application/json", **_HEADERS.get(seat.api, {})}
    return Request(base_url(seat) + _VENDORS[seat.api][1], headers, body)


def build_body(seat: Seat, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    shape = {"openai-responses": _responses, "anthropic": _anthropic}.get(seat.api, _chat)
    body = {"model": seat.model, **merge(shape(seat, prompt), settings(seat, params))}
    # A lone surrogate, which an earlier reply can hold, becomes its JSON escape.
    return _dumps(body).encode("utf-8", "backslashreplace")


def merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def settings(seat: Seat, params: Mapping[str, Any]) -> dict[str, Any]:
    """A study's parameters, under the names that the seat's endpoint knows."""
    return _translated(server(seat), _dumps(params))


@lru_cache(maxsize=1024)
def _translated(kind: str | None, spelled: str) -> dict[str, Any]:
    params: dict[str, Any] = json.loads(spelled)
    fields: dict[str, Any] = {}
    for name, value in sorted(params.items()):
        path = _wire_name(kind, name)
        for step in reversed(path[1:]):
            value = {step: value}
        fields = merge(fields, {path[0]: value})
    if kind == "anthropic" and "reasoning_tokens" in params:
        fields["thinking"] = {"type": "enabled", **fields["thinking"]}
    return fields


_CAP_NAME = {"openai": "max_completion_tokens", "openai-responses": "max_output_tokens"}
_NESTED = {
    ("openrouter", "reasoning_tokens"): ("reasoning", "max_tokens"),
    ("anthropic", "reasoning_tokens"): ("thinking", "budget_tokens"),
    ("vllm", "reasoning_tokens"): ("thinking_token_budget",),
    ("gemini", "reasoning_tokens"): ("extra_body", "google", "thinking_config", "thinking_budget"),
    ("openrouter", "reasoning_effort"): ("reasoning", "effort"),
    ("openai-responses", "reasoning_effort"): ("reasoning", "effort"),
    ("anthropic", "reasoning_effort"): ("output_config", "effort"),
    ("anthropic", "stop"): ("stop_sequences",),
}


def _wire_name(kind: str | None, name: str) -> tuple[str, ...]:
    if name in CAP_NAMES and (kind or name == "max_output_tokens"):
        return (_CAP_NAME.get(kind or "", "max_tokens"),)
    return _NESTED.get((kind or "", name), (name,))


def _messages(prompt: Prompt) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.content} for message in prompt.messages]


def _function(tool: Tool, schema_key: str = "parameters") -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, schema_key: tool.parameters}


def _chat(seat: Seat, prompt: Prompt) -> dict[str, Any]:
    body: dict[str, Any] = {"messages": _messages(prompt)}
    kind = server(seat)
    if prompt.tools:
        body["tools"] = [{"type": "function", "function": _function(tool)} for tool in prompt.tools]
    if prompt.require_tool:
        # llama.cpp silently reads the named form as "auto", and an unknown server may be llama.cpp.
        plain = len(prompt.tools) == 1 and kind in (None, "llama.cpp", "gemini")
        body["tool_choice"] = "required" if plain else {"type": "function", "function": {"name": prompt.require_tool}}
        if kind == "llama.cpp":
            body["parallel_tool_calls"] = False
    if prompt.schema:
        schema = {"name": "answer", "strict": True, "schema": prompt.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    if kind == "openrouter":
        body["plugins"] = [{"id": "context-compression", "enabled": False}]
        if seat.route:
            body["provider"] = {"order": seat.route, "allow_fallbacks": False, "require_parameters": True}
    return body


def _responses(seat: Seat, prompt: Prompt) -> dict[str, Any]:
    body: dict[str, Any] = {"input": _messages(prompt), "store": False}
    if prompt.tools:
        body["tools"] = [{"type": "function", **_function(tool), "strict": False} for tool in prompt.tools]
    if prompt.require_tool:
        body["tool_choice"] = {"type": "function", "name": prompt.require_tool}
    if prompt.schema:
        body["text"] = {"format": {"type": "json_schema", "name": "answer", "strict": True, "schema": prompt.schema}}
    return body


def _anthropic(seat: Seat, prompt: Prompt) -> dict[str, Any]:
    body: dict[str, Any] = {"messages": [one for one in _messages(prompt) if one["role"] != "system"]}
    if system := [message.content for message in prompt.messages if message.role == "system"]:
        body["system"] = "\n\n".join(system)
    if prompt.tools:
        body["tools"] = [_function(tool, "input_schema") for tool in prompt.tools]
    if prompt.require_tool:
        body["tool_choice"] = {"type": "tool", "name": prompt.require_tool}
    if prompt.schema:
        body["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
    return body


def forced_tool(body: Mapping[str, Any]) -> str | None:
    """The one tool that a request in any of the formats obliges the model to call."""
    choice = body.get("tool_choice")
    if choice in ("required", {"type": "any"}) and len(body.get("tools", ())) == 1:
        choice = body["tools"][0]
    return choice.get("function", choice).get("name") if isinstance(choice, dict) else None
