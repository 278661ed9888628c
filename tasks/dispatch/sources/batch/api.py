"""What a provider's batch API implements. It asks and reads, and never retries, stores or scores."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Literal
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from equipoise.ledger.batches import Batch
from equipoise.results.records import Json
from equipoise.tasks.wire.client import Client
from equipoise.tasks.wire.replies import ParsedReply, RawReply, parse
from equipoise.tasks.wire.requests import addressed
from equipoise.tasks.wire.values import loads, table

Ending = Literal["completed", "expired", "cancelled", "failed", "queue_full"]
Lines = dict[str, RawReply]
"""By `custom_id`. A line with no status was never sent to the model."""
CLOCK_SKEW = timedelta(hours=1)
QUEUE_FULL_CODE = "token_limit_exceeded"


class Trouble(Exception):
    """A question about a batch got no usable answer."""

    def __init__(self, reply: ParsedReply) -> None:
        self.reply = reply

    @property
    def changed_nothing(self) -> bool:
        """Whether the provider is known not to have acted. A timeout or a server's fault may have come after."""
        status = self.reply.status or 0
        refused = (400 <= status < 500 and status not in (408, 409, 499)) or status == 529
        return refused or self.reply.cause == "not_connected"

    @property
    def queue_full(self) -> bool:
        """Whether the provider refused a batch for lack of room in its queue, as some of Azure's regions do."""
        body = table(_json(self.reply.body))
        return self.changed_nothing and table(body.get("error") or body).get("code") == QUEUE_FULL_CODE


@dataclass(frozen=True)
class State:
    """A batch as its provider tells of it."""

    id: str
    created_at: datetime
    ending: Ending | None
    answered: int
    failed: int
    results: tuple[str, ...]
    """The paths of its lines."""
    size: int | None = None
    token: str | None = None
    file: str | None = None
    result_files: tuple[str, ...] = ()
    """The ids of the files that hold its lines, where they count against the account's storage."""
    error: str = ""


class _Paging(BaseModel):
    """The cursor of a list's next page."""

    next_cursor: str | None = None


class _Page(BaseModel):
    """One page of a provider's list of batches."""

    data: list[Json]
    has_more: bool = False
    paging: _Paging | None = None
    """Groq gives this in place of `has_more`."""


class BatchApi(ABC):
    """A provider's batch API: it creates, lists, polls and cancels batches, and fetches their results."""

    path: ClassVar[str]
    cursor: ClassVar[str]
    """The parameter that pages its list."""

    def __init__(self, client: Client) -> None:
        self._client = client

    @abstractmethod
    async def prepare(self, batch: Batch, requests: Mapping[str, bytes]) -> tuple[bytes, str | None]:
        """Return the body of the request that creates the batch, and the id of any file that was uploaded for it."""

    @abstractmethod
    def is_ours(self, batch: Batch, state: State) -> bool | None:
        """Return whether a listed batch is this batch, or None if only its results can tell."""

    @abstractmethod
    def _state(self, fields: Any) -> State:
        """Return a batch's state from the provider's JSON, and raise ValidationError for another shape."""

    @abstractmethod
    def _line(self, line: Mapping[str, Any]) -> tuple[int | None, Any]:
        """Return the status and body that a line's call would have had alone. An unsent call has no status."""

    async def create(self, body: bytes) -> State:
        return await self._ask_state(self.path, body)

    async def state(self, id: str) -> State:
        """Ask the provider for a batch's state."""
        return await self._ask_state(f"{self.path}/{quote(id, safe='')}")

    async def cancel(self, id: str) -> None:
        await self._ask(f"{self.path}/{quote(id, safe='')}/cancel", b"{}")

    async def delete_file(self, id: str) -> None:
        await self._ask(f"/files/{quote(id, safe='')}", method="DELETE")

    async def listed(self, since: str) -> AsyncIterator[State]:
        """Return the batches that may have been created since a time. Providers list the newest first."""
        earliest, seen = datetime.fromisoformat(since) - CLOCK_SKEW, set[str]()
        query = {"limit": "100"}
        while True:
            content = await self._ask(self.path, query=query)
            with invalid_reply_as_trouble(content):
                page = _Page.model_validate_json(content)
                states = [self._state(fields) for fields in page.data]
            new = [state for state in states if state.id not in seen and state.created_at.astimezone(UTC) >= earliest]
            for state in new:
                seen.add(state.id)
                yield state
            if new and page.paging and page.paging.next_cursor:
                query["cursor"] = page.paging.next_cursor
            elif new and page.has_more:
                query[self.cursor] = states[-1].id
            else:
                return

    async def lines(self, state: State) -> Lines:
        """Download an ended batch's results, and return each reply by its custom id."""
        found: Lines = {}
        for path in state.results:
            for line in _json_lines(await self._ask(path)):
                status, body = self._line(line)
                reply = RawReply(status, {}, json.dumps(body, separators=(",", ":")).encode())
                # Of two lines for one call, the answer is the one that was paid for.
                if (earlier := found.get(name := str(line.get("custom_id")))) is None or earlier.status != 200:
                    found[name] = reply
        return found

    async def _ask_state(self, path: str, body: bytes = b"") -> State:
        with invalid_reply_as_trouble(content := await self._ask(path, body)):
            return self._state(_json(content))

    async def _ask(
        self,
        path: str,
        body: bytes = b"",
        *,
        query: Mapping[str, str] | None = None,
        kind: str = "application/json",
        method: str | None = None,
    ) -> bytes:
        """Send a request to the batch API under the seat's address, and return the body or raise Trouble.

        Paths are under the seat's own address, whatever URL a reply offers, so the key goes nowhere else.
        """
        seat = self._client.seat
        call = addressed(seat, body)
        params = httpx.URL(call.url).params.merge(query)
        # Azure keeps files and batches beside its deployments.
        root = re.sub(r"(?<=/openai)/deployments/[^/]+$", "", seat.wire.base_url(seat))
        url, headers = httpx.URL(root + path, params=params or None), {**call.headers, "content-type": kind}
        raw = await self._client.exchange(call._replace(url=str(url), headers=headers, method=method))
        if raw.fault or not 200 <= (raw.status or 0) < 300:
            raise Trouble(parse(seat.wire, raw))
        return raw.body


@contextmanager
def invalid_reply_as_trouble(content: bytes) -> Iterator[None]:
    """Turn a validation error within the block into Trouble that quotes the provider's reply."""
    try:
        yield
    except ValidationError:
        raise Trouble(ParsedReply("bad_body", 200, message=content[:300].decode("utf-8", "replace"))) from None


def _json(content: bytes) -> Any:
    return loads(content.decode("utf-8-sig", "replace"))


def _json_lines(content: bytes) -> Iterator[Mapping[str, Any]]:
    return filter(None, (table(_json(line)) for line in content.split(b"\n")))
