"""The source that sends a call over HTTP.

Near a thousand calls a second, the network's work would take half of the event loop. It then moves to a helper process,
and calls are claimed ahead so that none waits for a commit.
"""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from time import monotonic

from equipoise.ledger.calls import Call
from equipoise.processes.messages import packed, receive
from equipoise.tasks.dispatch.signals import Halted, PaidWork
from equipoise.tasks.dispatch.sources.helper import Makers, Order
from equipoise.tasks.dispatch.sources.source import Source
from equipoise.tasks.dispatch.sources.transport import Transport
from equipoise.tasks.wire.replies import RawReply
from equipoise.tasks.wire.requests import Request, addressed

HELPER = [sys.executable, "-P", "-m", "equipoise.tasks.dispatch.sources.helper"]
HELPER_FROM_CALLS_A_SECOND = 500
HELPER_FROM_PLACES = 32
GONE = "The helper process that makes the calls has ended. Those in flight count as attempts. Run again."


def client_name(seat: str, api: str | None) -> str:
    """Return the name of the client that speaks an API to a seat. None is the seat's own API."""
    return seat if api is None else f"{seat}/{api}"


class Http(Source):
    """The source that sends a call to its provider over HTTP."""

    def __init__(self, makers: Makers, places: int, as_sent: Callable[[bytes], bytes]) -> None:
        self._as_sent = as_sent
        self._makers, self._places, self._transport = makers, places, Transport()
        self._clients = {name: make(self._transport) for name, make in makers.items()}
        self._at_once = asyncio.Semaphore(places)
        self._quick_replies = 0
        self._calls_here = 0
        self._helper: PaidWork | None = None
        self._line: asyncio.StreamWriter | None = None
        self._numbers = count()
        self._orders: list[Order] = []
        self._promises: dict[int, asyncio.Future[RawReply]] = {}

    @property
    def ahead(self) -> int:
        return self._places if self._places >= HELPER_FROM_PLACES and self._quick_replies >= self._places / 2 else 0

    async def exchange(self, call: Call) -> RawReply:
        seat = client_name(call.seat, call.api)
        request = addressed(self._clients[seat].seat, self._as_sent(call.body))
        request = request._replace(headers={**request.headers, **call.headers}) if call.headers else request
        if self._helper is None and self.ahead:
            self._helper = PaidWork(self._keep_helper())
        began = monotonic()
        # Until the helper is up, and if it never is, this process makes the calls.
        reply = await (self._through_helper(seat, request) if self._line else self._here(seat, request))
        if reply.status == 200:
            self._note_speed(monotonic() - began)
        return reply

    async def aclose(self) -> None:
        if self._helper:
            self._helper.cancel()
            await asyncio.wait([self._helper])
        await self._transport.aclose()

    def _note_speed(self, seconds: float) -> None:
        # Claiming ahead lengthens each call, so only a far slower one counts against it.
        if (slowness := seconds * HELPER_FROM_CALLS_A_SECOND / self._places) < 1:
            self._quick_replies = min(self._quick_replies + 1, self._places)
        elif slowness > 4:
            self._quick_replies = max(self._quick_replies - 1, 0)

    async def _here(self, seat: str, request: Request) -> RawReply:
        """Send a request from this process, and not through the helper."""
        client = self._clients[seat]
        self._calls_here += 1
        try:
            async with self._at_once:
                return await client.exchange(request)
        finally:
            self._calls_here -= 1
            self._send_orders()

    def _through_helper(self, seat: str, request: Request) -> "asyncio.Future[RawReply]":
        """Queue a request for the helper process, and return the future of its reply."""
        if self._line and self._line.is_closing():
            raise Halted(GONE)
        loop, number = asyncio.get_running_loop(), next(self._numbers)
        if not self._orders:
            loop.call_soon(self._send_orders)
        self._orders.append((number, seat, request))
        return self._promises.setdefault(number, loop.create_future())

    def _send_orders(self) -> None:
        if self._line and not self._line.is_closing():
            # The helper has the places that calls made here no longer need.
            self._line.write(packed((self._places - self._calls_here, self._orders)))
        self._orders = []

    async def _keep_helper(self) -> None:
        with suppress(OSError, EOFError), ExitStack() as stack:
            ours, theirs = socket.socketpair()
            with theirs:
                reader, writer = await asyncio.open_connection(sock=ours)
                stack.callback(writer.transport.abort)
                # In a session of its own, since Ctrl-C must not reach it while calls are in flight.
                process = stack.enter_context(subprocess.Popen(HELPER, stdin=theirs.fileno(), start_new_session=True))
            stack.callback(process.kill)
            stack.callback(self._break_promises)
            writer.write(packed(self._makers))
            while True:
                for number, reply in await receive(reader):
                    if not (promise := self._promises.pop(number)).cancelled():
                        promise.set_result(reply)
                self._line = writer

    def _break_promises(self) -> None:
        """Fail every call that waits for the helper process, which has gone."""
        for promise in self._promises.values():
            if not promise.cancelled():
                promise.set_exception(Halted(GONE))
