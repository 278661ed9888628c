"""OpenAI's Responses API."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from equipoise.records import Json
from equipoise.rulebooks import Rulebook, newest
from equipoise.spec import Seat
from equipoise.tasks.wire.format import Server, WireFormat
from equipoise.tasks.wire.quirks import PENALTIES, llama_cpp_doubts, openai_doubts
from equipoise.tasks.wire.requests import function_of, messages_of
from equipoise.tasks.wire.schemas import OPENAI_STRICT, SchemaRules
from equipoise.tasks.wire.values import TOP_LOGPROBS, finished, tool_call
from equipoise.units import Prompt, Reply


class Responses(WireFormat):
    name, address, path = "openai-responses", "https://api.openai.com/v1", "/responses"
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
        body: Json = {"input": messages_of(prompt), "store": False}
        if prompt.tools:
            body["tools"] = [{"type": "function", **function_of(tool), "strict": False} for tool in prompt.tools]
        if prompt.require_tool:
            body["tool_choice"] = {"type": "function", "name": prompt.require_tool}
        if prompt.schema:
            schema = {"type": "json_schema", "name": "answer", "strict": True, "schema": prompt.schema}
            body["text"] = {"format": schema}
        return body

    def parse(self, body: Json, rules: Rulebook) -> Reply | str:
        output, finish = body["output"], rules.finish("status", str(body.get("status") or ""))
        said = [one for one in output if one["type"] == "message" and one.get("phase") not in rules.reasoning_phases]
        parts = [part for one in said for part in one["content"]]
        calls = [tool_call(one["name"], one.get("arguments")) for one in output if one["type"] == "function_call"]
        filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
        refusals = [part["refusal"] for part in parts if part["type"] == "refusal"]
        if not output and finish == "ok":
            return "null_content"
        text = "".join([part["text"] for part in parts if part["type"] == "output_text"] or refusals)
        logprobs = [one for part in parts if isinstance(part.get("logprobs"), list) for one in part["logprobs"]]
        return finished(text, calls, "refusal" if filtered else finish, refused=bool(refusals), logprobs=logprobs)

    def logprob_params(self, seat: Seat) -> Json | None:
        asking = {"include": ["message.output_text.logprobs"], "top_logprobs": TOP_LOGPROBS}
        return None if seat.server == "llama.cpp" else asking

    def schema_rules(self, seat: Seat) -> tuple[SchemaRules | None, bool]:
        at_openai = re.search(newest().openai_address, f"{self.base_url(seat)}/") is not None
        return OPENAI_STRICT, at_openai or seat.server == "openai"

    def warnings(self, seat: Seat, params: Mapping[str, Any]) -> Iterator[str]:
        yield from openai_doubts(seat, params)
        yield from llama_cpp_doubts(seat, "ignores a JSON schema, and calls a cut-off reply complete")
