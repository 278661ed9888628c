"""The source that answers a call with the reply that an earlier run paid for."""

from collections.abc import Mapping
from typing import Any

from equipoise.design.adapter import Stage
from equipoise.ledger.calls import Call
from equipoise.ledger.reuse import Origin, UnitRequest, opening_requests, reply_of, reusable_runs
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.reuse import Earlier
from equipoise.tasks.dispatch.sources.source import Source
from equipoise.tasks.wire.replies import RawReply


class EarlierRuns(Source):
    """The source that answers a call with a reply that an earlier run paid for."""

    name, is_free = "reused", True

    def __init__(self, job: Job, stage: Stage) -> None:
        """The job's lock must name the runs to reuse, and its seats must be ready."""
        plan = job.run.lock["preflight"]["reuse"]
        numbers = {"run": plan["runs"], "baseline": plan.get("baselines", [])}
        runs = reusable_runs(job.run.ledger, job.run.study)
        self._runs = {run.id: run for run in runs if run.number in numbers[run.kind]}
        job.earlier = job.earlier or Earlier(job.study, list(self._runs.values()), job.run)
        self._earlier, self._stage, self._ledger = job.earlier, stage, job.run.ledger
        self._units, unsent, self._taken = opening_requests(job.run, stage.name)
        # A unit of one call is matched now, so that no other unit can take the reply that was its own.
        self._matched = {} if stage.episodes else self._earlier.match(stage, unsent, self._taken)
        self._made_at: dict[str, float] = {}

    def has(self, call: Call) -> bool:
        return call.sendings == 0 and self._origin_of(call) is not None

    async def exchange(self, call: Call) -> RawReply:
        origin = self._origin_of(call)
        assert origin is not None
        self._matched[call.id] = origin
        self._taken.add((origin.run, origin.call))
        status, body, latency_s, self._made_at[call.id] = reply_of(self._ledger, origin)
        return RawReply(status, {}, body, latency_s=latency_s)

    def provenance(self, call: Call, cost: int | None) -> Mapping[str, Any]:
        origin = self._matched[call.id]
        run = self._runs[origin.run]
        place = {
            "run": run.number if run.kind == "run" else run.label,
            "run_id": origin.run,
            "unit": origin.unit,
            "call": origin.call,
        }
        # What it would cost now is its `cost_usd`, so that a reused arm does not look free.
        return {"reused": place | {"number": origin.number, "at": self._made_at.pop(call.id), "worth": cost}}

    def _origin_of(self, call: Call) -> Origin | None:
        """Return the earlier reply that answers a call, or None if there is none to reuse."""
        if call.id in self._matched or call.purpose == "probe" or (call.id == call.unit and not self._stage.episodes):
            return self._matched.get(call.id)
        wanted = UnitRequest(call.unit, call.seat, self._units[call.unit].draw, call.request)
        return self._earlier.match_step(self._stage, wanted, call.id, self._taken, self._units)
