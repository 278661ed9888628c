"""A provider's batch API, which answers many calls together, later and at half the price."""

from equipoise.ledger.calls import Call
from equipoise.tasks.dispatch.sources.source import Source, Suspended
from equipoise.tasks.wire.replies import RawReply


class InBatches(Source):
    """The source of a batch seat. Its calls wait in the ledger, from which `dispatch/batches` sends them together."""

    name = "batch"

    async def exchange(self, call: Call) -> RawReply:
        raise Suspended
