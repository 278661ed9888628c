"""The simulated provider, with OpenAI's and Anthropic's batch APIs. Its `batches` are what a user would pay for."""

import json
import random
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from equipoise.tasks.render.contracts import prompt_texts
from tests.provider import HANG_UP, Call, Provider, Raw, Say, body_of, error

EXPIRED, CANCELLED, NO_LINE = "expired", "canceled", "<no line>"
ERROR_TYPES = {400: "invalid_request_error", 429: "rate_limit_error", 500: "api_error"}


@dataclass
class Batch:
    id: str
    path: str
    request: dict
    """The body of the call that created it."""
    calls: dict
    """By custom_id. Each has its `answer` once the batch has ended."""
    created: float = field(default_factory=time.time)
    status: str = "in_progress"
    errors: list = field(default_factory=list)
    listed: bool = True

    @property
    def answered(self):
        return [call for call in self.calls.values() if isinstance(call.answer, Say) or call.answer is NO_LINE]


class BatchProvider(Provider):
    """`answer` may also give EXPIRED or NO_LINE. A batch ends when it is asked about and `is_ready`."""

    def __init__(self):
        self.batches, self.files, self.steps = [], {}, []
        self.is_ready = lambda batch: True
        self.on_create = lambda batch: None
        self.instead = lambda step: None
        """May give a `Raw` or HANG_UP in place of a step: upload, create, list, state, cancel, results or delete."""
        self.then = lambda step: None
        """The same, in place of the reply to a step that was carried out."""
        self.page_size = 100
        self.pages_by_cursor = False
        """Whether its list pages as Groq's does."""
        self.root = "/v1/"
        self.uploads, self.deleted = [], []
        super().__init__()

    def add(self, path, bodies, request=None):
        calls = {}
        for name, body in bodies.items():
            raw = json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
            self._seen[raw] = self._seen.get(raw, 0) + 1
            text = "\n".join(text for _, _, text in prompt_texts(body))
            calls[name] = Call(path, {}, raw, body, text, self._seen[raw])
        self.batches.append(batch := Batch(f"batch_{len(self.batches)}", path, request or {}, calls))
        self.on_create(batch)
        return batch

    def end(self, batch, status="completed", finishing=None):
        """With `finishing`, only so many calls are answered."""
        for at, call in enumerate(batch.calls.values()):
            answer = self.answer(call) if finishing is None or at < finishing else CANCELLED
            call.answer = (
                Say(answer) if isinstance(answer, str) and answer not in (EXPIRED, CANCELLED, NO_LINE) else answer
            )
        batch.status = "expired" if any(call.answer is EXPIRED for call in batch.calls.values()) else status

    async def _handle(self, request):
        words = request.path.removeprefix(self.root).removeprefix("messages/").split("/")
        if words[0] not in ("files", "batches"):
            return await super()._handle(request)
        named = {"files": "upload", "batches": "create" if request.method == "POST" else "list", "content": "results"}
        step = "state" if len(words) == 2 else named.get(words[-1], words[-1])
        step = "delete" if request.method == "DELETE" else step
        self.steps.append(step)
        reply = self.instead(step)
        if reply is None:
            done = await self._do(step, request, words)
            reply = self.then(step) or done
        if reply is HANG_UP:
            if request.transport:
                request.transport.abort()
            return web.Response()
        return self._response(reply)

    async def _do(self, step, request, words):
        if step == "upload":
            form = await request.post()
            assert form["purpose"] == "batch" and form["file"].filename.endswith(".jsonl")
            self.uploads.append({key: value for key, value in form.items() if key != "file"})
            self.files[name := f"file-{len(self.files)}"] = form["file"].file.read()
            return Raw(200, {"id": name})
        if step == "delete":
            self.deleted.append(words[1])
            return Raw(200, {"id": words[1], "deleted": True})
        if step == "create":
            return Raw(200, _shown(self._create(json.loads(await request.content.read()))))
        if step == "list":
            newest_first = [batch for batch in reversed(self.batches) if batch.listed]
            after = request.query.get("after_id" if "messages" in request.path else "after")
            after = request.query.get("cursor", "").removeprefix("from-") if self.pages_by_cursor else after
            rest = newest_first[[batch.id for batch in newest_first].index(after) + 1 :] if after else newest_first
            page = [_shown(self._looked_at(batch)) for batch in rest[: self.page_size]]
            if self.pages_by_cursor:
                paging = {"next_cursor": f"from-{page[-1]['id']}"} if len(rest) > len(page) else {}
                return Raw(200, {"data": page, "paging": paging})
            return Raw(200, {"data": page, "has_more": len(rest) > len(page)})
        id, _, part = words[1].partition("-")
        if (batch := next((one for one in self.batches if one.id == id), None)) is None:
            return error(404, "No such batch")
        if step == "results":
            return error(404, "No such file") if words[1] in self.deleted else Raw(200, _results(batch, part))
        if step == "cancel" and batch.status == "in_progress":
            self.end(batch, "cancelled", finishing=len(batch.calls) // 2)
        return Raw(200, _shown(self._looked_at(batch)))

    def _create(self, body):
        if "requests" in body:
            return self.add("/v1/messages", {line["custom_id"]: line["params"] for line in body["requests"]}, body)
        assert body["input_file_id"] not in self.deleted
        lines = [json.loads(line) for line in self.files[body["input_file_id"]].split(b"\n")[:-1]]
        assert {(line["method"], line["url"]) for line in lines} == {("POST", body["endpoint"])}
        return self.add(body["endpoint"], {line["custom_id"]: line["body"] for line in lines}, body)

    def _looked_at(self, batch):
        if batch.status == "in_progress" and self.is_ready(batch):
            self.end(batch)
        return batch


def _shown(batch):
    answers = [call.answer for call in batch.calls.values()]
    answered, failed = len(batch.answered), sum(isinstance(answer, Raw) for answer in answers)
    if batch.path.endswith("/messages"):
        counts = {"processing": answers.count(None), "succeeded": answered, "errored": failed}
        return {
            "id": batch.id,
            "processing_status": "in_progress" if batch.status == "in_progress" else "ended",
            "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
            "request_counts": counts | {kind: answers.count(kind) for kind in (EXPIRED, CANCELLED)},
        }
    return {
        **batch.request,
        "id": batch.id,
        "status": batch.status,
        "created_at": int(batch.created),
        "output_file_id": f"{batch.id}-output" if answered else None,
        "error_file_id": f"{batch.id}-errors" if failed or EXPIRED in answers else None,
        "errors": {"data": batch.errors} if batch.errors else None,
        "request_counts": {"total": len(answers), "completed": answered, "failed": failed},
    }


def _results(batch, part):
    lines = []
    for name, call in batch.calls.items():
        answer = call.answer
        if answer is NO_LINE or (part and (answer is CANCELLED or isinstance(answer, Say) != (part == "output"))):
            continue
        answer = Raw(200, body_of(answer, call.path, call.body["model"])) if isinstance(answer, Say) else answer
        lines.append(json.dumps({"custom_id": name} | (_openai_line if part else _anthropic_line)(answer)))
    random.Random(0).shuffle(lines)
    return "\n".join(lines).encode()


def _openai_line(answer):
    if answer is EXPIRED:
        return {"response": None, "error": {"code": "batch_expired", "message": "The window ended."}}
    return {"response": {"status_code": answer.status, "body": answer.body}, "error": None}


def _anthropic_line(answer):
    if answer in (EXPIRED, CANCELLED):
        return {"result": {"type": answer}}
    if answer.status == 200:
        return {"result": {"type": "succeeded", "message": answer.body}}
    cause = {"type": ERROR_TYPES[answer.status], **answer.body["error"]}
    return {"result": {"type": "errored", "error": {"type": "error", "error": cause}}}
