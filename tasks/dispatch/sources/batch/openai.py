"""OpenAI's batch API, which Azure and Groq follow."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from equipoise.ledger.batches import Batch
from equipoise.results.records import Json
from equipoise.tasks.dispatch.sources.batch.api import (
    QUEUE_FULL_CODE,
    BatchApi,
    Ending,
    State,
    invalid_reply_as_trouble,
)
from equipoise.tasks.wire import FORMATS
from equipoise.tasks.wire.chat import OPENAI
from equipoise.tasks.wire.values import count, loads, table

_ENDINGS: dict[str, Ending] = {name: name for name in ("completed", "expired", "cancelled", "failed")}
# Thirty days is the longest that OpenAI and Azure allow. Azure keeps only 500 files that have no expiry.
_EXPIRY = {"anchor": "created_at", "seconds": 30 * 24 * 3600}


class _File(BaseModel):
    """An uploaded file, as OpenAI reports it."""

    id: str


class _Errors(BaseModel):
    """The errors for which OpenAI refused a batch."""

    data: list[Json] | None = None


class _Batch(BaseModel):
    """A batch, as OpenAI reports it."""

    id: str
    status: str
    created_at: datetime
    input_file_id: str | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    errors: _Errors | None = None
    metadata: Json | None = None
    request_counts: Json | None = None


class OpenAiBatches(BatchApi):
    """OpenAI's Batch API, which Azure and others also offer."""

    path, cursor = "/batches", "after"

    @property
    def _takes_expiry(self) -> bool:
        """Whether the server is OpenAI or Azure. Another may refuse a field that it does not know."""
        seat = self._client.seat
        # Unlike a frozen request, this may depend on an address from the environment.
        located = seat.model_copy(update={"base_url": seat.wire.base_url(seat), "base_url_env": None})
        return FORMATS["openai-chat"].server(located) is OPENAI

    async def prepare(self, batch: Batch, requests: Mapping[str, bytes]) -> tuple[bytes, str | None]:
        endpoint = f"/v1{self._client.seat.wire.path}"
        file = batch.file or await self._upload(batch, endpoint, requests)
        fields: Json = {"input_file_id": file, "endpoint": endpoint, "completion_window": "24h"}
        if self._takes_expiry:
            fields["output_expires_after"] = _EXPIRY
        return json.dumps(fields | {"metadata": {"equipoise": batch.token}}).encode(), file

    async def _upload(self, batch: Batch, endpoint: str, requests: Mapping[str, bytes]) -> str:
        """Upload a batch's requests as a JSONL file, and return the file's id.

        An upload starts no work, so one whose reply is lost can be made again.
        """
        line = b'{"custom_id":"%s","method":"POST","url":"%s","body":%s}\n'
        content = b"".join(line % (name.encode(), endpoint.encode(), body) for name, body in requests.items())
        file = f"equipoise-{batch.token}.jsonl", content, "application/jsonl"
        expiry = {f"expires_after[{key}]": value for key, value in _EXPIRY.items()} if self._takes_expiry else {}
        form = httpx.Request("POST", "/files", data={"purpose": "batch", **expiry}, files={"file": file})
        with invalid_reply_as_trouble(
            reply := await self._ask("/files", form.read(), kind=form.headers["content-type"])
        ):
            return _File.model_validate_json(reply).id

    def is_ours(self, batch: Batch, state: State) -> bool:
        return state.token == batch.token or state.file == batch.file

    def _state(self, fields: Any) -> State:
        batch = _Batch.model_validate(fields)
        errors, counts = (batch.errors and batch.errors.data) or [], batch.request_counts or {}
        full = batch.status == "failed" and any(error.get("code") == QUEUE_FULL_CODE for error in errors)
        files = tuple(filter(None, (batch.output_file_id, batch.error_file_id)))
        return State(
            batch.id,
            batch.created_at,
            "queue_full" if full else _ENDINGS.get(batch.status),
            answered=count(counts, "completed") or 0,
            failed=count(counts, "failed") or 0,
            results=tuple(f"/files/{quote(file, safe='')}/content" for file in files),
            token=(batch.metadata or {}).get("equipoise"),
            file=batch.input_file_id,
            result_files=files,
            error=" ".join(str(error.get("message") or error.get("code")) for error in errors[:3]),
        )

    def _line(self, line: Mapping[str, Any]) -> tuple[int | None, Any]:
        response, error = table(line.get("response")), line.get("error")
        if table(error).get("code") in ("batch_expired", "batch_cancelled"):
            return None, {"error": error}
        status, body = count(response, "status_code"), response.get("body")
        body = loads(body) or body if isinstance(body, str) else body  # Some servers give it as a string of JSON.
        return status or 500, body or {"error": error}
