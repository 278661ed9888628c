"""A simulated provider on the loopback address. It speaks all the wire formats, and logs what it gets."""

import asyncio
import inspect
import json
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web

from equipoise.tasks.render.contracts import prompt_texts


@dataclass
class Call:
    path: str
    headers: dict
    raw: bytes
    body: dict
    text: str
    """All the messages' text, joined."""
    nth: int
    """How often these same bytes have come, this time included."""
    at: float = field(default_factory=time.monotonic)
    answer: object = None
    ended: float | None = None
    query: dict = field(default_factory=dict)

    @property
    def probe(self):
        return self.text == "Say OK."


@dataclass
class Say:
    """A well-formed reply in the caller's format. A plain string is short for `Say(string)`."""

    text: str | None = ""
    tool: tuple | list | None = None
    """A tool's name and arguments, or a list of such pairs."""
    finish: str = "stop"
    usage: tuple | None = (10, 5)
    extra: dict = field(default_factory=dict)


@dataclass
class Raw:
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


HANG_UP, TRICKLE = "<hang up>", "<trickle>"


def error(status, message="simulated fault", headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def body_of(say, path, model):
    """A reply that is complete enough for the vendors' SDKs."""
    tools = [say.tool] if isinstance(say.tool, tuple) else say.tool or []
    calls = [(f"call-{at}", name, arguments) for at, (name, arguments) in enumerate(tools, 1)]
    cut = say.finish == "length"
    tokens = say.usage and dict(zip(("input_tokens", "output_tokens"), say.usage, strict=True))

    def spelled(arguments):
        return arguments if isinstance(arguments, str) else json.dumps(arguments)

    if path.endswith("/messages"):
        blocks = [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
        body = {"type": "message", "role": "assistant", "content": blocks or [{"type": "text", "text": say.text}]}
        body["stop_reason"] = "max_tokens" if cut else "tool_use" if calls else "end_turn"
    elif path.endswith("/responses"):
        items = [
            {"type": "function_call", "id": f"fc-{id}", "call_id": id, "name": name, "arguments": spelled(arguments)}
            for id, name, arguments in calls
        ]
        parts = [{"type": "output_text", "text": say.text, "annotations": []}]
        message = {"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": parts}
        body = {"output": items or [message], "status": "incomplete" if cut else "completed"}
    else:
        asked = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": spelled(arguments)}}
            for id, name, arguments in calls
        ]
        message = {"role": "assistant", "content": say.text, **({"tool_calls": asked} if calls else {})}
        body = {"choices": [{"index": 0, "message": message, "finish_reason": say.finish}]}
        tokens = say.usage and dict(zip(("prompt_tokens", "completion_tokens"), say.usage, strict=True))
    return {"id": "simulated", "model": model, **body, "usage": tokens, **say.extra}


class Provider:
    """Set `answer` to a function, plain or async, from a `Call` to a string, `Say`, `Raw`, HANG_UP or TRICKLE."""

    def __init__(self, port=0):
        self.answer = lambda call: "simulated"
        self.pages = {}
        """For each path, the JSON or bytes that a GET gives, or a function that gives them."""
        self.calls = []
        self.probes = []
        """They go to `answer` like the units' calls, and are logged apart."""
        self.open = self.most_open = 0
        self._seen = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._wait(self._start(port))

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, port):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def close(self):
        self._wait(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle(self, request):
        if request.method == "GET":
            page = self.pages.get(request.path)
            return self._response(Raw(404) if page is None else Raw(200, page() if callable(page) else page))
        raw = await request.content.read()
        body = json.loads(raw)
        self._seen[raw] = self._seen.get(raw, 0) + 1
        text = "\n".join(text for _, _, text in prompt_texts(body))
        call = Call(request.path, {k.lower(): v for k, v in request.headers.items()}, raw, body, text, self._seen[raw])
        call.query = dict(request.query)
        (self.probes if call.probe else self.calls).append(call)
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            answer = self.answer(call)
            call.answer = await answer if inspect.isawaitable(answer) else answer
        except Exception:
            if not call.probe:
                raise
            call.answer = "OK"  # Whether a probe is sent depends on timing, and a script of units cannot read one.
        finally:
            self.open -= 1
            call.ended = time.monotonic()
        return await self._deliver(request, call)

    async def _deliver(self, request, call):
        answer = call.answer
        if answer is HANG_UP:
            if request.transport:
                request.transport.abort()
            return web.Response()
        if answer is TRICKLE:
            response = web.StreamResponse()
            await response.prepare(request)
            for _ in range(200):
                if request.transport is None or request.transport.is_closing():
                    break
                await response.write(b"\n")
                await asyncio.sleep(0.05)
            return response
        answer = Say(answer) if isinstance(answer, str) else answer
        if isinstance(answer, Say):
            answer = Raw(200, body_of(answer, call.path, call.body.get("model")))
        return self._response(answer)

    def _response(self, raw):
        body = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        return web.Response(status=raw.status, body=body, headers=raw.headers)
