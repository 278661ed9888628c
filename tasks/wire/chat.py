"""Chat Completions, as OpenAI, other servers, OpenRouter and a local seat speak it."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from equipoise.records import Json
from equipoise.rulebooks import Rulebook
from equipoise.spec import Seat
from equipoise.tasks.wire.format import Server, WireFormat
from equipoise.tasks.wire.quirks import PENALTIES, gpt_5_refusals
from equipoise.tasks.wire.requests import function_of, messages_of
from equipoise.tasks.wire.values import finished, tool_call
from equipoise.units import Prompt, Reply

UNKNOWN = Server(cap=None)
OPENAI = Server(
    "openai", "max_completion_tokens", refused=("top_k", "min_p", "reasoning_tokens"), highest_temperature=2
)
GEMINI = Server(
    "gemini",
    renamed={"reasoning_tokens": "extra_body.google.thinking_config.thinking_budget"},
    refused=("seed", "frequency_penalty", "top_k", "reasoning"),
    highest_temperature=2,
    one_reasoning_setting=True,
)
VLLM = Server("vllm", renamed={"reasoning_tokens": "thinking_token_budget"}, lora_field="model")
LLAMA_CPP = Server("llama.cpp", dropped=("reasoning_tokens",), lora_field="lora")
OLLAMA = Server("ollama", dropped=("reasoning_tokens", "top_k", "min_p"))
_NAMED = {server.name: server for server in (OPENAI, GEMINI, VLLM, LLAMA_CPP, OLLAMA)}
_ADDRESSES = {"//api.openai.com/": OPENAI, "//generativelanguage.googleapis.com/": GEMINI, ":11434/": OLLAMA}


class Chat(WireFormat):
    name, address, path = "openai-chat", "https://api.openai.com/v1", "/chat/completions"
    known, tokens = UNKNOWN, ("prompt_tokens", "completion_tokens")

    def server(self, seat: Seat) -> Server:
        if self.known is not UNKNOWN:
            return self.known
        if seat.server:
            return _NAMED[seat.server]
        url = f"{self.base_url(seat)}/"
        return next((server for mark, server in _ADDRESSES.items() if mark in url), UNKNOWN)

    def build(self, seat: Seat, prompt: Prompt) -> Json:
        body: Json = {"messages": messages_of(prompt)}
        if prompt.tools:
            body["tools"] = [{"type": "function", "function": function_of(tool)} for tool in prompt.tools]
        if prompt.require_tool:
            # llama.cpp silently reads the named form as "auto", and an unknown server may be llama.cpp.
            plain = len(prompt.tools) == 1 and self.server(seat) in (UNKNOWN, LLAMA_CPP, GEMINI)
            named = {"type": "function", "function": {"name": prompt.require_tool}}
            body["tool_choice"] = "required" if plain else named
            if self.server(seat) is LLAMA_CPP:
                body["parallel_tool_calls"] = False
        if prompt.schema:
            schema = {"name": "answer", "strict": True, "schema": prompt.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def parse(self, body: Json, rules: Rulebook) -> Reply | str:
        choice = body["choices"][0]
        message, reason = choice.get("message") or {}, choice.get("finish_reason") or ""
        content, refusal = message.get("content"), message.get("refusal")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        asked = [one["function"] for one in message.get("tool_calls") or ()]
        calls = [tool_call(one["name"], one.get("arguments")) for one in asked]
        if (finish := rules.finish("finish_reason", reason)) == "ok":
            finish = rules.finish("native_finish_reason", str(choice.get("native_finish_reason") or ""))
        spoke = content or calls or refusal or message.get("reasoning") or message.get("reasoning_content")
        # With no text, and no sign that the model ended its turn, the provider has lost the reply.
        if not spoke and finish == "ok" and (not reason or (reason == "stop" and content is None)):
            return "null_content"
        return finished(content or refusal or "", calls, finish, refused=bool(refusal))

    def refusals(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        if self.server(seat) is OPENAI:
            yield from gpt_5_refusals(seat, params)

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        if self.server(seat) is OLLAMA:
            yield "ollama silently cuts a prompt that is longer than its context, 4,096 tokens by default."
        if self.server(seat) is UNKNOWN and "reasoning_tokens" in params:
            yield 'this server is unknown, so "reasoning_tokens" goes out under that name. Set "server".'

    def can_require_tool(self, seat: Seat, tools: int) -> bool:
        return self.server(seat) is not OLLAMA and (self.server(seat) is not LLAMA_CPP or tools <= 1)


class OpenRouter(Chat):
    name, address, routes = "openrouter", "https://openrouter.ai/api/v1", True
    headers: ClassVar = {"x-openrouter-cache": "false", "x-openrouter-metadata": "enabled"}
    known = Server(
        name,
        renamed={"reasoning_tokens": "reasoning.max_tokens", "reasoning_effort": "reasoning.effort"},
        highest_temperature=2,
        one_reasoning_setting=True,
    )

    def build(self, seat: Seat, prompt: Prompt) -> Json:
        body = super().build(seat, prompt) | {"plugins": [{"id": "context-compression", "enabled": False}]}
        if seat.route:
            body["provider"] = {"order": seat.route, "allow_fallbacks": False, "require_parameters": True}
        return body

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        risky = sorted(params.keys() & {"seed", "top_k", "min_p", "logprobs", *PENALTIES})
        if risky and not seat.route:
            yield f'an OpenRouter upstream may silently drop "{risky[0]}". Pin one with route = ["..."].'


class Local(Chat):
    name, address, known, local = "local", "http://127.0.0.1/v1", LLAMA_CPP, True
