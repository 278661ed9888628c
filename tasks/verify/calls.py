"""Checks each call of a run: the digests of its attempts, their bills, and the rule of one retry."""

import json
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

from equipoise.tasks.verify import bills
from equipoise.tasks.verify.queries import Sending, StoredCall
from equipoise.tasks.verify.reply_tables import TableReplies
from equipoise.tasks.verify.reused import Reused
from equipoise.tasks.verify.stored import Row, Stored, quoted
from equipoise.tasks.verify.tally import Tally
from equipoise.tasks.wire import FORMATS
from equipoise.tasks.wire.replies import ParsedReply, RawReply, parse
from equipoise.units.messages import Reply
from equipoise.units.rows import ANSWERED_CAUSES

NEVER_WHOLE = ("deadline", "broken_connection", "too_large", "lost", "not_connected", "no_row")
NEVER_SERVABLE = ("too_long", "moderated", "no_row")
OWN_FAULTS = (*NEVER_SERVABLE, "bad_request")
"""The causes for which a call from an application gets no retry."""
NOT_COUNTED = ("throttled", "not_connected")
MOST_EXCUSED = 2
_TRUTH = ("false", "true")


class Settled(NamedTuple):
    """How a call ended, by its stored bytes."""

    reply: Reply | None = None
    """None if the call was dropped, or is still owed."""
    dropped: bool = False
    cause: str | None = None
    route: str | None = None
    cost: int | None = None
    latency_s: float | None = None
    output_tokens: int | None = None


class CallChecks:
    """Checks each stored call's digests, attempts and bill, and adds up the bills."""

    def __init__(self, tally: Tally, stored: Stored) -> None:
        self.bills, self.reused = bills.Bills(), Reused(tally)
        self.tables = TableReplies(tally, stored)
        self.seen = {"calls": 0, "attempts": 0, "replies": 0}
        self._tally, self._stored = tally, stored
        self._seats = {name: dict(seat) for name, seat in stored.design["seats"].items()}
        for quote in stored.lock["preflight"]["seats"]:
            self._seats[quote["seat"]] |= {key: value for key, value in quote.items() if key in ("price", "prices")}

    def whole(self, place: Row | str, call: StoredCall) -> bool:
        """Check that a call's request, attempts and replies are as they were stored, and that none is missing."""
        tally = self._tally
        self.seen["calls"] += 1
        if call.shared:  # The unit that paid for it checks it.
            return all(sending.cause is not None for sending in call.sendings)
        unstored = call.purpose == "probe" and self._stored.is_older
        if not unstored and (call.content is None or sha256(call.content).hexdigest() != call.request):
            tally.mismatch(place, f"{_request(call)} {'is missing' if call.content is None else 'was altered'}")
        self.seen["attempts"] += len(call.sendings)
        for sending in call.sendings:
            if sending.request != call.request:
                tally.mismatch(place, f"{_attempt(call, sending)} sent another request than the frozen one")
            if sending.cause is not None:
                self._digest(place, call, sending)
            elif call.purpose != "probe":
                tally.mismatch(place, f"the reply to {_attempt(call, sending)} is missing")
        return all(sending.cause is not None for sending in call.sendings)

    def probe(self, call: StoredCall) -> None:
        """Check a probe of a seat, and add its cost to the bills."""
        place = f"the probe {call.id}"
        self.whole(place, call)
        for sending in () if self._stored.is_older else call.sendings:
            if sending.cause is None:  # The process ended while it was in flight.
                self.bills.assumed += sending.reserved or 0
            self.bills.probes.append(self._billed(place, call, sending)[2] if sending.cause else sending.reserved)

    def settle(self, row: Row, call: StoredCall, is_retried: Callable[[Reply, Sending], bool]) -> Settled:
        """Check that a call's attempts are those that the rules allow. `is_retried` says if a reply gets another."""
        tally, used, settled = self._tally, 0, Settled()
        if sum(_is_excused(sending) and sending.cause != "lost" for sending in call.sendings) > MOST_EXCUSED:
            tally.mismatch(row, "more retries were excused for outages than the rule allows")
        for sending in call.sendings:
            if settled.reply or settled.dropped or sending.attempt != used + 1:
                tally.mismatch(row, f"{_attempt(call, sending)} is not one that the rule of one retry allows")
            used += bool(sending.counts)
            settled = self._sending(row, call, sending, is_retried)
        return settled

    def _digest(self, place: Row | str, call: StoredCall, sending: Sending) -> None:
        """Check that a stored reply and its attempt still have the digest that sealed them."""
        number, attempt, request, reserved, _, cause, counts, dead, status, charged, detail, content, sealed = sending
        self.seen["replies"] += 1
        facts = (
            f'["{call.id}",{number},{attempt},"{request}",{bare(reserved)},"{cause}",{_TRUTH[counts]},{_TRUTH[dead]},'
            f'{bare(status)},{bare(charged)},{quoted(detail)},"{sha256(content).hexdigest()}"]'
        )
        self._tally.checked += 3
        if sha256(facts.encode()).hexdigest() != sealed:
            self._tally.mismatch(place, f"{_attempt(call, sending)} or the reply to it was altered")

    def _billed(
        self, place: Row | str, call: StoredCall, sending: Sending
    ) -> tuple[ParsedReply, list[int] | None, int | None, int | None]:
        """Check an attempt's charge. Return its reply, its tokens, its charge, and its cost if that is known."""
        seat = self._seats[call.seat]
        api, raw = call.api or seat["api"], RawReply(sending.status, {}, sending.body)
        parsed = ParsedReply(sending.cause) if sending.cause in NEVER_WHOLE else parse(FORMATS[api], raw)
        tokens = bills.tokens_in(api, parsed.billed)
        if api not in bills.BILLED_APIS:
            tokens = list(parsed.usage) if parsed.usage else None
            self._tally.unchecked(f'how "{api}" counts tokens')
        rates = bills.rates_of(seat, json.loads(call.content or b"{}"), parsed.tier, tokens)
        charge = cost = bills.cost_of(parsed.billed, tokens, rates)
        if sending.source in ("reused", "file"):
            charge = 0
        elif cost is None:
            charge = sending.reserved if (sending.counts or sending.dead) and not parsed.unbilled else 0
            cost = None if charge == sending.reserved else charge
            self.bills.assumed += 0 if call.shared else charge or 0
        if charge != sending.charged:
            fault = f"was charged {sending.charged} picodollars, and its reply gives {charge}"
            self._tally.mismatch(place, f"{_attempt(call, sending)} {fault}")
        return parsed, tokens, charge, cost

    def _sending(
        self, row: Row, call: StoredCall, sending: Sending, is_retried: Callable[[Reply, Sending], bool]
    ) -> Settled:
        """Check one attempt's bill and recorded cause against its stored reply, and return its result."""
        parsed, tokens, charge, cost = self._billed(row, call, sending)
        cause, detail = sending.cause, json.loads(sending.detail)
        if "file" in (sending.source, self._seats[call.seat]["api"]):
            self.tables.add(row, call, sending)
        if sending.source == "reused" and not call.shared:
            self.reused.add(row, sending, call.content or b"", detail["reused"], cost)
        elif cause != "not_connected" and not call.shared:
            self.bills.add(row, call.seat, charge, tokens, parsed.served)
        self.bills.retried += sending.attempt == 2 and bool(sending.counts) and not call.shared
        measured: tuple[Any, ...] = parsed.served.get("route"), cost, detail.get("latency_s"), tokens and tokens[3]
        reply = None if cause == "cached_reply" else parsed.reply
        misfiled = f"is filed as {cause}, which its reply does not bear out"
        if reply is None or cause not in ANSWERED_CAUSES:
            if reply or cause in ANSWERED_CAUSES:
                self._tally.mismatch(row, f"{_attempt(call, sending)} {misfiled}")
            if not self._is_counted_rightly(row, call, sending):
                self._tally.mismatch(row, f"{_attempt(call, sending)} ({cause}) is counted wrongly")
            last = sending.attempt == 2 or cause in (OWN_FAULTS if call.purpose == "inner" else NEVER_SERVABLE)
            return Settled(None, bool(sending.dead and sending.counts and last), cause, *measured)
        again = is_retried(reply, sending)
        if not sending.counts or bool(sending.dead) != again:
            self._tally.mismatch(row, f"{_attempt(call, sending)} {misfiled}")
        return Settled(None if again else reply, again and sending.attempt == 2, cause, *measured)

    def _is_counted_rightly(self, row: Row, call: StoredCall, sending: Sending) -> bool:
        if sending.dead and sending.cause in NOT_COUNTED:
            return False
        if not _is_excused(sending):
            return bool(sending.dead) == bool(sending.counts)
        if sending.cause == "lost":  # A crash drops no unit of several calls.
            several = self._stored.stages[row.stage].get("episodes") or self._seats[call.seat].get("uses")
            return bool(several or call.purpose == "inner")
        return sending.attempt == 2 and sending.cause not in NEVER_SERVABLE


def _is_excused(sending: Sending) -> bool:
    return bool(sending.dead) and not sending.counts


def _request(call: StoredCall) -> str:
    """Return the words by which a mismatch names a call's request."""
    return "its request" if call.step == 1 else f"its request at step {call.step}"


def _attempt(call: StoredCall, sending: Sending) -> str:
    """Return the words by which a mismatch names an attempt."""
    return f"its attempt {sending.number}" + f" at step {call.step}" * (call.step > 1)


def bare(number: float | None) -> str:
    """Return a number as JSON spells it."""
    return "null" if number is None else repr(number)
