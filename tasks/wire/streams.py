"""Replays a whole reply as the server-sent events that each API streams. One delta holds each part."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from equipoise.results.records import Json

_EMPTIED: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}


def _event(data: Json, *, named: bool = True) -> bytes:
    """Return one server-sent event."""
    name = f"event: {data['type']}\n" if named else ""  # Anthropic's SDK drops an event that has no name.
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def chat_stream(reply: Json, request: Mapping[str, Any]) -> bytes:
    """Return a whole Chat Completions reply as a stream of server-sent events."""
    head = {"id": "chatcmpl", "created": 0} | {key: reply[key] for key in reply.keys() - {"choices", "usage"}}
    head["object"], chunks = "chat.completion.chunk", []
    for index, choice in enumerate(reply["choices"]):
        delta = {"role": "assistant", **(choice.get("message") or {})}
        if delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": at} for at, call in enumerate(delta["tool_calls"])]
        said = {"index": index, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
        ended: Json = {"index": index, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        chunks += [head | {"choices": [said]}, head | {"choices": [ended]}]
    options = request.get("stream_options")
    if isinstance(options, dict) and options.get("include_usage"):
        chunks.append(head | {"choices": [], "usage": reply.get("usage")})
    return b"".join(_event(chunk, named=False) for chunk in chunks) + b"data: [DONE]\n\n"


def responses_stream(reply: Json) -> bytes:
    """Return a whole reply of the Responses API as a stream of server-sent events."""
    reply = {"id": "resp", "object": "response", **reply}
    ending = "response.incomplete" if reply.get("status") == "incomplete" else "response.completed"
    events = [
        {"type": "response.created", "response": reply | {"output": [], "status": "in_progress", "usage": None}},
        *(event for index, item in enumerate(reply["output"]) for event in _item_events(item, index)),
        {"type": ending, "response": reply},
    ]
    return b"".join(_event({**event, "sequence_number": number}) for number, event in enumerate(events))


def _item_events(item: Json, index: int) -> Iterator[Json]:
    """Yield the stream's events for one output item."""
    place = {"item_id": item.get("id", f"item_{index}"), "output_index": index}
    emptied = _EMPTIED.get(item["type"], {})
    yield {"type": "response.output_item.added", "output_index": index, "item": {**item, **emptied}}
    if item["type"] == "function_call":
        yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
        yield {
            "type": "response.function_call_arguments.done",
            **place,
            **{key: item[key] for key in ("name", "arguments")},
        }
    for at, part in enumerate(item["content"] if item["type"] == "message" else ()):
        where, key = place | {"content_index": at}, "refusal" if part["type"] == "refusal" else "text"
        yield {"type": "response.content_part.added", **where, "part": part | {key: ""}}
        yield {"type": f"response.{part['type']}.delta", **where, "delta": part[key], "logprobs": []}
        yield {"type": f"response.{part['type']}.done", **where, key: part[key], "logprobs": []}
        yield {"type": "response.content_part.done", **where, "part": part}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def messages_stream(reply: Json) -> bytes:
    """Return a whole reply of the Messages API as a stream of server-sent events."""
    usage = reply.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    opening = {"id": "msg", "type": "message", "role": "assistant", **reply, "content": [], "stop_reason": None}
    ending = {key: reply.get(key) for key in ("stop_reason", "stop_sequence")}
    events = [
        {"type": "message_start", "message": opening | {"usage": usage | {"output_tokens": 0}}},
        *(event for index, block in enumerate(reply["content"] or ()) for event in _block_events(block, index)),
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]
    return b"".join(map(_event, events))


def _block_events(block: Json, index: int) -> Iterator[Json]:
    """Yield the stream's events for one content block."""
    texts = [key for key in ("text", "thinking", "signature") if key in block]
    emptied: Json = dict.fromkeys(texts, "")
    deltas = [{"type": f"{key}_delta", key: block[key]} for key in texts]
    if block["type"] == "tool_use":
        emptied, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}
