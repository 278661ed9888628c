"""A simulated provider that costs little CPU, since it shares the machine with what is being measured.

Usage: provider.py PORT LATENCY_S [CALLS_A_SECOND]. GET /count gives its log, and clears it.
"""

import asyncio
import json
import re
import sys
import time
import zlib


def response(status: str, body: object) -> bytes:
    content = json.dumps(body).encode()
    return b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (
        status.encode(),
        len(content),
        content,
    )


def reply(finish: str = "stop", **message: object) -> bytes:
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    usage = {"prompt_tokens": 20, "completion_tokens": 2, "total_tokens": 22}
    return response(
        "200 OK",
        {
            "id": "simulated",
            "object": "chat.completion",
            "created": 0,
            "model": "simulated",
            "choices": [choice],
            "usage": usage,
        },
    )


REPLIES = reply(content="yes"), reply(content="no")
ADD_ONE = {"type": "function", "function": {"name": "add", "arguments": '{"amount": 1}'}}
TOOL_CALLS = [reply("tool_calls", content=None, tool_calls=[{"id": f"call-{step}", **ADD_ONE}]) for step in range(9)]
THROTTLED = response("429 Too Many Requests", {"error": {"message": "Slow down."}})
LENGTH = re.compile(rb"(?i)content-length: *(\d+)")


def reply_to(body: bytes) -> bytes:
    """Return an answer. A request that offers tools first gets nine tool calls, so an episode takes ten steps."""
    if b'"tools"' in body and (results := body.count(b'"tool_call_id"')) < len(TOOL_CALLS):
        return TOOL_CALLS[results]
    return REPLIES[zlib.crc32(body) % 3 == 0]


class Log:
    def __init__(self) -> None:
        self.calls = self.throttled = self.window = self.in_window = 0
        self.first = self.last = 0.0


class Connection(asyncio.Protocol):
    def __init__(self, log: Log, latency: float, limit: int) -> None:
        self.log, self.latency, self.limit, self.buffer = log, latency, limit, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, complete, body = self.buffer.partition(b"\r\n\r\n")
        if not complete or ((length := LENGTH.search(head)) and len(body) < int(length[1])):
            return
        self.buffer, log, now = b"", self.log, time.monotonic()
        if head.startswith(b"GET"):
            self.transport.write(
                response(
                    "200 OK",
                    {"calls": log.calls, "throttled": log.throttled, "span_s": log.last - log.first + self.latency},
                )
            )
            log.__init__()
            return
        log.first = log.first or now
        # A fixed window of a second, with no header to say so.
        log.in_window = log.in_window + 1 if int(now - log.first) == log.window else 1
        log.window = int(now - log.first)
        if self.limit and log.in_window > self.limit:
            log.throttled += 1
            self.transport.write(THROTTLED)
        else:
            log.calls, log.last = log.calls + 1, now
            asyncio.get_running_loop().call_later(self.latency, self.transport.write, reply_to(body))


async def serve(port: int, latency: float, limit: int) -> None:
    log = Log()
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(log, latency, limit), "127.0.0.1", port, backlog=1024
    )
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0))
