"""Chat Completions, as OpenAI, other servers, OpenRouter and a local seat speak it."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, ClassVar

from equipoise.records import Json
from equipoise.rulebooks import Rulebook, newest
from equipoise.spec import Seat
from equipoise.tasks.wire.format import Server, WireFormat
from equipoise.tasks.wire.quirks import PENALTIES, openai_doubts
from equipoise.tasks.wire.requests import function_of, messages_of
from equipoise.tasks.wire.schemas import OPENAI_STRICT, SchemaRules
from equipoise.tasks.wire.values import TOP_LOGPROBS, finished, table, tool_call
from equipoise.units import Prompt, Reply

UNKNOWN = Server("other", cap=None)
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
_NAMED = {server.name: server for server in (OPENAI, GEMINI, VLLM, LLAMA_CPP, OLLAMA, UNKNOWN)}
_ADDRESSES = {newest().openai_address: OPENAI, r"//generativelanguage\.googleapis\.com/": GEMINI, ":11434/": OLLAMA}
# Together has them in a shape of its own.
_NO_LOGPROBS = re.compile(r"//api\.(groq\.com|anthropic\.com|together\.(ai|xyz))(/|$)")


@lru_cache(maxsize=256)
def _server_at(url: str) -> Server:
    return next((server for pattern, server in _ADDRESSES.items() if re.search(pattern, f"{url}/")), UNKNOWN)


class Chat(WireFormat):
    name, address, path = "openai-chat", "https://api.openai.com/v1", "/chat/completions"
    known, tokens = UNKNOWN, ("prompt_tokens", "completion_tokens")

    def server(self, seat: Seat) -> Server:
        if self.known is not UNKNOWN:
            return self.known
        if seat.server:
            return _NAMED[seat.server]
        # The bytes that are frozen must not depend on the environment.
        return UNKNOWN if seat.base_url_env else _server_at(self.base_url(seat))

    def batch_api(self, seat: Seat) -> str | None:
        return "openai" if self.server(seat) in (OPENAI, UNKNOWN) else None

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
        logprobs = table(choice.get("logprobs")).get("content")
        return finished(content or refusal or "", calls, finish, refused=bool(refusal), logprobs=logprobs)

    def logprob_params(self, seat: Seat) -> Json | None:
        lacking = not seat.base_url_env and _NO_LOGPROBS.search(self.base_url(seat))
        return None if lacking else {"logprobs": True, "top_logprobs": TOP_LOGPROBS}

    def schema_rules(self, seat: Seat) -> tuple[SchemaRules | None, bool]:
        server = self.server(seat)
        return None if server in (GEMINI, VLLM, LLAMA_CPP, OLLAMA) else OPENAI_STRICT, server is OPENAI

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        if self.server(seat) is OPENAI:
            yield from openai_doubts(seat, params)
        if seat.base_url_env and not seat.server and (found := _server_at(self.base_url(seat))) is not UNKNOWN:
            yield f'{seat.base_url_env} holds an address that has its own parameters. Set server = "{found.name}".'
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
    concurrency = 1
