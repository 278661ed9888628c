"""The source that posts to a user's service. It is under test, so its error or time-out is a model failure."""

import asyncio
from typing import Any

from equipoise.io.differences import value_at
from equipoise.ledger.calls import Call
from equipoise.processes.programs import answered, failure
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.sources.source import Source
from equipoise.tasks.wire.replies import RawReply
from equipoise.tasks.wire.values import loads, table

# These say that the request never reached the application's own code: a wrong key or address, or throttling.
_TURNED_AWAY = (401, 403, 404, 405, 429)


class Service(Source):
    """Posts through the HTTP source, and puts what the service answers in an application's envelope."""

    def __init__(self, job: Job, http: Source) -> None:
        self._seats, self._http = job.study.spec.seats, http

    async def exchange(self, call: Call) -> RawReply:
        began = asyncio.get_running_loop().time()
        raw = await self._http.exchange(call)
        status, text = raw.status or 0, raw.body.decode("utf-8-sig", "replace")
        if raw.fault[0] == "not_connected" if raw.fault else status in _TURNED_AWAY or 300 <= status < 400:
            return raw
        data, keys = loads(text), self._seats[call.seat]
        if raw.fault or not 200 <= status < 300:
            why = raw.fault[1] if raw.fault else f"HTTP {status}: {text[:300]}"
            reply = failure(f"the application failed: {why}", received=text)
        elif (answer := _at(data, path := keys.text_path or "text")) is None:
            reply = failure(f'its reply has no text at "{path}". Set text_path', received=text)
        else:
            reply = answered(answer, _at(data, keys.cost_path or "cost_usd"), table(data).get("fields"), received=text)
        return RawReply(200, {}, reply, latency_s=raw.latency_s or round(asyncio.get_running_loop().time() - began, 6))


def _at(data: Any, path: str) -> Any:
    """Return the value at a path in a service's JSON, or None if it has none."""
    try:
        return value_at(data, path)
    except (LookupError, TypeError, ValueError):
        return None
