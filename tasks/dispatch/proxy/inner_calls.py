"""The calls that a user's program makes while it serves one unit."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic

from equipoise.errors import InputError
from equipoise.io.files import canonical, sha256
from equipoise.ledger.calls import Call, CallOfUnit, ReplyRow
from equipoise.ledger.database import LedgerFault
from equipoise.ledger.owed import reply_body
from equipoise.ledger.run import Run
from equipoise.tasks.dispatch.calls import CallDropped, Caller, Calls, SeatGivenUp
from equipoise.tasks.dispatch.proxy.requests import InnerRequest, Refusal
from equipoise.tasks.dispatch.proxy.stalls import Stalls
from equipoise.tasks.dispatch.signals import Halted, PaidWork
from equipoise.tasks.dispatch.sources.source import Suspended

Span = tuple[float, float]


@dataclass(slots=True)
class _InFlight:
    """A call whose reply is not yet in the ledger."""

    work: PaidWork
    ready: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the provider has answered, or else when the work on the call has ended."""
    answer: ReplyRow | None = None


class InnerCalls:
    """One run of the program. A request that an earlier run of it paid for gets its stored reply."""

    def __init__(self, run: Run, calls: Calls, caller: Caller, stalls: Stalls) -> None:
        self._run, self._calls, self._caller = run, calls, caller
        self._stalls, self._stalled_before_s = stalls, stalls.total_s()
        inner = (step.call for step in caller.owed.steps if step.call.purpose == "inner")
        self._stored = [call for call in inner if call.id not in caller.inner]
        self._asked: dict[str, Call] = {}
        self._asked_by_request: dict[tuple[str, str], list[Call]] = defaultdict(list)
        self._in_flight: dict[str, _InFlight] = {}
        self._undelivered: dict[str, Callable[[], bool]] = {}
        """For each call whose reply the program has not had: whether it has hung up on that call."""
        self._waits: list[Span] = []
        self._at_provider: list[Span] = []
        self.was_replayed = False
        """Whether it got a stored reply at once, so that its time is not what a user would wait."""
        self.interrupted = asyncio.Event()
        """Set when a call could not be made. The unit is then unfinished, whatever the program answers."""

    @property
    def held_s(self) -> float:
        """How long it waited for Equipoise alone: for a rate limit, for money or for an outage to end."""
        now = monotonic()
        waits = [(began, min(ended, now)) for began, ended in self._waits]
        return max(_covered_s(waits) - _covered_s(self._at_provider), 0)

    @property
    def stalled_s(self) -> float:
        """How long Equipoise stood still while it ran."""
        return self._stalls.total_s() - self._stalled_before_s

    async def answer(
        self, request: InnerRequest, headers: Mapping[str, str], has_hung_up: Callable[[], bool], *, is_retry: bool
    ) -> tuple[int, bytes]:
        """Return the status and the body of the provider's reply."""
        digest = sha256(request.body)
        same = self._asked_by_request[request.seat, digest]
        call = next(filter(self._was_abandoned, same), same[-1] if same and is_retry else None)
        if call is None:
            same.append(call := self._call_for(request, digest))
            call.body, call.headers = request.body, headers
            self._asked[call.id] = call
            self._in_flight[call.id] = _InFlight(PaidWork(self._make(call)))
        self._undelivered[call.id] = has_hung_up
        reply = await self._reply_to(call)
        if self._undelivered.get(call.id) is has_hung_up and not has_hung_up():
            del self._undelivered[call.id]
        return reply

    async def wait_for_calls(self) -> list[str]:
        """Wait for the calls that are still in flight, and return the ids of all in the order of asking."""
        if self._in_flight:
            await asyncio.wait([flight.work for flight in self._in_flight.values()])
        return list(self._asked)

    def _was_abandoned(self, call: Call) -> bool:
        return call.id in self._undelivered and self._undelivered[call.id]()

    async def _reply_to(self, call: Call) -> tuple[int, bytes]:
        """Wait for a call, and return its reply or raise the reason why it has none."""
        if flight := self._in_flight.get(call.id):
            await flight.ready.wait()
            # The program need not wait for the disk: nothing that it goes on to ask or answer is stored before this.
            if flight.answer:
                return flight.answer.http_status or 200, flight.answer.body
        if call.is_owed or call.last is None:
            raise Refusal(402, f"Equipoise has stopped this run, and can resume it. {self._calls.why_stopped}")
        if call.last.dead and (call.last.http_status or 0) < 400:
            raise Refusal(502, f"The provider failed twice ({call.last.cause}: {call.last.detail['excerpt']}).")
        return call.last.http_status or 200, reply_body(self._run, call.last.attempt)

    def _call_for(self, request: InnerRequest, digest: str) -> Call:
        """Return the stored call that has this request and is not yet replayed, or else a new call."""
        for call in self._stored:
            if (call.request, call.seat) == (digest, request.seat) and call.id not in self._asked:
                return call
        owed = self._caller.owed
        step = len(owed.steps) + 1
        id = sha256(canonical([owed.id, step, request.seat, digest]))[:20]
        size = request.prompt_bound, request.output_cap
        call = Call(
            id, owed.id, step, "inner", request.seat, digest, *size, request.body, owed.unit.arm, api=request.api
        )
        owed.steps.append(CallOfUnit(owed.id, step, call))
        self._calls.record(owed.steps[-1], is_frozen=False)
        return call

    async def _make(self, call: Call) -> None:
        """Make a call or replay it, and wake the requests that wait for it."""
        began, at, flight = monotonic(), len(self._waits), self._in_flight[call.id]
        self._waits.append((began, math.inf))
        self.was_replayed |= not call.is_owed or self._calls.source_of(call).is_free

        def answered(row: ReplyRow) -> None:
            now = monotonic()
            self._waits[at] = began, now
            self._at_provider.append((now - row.detail.get("latency_s", 0), now))
            flight.answer = row
            flight.ready.set()

        try:
            await self._calls.reply_to(Caller(self._caller.owed, None, self._caller.on_dead, answered), call)
        except CallDropped:
            pass  # The program gets the provider's error, and may have a way round it.
        except (Suspended, SeatGivenUp):
            self._calls.stop_run()
            self.interrupted.set()
        except (LedgerFault, Halted, InputError) as fault:
            self._calls.stop_run(str(fault))
            self.interrupted.set()
        finally:
            call.body = b""
            self._in_flight.pop(call.id).ready.set()
            self._waits[at] = began, min(self._waits[at][1], monotonic())


def _covered_s(spans: Sequence[Span]) -> float:
    """Return the length of time that lies within any of the spans, which may overlap."""
    total, reached = 0.0, -math.inf
    for began, ended in sorted(spans):
        total += max(ended - max(began, reached), 0)
        reached = max(reached, ended)
    return total
