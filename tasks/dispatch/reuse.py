"""Copies earlier runs' replies into a run. The slices then score them, as they do stored replies after a crash."""

import json
from collections.abc import Iterator, Mapping

from equipoise.adapter import Stage
from equipoise.ledger.journal import Claim, ReplyRow, commit
from equipoise.ledger.reuse import Origin, UnitRequest, paid_answers, reused_replies, unsent_calls
from equipoise.ledger.run import Run, list_runs
from equipoise.tasks.dispatch.attempt import reply_row
from equipoise.tasks.job import Job
from equipoise.tasks.reuse import Earlier
from equipoise.tasks.wire.failures import Kind
from equipoise.tasks.wire.prices import Tariff
from equipoise.tasks.wire.replies import RawReply, parse


def earlier_replies(job: Job) -> Earlier | None:
    """Of the runs that the lock names, if it names any. The seats must be ready."""
    if (reuse := job.run.lock["preflight"].get("reuse")) is None:
        return None
    runs = [run for run in list_runs(job.run.ledger, job.run.study) if run.number in reuse["runs"]]
    return Earlier(job.study, runs, job.run)


def reuse_replies(job: Job, stage: Stage, earlier: Earlier) -> None:
    """Give each unit that is still unsent its earlier reply, if it has one."""
    calls = {call.unit: call for call in unsent_calls(job.run, stage.name)}
    taken = {(one["reused"]["run_id"], one["reused"]["unit"]) for one in reused_replies(job.run)}
    takers = {origin: calls[unit] for unit, origin in earlier.match(stage, list(calls.values()), taken).items()}
    for run in earlier.runs:
        if any(origin.run == run.id for origin in takers):
            rows = list(_copies(job, run, takers))
            commit(job.run, rows, claims=[row.claim for row in rows])


def _copies(job: Job, source: Run, takers: Mapping[Origin, UnitRequest]) -> Iterator[ReplyRow]:
    seats = job.study.spec.seats
    tariffs = {name: Tariff.of(seat) for name, seat in seats.items()}
    for answer in paid_answers(source):
        if (call := takers.get(answer.origin)) is None:
            continue
        raw = RawReply(answer.http_status, {}, answer.body, latency_s=json.loads(answer.detail).get("latency_s"))
        parsed = parse(seats[call.seat].wire, raw, job.study.rulebook)
        row = reply_row(Claim(call.unit, 1, 1, call.request, 0), parsed, Kind.ANSWERED, 0)
        origin = {"run": source.number, "run_id": source.id, "unit": answer.origin.unit, "number": answer.origin.number}
        # What it would cost now is its `cost_usd`, so that a reused arm does not look free.
        origin |= {"at": answer.ended_at, "worth": tariffs[call.seat].cost(parsed)}
        yield row._replace(detail={**row.detail, "reused": origin})
