"""The channels to a user's application. It is what is being tested, so its crash or time-out is a model failure."""

import asyncio
from functools import partial
from typing import Any

from equipoise.apart import ChildError, Pool
from equipoise.differences import value_at
from equipoise.errors import InputError
from equipoise.tasks.dispatch.channel import Channel
from equipoise.tasks.job import Job
from equipoise.tasks.treatment.application import answered, start_application
from equipoise.tasks.wire.application import failure
from equipoise.tasks.wire.client import SHORTEST_SECRET
from equipoise.tasks.wire.replies import RawReply
from equipoise.tasks.wire.values import loads, table

# These say that the request never reached the application's own code: a wrong key or address, or throttling.
_TURNED_AWAY = (401, 403, 404, 405, 429)


class PythonChannel(Channel):
    """No process serves two arms, or two calls at once, so nothing leaks and a crash costs the one call."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pools: dict[tuple[str, str], Pool] = {}

    async def exchange(self, seat: str, arm: str, body: bytes) -> RawReply:
        job = self._job
        if (seat, arm) not in self._pools:
            start = partial(start_application, job.study, seat, job.addresses)
            self._pools[seat, arm] = Pool(start, job.study.spec.dispatch.concurrency)
        try:
            reply, seconds = await asyncio.wrap_future(self._pools[seat, arm].submit(body))
        except InputError as error:
            return RawReply(None, {}, b"", ("not_connected", str(error)))
        except ChildError as error:
            reply, seconds = failure(str(error)), error.seconds
        if len(reply) > (most := job.study.spec.dispatch.max_reply_bytes):
            reply = failure(f"the reply is over {most:,} bytes")
        if len(key := job.keys.get(seat, "")) >= SHORTEST_SECRET:
            reply = reply.replace(key.encode(), b"[key]")
        return RawReply(200, {}, reply, latency_s=round(seconds, 6))

    async def aclose(self) -> None:
        for pool in self._pools.values():
            pool.close()


class ServiceChannel(Channel):
    """Posts through the HTTP channel, and puts what the service answers in an application's envelope."""

    def __init__(self, job: Job, http: Channel) -> None:
        self._seats, self._http = job.study.spec.seats, http

    async def exchange(self, seat: str, arm: str, body: bytes) -> RawReply:
        began = asyncio.get_running_loop().time()
        raw = await self._http.exchange(seat, arm, body)
        status, text = raw.status or 0, raw.body.decode("utf-8-sig", "replace")
        if raw.fault[0] == "not_connected" if raw.fault else status in _TURNED_AWAY or 300 <= status < 400:
            return raw
        data, keys = loads(text), self._seats[seat]
        if raw.fault or not 200 <= status < 300:
            why = raw.fault[1] if raw.fault else f"HTTP {status}: {text[:300]}"
            reply = failure(f"the application failed: {why}", received=text)
        elif (answer := _at(data, path := keys.text_path or "text")) is None:
            reply = failure(f'its reply has no text at "{path}". Set text_path', received=text)
        else:
            reply = answered(answer, _at(data, keys.cost_path or "cost_usd"), table(data).get("fields"), received=text)
        return RawReply(200, {}, reply, latency_s=raw.latency_s or round(asyncio.get_running_loop().time() - began, 6))

    async def aclose(self) -> None:
        pass


def _at(data: Any, path: str) -> Any:
    try:
        return value_at(data, path)
    except (LookupError, TypeError, ValueError):
        return None
