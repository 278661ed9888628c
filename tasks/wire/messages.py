"""Anthropic's Messages API."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from equipoise.records import Json
from equipoise.rulebooks import Billing, Rulebook
from equipoise.spec import Seat
from equipoise.tasks.wire.format import Server, WireFormat
from equipoise.tasks.wire.quirks import PENALTIES, SAMPLING, llama_cpp_doubts, may_refuse
from equipoise.tasks.wire.requests import function_of, messages_of, output_cap
from equipoise.tasks.wire.schemas import ANTHROPIC, SchemaRules
from equipoise.tasks.wire.values import Usage, count, finished, tool_call
from equipoise.units import Prompt, Reply


class Messages(WireFormat):
    name, address, path = "anthropic", "https://api.anthropic.com/v1", "/messages"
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

    def build(self, seat: Seat, prompt: Prompt) -> Json:
        body: Json = {"messages": [one for one in messages_of(prompt) if one["role"] != "system"]}
        if system := [message.content for message in prompt.messages if message.role == "system"]:
            body["system"] = "\n\n".join(system)
        if prompt.tools:
            body["tools"] = [function_of(tool, "input_schema") for tool in prompt.tools]
        if prompt.require_tool:
            body["tool_choice"] = {"type": "tool", "name": prompt.require_tool}
        if prompt.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
        return body

    def parse(self, body: Json, rules: Rulebook) -> Reply | str:
        blocks, stop = body["content"] or [], body.get("stop_reason")
        if not (blocks or stop):
            return "null_content"
        finish = rules.finish("stop_reason", str(stop or ""))
        if stop == "schema_enforcement_failed":
            return finished("", (), finish)
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [tool_call(block["name"], block.get("input")) for block in blocks if block["type"] == "tool_use"]
        return finished(text, calls, finish)

    def bill(self, usage: Mapping[str, Any], rules: Billing) -> Usage | None:
        prompt, output = (count(usage, name) for name in self.tokens)
        # Its cached tokens are additional to the input.
        read, write = (count(usage, f"cache_{name}_input_tokens") or 0 for name in ("read", "creation"))
        return None if prompt is None or output is None else Usage(prompt, read, write, output)

    def refusals(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        if output_cap(params) is None:
            yield '"max_tokens" must be set to a whole number above 0.'
        if isinstance(budget := params.get("reasoning_tokens"), int) and budget < 1024:
            yield '"reasoning_tokens" must be at least 1024 for Anthropic.'

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        yield from llama_cpp_doubts(seat, "ignores a JSON schema")
        if re.search(r"opus-4[-.][78]|fable-5", seat.model):
            yield from may_refuse(seat, params, [*SAMPLING, "reasoning_tokens"])

    def tool_warnings(self, seat: Seat) -> Iterator[str]:
        if re.search(r"(opus|sonnet)-5[-.]5|(fable|mythos)-5[-.][12]", seat.model):
            yield f"by its name, {seat.model} may refuse a required tool. Try a pilot, or use a JSON schema."

    def schema_rules(self, seat: Seat) -> tuple[SchemaRules | None, bool]:
        return ANTHROPIC, self.base_url(seat) == self.address
