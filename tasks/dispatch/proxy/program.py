"""The source that runs a user's function or command. It is under test, so its crash or time-out is a model failure."""

import asyncio
import json
import secrets
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from equipoise.errors import InputError
from equipoise.ledger.calls import Call
from equipoise.processes.programs import failure
from equipoise.processes.user_code import Child, ChildError, Pool
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.proxy.inner_calls import InnerCalls
from equipoise.tasks.dispatch.proxy.stalls import Stalls
from equipoise.tasks.dispatch.sources.source import Source
from equipoise.tasks.treatment.application import NO_PROXY_YET, start_application
from equipoise.tasks.wire.client import SHORTEST_SECRET
from equipoise.tasks.wire.replies import RawReply

if TYPE_CHECKING:
    from equipoise.tasks.dispatch.proxy.server import Proxy, Session

LAST_WORDS_S = 2
MOST_HELD = 0.1
"""If its calls were held up for more than this share of its time, a time-out is not the program's failure."""


class _Process:
    """One of a program's processes. Its token stands for whichever unit it is serving."""

    def __init__(self, job: Job, seat: str, proxy: "Proxy | None", address: str) -> None:
        self._proxy, self._token = proxy, f"eq-{secrets.token_hex(20)}"
        self._child = start_application(job.study, seat, address, self._token)

    def __call__(self, body: bytes, session: "Session | None", started: list["_Process"]) -> Any:
        started.append(self)
        if self._proxy is None or session is None:
            return self._child(body)
        self._child(None)  # What it calls while it is being imported belongs to no unit.
        self._proxy.sessions[self._token] = session
        try:
            return self._child(body)
        finally:
            del self._proxy.sessions[self._token]

    def end(self) -> None:
        self._child.end()


class Program(Source):
    """A user's function or command. No process serves two arms, or two calls at once, so nothing leaks between them."""

    def __init__(self, job: Job, inner_calls_of: Callable[[Call, Stalls], InnerCalls]) -> None:
        self._job, self._inner_calls_of = job, inner_calls_of
        self._pools: dict[tuple[str, str], Pool] = {}
        self._proxy: Proxy | None = None
        self._address = NO_PROXY_YET
        self._starting = asyncio.Lock()

    async def exchange(self, call: Call) -> RawReply:
        """Run the user's program on a request, and return its reply with the ids of its model calls."""
        job, seats = self._job, self._job.study.spec.seats
        session = await self._session(call) if seats[call.seat].uses else None
        if (call.seat, call.arm) not in self._pools:
            start = partial(_Process, job, call.seat, self._proxy, self._address)
            self._pools[call.seat, call.arm] = Pool(
                cast(Callable[[], Child], start), job.study.spec.dispatch.concurrency
            )
        serving: list[_Process] = []
        answer = asyncio.wrap_future(self._pools[call.seat, call.arm].submit(call.body, session, serving))
        stopping = session and asyncio.create_task(_end_when_interrupted(session.inner_calls, serving))
        try:
            reply, seconds = await answer
        except InputError as error:
            return RawReply(None, {}, b"", ("not_connected", str(error)))
        except ChildError as error:
            reply, seconds = failure(str(error)), error.seconds
        finally:
            if stopping:
                stopping.cancel()
        if len(reply) > (most := job.study.spec.dispatch.max_reply_bytes):
            reply = failure(f"the reply is over {most:,} bytes")
        if len(key := job.keys.get(call.seat, "")) >= SHORTEST_SECRET:
            reply = reply.replace(key.encode(), b"[key]")
        if session is None:
            return RawReply(200, {}, reply, latency_s=round(seconds, 6))
        return await _with_inner_calls(reply, seconds, session.inner_calls, job.study.spec.dispatch.timeout_s)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            pool.close()
        if self._proxy:
            await self._proxy.aclose()

    async def _session(self, call: Call) -> "Session":
        """Return the proxy's session for one call of a program, and start the proxy on first use."""
        from equipoise.tasks.dispatch.proxy.server import Proxy, Session  # Most runs need no web server.

        async with self._starting:
            if self._proxy is None:
                self._proxy = Proxy()
                self._address = await self._proxy.start()
        seats = self._job.study.spec.seats
        inner_calls = self._inner_calls_of(call, self._proxy.stalls)
        return Session({used: seats[used] for used in seats[call.seat].uses}, inner_calls)


async def _with_inner_calls(reply: bytes, seconds: float, inner_calls: InnerCalls, limit_s: float) -> RawReply:
    """Return a program's reply with the ids of its calls, or else the reason why it could not finish."""
    held_s, stalled_s, made = inner_calls.held_s, inner_calls.stalled_s, await inner_calls.wait_for_calls()
    if inner_calls.interrupted.is_set():
        return RawReply(None, {}, b"", ("not_connected", "the run stopped before the program had finished"))
    if seconds >= limit_s and max(held_s, stalled_s) > MOST_HELD * limit_s:
        return RawReply(None, {}, b"", ("deadline", "the program ran out of time while its calls were held up"))
    # Its calls have their own bills, so the program itself costs only what it reports.
    reply = json.dumps({"usage": {"cost": 0}, **json.loads(reply), "calls": made}).encode()
    # No one can tell how much of a stall the program spent in waiting for us.
    is_timed = not (inner_calls.was_replayed or stalled_s)
    return RawReply(200, {}, reply, latency_s=round(max(seconds - held_s, 0), 6) if is_timed else None)


async def _end_when_interrupted(inner_calls: InnerCalls, serving: list[_Process]) -> None:
    """End a program that goes on asking after the proxy has told it that the run has stopped."""
    await inner_calls.interrupted.wait()
    await asyncio.sleep(LAST_WORDS_S)
    await asyncio.to_thread(serving[0].end)
