"""When a seat's trouble stops the run: it lasts too long, no wait would cure it, or it spoils every reply."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from equipoise.errors import spelled_out
from equipoise.ledger import events
from equipoise.ledger.calls import Call
from equipoise.ledger.reuse import reused_replies
from equipoise.ledger.run import list_runs
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.signals import Halted, Signals
from equipoise.tasks.episodes.reading import cause_of
from equipoise.tasks.score.reading import CURES, Reading
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.replies import ParsedReply
from equipoise.units.rows import NEVER_SERVABLE

HALF_AN_HOUR = 1800
UNPROVEN_OUTAGE_S, UNPROVEN_THROTTLE_S = 15, 300
# Fewer bad requests than this may be odd prompts, and the others must get their turn.
BAD_REQUESTS = 3
FIRST_REPLIES = 20
REJECTION_CURES = {
    "bad_key": "Check its key.",
    "no_credit": "Add credit, or wait for the quota to renew.",
    "unknown_model": "Check its model and base_url.",
    "bad_request": "Check its params.",
    "redirected": "Redirects are not followed, to protect your key. If you trust the new address, use it as base_url.",
}


def excerpt(text: str) -> str:
    """Return a text as one printable line, safe for a terminal and a log."""
    return spelled_out(" ".join(text.split())[:300])


def _duration(seconds: float) -> str:
    """Return a time in seconds or minutes, as text."""
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.3g} s"


class Patience:
    """Says that a seat is being waited for, and stops the run when that has gone on too long."""

    def __init__(self, job: Job, seat: str, signals: Signals) -> None:
        self._job, self._seat, self._signals = job, seat, signals
        self._has_answered = False
        self._said_at = -math.inf

    def longest_s(self, kind: Kind) -> float:
        """Return how many seconds of throttling or outage the run waits through before it stops."""
        rules, proven = self._job.study.spec.dispatch, self._has_answered or self._answered_earlier
        if kind is Kind.THROTTLED:
            return rules.max_throttle_s or (HALF_AN_HOUR if proven else UNPROVEN_THROTTLE_S)
        return rules.max_outage_s or (HALF_AN_HOUR if proven else UNPROVEN_OUTAGE_S)

    def answered(self, *, up: bool) -> None:
        """Record that the seat has answered, and tell a waiting user once it is up again."""
        self._has_answered = True
        if up and self._said_at >= 0:
            self._said_at = -math.inf
            self._job.control.on_message(f"The seat {self._seat} answers again.")

    def throttled(self, seconds: float, reply: ParsedReply) -> None:
        """Tell the user of a long throttle, and halt the run if it passes max_throttle_s."""
        if seconds + (reply.wait_s or 0) > (longest := self.longest_s(Kind.THROTTLED)):
            self._signals.halt(f"The seat {self._seat} is throttled for longer than max_throttle_s ({longest:g} s).")
        elif seconds + (reply.wait_s or 0) >= 10:
            self._say(seconds, reply)

    def failing(self, seconds: float, reply: ParsedReply) -> None:
        """Tell the user that the seat is down, or halt the run once the outage has lasted too long."""
        if seconds >= self.longest_s(reply.kind):
            cause = f"{reply.cause}: {excerpt(reply.message)}"
            self._signals.halt(f"The seat {self._seat} keeps failing ({cause}). Check that its endpoint is up.")
        else:
            self._say(seconds, reply)

    def _say(self, seconds: float, reply: ParsedReply) -> None:
        if seconds >= self._said_at + 60 and not self._signals.halted:  # A halted run waits for nothing.
            self._said_at = seconds
            left = _duration(self.longest_s(reply.kind) - seconds)
            self._job.control.on_message(
                f"The seat {self._seat} is not answering ({reply.cause}: {excerpt(reply.message)}). "
                f"Waiting for it, for up to {left} more."
            )

    @cached_property
    def _answered_earlier(self) -> bool:
        """Say whether the seat's model has answered at this address in this run or an earlier one.

        In this run, or in an earlier one that had the same model at the same address.
        """

        def place(seats: Mapping[str, Any]) -> list[Any]:
            return [seats.get(self._seat, {}).get(key) for key in ("api", "base_url", "model")]

        now = self._job.run
        return any(
            cell["seat"] == self._seat and cell["scored"] + cell["failed"] + cell["harness_error"]
            for run in (now, *reversed(list_runs(now.ledger, now.study)))
            if place(run.lock["design"]["seats"]) == place(now.lock["design"]["seats"])
            for cell in run.cells()
        )


class Rejections:
    """Tells a seat that rejects every request from a few prompts that it will not take."""

    def __init__(self, job: Job, stage: str, cells: Sequence[Mapping[str, Any]], signals: Signals) -> None:
        self.last: Halted | None = None
        self._signals = signals
        self._accepted = {(cell["arm"], cell["seat"]) for cell in cells if cell["scored"] or cell["failed"]}
        if job.run.lock["preflight"].get("reuse"):  # What is left to send may be only the prompts that it refused.
            self._accepted |= {
                (reply["arm"], reply["seat"]) for reply in reused_replies(job.run) if reply["stage"] == stage
            }
        self._bad_requests: Counter[tuple[str, str]] = Counter()

    def kind_of(self, call: Call, reply: ParsedReply) -> Kind:
        """Return how to treat a reply, and halt the run if the seat seems to reject every request."""
        cell = call.arm, call.seat
        if reply.kind is Kind.ANSWERED:
            self._accepted.add(cell)
        elif (reply.cause, call.purpose) == ("bad_request", "inner"):
            return Kind.UNSERVABLE  # The program built this request, and is told of its error.
        elif reply.cause == "bad_request" and cell in self._accepted:
            return Kind.PROVIDER  # The arm's parameters have been accepted, so the fault is this call's alone.
        elif reply.kind is Kind.FATAL:
            self.last = Halted(rejection(call.seat, reply))
            # On a resume the same prompts come first, and counting them again would stop the run each time.
            self._bad_requests[cell] += call.sendings == call.attempts + 1
            if reply.cause != "bad_request" or self._bad_requests[cell] >= BAD_REQUESTS:
                self._signals.halt(str(self.last))
        return reply.kind

    def were_odd_prompts(self) -> bool:
        """Whether each arm that had a bad request has since been answered. Its rejected prompts then go again."""
        if self._signals.halted or not (self._bad_requests and self._bad_requests.keys() <= self._accepted):
            return False
        self._bad_requests.clear()
        self.last = None
        return True


def rejection(seat: str, reply: ParsedReply) -> str:
    """Return the message for a request that a seat rejected, with its cure."""
    said = f"{reply.cause}, HTTP {reply.status}: {excerpt(reply.message)}"
    return f"The seat {seat} rejected a request ({said}). {REJECTION_CURES[reply.cause]}"


class FirstReplies:
    """Stops the run, once, if a seat's first replies in a stage all fail in one way."""

    def __init__(self, job: Job, stage: str, cells: Sequence[Mapping[str, Any]], signals: Signals) -> None:
        self._run, self._stage, self._signals = job.run, stage, signals
        self._settled = {cell["seat"] for cell in cells if cell["scored"]}
        self._settled |= {
            event["seat"] for event in job.run.events(events.FirstRepliesFailed) if event["stage"] == stage
        }
        # A batch is paid for before its first reply is seen, and a table costs nothing.
        self._settled |= {name for name, seat in job.study.spec.seats.items() if seat.batch or seat.path}
        self._ways: dict[str, Counter[str]] = defaultdict(Counter)

    def count_reading(self, seat: str, reading: Reading) -> None:
        self._count(seat, cause_of(reading) or "ok", reading.record.get("reason", ""))

    def count_drop(self, seat: str, cause: str, reason: str) -> None:
        if cause in NEVER_SERVABLE:  # An outage or a rejection has its own way to stop the run.
            self._count(seat, cause, reason)

    def _count(self, seat: str, way: str, reason: str) -> None:
        if seat in self._settled:
            return
        ways = self._ways[seat]
        ways[way] += 1
        if way == "ok" or len(ways) > 1:
            self._settled.add(seat)
        elif ways[way] == FIRST_REPLIES:
            self._settled.add(seat)
            self._run.note(events.FirstRepliesFailed, stage=self._stage, seat=seat)
            why = excerpt(reason)
            self._signals.halt(
                f"The first {FIRST_REPLIES} replies of the seat {seat} all failed in one way ({way}: {why}), so the "
                f"rest were not sent. {CURES.get(way, 'Fix the study')}, and start a new run with "
                '--new --reason "...". Or run again to continue unchanged.'
            )
