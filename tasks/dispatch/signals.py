"""How the calls of one stage wake and stop one another."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from equipoise.errors import Stopped

R = TypeVar("R")


class Halted(Stopped):
    """Why a run stopped. `state` names it in Prefect."""

    def __init__(self, reason: str, state: str = "Stopped") -> None:
        super().__init__(reason)
        self.state = state


class PaidWork(asyncio.Task[None]):
    """A task that goes on when Prefect's cancel makes asyncio cancel all tasks, so that no paid reply is lost."""

    def cancel(self, msg: object = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


class Signals:
    """Tells a stage's tasks that the run has halted, or that something they wait for has changed."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self.halted: Halted | None = None
        self._halt = asyncio.Event()
        self._change = asyncio.Event()

    def halt(self, reason: str, state: str = "Stopped") -> None:
        """Start no more calls. The first reason stands."""
        self.halted = self.halted or Halted(reason, state)
        self._halt.set()
        self.notify()

    def heed_stop(self) -> None:
        """Halt the run if the user has asked to stop."""
        if self._stop.is_set():
            self.halt("Stopped on request.")

    def notify(self) -> None:
        self._change.set()
        self._change.clear()

    async def changed(self, within: float | None = None) -> None:
        """Wait for a call to end, or for a halt."""
        await self._wait(self._change, within)

    async def sleep(self, seconds: float) -> None:
        """Sleep, but not past a halt."""
        await self._wait(self._halt, seconds)

    async def unless_halted(self, work: Coroutine[Any, Any, R], seconds: float) -> R | None:
        """Give up on some work at a halt, or after so many seconds."""
        task, limit = asyncio.create_task(work), asyncio.create_task(self.sleep(seconds))
        try:
            await asyncio.wait([task, limit], return_when=asyncio.FIRST_COMPLETED)
            return task.result() if task.done() else None
        finally:
            task.cancel()
            limit.cancel()

    async def _wait(self, event: asyncio.Event, seconds: float | None) -> None:
        if seconds is None:
            await event.wait()
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
