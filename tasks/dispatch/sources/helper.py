"""The HTTP channel's helper process: this module, run with a socket for its standard input.

It stores nothing and decides nothing. It gets only requests whose claims are durable, and ends when the socket closes.
"""

import asyncio
import gc
import os
import signal
import socket
from collections import deque
from collections.abc import Callable, Mapping

from equipoise.processes.messages import packed, receive
from equipoise.tasks.dispatch.sources.transport import Transport
from equipoise.tasks.wire.client import Client
from equipoise.tasks.wire.replies import RawReply
from equipoise.tasks.wire.requests import Request

# Replies cost far less to read and commit together than one by one.
GROUP_S = 0.01
Makers = Mapping[str, Callable[[Transport], Client]]
Order = tuple[int, str, Request]


async def _serve() -> None:
    """In the helper process: send the parent's requests, and hand back their replies."""
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=0))
    waiting, arrived, busy = deque[Order](), list[tuple[int, RawReply]](), 0

    def hand_over() -> None:
        writer.write(packed(arrived))
        arrived.clear()

    async def make_calls(number: int, seat: str, request: Request) -> None:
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

    async with asyncio.TaskGroup() as tasks:
        try:
            transport = Transport()
            clients = {name: make(transport) for name, make in (await receive(reader)).items()}
            hand_over()  # An empty group says that the helper is up.
            while True:
                places, orders = await receive(reader)
                waiting.extend(orders)
                while waiting and busy < places:
                    busy += 1
                    tasks.create_task(make_calls(*waiting.popleft()))
        except (OSError, EOFError):
            os._exit(0)  # No one is left to store a reply, so not one more call may leave.


if __name__ == "__main__":
    # A service's stop signals every process, and the replies in flight must still be stored.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    gc.freeze()  # A collection that walked the imports would hold up every call in flight.
    asyncio.run(_serve())
