"""Carries requests, so many at once. For a torrent of calls, it moves the network's work to a second core.

The helper process is this module, run with a socket for its standard input. It stores nothing and decides
nothing: it gets only calls whose claims are durable, and it ends when the socket closes.
"""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any

from equipoise.tasks.dispatch.signals import Halted, PaidWork
from equipoise.tasks.dispatch.transport import Transport
from equipoise.tasks.wire.client import Client
from equipoise.tasks.wire.replies import RawReply
from equipoise.tasks.wire.requests import Request

HELPER = [sys.executable, "-P", "-m", "equipoise.tasks.dispatch.courier"]
# Replies cost far less to read and commit together than one by one.
GROUP_S = 0.01
GONE = "The helper process that makes the calls has ended. Those in flight count as attempts. Run again."
Makers = Mapping[str, Callable[[Transport], Client]]
Order = tuple[int, str, Request]


class Courier:
    def __init__(self, makers: Makers, places: int) -> None:
        self._makers, self._places, self._transport = makers, places, Transport()
        self.clients = {name: make(self._transport) for name, make in makers.items()}
        self._at_once = asyncio.Semaphore(places)
        self._here = 0
        self._helper: PaidWork | None = None
        self._line: asyncio.StreamWriter | None = None
        self._numbers = count()
        self._orders: list[Order] = []
        self._promises: dict[int, asyncio.Future[RawReply]] = {}

    def hurry(self) -> None:
        """Start the helper. Until it is up, and if it never is, this process makes the calls."""
        self._helper = self._helper or PaidWork(self._employ())

    async def exchange(self, seat: str, request: Request) -> RawReply:
        if self._line is None:
            self._here += 1
            try:
                async with self._at_once:
                    return await self.clients[seat].exchange(request)
            finally:
                self._here -= 1
                self._post()
        if self._line.is_closing():
            raise Halted(GONE)
        loop, number = asyncio.get_running_loop(), next(self._numbers)
        if not self._orders:
            loop.call_soon(self._post)
        self._orders.append((number, seat, request))
        self._promises[number] = loop.create_future()
        return await self._promises[number]

    async def aclose(self) -> None:
        if self._helper:
            self._helper.cancel()
            await asyncio.wait([self._helper])
        await self._transport.aclose()

    def _post(self) -> None:
        if self._line and not self._line.is_closing():
            # The helper has the places that calls made here no longer need.
            _tell(self._line, (self._places - self._here, self._orders))
        self._orders = []

    async def _employ(self) -> None:
        with suppress(OSError, EOFError), ExitStack() as stack:
            ours, theirs = socket.socketpair()
            with theirs:
                reader, writer = await asyncio.open_connection(sock=ours)
                stack.callback(writer.transport.abort)
                # In a session of its own, since Ctrl-C must not reach it while calls are still landing.
                process = stack.enter_context(subprocess.Popen(HELPER, stdin=theirs.fileno(), start_new_session=True))
            stack.callback(process.kill)
            stack.callback(self._break_promises)
            _tell(writer, self._makers)
            while True:
                for number, arrival in await _hear(reader):
                    if not (promise := self._promises.pop(number)).cancelled():
                        promise.set_result(arrival)
                self._line = writer

    def _break_promises(self) -> None:
        for promise in self._promises.values():
            if not promise.cancelled():
                promise.set_exception(Halted(GONE))


def _tell(writer: asyncio.StreamWriter, message: object) -> None:
    content = pickle.dumps(message)
    writer.write(len(content).to_bytes(8) + content)


async def _hear(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8))))


async def _help() -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=0))
    waiting, arrived, busy = deque[Order](), list[tuple[int, RawReply]](), 0

    def hand_over() -> None:
        _tell(writer, arrived)
        arrived.clear()

    async def carry(number: int, seat: str, request: Request) -> None:
        nonlocal busy
        while True:
            raw = await clients[seat].exchange(request)
            if not arrived:
                asyncio.get_running_loop().call_later(GROUP_S, hand_over)
            arrived.append((number, raw._replace(headers=dict(raw.headers.items()))))
            if not waiting:
                busy -= 1
                return
            number, seat, request = waiting.popleft()

    async with asyncio.TaskGroup() as carriers:
        try:
            transport = Transport()
            clients = {name: make(transport) for name, make in (await _hear(reader)).items()}
            hand_over()  # An empty group says that the helper is up.
            while True:
                places, orders = await _hear(reader)
                waiting.extend(orders)
                while waiting and busy < places:
                    busy += 1
                    carriers.create_task(carry(*waiting.popleft()))
        except (OSError, EOFError):
            os._exit(0)  # No one is left to store a reply, so not one more call may leave.


if __name__ == "__main__":
    # A service's stop signals every process, and the calls in flight must still land.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    asyncio.run(_help())
