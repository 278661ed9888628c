"""Waits for the disk on the recorder's behalf, in the way that suits the calls and the disk's speed."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median
from time import monotonic

QUICK_COMMIT_S = 0.003
CLAIMS_IN_A_SMALL_GROUP, LEAST_CLAIMS_A_SECOND = 2, 1000


class Disk:
    """Ends transactions. Our own calls need many a second, and the calls of users' programs need a short wait."""

    def __init__(self, *, has_proxy: bool) -> None:
        self._has_proxy = has_proxy
        self._thread = ThreadPoolExecutor(1)
        self._commits_s: deque[float] = deque(maxlen=16)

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
        """Make a transaction durable, in a thread.

        While the loop runs, that thread must wait for the GIL several times, which takes longer than a quick disk does.
        So for a program's calls the loop stands still, but never for longer than QUICK_COMMIT_S.
        """

        def timed() -> None:
            began = monotonic()
            end_transaction()
            self._commits_s.append(monotonic() - began)

        is_quick = self._has_proxy and median(self._commits_s or [0]) < QUICK_COMMIT_S
        committed = self._thread.submit(timed)
        if is_quick and wait([committed], QUICK_COMMIT_S).done:
            committed.result()
        else:
            await asyncio.wrap_future(committed)
