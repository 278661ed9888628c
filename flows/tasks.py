"""The protocol's steps as Prefect tasks, with the artifacts and logs that show them."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from typing import Any

from prefect import Task, get_run_logger
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE
from prefect.concurrency.asyncio import (
    AcquireConcurrencySlotTimeoutError,
    ConcurrencySlotAcquisitionError,
    concurrency,
)
from prefect.context import TaskRunContext
from prefect.flow_runs import apause_flow_run
from prefect.runtime import flow_run, task_run

from equipoise.adapter import Stage
from equipoise.errors import InputError
from equipoise.flows.protocol import R, Steps
from equipoise.flows.runtime.artifacts import ProgressBar, show_run, show_verdict
from equipoise.ledger import events
from equipoise.ledger.database import Ledger
from equipoise.ledger.journal import Owed, ReplyRow
from equipoise.ledger.run import Run, list_runs
from equipoise.records import Verdict
from equipoise.study import STUDY_FILE, Study
from equipoise.tasks.analysis.wording import money
from equipoise.tasks.dispatch.seats import used_seats
from equipoise.tasks.dispatch.signals import Halted
from equipoise.tasks.dispatch.slices import DeadCalls, Slice, send_stage
from equipoise.tasks.job import Control, Job
from equipoise.tasks.preflight.verdict import Preflight

APPROVAL_S = 7 * 24 * 3600
# The ledger is the record, and a cache would merge equal draws. Tasks take no arguments, which Prefect would copy.
_UNSTORED: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


class PrefectSteps(Steps):
    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self.task_runs: set[object] = set()
        """Those started so far, for a caller that waits until Prefect has recorded them."""

    def do(self, step: str, work: Callable[[], R], subject: str = "") -> R:
        done: list[R] = []  # Prefect would walk a returned value, however large.

        def task() -> None:
            self.task_runs.add(task_run.id)
            done.append(work())

        Task(task, name=step, task_run_name=lambda: f"{step} {subject}".strip(), **_UNSTORED)()
        return done[0]

    def preflight(self, study: Study, *, pilot: bool = False) -> Preflight:
        checked = self.do("preflight", partial(super().preflight, study, pilot=pilot), study.spec.name)
        show_verdict(checked.verdict)
        return checked

    def resumable(self, study: Study, ledger: Ledger, new: bool, reason: str) -> Run | None:
        # Retrying a flow run resumes the run that it began, and starts no further replication.
        last = list_runs(ledger, study.spec.name)[-1:]
        retried = any(event["id"] == flow_run.id for run in last for event in run.events(events.FlowRun))
        return super().resumable(study, ledger, (new or "auto-scheduled" in flow_run.tags) and not retried, reason)

    def began(self, run: Run) -> None:
        run.note(events.FlowRun, id=flow_run.id)

    async def approve(self, verdict: Verdict) -> bool:
        if self.control.approve:
            return await super().approve(verdict)
        price = f"{verdict['units']:,} units, at worst {money(verdict['worst_case_usd'])} before retries"
        self.say(f"Waiting for approval of {price}. Resume the flow run in Prefect to give it.")
        await apause_flow_run(timeout=APPROVAL_S, poll_interval=1)
        return True

    async def secrets(self, study: Study) -> Mapping[str, str]:
        secrets = {}
        for name in used_seats(study):
            if block := study.spec.seats[name].api_key_secret:
                try:
                    secret: Secret[str] = await Secret.aload(block)
                    secrets[block] = str(secret.get())
                except ValueError:
                    cure = "Add it under Blocks in the Prefect UI."
                    raise InputError(
                        f'{STUDY_FILE}: seats.{name}.api_key_secret: Prefect has no Secret "{block}". {cure}'
                    ) from None
        return secrets

    async def dispatch(self, job: Job, stage: Stage) -> None:
        from equipoise.flows.workers import fan_out

        await (fan_out if job.study.spec.dispatch.work_pool else self.send_here)(job, stage)

    async def send_here(self, job: Job, stage: Stage) -> None:
        """Each slice is a task, whose one retry sends the slice's dead calls."""
        bar = await ProgressBar.create(stage.name)

        async def follow() -> None:
            while True:
                await asyncio.sleep(3)
                await bar.show(job.progress)

        following = asyncio.create_task(follow())
        try:
            await send_stage(job, stage, partial(self._run_slice, job, stage.name))
        finally:
            following.cancel()
            await bar.show(job.progress)

    async def _run_slice(self, job: Job, stage: str, piece: Slice) -> None:
        async def task() -> None:
            self.task_runs.add(task_run.id)
            await _send_slice(job, stage, piece)

        name = f"{stage} · {' + '.join(piece.seats)} · slice {piece.number} ({piece.size} units)"
        name = _unit_name(stage, piece.only) if piece.only else name
        with suppress(DeadCalls):  # They died twice, and the ledger has them as dropped.
            await Task(
                task, name="dispatch", task_run_name=lambda: name, retries=1, retry_condition_fn=_is_dead, **_UNSTORED
            )()

    def publish(self, job: Job) -> None:
        show_run(job.run, job.study.folder)

    def say(self, text: str) -> None:
        get_run_logger().info(text)
        super().say(text)


def _unit_name(stage: str, owed: Owed) -> str:
    unit = owed.unit
    return " · ".join(filter(None, (stage, unit.item, unit.arm, unit.variant, unit.seat, f"draw {unit.draw}")))


async def _is_dead(task: object, task_run: object, state: object) -> bool:
    return isinstance(getattr(state, "data", None), DeadCalls)


async def _send_slice(job: Job, stage: str, piece: Slice) -> None:
    logger, context = get_run_logger(), TaskRunContext.get()
    assert context is not None
    # Tagged from within: for each new set of tags given in advance, Prefect makes a client and asks its server.
    tags = {f"stage:{stage}", *(f"seat:{seat}" for seat in piece.seats)}
    context.task_run.tags = sorted({*context.task_run.tags, *tags, *([f"unit:{piece.only.id}"] if piece.only else [])})
    limits = sorted({limit for seat in piece.seats if (limit := job.study.spec.seats[seat].shared_limit)})

    def log_death(owed: Owed, reply: ReplyRow) -> None:
        facts = _unit_name(stage, owed), owed.id, reply.claim.attempt, reply.cause, reply.http_status
        logger.warning("Dead call: %s (unit %s), attempt %s: %s, HTTP %s: %s", *facts, reply.detail["excerpt"])

    def guard() -> AbstractAsyncContextManager[object]:
        return concurrency(limits, strict=True, lease_duration=60) if limits else nullcontext()

    try:
        await piece.send(log_death, guard)
    except (ConcurrencySlotAcquisitionError, AcquireConcurrencySlotTimeoutError):
        raise Halted(
            f"Prefect has no concurrency limit {' or '.join(limits)}. Create it with: prefect gcl create"
        ) from None
