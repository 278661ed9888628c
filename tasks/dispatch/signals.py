"""How the calls of one stage wake and stop one another."""

import asyncio
from contextlib import suppress

from equipoise.errors import Stopped


class Halted(Stopped):
    """Why a run stopped. `state` names it in Prefect."""

    def __init__(self, reason: str, state: str = "Stopped") -> None:
        super().__init__(reason)
        self.state = state


class PaidWork(asyncio.Task[None]):
    """Prefect's cancel breaks out of the event loop, and asyncio then cancels every task. This one goes on."""

    def cancel(self, msg: object = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


class Signals:
    def __init__(self) -> None:
        self.halted: Halted | None = None
        self._halt = asyncio.Event()
        self._change = asyncio.Event()

    def halt(self, reason: str, state: str = "Stopped") -> None:
        """Start no more calls. The first reason stands."""
        self.halted = self.halted or Halted(reason, state)
        self._halt.set()
        self.notify()

    def notify(self) -> None:
        self._change.set()
        self._change.clear()

    async def changed(self, within: float | None = None) -> None:
        """Wait for a call to land or end, or for a halt."""
        await self._wait(self._change, within)

    async def sleep(self, seconds: float) -> None:
        """Sleep, but not past a halt."""
        await self._wait(self._halt, seconds)

    async def _wait(self, event: asyncio.Event, seconds: float | None) -> None:
        if seconds is None:
            await event.wait()
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
