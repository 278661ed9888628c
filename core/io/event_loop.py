"""Two things that asyncio lacks: a time limit that a stalled loop cannot trip, and a way out of a running loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import Any, TypeVar

LATE_S, LAST_READ_S = 0.25, 0.02
R = TypeVar("R")


class Deadline:
    """Like `asyncio.timeout`, but it allows for the time when nothing could be read, as when the machine slept."""

    def __init__(self, seconds: float) -> None:
        self._timeout, self._seconds, self._loop = asyncio.timeout(None), seconds, asyncio.get_running_loop()

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._timer = self._loop.call_later(self._seconds, self._pass)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(kind, error, traceback)

    def _pass(self) -> None:
        """Time the block out, unless the timer itself came late, in which case wait a little longer."""
        late = self._loop.time() - self._timer.when()
        if late > LATE_S:
            self._timer = self._loop.call_later(min(max(late, 1), self._seconds), self._pass)
        else:
            self._timeout.reschedule(self._loop.time() + LAST_READ_S)


def call_outside_event_loop(function: Callable[..., R], *arguments: Any) -> R:
    """Call a function where it can use `asyncio.run`, which it cannot in the flow's own event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *arguments).result()
    return function(*arguments)
