"""The seam between dispatch and whatever answers a call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from equipoise.ledger.calls import Call, SourceName
from equipoise.tasks.wire.replies import RawReply
from equipoise.units.messages import NOTHING


class Suspended(Exception):
    """A call has no reply yet. It waits for its slice's retry, for a batch, or for the run to be resumed."""


class Source(ABC):
    """Takes a call whose attempt is in the ledger, and returns what arrived. It never retries, stores or scores."""

    name: ClassVar[SourceName] = "live"
    is_free: ClassVar[bool] = False
    """Whether its replies exist already, so that a call costs nothing and waits for no rate limit."""

    def has(self, call: Call) -> bool:
        """Say whether this source answers the call. A seat's sources are asked in order."""
        return True

    @abstractmethod
    async def exchange(self, call: Call) -> RawReply:
        """Return the reply to a call. A failure is a reply with a `fault`."""

    def provenance(self, call: Call, cost: int | None) -> Mapping[str, Any]:
        """Return what to store beside a reply about its origin, given what the reply would cost if bought."""
        return NOTHING

    async def aclose(self) -> None:  # noqa: B027
        """Let go of connections and processes."""

    @property
    def ahead(self) -> int:
        """How many claimed requests the source wants waiting for a place. A crash costs these an attempt too."""
        return 0
