"""What a provider's batch API implements. It asks and reads, and never retries, stores or scores."""

import json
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
from equipoise.records import Json
from equipoise.rulebooks import Rulebook
from equipoise.tasks.wire.client import Client
from equipoise.tasks.wire.replies import ParsedReply, RawReply, parse
from equipoise.tasks.wire.requests import addressed
from equipoise.tasks.wire.values import loads, table

Ending = Literal["completed", "expired", "cancelled", "failed", "queue_full"]
Lines = dict[str, RawReply]
"""By `custom_id`. A line with no status was never sent to the model."""
CLOCK_SKEW = timedelta(hours=1)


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
    error: str = ""


class _Page(BaseModel):
    data: list[Json]
    has_more: bool = False


class BatchApi(ABC):
    path: ClassVar[str]
    cursor: ClassVar[str]
    """The parameter that pages its list."""

    def __init__(self, client: Client, rulebook: Rulebook) -> None:
        self._client, self._rulebook = client, rulebook

    @abstractmethod
    async def prepare(self, batch: Batch, requests: Mapping[str, bytes]) -> tuple[bytes, str | None]:
        """The body of the call that creates the batch, and the id of any file that was uploaded for it."""

    @abstractmethod
    def is_ours(self, batch: Batch, state: State) -> bool | None:
        """Whether a listed batch is this one. None if only its results can tell."""

    @abstractmethod
    def _state(self, fields: Any) -> State:
        """Raises a ValidationError for another shape."""

    @abstractmethod
    def _line(self, line: Mapping[str, Any]) -> tuple[int | None, Any]:
        """The status and body that the call would have had alone. The status is None if it was never sent."""

    async def create(self, body: bytes) -> State:
        return await self._ask_state(self.path, body)

    async def state(self, id: str) -> State:
        return await self._ask_state(f"{self.path}/{quote(id, safe='')}")

    async def cancel(self, id: str) -> None:
        await self._ask(f"{self.path}/{quote(id, safe='')}/cancel", b"{}")

    async def listed(self, since: str) -> AsyncIterator[State]:
        """The batches that may have been created since then. Providers list the newest first."""
        earliest, seen = datetime.fromisoformat(since) - CLOCK_SKEW, set[str]()
        query = {"limit": "100"}
        while True:
            content = await self._ask(self.path, query=query)
            with understood(content):
                page = _Page.model_validate_json(content)
                states = [self._state(fields) for fields in page.data]
            new = [one for one in states if one.id not in seen and one.created_at.astimezone(UTC) >= earliest]
            for state in new:
                seen.add(state.id)
                yield state
            if not (page.has_more and new):
                return
            query[self.cursor] = states[-1].id

    async def lines(self, state: State) -> Lines:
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
        with understood(content := await self._ask(path, body)):
            return self._state(_json(content))

    async def _ask(
        self, path: str, body: bytes = b"", *, query: Mapping[str, str] | None = None, kind: str = "application/json"
    ) -> bytes:
        """Paths are under the seat's own address, whatever URL a reply offers, so the key goes nowhere else."""
        seat = self._client.seat
        call = addressed(seat, body)
        params = httpx.URL(call.url).params.merge(query)
        url = httpx.URL(seat.wire.base_url(seat) + path, params=params or None)
        raw = await self._client.exchange(call._replace(url=str(url), headers={**call.headers, "content-type": kind}))
        if raw.fault or not 200 <= (raw.status or 0) < 300:
            raise Trouble(parse(seat.wire, raw, self._rulebook))
        return raw.body


@contextmanager
def understood(content: bytes) -> Iterator[None]:
    """A reply of another shape is trouble too."""
    try:
        yield
    except ValidationError:
        raise Trouble(ParsedReply("bad_body", 200, message=content[:300].decode("utf-8", "replace"))) from None


def _json(content: bytes) -> Any:
    return loads(content.decode("utf-8-sig", "replace"))


def _json_lines(content: bytes) -> Iterator[Mapping[str, Any]]:
    return filter(None, (table(_json(line)) for line in content.split(b"\n")))
