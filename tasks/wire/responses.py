"""OpenAI's Responses API."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from equipoise.io.pictures import Picture
from equipoise.results.records import Json
from equipoise.spec import vendors
from equipoise.spec.seats import Seat
from equipoise.tasks.wire.causes import finish_cause
from equipoise.tasks.wire.chat import OPENAI_ADDRESS
from equipoise.tasks.wire.format import ProxiedFormat, Server
from equipoise.tasks.wire.images import content_of, reference
from equipoise.tasks.wire.quirks import PENALTIES, llama_cpp_doubts, openai_doubts
from equipoise.tasks.wire.requests import function_of
from equipoise.tasks.wire.schemas import OPENAI_STRICT, SchemaRules
from equipoise.tasks.wire.streams import responses_stream
from equipoise.tasks.wire.values import TOP_LOGPROBS, finished, spoken, text_of, tool_call
from equipoise.units.messages import Message, Prompt, Reply, ToolCall


def _items(message: Message) -> list[Json]:
    """Return a message as the input items of the Responses API."""
    if message.native is not None:
        return list(message.native)
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_calls[0].id, "output": message.content}]
    return [{"role": message.role, "content": content_of(message, _image, "input_text")}]


def _image(picture: Picture) -> Json:
    """Return a picture as a part of a message."""
    return {"type": "input_image", "image_url": reference(picture, "url"), "detail": "auto"}


class Responses(ProxiedFormat):
    """OpenAI's Responses API, at OpenAI, at Azure or at a gateway."""

    name, address, path = "openai-responses", "https://api.openai.com/v1", "/responses"
    vendor = vendors.OPENAI
    prompt_field = "input"
    known = Server(
        name,
        "max_output_tokens",
        renamed={"reasoning_effort": "reasoning.effort"},
        refused=("seed", "stop", "top_k", "min_p", *PENALTIES, "reasoning_tokens"),
        highest_temperature=2,
    )

    def batch_api(self, seat: Seat) -> str | None:
        return "openai"

    def build(self, seat: Seat, prompt: Prompt) -> Json:
        body: Json = {"input": [item for message in prompt.messages for item in _items(message)], "store": False}
        if prompt.tools:
            body["tools"] = [{"type": "function", **function_of(tool), "strict": False} for tool in prompt.tools]
        if prompt.require_tool:
            body["tool_choice"] = {"type": "function", "name": prompt.require_tool}
        if prompt.schema:
            schema = {"type": "json_schema", "name": "answer", "strict": True, "schema": prompt.schema}
            body["text"] = {"format": schema}
        return body

    def messages_in(self, request: Json) -> Iterator[Message]:
        if request.get("instructions"):
            yield spoken("system", request["instructions"])
        items = request["input"]
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            if item.get("type") == "function_call_output":
                yield Message("tool", text_of(item["output"]), (ToolCall("", None, item["call_id"]),))
            elif "role" in item:
                yield spoken(item["role"], item["content"])

    def stream(self, reply: Json, request: Mapping[str, Any]) -> bytes:
        return responses_stream(reply)

    def parse(self, body: Json) -> Reply | str:
        output, finish = body["output"], finish_cause("status", str(body.get("status") or ""))
        messages = [entry for entry in output if entry["type"] == "message" and entry.get("phase") != "commentary"]
        parts = [part for message in messages for part in message["content"]]
        calls = [
            tool_call(item["name"], item.get("arguments"), item.get("call_id"))
            for item in output
            if item["type"] == "function_call"
        ]
        filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
        refusals = [part["refusal"] for part in parts if part["type"] == "refusal"]
        if not output and finish == "ok":
            return "null_content"
        text = "".join([part["text"] for part in parts if part["type"] == "output_text"] or refusals)
        logprobs = [logprob for part in parts if isinstance(part.get("logprobs"), list) for logprob in part["logprobs"]]
        return finished(
            text, calls, "refusal" if filtered else finish, refused=bool(refusals), logprobs=logprobs, native=output
        )

    def logprob_params(self, seat: Seat) -> Json | None:
        asking = {"include": ["message.output_text.logprobs"], "top_logprobs": TOP_LOGPROBS}
        return None if seat.server == "llama.cpp" else asking

    def schema_rules(self, seat: Seat) -> tuple[SchemaRules | None, bool]:
        at_openai = re.search(OPENAI_ADDRESS, f"{self.base_url(seat)}/") is not None
        return OPENAI_STRICT, at_openai or seat.server == "openai"

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        yield from openai_doubts(seat, params)
        yield from llama_cpp_doubts(seat, "ignores a JSON schema, and calls a cut-off reply complete")
