"""Waits for the disk on the recorder's behalf, in the way that suits the calls and the disk's speed."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic

from equipoise.ledger.database import Ledger, LedgerFault

QUICK_COMMIT_S, CHECKPOINT_EVERY_S = 0.003, 1
CLAIMS_IN_A_SMALL_GROUP, LEAST_CLAIMS_A_SECOND = 2, 1000


class Disk:
    """Ends transactions. Our own calls need many a second, and the calls of users' programs need a short wait."""

    def __init__(self, ledger: Ledger, *, has_proxy: bool) -> None:
        self._ledger, self._has_proxy = ledger, has_proxy
        self._thread = ThreadPoolExecutor(1)
        self._commits_s: deque[float] = deque(maxlen=16)
        self._checkpointed_at = monotonic()

    def close(self) -> None:
        self._thread.shutdown()

    def claims_to_commit(self, waiting: int) -> int:
        """Return the most of the waiting attempts that the next commit may claim.

        Calls that share a commit leave together and come back together, and each then waits for the work on all the
        others. That adds to the latency of a program's calls, so those go in small groups. On a slow disk the
        groups are larger, so that LEAST_CLAIMS_A_SECOND can still be made.
        """
        if not self._has_proxy:
            return waiting
        return max(CLAIMS_IN_A_SMALL_GROUP, int(min(self._commits_s, default=0) * LEAST_CLAIMS_A_SECOND))

    async def commit(self, end_transaction: Callable[[], None]) -> None:
        """Make a transaction durable, in a thread unless that would cost a program's call more than the commit."""

        def timed() -> None:
            began = monotonic()
            end_transaction()
            self._commits_s.append(monotonic() - began)

        if self._commits_on_the_loop:
            timed()
        else:
            await asyncio.get_running_loop().run_in_executor(self._thread, timed)

    async def checkpoint_if_due(self) -> None:
        """Keep SQLite's own long checkpoint off the loop, where it would be counted in the calls' latency."""
        if self._commits_on_the_loop and monotonic() > self._checkpointed_at + CHECKPOINT_EVERY_S:
            with suppress(LedgerFault):  # Nothing is lost, and the next commit reports a full disk.
                await asyncio.get_running_loop().run_in_executor(self._thread, self._ledger.checkpoint)
            self._checkpointed_at = monotonic()

    @property
    def _commits_on_the_loop(self) -> bool:
        """A thread must wait for the GIL several times in a commit, which takes longer than a quick disk does."""
        return self._has_proxy and sum(self._commits_s) < QUICK_COMMIT_S * len(self._commits_s)
