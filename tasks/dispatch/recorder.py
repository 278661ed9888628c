"""Commits claims and landings in groups. No request leaves, and no reply counts, before its commit."""

import asyncio
import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

from equipoise.home import daily_cap, home
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.journal import Claim, OutcomeRow, ReplyRow, affordable, commit, spent, write
from equipoise.ledger.run import Run
from equipoise.spec import Dispatch
from equipoise.tasks.dispatch.signals import PaidWork, Signals
from equipoise.tasks.wire.prices import pico

BALLAST_BYTES = 8 * 1024**2


class Day:
    """The user's spend today, over all studies. It is kept in PostgreSQL if the run is, and else in the home folder."""

    def __init__(self, ledger: Ledger, cap_usd: float | None) -> None:
        self.cap = None if cap_usd is None else pico(cap_usd)
        self.total = 0
        self._ledger = ledger
        self._changes: Counter[str] = Counter()
        self._day_of: dict[str, str] = {}
        self._written_at = 0.0
        if self.cap is not None:
            self.reserve([])

    def settle(self, claim: Claim, charged: int | None) -> None:
        if change := (charged or 0) - (claim.reserved or 0):
            self._changes[self._day_of[claim.unit]] += change
        del self._day_of[claim.unit]

    def catch_up(self, *, now: bool = False) -> None:
        """Write what `reserve` has put off."""
        if any(self._changes.values()):
            with suppress(LedgerFault):
                self.reserve([], now=now)

    def reserve(self, claims: list[Claim], *, now: bool = False) -> int:
        """How many of the claims fit under the cap. With no cap, the total is written only once a second."""
        today, granted = f"day {datetime.now(UTC).date()}", len(claims)
        if self.cap is None:
            self._changes[today] += sum(claim.reserved or 0 for claim in claims)
        if self.cap is not None or (any(self._changes.values()) and (now or time.monotonic() > self._written_at + 1)):
            with self._ledger.begin() as connection:
                for day in sorted({*self._changes, today}):
                    self.total = self._ledger.add(connection, day, self._changes[day])
                if self.cap is not None:
                    granted = affordable(claims, self.cap - self.total)
                    self.total = self._ledger.add(
                        connection, today, sum(claim.reserved or 0 for claim in claims[:granted])
                    )
            self._changes.clear()
            self._written_at = time.monotonic()
        self._day_of.update((claim.unit, today) for claim in claims[:granted])
        return granted


class Recorder:
    def __init__(self, run: Run, rules: Dispatch, signals: Signals, stack: ExitStack) -> None:
        self._run, self._signals = run, signals
        self.ceiling = None if rules.ceiling_usd is None else pico(rules.ceiling_usd)
        self.committed = spent(run)
        self.flying = 0
        """What this process has reserved for calls in flight."""
        shared = run.ledger if run.ledger.path is None else stack.enter_context(Ledger(home() / "spend.sqlite"))
        self.day = Day(shared, daily_cap(rules.daily_cap_usd))
        self._claims: list[tuple[Claim, asyncio.Future[bool]]] = []
        self._landings: list[ReplyRow] = []
        self._endings: list[OutcomeRow] = []
        self._landed: list[asyncio.Future[bool]] = []
        self._writer: PaidWork | None = None
        self._disk = stack.enter_context(ThreadPoolExecutor(1))
        # Room to give back when the disk fills, so that the replies in flight are still kept.
        self._ballast = run.ledger.path and run.ledger.path.with_name(".ballast")
        if self._ballast:
            stack.callback(self._ballast.unlink, missing_ok=True)
            try:
                self._ballast.write_bytes(bytes(BALLAST_BYTES))
            except OSError as error:
                raise LedgerFault(
                    f"{self._ballast.parent}: the disk is full ({error.strerror}). Free some space, then run again."
                ) from None
        stack.callback(self.day.catch_up, now=True)

    @property
    def room(self) -> tuple[int, str] | None:
        """What is left under the nearer limit, before this process's calls in flight, and that limit's name."""
        limits = (
            (self.ceiling, self.committed, "ceiling_usd"),
            (self.day.cap, self.day.total, "the daily cap"),
        )
        return min(
            ((limit - used + self.flying, name) for limit, used, name in limits if limit is not None),
            default=None,
        )

    @property
    def under_ceiling(self) -> float:
        """As `room`, for the ceiling alone."""
        return math.inf if self.ceiling is None else self.ceiling - self.committed + self.flying

    def claim(self, claim: Claim) -> "asyncio.Future[bool]":
        """Resolves to whether the request may leave."""
        self._claims.append((claim, granted := self._promise()))
        return granted

    def land(self, landing: ReplyRow) -> "asyncio.Future[bool]":
        self._landings.append(landing)
        self._landed.append(durable := self._promise())
        return durable

    def end(self, endings: list[OutcomeRow]) -> "asyncio.Future[bool]":
        self._endings += endings
        self._landed.append(durable := self._promise())
        return durable

    async def finish(self) -> None:
        if self._writer:
            await asyncio.wait([self._writer])

    def _promise(self) -> "asyncio.Future[bool]":
        if self._writer is None or self._writer.done():
            self._writer = PaidWork(self._write_groups())
        return self._writer.get_loop().create_future()

    async def _write_groups(self) -> None:
        while self._claims or self._landed:
            # Two turns of the loop let a landing and the claim that takes its place share one commit.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            await self._flush()

    async def _flush(self) -> None:
        claims, landings, endings, landed = self._claims, self._landings, self._endings, self._landed
        self._claims, self._landings, self._endings, self._landed = [], [], [], []
        granted, durable = 0, False
        try:
            try:
                asked = [] if self._signals.halted else [claim for claim, _ in claims]
                granted = await self._commit(landings, endings, asked)
            except LedgerFault as fault:
                self._signals.halt(str(fault))
                if self._ballast:
                    self._ballast.unlink(missing_ok=True)
                commit(self._run, landings, endings)
            durable = True
        except LedgerFault:
            pass  # The attempts stay open, and a resume counts them as lost.
        finally:
            answers = [
                *((promise, at < granted) for at, (_, promise) in enumerate(claims)),
                *((promise, durable) for promise in landed),
            ]
            for promise, answer in answers:
                if not promise.done():
                    promise.set_result(answer)

    async def _commit(self, landings: list[ReplyRow], endings: list[OutcomeRow], claims: list[Claim]) -> int:
        for landing in landings:
            self.day.settle(landing.claim, landing.charged)
        claims = claims[: self.day.reserve(claims)]
        with ExitStack() as transaction:
            connection = transaction.enter_context(self._run.ledger.begin())
            granted, self.committed = write(connection, self._run, landings, endings, claims, self.ceiling)
            for claim in claims[granted:]:
                self.day.settle(claim, 0)
            self.flying += sum(claim.reserved or 0 for claim in claims[:granted])
            self.flying -= sum(landing.claim.reserved or 0 for landing in landings)
            # Only the wait for the disk leaves the loop: a thread that wrote the rows would fight it for the GIL.
            await asyncio.get_running_loop().run_in_executor(self._disk, transaction.pop_all().close)
        return granted
