"""Anthropic's Message Batches API."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from equipoise.ledger.batches import Batch
from equipoise.tasks.dispatch.sources.batch.api import BatchApi, Ending, State
from equipoise.tasks.wire.values import table

# A line has no status, so it gets the one that its type of error has over HTTP.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class _Counts(BaseModel):
    """The counts of a batch's requests, as Anthropic reports them."""

    processing: int
    succeeded: int
    errored: int
    canceled: int
    expired: int


class _Batch(BaseModel):
    """A batch, as Anthropic reports it."""

    id: str
    processing_status: str
    created_at: datetime
    request_counts: _Counts


class AnthropicBatches(BatchApi):
    """Anthropic's Message Batches API."""

    path, cursor = "/messages/batches", "after_id"

    async def prepare(self, batch: Batch, requests: Mapping[str, bytes]) -> tuple[bytes, None]:
        lines = (b'{"custom_id":"%s","params":%s}' % (name.encode(), body) for name, body in requests.items())
        return b'{"requests":[%s]}' % b",".join(lines), None

    def is_ours(self, batch: Batch, state: State) -> bool | None:
        """Return False or None, since only a batch's results carry a mark of ours."""
        return None if state.size == batch.calls else False

    def _state(self, fields: Any) -> State:
        batch = _Batch.model_validate(fields)
        counts = batch.request_counts
        ending: Ending = "cancelled" if counts.canceled else "expired" if counts.expired else "completed"
        return State(
            batch.id,
            batch.created_at,
            ending if batch.processing_status == "ended" else None,
            answered=counts.succeeded,
            failed=counts.errored,
            results=(f"{self.path}/{quote(batch.id, safe='')}/results",),
            size=sum(counts.model_dump().values()),
        )

    def _line(self, line: Mapping[str, Any]) -> tuple[int | None, Any]:
        result = table(line.get("result"))
        if result.get("type") == "succeeded":
            return 200, result.get("message")
        if result.get("type") in ("canceled", "expired"):
            return None, {"error": {"type": result["type"]}}
        error = table(result.get("error"))
        error = table(error.get("error")) or error
        return _STATUSES.get(str(error.get("type")), 500), {"type": "error", "error": dict(error)}
