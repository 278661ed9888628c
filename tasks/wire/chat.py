"""Chat Completions, as OpenAI, other servers, OpenRouter and a local seat speak it."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, ClassVar

from equipoise.io.pictures import Picture
from equipoise.results.records import Json
from equipoise.spec import vendors
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.causes import finish_cause
from equipoise.tasks.wire.format import ProxiedFormat, Server
from equipoise.tasks.wire.images import content_of, reference
from equipoise.tasks.wire.models import takes_tools_only_in_responses
from equipoise.tasks.wire.quirks import PENALTIES, SAMPLING, openai_doubts
from equipoise.tasks.wire.requests import function_of
from equipoise.tasks.wire.schemas import OPENAI_STRICT, SchemaRules
from equipoise.tasks.wire.streams import chat_stream
from equipoise.tasks.wire.values import TOP_LOGPROBS, finished, spoken, table, text_of, tool_call
from equipoise.units.messages import Message, Prompt, Reply, ToolCall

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
OPENAI_ADDRESS = (
    r"//([\w-]+\.)?api\.openai\.com/"
    r"|//[\w-]+\.(openai\.azure\.(com|us)|(cognitiveservices|services\.ai)\.azure\.com/openai)/"
)
_ADDRESSES = {OPENAI_ADDRESS: OPENAI, r"//generativelanguage\.googleapis\.com/": GEMINI, ":11434/": OLLAMA}
# Together has them in a shape of its own.
_NO_LOGPROBS = re.compile(r"//api\.(groq\.com|anthropic\.com|together\.(ai|xyz))(/|$)")


@lru_cache(maxsize=256)
def _server_at(url: str) -> Server:
    """Return the server that is known to answer at an address."""
    return next((server for pattern, server in _ADDRESSES.items() if re.search(pattern, f"{url}/")), UNKNOWN)


def _message(message: Message) -> Json:
    """Return a message in the Chat Completions format."""
    if message.native is not None:
        return {"role": "assistant", **message.native}
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": message.content}
    return {"role": message.role, "content": content_of(message, _image)}


def _image(picture: Picture) -> Json:
    """Return a picture as a part of a message."""
    return {"type": "image_url", "image_url": {"url": reference(picture, "url")}}


class Chat(ProxiedFormat):
    """Chat Completions, at OpenAI or at any server that imitates it."""

    name, address, path = "openai-chat", "https://api.openai.com/v1", "/chat/completions"
    known, tokens = UNKNOWN, ("prompt_tokens", "completion_tokens")
    vendor: ClassVar[vendors.Vendor | None] = vendors.OPENAI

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
        body: Json = {"messages": [_message(message) for message in prompt.messages]}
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

    def messages_in(self, request: Json) -> Iterator[Message]:
        for message in request["messages"]:
            if message["role"] == "tool":
                yield Message("tool", text_of(message.get("content")), (ToolCall("", None, message["tool_call_id"]),))
            else:
                yield spoken(message["role"], message.get("content"))

    def stream(self, reply: Json, request: Mapping[str, Any]) -> bytes:
        return chat_stream(reply, request)

    def parse(self, body: Json) -> Reply | str:
        choice = body["choices"][0]
        message, reason = choice.get("message") or {}, choice.get("finish_reason") or ""
        content, refusal = message.get("content"), message.get("refusal")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        asked = message.get("tool_calls") or ()
        calls = [
            tool_call(call["function"]["name"], call["function"].get("arguments"), call.get("id")) for call in asked
        ]
        finish = finish_cause("finish_reason", reason)
        if finish == "ok":
            finish = finish_cause("native_finish_reason", str(choice.get("native_finish_reason") or ""))
        spoke = content or calls or refusal or message.get("reasoning") or message.get("reasoning_content")
        # With no text, and no sign that the model ended its turn, the provider has lost the reply.
        if not spoke and finish == "ok" and (not reason or (reason == "stop" and content is None)):
            return "null_content"
        logprobs = table(choice.get("logprobs")).get("content")
        return finished(
            content or refusal or "", calls, finish, refused=bool(refusal), logprobs=logprobs, native=message
        )

    def implied_fields(self, seat: Seat, params: Mapping[str, Any]) -> Json:
        # Without it, a setting of the OpenAI project decides. Azure stores nothing unless it is asked to.
        return {"store": False} if self.server(seat) is OPENAI and ".azure." not in (seat.base_url or "") else {}

    def logprob_params(self, seat: Seat) -> Json | None:
        lacking = not seat.base_url_env and _NO_LOGPROBS.search(self.base_url(seat))
        return None if lacking else {"logprobs": True, "top_logprobs": TOP_LOGPROBS}

    def schema_rules(self, seat: Seat) -> tuple[SchemaRules | None, bool]:
        server = self.server(seat)
        return None if server in (GEMINI, VLLM, LLAMA_CPP, OLLAMA) else OPENAI_STRICT, server is OPENAI

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        if self.server(seat) is OPENAI:
            yield from openai_doubts(seat, params)
        if seat.base_url_env and not seat.server and (server := _server_at(self.base_url(seat))) is not UNKNOWN:
            yield f'{seat.base_url_env} holds an address that has its own parameters. Set server = "{server.name}".'
        if self.server(seat) is GEMINI and params.keys() & {"logprobs", "top_logprobs"}:
            yield 'users report that Gemini refuses "logprobs" at this endpoint. Try a pilot first.'
        if self.server(seat) is OLLAMA:
            yield "ollama silently cuts a prompt that is longer than its context, 4,096 tokens by default."
        if self.server(seat) is UNKNOWN and "reasoning_tokens" in params:
            yield 'this server is unknown, so "reasoning_tokens" goes out under that name. Set "server".'

    def tool_warnings(self, seat: Seat, *, required: bool) -> Iterator[str]:
        if self.server(seat) is OPENAI and takes_tools_only_in_responses(seat.model):
            yield f'by its name, {seat.model} may take no tools in Chat Completions. Use api = "openai-responses".'

    def can_require_tool(self, seat: Seat, tools: int) -> bool:
        return self.server(seat) is not OLLAMA and (self.server(seat) is not LLAMA_CPP or tools <= 1)


class OpenRouter(Chat):
    """Chat Completions at OpenRouter, which passes each call on to an upstream provider."""

    name, address, routes = "openrouter", "https://openrouter.ai/api/v1", True
    vendor = vendors.OPENROUTER
    headers: ClassVar = {"x-openrouter-cache": "false", "x-openrouter-metadata": "enabled"}
    enforcing_params: ClassVar = {"provider": {"require_parameters": True}}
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
        routing = table(params.get("provider"))
        optional = {
            *SAMPLING,
            *PENALTIES,
            "seed",
            "min_p",
            "logprobs",
            "reasoning",
            "reasoning_effort",
            "reasoning_tokens",
        }
        if (risky := sorted(params.keys() & optional)) and not routing.get("require_parameters", seat.route):
            names = ", ".join(f'"{name}"' for name in risky)
            yield f'an OpenRouter upstream may silently drop {names}. Pin one with route = ["..."].'
        if "data_collection" not in routing and not routing.get("zdr"):
            yield (
                "an OpenRouter upstream may keep your items and train on them. To use only those that do not, add "
                'provider = { data_collection = "deny" } to "params".'
            )


class Local(Chat):
    """Chat Completions at a llama.cpp server that Equipoise starts."""

    name, address, known, local = "local", "http://127.0.0.1/v1", LLAMA_CPP, True
    vendor, concurrency = None, 1
