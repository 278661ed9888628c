"""Anthropic's Messages API."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

from equipoise.io.pictures import Picture
from equipoise.results.records import Json
from equipoise.spec import vendors
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.causes import finish_cause
from equipoise.tasks.wire.format import ProxiedFormat, Server
from equipoise.tasks.wire.images import content_of, reference
from equipoise.tasks.wire.models import claude_refuses_required_tool, claude_refuses_sampling, thinks_only_on_request
from equipoise.tasks.wire.quirks import PENALTIES, SAMPLING, llama_cpp_doubts, may_refuse
from equipoise.tasks.wire.requests import function_of, output_cap
from equipoise.tasks.wire.schemas import ANTHROPIC, SchemaRules
from equipoise.tasks.wire.streams import messages_stream
from equipoise.tasks.wire.values import Usage, count, finished, spoken, text_of, tool_call
from equipoise.units.messages import Message, Prompt, Reply, ToolCall


def _turns(messages: Sequence[Message]) -> list[Json]:
    """Return the messages but the system's. The results of one reply's tool calls go together in one user's turn."""
    turns: list[Json] = []
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        if are_results:
            turns.append({"role": "user", "content": [_tool_result(message) for message in group]})
        else:
            spoken = (message for message in group if message.role != "system")
            turns += [
                {"role": message.role, "content": message.native or content_of(message, _image)} for message in spoken
            ]
    return turns


def _image(picture: Picture) -> Json:
    """Return a picture as a block of a message."""
    source = {"type": "base64", "media_type": picture.media_type, "data": reference(picture, "base64")}
    return {"type": "image", "source": source}


def _tool_result(message: Message) -> Json:
    """Return a tool's result as a block of a message."""
    result = {"type": "tool_result", "tool_use_id": message.tool_calls[0].id, "content": message.content}
    return result | {"is_error": message.is_error}


class Messages(ProxiedFormat):
    """Anthropic's Messages API, at Anthropic or at a gateway."""

    name, address, path = "anthropic", "https://api.anthropic.com/v1", "/messages"
    vendor, marks_tool_errors = vendors.ANTHROPIC, True
    # The later version of the API refuses temperature, top_p and top_k.
    headers: ClassVar = {"anthropic-version": "2023-06-01"}
    known = Server(
        name,
        renamed={
            "reasoning_tokens": "thinking.budget_tokens",
            "reasoning_effort": "output_config.effort",
            "stop": "stop_sequences",
        },
        refused=("seed", "min_p", *PENALTIES, "logprobs"),
        highest_temperature=1,
    )

    def base_url(self, seat: Seat) -> str:
        return super().base_url(seat).removesuffix("/v1") + "/v1"  # Anthropic's own SDK takes the address without it.

    def batch_api(self, seat: Seat) -> str | None:
        return "anthropic"

    def key_header(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def translate(self, fields: Json, params: Mapping[str, Any]) -> Json:
        return (
            fields | {"thinking": {"type": "enabled", **fields["thinking"]}} if "reasoning_tokens" in params else fields
        )

    def implied_fields(self, seat: Seat, params: Mapping[str, Any]) -> Json:
        wants_thinking = "reasoning_effort" in params and not params.keys() & {"thinking", "reasoning_tokens"}
        if wants_thinking and thinks_only_on_request(str(params.get("model", seat.model))):
            return {"thinking": {"type": "adaptive"}}
        return {}

    def build(self, seat: Seat, prompt: Prompt) -> Json:
        body: Json = {"messages": _turns(prompt.messages)}
        if system := [message.content for message in prompt.messages if message.role == "system"]:
            body["system"] = "\n\n".join(system)
        if prompt.tools:
            body["tools"] = [function_of(tool, "input_schema") for tool in prompt.tools]
        if prompt.require_tool:
            body["tool_choice"] = {"type": "tool", "name": prompt.require_tool}
        if prompt.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
        return body

    def messages_in(self, request: Json) -> Iterator[Message]:
        if request.get("system"):
            yield spoken("system", request["system"])
        for message in request["messages"]:
            blocks = message["content"] if isinstance(message["content"], list) else []
            results = [block for block in blocks if block["type"] == "tool_result"]
            for block in results:
                call = ToolCall("", None, block["tool_use_id"])
                yield Message("tool", text_of(block.get("content")), (call,), bool(block.get("is_error")))
            if text_of(message["content"]) or not results:
                yield spoken(message["role"], message["content"])

    def stream(self, reply: Json, request: Mapping[str, Any]) -> bytes:
        return messages_stream(reply)

    def error_body(self, status: int, message: str) -> Json:
        kind = {401: "authentication_error", 402: "billing_error", 404: "not_found_error", 413: "request_too_large"}
        otherwise = "api_error" if status >= 500 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind.get(status, otherwise), "message": message}}

    def parse(self, body: Json) -> Reply | str:
        blocks, stop = body["content"] or [], body.get("stop_reason")
        if not (blocks or stop):
            return "null_content"
        finish = finish_cause("stop_reason", str(stop or ""))
        if stop == "schema_enforcement_failed":
            return finished("", (), finish)
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [
            tool_call(block["name"], block.get("input"), block.get("id"))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        return finished(text, calls, finish, native=blocks)

    def bill(self, usage: Mapping[str, Any]) -> Usage | None:
        prompt, output = (count(usage, name) for name in self.tokens)
        # Its cached tokens are additional to the input.
        read, write = (count(usage, f"cache_{name}_input_tokens") or 0 for name in ("read", "creation"))
        return None if prompt is None or output is None else Usage(prompt, read, write, output)

    def refusals(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        if output_cap(params) is None:
            yield '"max_tokens" must be set to a whole number above 0.'
        budget = params.get("reasoning_tokens")
        if isinstance(budget, int) and budget < 1024:
            yield '"reasoning_tokens" must be at least 1024 for Anthropic.'

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        yield from llama_cpp_doubts(seat, "ignores a JSON schema")
        if claude_refuses_sampling(seat.model):
            yield from may_refuse(seat, params, [*SAMPLING, "reasoning_tokens"])
        elif self.implied_fields(seat, params):  # Thinking fixes the sampling.
            yield from may_refuse(seat, params, ["top_k", *["temperature"] * (params.get("temperature") != 1)])

    def tool_warnings(self, seat: Seat, *, required: bool) -> Iterator[str]:
        if required and claude_refuses_required_tool(seat.model):
            yield f"by its name, {seat.model} may refuse a required tool. Try a pilot, or use a JSON schema."

    def schema_rules(self, seat: Seat) -> tuple[SchemaRules | None, bool]:
        return ANTHROPIC, self.base_url(seat) == self.address
