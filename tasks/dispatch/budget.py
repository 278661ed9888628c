"""Decides what may be started. The ledger has the last word on the ceiling; this keeps blocks whole under it."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from equipoise.ledger import events
from equipoise.ledger.calls import Attempt, Call
from equipoise.ledger.database import usd
from equipoise.ledger.journal import in_flight, spent
from equipoise.ledger.owed import pending_by_seat
from equipoise.results.wording import money
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.recorder import Recorder
from equipoise.tasks.dispatch.signals import Halted, Signals
from equipoise.tasks.wire.prices import PriceList
from equipoise.tasks.wire.replies import ParsedReply


class Budget:
    """Decides which calls of a stage may go ahead under the ceiling and the daily cap."""

    def __init__(self, job: Job, stage: str, recorder: Recorder, signals: Signals) -> None:
        self._run, self._spec, self._recorder, self._signals = job.run, job.study.spec, recorder, signals
        self.prices = {name: PriceList(seat) for name, seat in self._spec.seats.items()}
        self.given_up = {event["seat"] for event in job.run.events(events.GaveUp)}
        self.active = 0
        """Calls that were let in and have not ended."""
        self.batched = 0
        """Calls that were let into batches, whose reservations may yet come back."""
        self.refused: int | None = None
        """The cost of the first calls for which the money did not suffice."""
        self._surcharge = Counter(
            {event["seat"]: event["surcharge"] for event in job.run.events(events.ReservationRaised)}
        )
        self._owed = pending_by_seat(job.run, stage)
        self._ended: Counter[str] = Counter()
        self._billed: Counter[str] = Counter()
        self._bills: Counter[str] = Counter()
        self._unbilled: set[str] = set()
        self._earmarks: dict[object, list[int]] = {}
        self._earmarked = 0
        self._parked = 0

    def prompt_tokens(self, seat: str, bound: int) -> int:
        """Return the prompt tokens to reserve for: the seat's declared number, or else the bound."""
        return self._spec.seats[seat].prompt_tokens or bound

    def worst(self, call: Call) -> int | None:
        """Return the most that an attempt at a call can cost, or None if it has no price or no output cap."""
        return self._worst(call.seat, call.prompt_bound, call.output_cap, call.body)

    def _worst(self, seat: str, bound: int, cap: int | None, body: bytes = b"") -> int | None:
        """Return the picodollars to reserve for a call, or None if it has no worst case."""
        worst = self.prices[seat].tariff(body).worst(self.prompt_tokens(seat, bound), cap)
        return None if worst is None else worst + self._surcharge[seat]

    def reservation(self, call: Call) -> int | None:
        """Return what `admit` sets aside for a call. A declared prompt size is trusted once a bill bears it out."""
        worst = self.worst(call)
        if worst is None or self._bills[call.seat] or not (self.active or self.batched):
            return worst
        return max(worst, self.prices[call.seat].tariff(call.body).worst(call.prompt_bound, call.output_cap) or 0)

    def has_earmark(self, key: object) -> bool:
        return key in self._earmarks

    def learn(self, call: Call, response: ParsedReply, cost: int | None) -> None:
        """Record a call's bill, and raise the seat's later reservations if this one was too small."""
        seat = call.seat
        if cost is None or response.unbilled:
            if response.reply is not None:
                self._unbilled.add(seat)
            return
        self._billed[seat] += cost
        self._bills[seat] += 1
        tariff = self.prices[seat].tariff(call.body)
        needed = tariff.worst(response.usage.prompt if response.usage else 0, call.output_cap)
        reserved = self.worst(call)
        if reserved is not None and (excess := max(cost, needed or 0) - reserved) > 0:
            self._surcharge[seat] += excess
            # Calls that were let in at the declared size may still be in flight, and may cost as much as this one.
            for amounts in self._earmarks.values():
                amounts[:] = [max(amount, reserved + excess) for amount in amounts]
            self._earmarked = sum(map(sum, self._earmarks.values()))
            self._run.note(events.ReservationRaised, seat=seat, surcharge=self._surcharge[seat])

    async def admit(self, key: object, calls: Sequence[Call]) -> bool:
        """Set money aside for a block, or for one retry. False if it must wait for a batch, or will never fit."""
        waited_from = time.monotonic()
        while key not in self._earmarks and (room := self._recorder.room) and not self._signals.halted:
            calls = [call for call in calls if call.seat not in self.given_up]
            reservations = [self.reservation(call) for call in calls]
            if None in reservations:
                unpriced = f"seats.{calls[reservations.index(None)].seat}: a request has no price or no output cap"
                self._signals.halt(f"{unpriced}, so {room[1]} cannot hold. Give it both, and start a new run.")
                break
            amounts = [amount or 0 for amount in reservations]
            free = room[0] - self._earmarked - sum(amounts)
            # The daily cap comes back tomorrow, so no seat is given up for it.
            spare = free - room[0] + self._recorder.under_ceiling
            yielding = next((call.seat for call in calls if spare < self._kept_for_others(call.seat)), None)
            if free >= 0 and yielding is None:
                self._earmarks[key] = amounts
                self._earmarked += sum(amounts)
            elif self.active:
                await self._signals.changed()
            elif self.batched:
                return False
            elif await self._others_may_settle(waited_from):
                continue
            elif yielding is not None:
                order = self._spec.rules.give_up
                for seat in order[: order.index(yielding) + 1]:
                    if seat not in self.given_up:
                        self.given_up.add(seat)
                        self._run.note(events.GaveUp, seat=seat)
            else:
                self.run_out(sum(amounts))
                return False
        return not self._signals.halted

    async def claim_attempt(self, attempt: Attempt) -> bool:
        """Commit the intent to send, with its reservation. False if the money or the run has come to an end."""
        waited_from = time.monotonic()
        self._signals.heed_stop()
        while not self._signals.halted:
            if await self._recorder.commit_attempt(attempt):
                return True
            if self._recorder.flying > self._parked:
                await self._signals.sleep(0.05)
            elif not (self._signals.halted or await self._others_may_settle(waited_from)):
                self.run_out(attempt.reserved or 0)
                break
        return False

    @contextmanager
    def parking(self, attempt: Attempt) -> Iterator[None]:
        """Mark the reservation of a program as money that will not come back while its own calls wait."""
        self._parked += attempt.reserved or 0
        try:
            yield
        finally:
            self._parked -= attempt.reserved or 0

    def run_out(self, needed: int) -> None:
        """Record that the ceiling or the daily cap cannot cover the next calls, as the reason to stop."""
        self.refused = needed if self.refused is None else self.refused

    @property
    def exhausted(self) -> Halted | None:
        """The reason to stop, with what is left now: cheaper calls may have gone on since the refusal."""
        if self.refused is None:
            return None
        left, limit = self._recorder.room or (0, "ceiling_usd")
        short = self.refused - max(left, 0)
        lacking = f", which is {money(usd(short))} more than is left" if short > 0 else ", and did not fit"
        reason = f"The next calls could cost {money(usd(self.refused))}{lacking} under {limit}."
        return Halted(f"{reason} Raise the limit to go on.", "StoppedAtCeiling")

    async def _others_may_settle(self, since: float) -> bool:
        """Wait a little, if other workers have calls in flight whose reservations may come back."""
        rules = self._spec.dispatch
        if not (
            rules.work_pool and time.monotonic() < since + rules.timeout_s and in_flight(self._run, rules.timeout_s)
        ):
            return False
        await self._signals.sleep(0.2)
        self._recorder.committed = spent(self._run)
        return True

    def count_ended(self, seat: str) -> None:
        self._ended[seat] += 1

    def release(self, key: object) -> None:
        """Give back the earmark of one of the calls that were let in under this key."""
        if amounts := self._earmarks.get(key):
            self._earmarked -= amounts.pop(amounts.index(min(amounts)))
        if not amounts:
            self._earmarks.pop(key, None)

    def _kept_for_others(self, seat: str) -> float:
        """Return the likely remaining cost of the seats that outlast a seat that may be given up."""
        order = self._spec.rules.give_up
        if seat not in order:
            return float("-inf")
        return sum(
            max(count - self._ended[other], 0) * self._likely(other, bound, cap)
            for other, (count, bound, cap) in self._owed.items()
            if other not in order[: order.index(seat) + 1]
        )

    def _likely(self, seat: str, bound: int, cap: int | None) -> int:
        """Return what one more unit on a seat is likely to cost."""
        if self._bills[seat]:
            return self._billed[seat] // (min(self._ended[seat], self._bills[seat]) or self._bills[seat])
        # Before a seat's first answer, its worst case is a reason to wait, and none to give another up.
        return (self._worst(seat, bound, cap) or 0) if self.active or self.batched or seat in self._unbilled else 0
