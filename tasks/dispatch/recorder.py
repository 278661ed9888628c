"""Commits claims, replies and outcomes in groups. No request leaves, and no reply is scored, before its commit."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

from equipoise.home import daily_cap, home
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.journal import Claim, OutcomeRow, ReplyRow, affordable, commit, refile, spent, write
from equipoise.ledger.run import Run
from equipoise.spec import Dispatch
from equipoise.tasks.dispatch.signals import PaidWork, Signals
from equipoise.tasks.wire.prices import pico

SPARE_BYTES = 8 * 1024**2


@dataclass
class _Group:
    """What the next commit writes, and the promises that it settles."""

    claims: list[Claim] = field(default_factory=list)
    replies: list[ReplyRow] = field(default_factory=list)
    refiled: list[ReplyRow] = field(default_factory=list)
    endings: list[OutcomeRow] = field(default_factory=list)
    granted: "list[asyncio.Future[bool]]" = field(default_factory=list)
    stored: "list[asyncio.Future[bool]]" = field(default_factory=list)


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

    def correct(self, reserved_at: str, change: int) -> None:
        """Settle a batch, which another process may have reserved, and on another day."""
        self._changes[f"day {datetime.fromisoformat(reserved_at).date()}"] += change
        self.catch_up(now=True)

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
    def __init__(self, run: Run, rules: Dispatch, signals: Signals) -> None:
        self._run, self._rules, self._signals = run, rules, signals
        self.ceiling = None if rules.ceiling_usd is None else pico(rules.ceiling_usd)
        self.committed = spent(run)
        self.flying = 0
        """What this process has reserved for calls in flight."""
        self._next = _Group()
        self._writer: PaidWork | None = None
        self._spare = run.ledger.path and run.ledger.path.with_name(".spare")
        """Space to give back when the disk fills, so that the replies in flight are still kept."""

    async def __aenter__(self) -> Self:
        ledger = self._run.ledger
        with ExitStack() as stack:
            shared = ledger if ledger.path is None else stack.enter_context(Ledger(home() / "spend.sqlite"))
            self.day = Day(shared, daily_cap(self._rules.daily_cap_usd))
            self._disk = stack.enter_context(ThreadPoolExecutor(1))
            if self._spare:
                stack.callback(self._spare.unlink, missing_ok=True)
                try:
                    self._spare.write_bytes(bytes(SPARE_BYTES))
                except OSError as error:
                    raise LedgerFault(
                        f"{self._spare.parent}: the disk is full ({error.strerror}). Free some space, then run again."
                    ) from None
            stack.callback(self.day.catch_up, now=True)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._stack:
            if self._writer:
                await asyncio.wait([self._writer])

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

    def reserve_for_batches(self, amount: int) -> bool:
        """Whether it fits under both limits. If so, the day counts it, and the caller claims the calls."""
        whole = Claim("batches", 1, 1, "", amount)
        if (self.ceiling is not None and self.committed + amount > self.ceiling) or not self.day.reserve(
            [whole], now=True
        ):
            return False
        self.day.settle(whole, amount)
        return True

    def claim(self, claim: Claim) -> "asyncio.Future[bool]":
        """Resolves to whether the request may leave."""
        self._next.claims.append(claim)
        return self._promise(self._next.granted)

    def store(self, reply: ReplyRow) -> "asyncio.Future[bool]":
        """Resolves to whether the reply is durable."""
        self._next.replies.append(reply)
        return self._promise(self._next.stored)

    def end(self, endings: Sequence[OutcomeRow], refiled: Sequence[ReplyRow] = ()) -> "asyncio.Future[bool]":
        self._next.endings += endings
        self._next.refiled += refiled
        return self._promise(self._next.stored)

    def _promise(self, promises: "list[asyncio.Future[bool]]") -> "asyncio.Future[bool]":
        if self._writer is None or self._writer.done():
            self._writer = PaidWork(self._write_groups())
        promises.append(self._writer.get_loop().create_future())
        return promises[-1]

    async def _write_groups(self) -> None:
        while self._next.granted or self._next.stored:
            # Two turns of the loop let a reply and the claim that takes its place share one commit.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            group, self._next = self._next, _Group()
            await self._flush(group)

    async def _flush(self, group: _Group) -> None:
        granted, durable = 0, False
        try:
            try:
                granted = await self._commit(group, [] if self._signals.halted else group.claims)
            except LedgerFault as fault:
                self._signals.halt(str(fault))
                if self._spare:
                    self._spare.unlink(missing_ok=True)
                commit(self._run, group.replies, group.endings, refiled=group.refiled)
            durable = True
        except LedgerFault:
            pass  # The attempts stay open, and a resume counts them as lost.
        finally:
            answers = [
                *((promise, at < granted) for at, promise in enumerate(group.granted)),
                *((promise, durable) for promise in group.stored),
            ]
            for promise, answer in answers:
                if not promise.done():
                    promise.set_result(answer)

    async def _commit(self, group: _Group, claims: list[Claim]) -> int:
        for reply in group.replies:
            self.day.settle(reply.claim, reply.charged)
        claims = claims[: self.day.reserve(claims)]
        with ExitStack() as transaction:
            connection = transaction.enter_context(self._run.ledger.begin())
            refile(connection, self._run, group.refiled)
            granted, self.committed = write(connection, self._run, group.replies, group.endings, claims, self.ceiling)
            for claim in claims[granted:]:
                self.day.settle(claim, 0)
            self.flying += sum(claim.reserved or 0 for claim in claims[:granted])
            self.flying -= sum(reply.claim.reserved or 0 for reply in group.replies)
            # Only the wait for the disk leaves the loop: a thread that wrote the rows would fight it for the GIL.
            await asyncio.get_running_loop().run_in_executor(self._disk, transaction.pop_all().close)
        return granted
