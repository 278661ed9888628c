"""The seam between dispatch and whatever answers a call."""

from abc import ABC, abstractmethod

from equipoise.tasks.wire.replies import RawReply


class Channel(ABC):
    """Takes requests whose claims are durable, and gives back what arrived. It never retries, stores or scores."""

    @abstractmethod
    async def exchange(self, seat: str, arm: str, body: bytes) -> RawReply:
        """A failure is a reply with a `fault`. A probe has no arm."""

    @abstractmethod
    async def aclose(self) -> None: ...

    @property
    def ahead(self) -> int:
        """How many claimed requests it would have waiting for a place. A crash costs these an attempt too."""
        return 0
