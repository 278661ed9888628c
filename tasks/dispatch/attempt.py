"""One attempt: reserve, claim, exchange, store, score."""

import secrets
from typing import TYPE_CHECKING, Any

from equipoise.files import sha256
from equipoise.ledger.journal import MOST_ATTEMPTS, Claim, OutcomeRow, Owed, ReplyRow
from equipoise.ledger.schema import PROBE
from equipoise.tasks.dispatch.stops import excerpt, rejection
from equipoise.tasks.render.units import treatment_fault
from equipoise.tasks.score.reading import Reading, harness_error
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.prices import prompt_bound
from equipoise.tasks.wire.replies import ParsedReply, RawReply, parse
from equipoise.tasks.wire.requests import build_body
from equipoise.units import Outcome, Prompt, Reply

if TYPE_CHECKING:
    from equipoise.tasks.dispatch.sender import Sender

PROBE_TOKENS, PROBE_S = 16, 60


async def attempt(sender: "Sender", owed: Owed) -> ReplyRow | None:
    """What came of sending a unit's request once. None if nothing left, or if its reply could not be stored."""
    seat, budget, study = owed.unit.seat, sender.budget, sender.job.study
    queue = sender.queues[seat]
    await queue.turn(owed, budget.prompt_tokens(seat, owed.prompt_bound))
    async with sender.connection(queue):
        reserved = budget.worst(seat, owed.prompt_bound, owed.output_cap)
        claim = Claim(owed.id, owed.sendings + 1, owed.attempts + 1, owed.request, reserved)
        if not await budget.claim(claim):
            return None
        owed.sendings += 1
        raw = await queue.channel.exchange(seat, owed.unit.arm, owed.body)
    parsed = parse(study.spec.seats[seat].wire, raw, study.rulebook)
    kind, cost = sender.rejections.kind_of(owed, parsed), budget.tariffs[seat].cost(parsed)
    stored = sender.recorder.store(row := reply_row(claim, parsed, kind, cost))
    queue.observe(owed, parsed, kind)
    budget.learn(owed, parsed, cost)
    if row.counts:
        queue.free_place(owed)  # Now, so that the next call's claim shares this reply's commit.
    if not await stored:
        return None
    return await score(sender, owed, row, parsed.reply) if parsed.reply else row


def reply_row(claim: Claim, parsed: ParsedReply, kind: Kind, cost: int | None) -> ReplyRow:
    """What is known of an attempt before any scorer has seen its reply."""
    detail: dict[str, Any] = dict(parsed.served)
    if parsed.usage:
        detail["usage"] = parsed.usage
    elif cost is not None and parsed.billed:
        detail["billed"] = True  # It gave a cost, and no tokens.
    if parsed.latency_s is not None:
        detail["latency_s"] = parsed.latency_s
    counts = kind in (Kind.ANSWERED, Kind.PROVIDER, Kind.UNSERVABLE)
    charged = cost if cost is not None else claim.reserved if counts else 0
    row = ReplyRow(claim, parsed.cause, counts, False, charged, parsed.status, parsed.body, detail)
    if parsed.reply:
        return row
    row = row._replace(detail=detail | {"excerpt": excerpt(parsed.message)})
    return _dead(row, last=kind is Kind.UNSERVABLE) if counts else row


async def score(sender: "Sender", owed: Owed, row: ReplyRow, reply: Reply) -> ReplyRow | None:
    """Read a stored reply, and store what that makes of its unit."""
    study, stage = sender.job.study, sender.stage
    fault = treatment_fault(study, stage, owed.unit, owed.body) if sender.is_treated(owed.unit) else None
    fault = fault or (None if sha256(owed.body) == row.claim.request else "its request is not the one that was frozen")
    reading = harness_error(f"not made as its arm says: {fault}") if fault else None
    reading = reading or await sender.reader.aread(owed.unit, reply)
    read = _as_read(row, reading, reply, retry=study.on_model_failure(stage) == "retry")
    stored = sender.recorder.end([read.ending] if read.ending else [], refiled=[] if read.cause == "ok" else [read])
    return read if await stored else None


def _as_read(row: ReplyRow, reading: Reading, reply: Reply, *, retry: bool) -> ReplyRow:
    if reading.outcome is Outcome.FAILED and retry:
        detail = {**row.detail, "excerpt": excerpt(f"{reading.record['reason']}: {reply.text}")}
        return _dead(row._replace(cause=reading.cause, detail=detail))
    ending = OutcomeRow(row.claim.unit, reading.outcome, row.claim.number, reading.score, reading.record | _route(row))
    return row._replace(cause=reading.cause, ending=ending)


def _dead(row: ReplyRow, *, last: bool = False) -> ReplyRow:
    if not (last or row.claim.attempt == MOST_ATTEMPTS):
        return row._replace(dead=True)
    record = {"reason": f"{row.cause}: {row.detail['excerpt']}", **_route(row)}
    return row._replace(dead=True, ending=OutcomeRow(row.claim.unit, Outcome.DROPPED, row.claim.number, record=record))


def _route(row: ReplyRow) -> dict[str, str]:
    return {"route": row.detail["route"]} if "route" in row.detail else {}


async def probe(sender: "Sender", name: str) -> ParsedReply | None:
    """Ask a seat for a few tokens, to learn whether it is up. It is claimed, stored and paid for like any call."""
    study, budget, signals = sender.job.study, sender.budget, sender.signals
    if (seat := study.spec.seats[name]).wire.application:
        return ParsedReply("ok")  # It has no cheap request, and a call that cannot connect costs it nothing.
    body = build_body(seat, Prompt.of("Say OK."), {"max_tokens": PROBE_TOKENS})
    reserved = budget.tariffs[name].worst(prompt_bound(body, tools=False), PROBE_TOKENS)
    claim = Claim(f"{PROBE}{secrets.token_hex(8)} {name}", 1, 1, sha256(body), reserved)
    if not await budget.claim(claim):
        signals.halt(str(stop := signals.halted or budget.exhausted), getattr(stop, "state", "Stopped"))
        return None
    raw = await signals.unless_halted(sender.queues[name].channel.exchange(name, "", body), PROBE_S)
    raw = raw or RawReply(None, {}, b"", ("deadline", f"a probe had no reply within {PROBE_S} s"))
    parsed = parse(seat.wire, raw, study.rulebook)
    row = reply_row(claim, parsed, parsed.kind, budget.tariffs[name].cost(parsed))
    await sender.recorder.store(row._replace(dead=False, ending=None))
    if parsed.kind is Kind.FATAL and parsed.cause != "bad_request":
        signals.halt(rejection(name, parsed))
    return parsed
