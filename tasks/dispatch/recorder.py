"""Commits attempts, replies and outcomes in groups. No request leaves, and no reply is scored, before its commit."""

import asyncio
import math
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Self

from equipoise.io.files import sha256
from equipoise.io.home import daily_cap, home
from equipoise.ledger.calls import Attempt, CallOfUnit, ReplyRow, UnitEnd
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.journal import Entries, commit, spent, write
from equipoise.ledger.run import Run
from equipoise.spec.study_file import Dispatch
from equipoise.tasks.dispatch.day import Day
from equipoise.tasks.dispatch.disk import Disk
from equipoise.tasks.dispatch.signals import PaidWork, Signals
from equipoise.tasks.wire.prices import pico

SPARE_BYTES = 8 * 1024**2


@dataclass
class _Group:
    """What the next commit writes, and the promises that it settles."""

    entries: Entries = field(default_factory=Entries)
    free: list[Attempt] = field(default_factory=list)
    """Attempts that are stored together with their replies, and that no limit on money can refuse."""
    granted: "list[asyncio.Future[bool]]" = field(default_factory=list)
    stored: "list[asyncio.Future[bool]]" = field(default_factory=list)

    def split_off(self, kept: int) -> "_Group":
        """Keep so many attempts, and return a new group that holds the rest."""
        rest = _Group(Entries(attempts=self.entries.attempts[kept:]), granted=self.granted[kept:])
        del self.entries.attempts[kept:], self.granted[kept:]
        return rest


class Recorder:
    """Writes attempts, replies and outcomes to the ledger in group commits, and keeps the total of the spend."""

    def __init__(self, run: Run, rules: Dispatch, signals: Signals, *, has_proxy: bool) -> None:
        """`has_proxy` says that users' programs make calls through the proxy, and so wait for their claims."""
        self._run, self._rules, self._signals = run, rules, signals
        self._has_proxy = has_proxy
        self.ceiling = None if rules.ceiling_usd is None else pico(rules.ceiling_usd)
        self.committed = spent(run)
        self.flying = 0
        """What this process has reserved for calls in flight."""
        self._next = _Group()
        self._has_lost_a_group = False
        self._writer: PaidWork | None = None
        self._spare = run.ledger.path and run.ledger.path.with_name(".spare")
        """Space to give back when the disk fills, so that the replies in flight are still kept."""

    async def __aenter__(self) -> Self:
        ledger = self._run.ledger
        with ExitStack() as stack:
            shared = ledger if ledger.path is None else stack.enter_context(Ledger(home() / "spend.sqlite"))
            self.day = Day(shared, daily_cap(self._rules.daily_cap_usd))
            self._disk = stack.enter_context(closing(Disk(has_proxy=self._has_proxy)))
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
        """What is left under the ceiling alone, in the form that `room` has."""
        return math.inf if self.ceiling is None else self.ceiling - self.committed + self.flying

    def reserve_for_batches(self, amount: int) -> bool:
        """Reserve an amount under the daily cap if it also fits the ceiling, and say if it did."""
        whole = Attempt("batches", 1, 1, "", amount)
        if (self.ceiling is not None and self.committed + amount > self.ceiling) or not self.day.reserve(
            [whole], now=True
        ):
            return False
        self.day.settle(whole, amount)
        return True

    def add_call(self, step: CallOfUnit, *, is_frozen: bool) -> None:
        """Put a call in the next commit, with its request unless the ledger has that from the plan."""
        self._next.entries.calls.append(step)
        if not (is_frozen or step.call.is_recorded):
            self._next.entries.blobs[step.call.request] = step.call.body
        step.call.is_recorded = True

    def add_blob(self, content: bytes) -> str:
        """Put a blob in the next commit, and return its digest."""
        digest = sha256(content)
        self._next.entries.blobs[digest] = content
        return digest

    def commit_attempt(self, attempt: Attempt) -> "asyncio.Future[bool]":
        """Commit an attempt. The future says whether its request may leave."""
        self._next.entries.attempts.append(attempt)
        return self._promise(self._next.granted)

    def store(self, reply: ReplyRow) -> "asyncio.Future[bool]":
        self._next.entries.replies.append(reply)
        return self.flush()

    def store_free(self, reply: ReplyRow) -> "asyncio.Future[bool]":
        self._next.free.append(reply.attempt)
        return self.store(reply)

    def correct(self, reply: ReplyRow) -> "asyncio.Future[bool]":
        """Queue a new classification of a stored reply for the next commit."""
        self._next.entries.corrected.append(reply)
        return self.flush()

    def end(self, end: UnitEnd) -> "asyncio.Future[bool]":
        self._next.entries.ends.append(end)
        return self.flush()

    def flush(self) -> "asyncio.Future[bool]":
        """Start the next commit. The future says whether all that it holds is durable."""
        return self._promise(self._next.stored)

    def _promise(self, promises: "list[asyncio.Future[bool]]") -> "asyncio.Future[bool]":
        """Return a future that the next commit settles, and start the writer if it is idle."""
        if self._writer is None or self._writer.done():
            self._writer = PaidWork(self._write_groups())
        promises.append(self._writer.get_loop().create_future())
        return promises[-1]

    async def _write_groups(self) -> None:
        while self._next.granted or self._next.stored:
            # Two turns of the loop let a reply and the claim that takes its place share one commit.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            group, self._next = self._next, self._next.split_off(self._disk.claims_to_commit(len(self._next.granted)))
            await self._flush(group)

    async def _flush(self, group: _Group) -> None:
        """Commit a group of entries, and tell each waiter whether its entry was granted or stored."""
        granted, durable = 0, False
        try:
            if self._has_lost_a_group:
                # Other rows may rest on lost ones. A paid reply rests only on its attempt, which is stored.
                paid = [reply for reply in group.entries.replies if reply.attempt not in group.free]
                commit(self._run, Entries(replies=paid))
            else:
                granted, durable = await self._commit_or_halt(group), True
        except LedgerFault:
            self._has_lost_a_group = True  # Its attempts stay open, and a resume counts them as lost.
        finally:
            answers = [
                *((promise, at < granted) for at, promise in enumerate(group.granted)),
                *((promise, durable) for promise in group.stored),
            ]
            for promise, answer in answers:
                if not promise.done():
                    promise.set_result(answer)

    async def _commit_or_halt(self, group: _Group) -> int:
        """Commit a group. If that fails, halt the run, free the spare space and try again without the new attempts."""
        try:
            return await self._commit(group, [] if self._signals.halted else group.entries.attempts)
        except LedgerFault as fault:
            self._signals.halt(str(fault))
            if self._spare:
                self._spare.unlink(missing_ok=True)
            commit(self._run, replace(group.entries, attempts=group.free))
            return 0

    async def _commit(self, group: _Group, attempts: list[Attempt]) -> int:
        """Write one group in a transaction, and return how many of its attempts fit under the limits."""
        replies = group.entries.replies
        for reply in replies:
            self.day.settle(reply.attempt, reply.charged)
        if attempts:
            self._run.ledger.require_locks()
        attempts = attempts[: self.day.reserve(attempts)]
        with ExitStack() as transaction:
            connection = transaction.enter_context(self._run.ledger.begin())
            entries = replace(group.entries, attempts=group.free + attempts)
            granted, self.committed = write(connection, self._run, entries, self.ceiling)
            granted -= len(group.free)
            for attempt in attempts[granted:]:
                self.day.settle(attempt, 0)
            self.flying += sum(attempt.reserved or 0 for attempt in attempts[:granted])
            self.flying -= sum(reply.attempt.reserved or 0 for reply in replies)
            # Only the wait for the disk may leave the loop: a thread that wrote the rows would fight it for the GIL.
            await self._disk.commit(transaction.pop_all().close)
        return granted
