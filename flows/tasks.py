"""The protocol's steps as Prefect tasks, with the artifacts and logs that show them."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from equipoise.design.adapter import Check, Stage
from equipoise.design.study import Study
from equipoise.errors import InputError, counted
from equipoise.flows.approval import approval_question
from equipoise.flows.protocol import R, Steps
from equipoise.flows.runtime import asking
from equipoise.flows.runtime.artifacts import ProgressBar, clear_artifacts, name_of, progress_of, show_run, show_verdict
from equipoise.flows.runtime.outbox import Outbox
from equipoise.flows.runtime.states import NothingToDo
from equipoise.flows.work_pool import fan_out
from equipoise.io.study_file import STUDY_FILE
from equipoise.ledger import events
from equipoise.ledger.calls import Call, OwedUnit, ReplyRow
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.run import Run, list_runs
from equipoise.results.preflight import Verdict
from equipoise.results.records import Json
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.keys import used_seats
from equipoise.tasks.dispatch.reuse import Earlier
from equipoise.tasks.dispatch.slices import DeadCalls, Slice, send_stage
from equipoise.tasks.freeze.resume import RunChoice, require_unchanged
from equipoise.tasks.preflight.verdict import Preflight
from equipoise.tasks.report.markdown import printable

PROGRESS_EVERY = 3
# The name and the work of the task that is starting. As arguments, Prefect would walk and copy them.
_next: ContextVar[tuple[str, Callable[[], Any]]] = ContextVar("next")


class PrefectSteps(Steps):
    """Carries out each step of the protocol as a Prefect task. `deployed` is the flow run, if a deployment began it."""

    def __init__(self, control: Control, outbox: Outbox, tags: Sequence[str], deployed: Json | None = None) -> None:
        def say(text: str) -> None:
            outbox.log(text)
            control.on_message(text)

        super().__init__(replace(control, on_message=say))
        self.outbox, self.deployed, self._tags = outbox, deployed, tags
        self.tasks_started = 0
        self.nothing_to_do: str | None = None
        """Why this flow run made no new result, if it made none."""
        self._limits = asking.SharedLimits(outbox, self.control)
        self._unnoted: Run | None = None
        self._shown_verdict: Verdict | None = None
        self._dispatch = self._task("dispatch", _await_next, retries=1, retry_condition_fn=_is_dead)

    def _task(self, step: str, body: Callable[[], Any], **options: Any) -> Task[[], Any]:
        """Return a step as a Prefect task, which is neither cached nor stored."""
        # The ledger is the record, and a cache would merge equal draws.
        # With no storage named, each task would ask the server for one.
        unstored: Json = {"cache_policy": NO_CACHE, "persist_result": False, "result_storage": Path(os.devnull)}
        return Task(
            body, name=step, version=self.outbox.id, task_run_name=lambda: _next.get()[0], **unstored, **options
        )

    def _tag(self, *tags: str) -> None:
        """Tag the running task from within, since Prefect would ask for a slot for tags given in advance."""
        context = TaskRunContext.get()
        assert context is not None
        context.task_run.tags = sorted({*self._tags, *tags})

    def do(self, step: str, work: Callable[[], R], subject: str = "") -> R:
        done: list[R] = []  # Prefect would walk a returned value, however large.

        def body() -> None:
            self._tag()
            done.append(work())

        self.tasks_started += 1
        _next.set((f"{step} {subject}".strip(), body))
        self._task(step, body)()
        return done[0]

    @property
    def is_scheduled(self) -> bool:
        return bool(self.deployed and "auto-scheduled" in self.deployed["tags"])

    @property
    def flow_run_id(self) -> str | None:
        return self.deployed["id"] if self.deployed else None

    def preflight(
        self, study: Study, *, pilot: bool = False, earlier: Earlier | None = None, more: Sequence[Check] = ()
    ) -> Preflight:
        work = partial(super().preflight, study, pilot=pilot, earlier=earlier, more=more)
        checked = self.do("preflight", work, study.spec.name)
        self._show_afresh(checked.verdict)
        return checked

    def _show_afresh(self, verdict: Verdict) -> None:
        """Show a verdict in place of all that the flow run showed before."""
        if self.deployed or self._shown_verdict:
            clear_artifacts(self.outbox)
        show_verdict(self.outbox, verdict)
        self._shown_verdict = verdict

    def resumable(self, study: Study, ledger: Ledger, choice: RunChoice) -> Run | None:
        if not (flow_run := self.deployed):
            return super().resumable(study, ledger, choice)
        # Retrying a flow run resumes the run that it began, whatever has run since.
        for run in reversed(list_runs(ledger, study.spec.name)):
            if any(event["id"] == flow_run["id"] for event in run.events(events.FlowRun)):
                if not run.has_calls:  # Then it is the latest, and may be frozen anew.
                    return super().resumable(study, ledger, RunChoice(reason=choice.reason))
                if not run.last(events.Finished):
                    require_unchanged(study, run)
                return run
        if self.is_scheduled and not asking.schedule_is_on(self.outbox, flow_run, self.control.stop):
            raise NothingToDo("Its schedule was switched off while this run waited, so nothing was sent.")
        if self.is_scheduled:  # Each is a replication of its own day, so it never continues an earlier one.
            choice = replace(choice, new=True, abandon=True)
        return super().resumable(study, ledger, choice)

    def began(self, job: Job) -> None:
        run, outbox, name = job.run, self.outbox, f"{name_of(job.run)} of {job.study.spec.name}"
        if run.last(events.Finished) and (run.folder(job.study.folder) / "report.html").exists():
            name = f"nothing to do after {name}"
            self.nothing_to_do = f"Run {run.number} had already finished, so nothing was sent."
        outbox.later(lambda: outbox.ask("PATCH", outbox.path, {"name": name}))
        self._unnoted = run
        self.note_flow_run()
        if self.nothing_to_do and self.deployed:  # A caller in this process goes on, to be given the results.
            raise NothingToDo(f'{self.nothing_to_do} For a replication, start a custom run with "New run" switched on.')
        if not self._shown_verdict:
            self._show_afresh(run.lock["preflight"])

    def note_flow_run(self) -> None:
        """Tie the run to its flow run, once the server has made that."""
        if self._unnoted and (flow_run := self.deployed or self.outbox.flow_run):
            self._unnoted.note(events.FlowRun, id=flow_run["id"])
            self._unnoted = None

    async def approve(self, verdict: Verdict) -> bool:
        if self.control.approve:
            return await super().approve(verdict)
        self.say("Waiting for approval. Resume the flow run in Prefect to give it.")
        question = f"{approval_question(verdict)} Resume approves this design at this price, and Cancel sends nothing."
        return asking.approved(self.outbox, question, self.control.stop)

    async def secrets(self, study: Study) -> Mapping[str, str]:
        secrets = {}
        for name in used_seats(study):
            if block := study.spec.seats[name].api_key_secret:
                if (key := asking.secret(self.outbox, block, self.control.stop)) is None:
                    fault = f'Prefect has no Secret "{block}". Add it under Blocks in the Prefect UI.'
                    raise InputError(f"{STUDY_FILE}: seats.{name}.api_key_secret: {fault}")
                secrets[block] = key
        return secrets

    async def dispatch(self, job: Job, stage: Stage) -> None:
        bar = ProgressBar(self.outbox)

        async def follow() -> None:
            while True:
                await asyncio.sleep(PROGRESS_EVERY * self.outbox.every_s)
                bar.show(job.progress)
                self.note_flow_run()

        following = asyncio.create_task(follow())
        try:
            if job.study.spec.dispatch.work_pool:
                await fan_out(job, stage, self.outbox)
            else:
                await self.send_here(job, stage)
        finally:
            following.cancel()
            with suppress(LedgerFault):  # The last report of progress may be older than the calls that landed since.
                bar.show(progress_of(job.run, stage.name))

    async def send_here(self, job: Job, stage: Stage) -> None:
        """Send a stage from this process. Each slice is a task, whose one retry sends the slice's dead calls."""
        await send_stage(job, stage, partial(self._run_slice, job, stage.name))

    async def _run_slice(self, job: Job, stage: str, piece: Slice) -> None:
        name = f"{stage} · {' + '.join(piece.seats)} · slice {piece.number} ({counted(piece.size, 'unit')})"
        self.tasks_started += 1
        _next.set((_unit_name(stage, piece.only) if piece.only else name, partial(self._send_slice, job, stage, piece)))
        with suppress(DeadCalls):  # They died twice, and the ledger has them as dropped.
            await self._dispatch()

    async def _send_slice(self, job: Job, stage: str, piece: Slice) -> None:
        logger, unit = get_run_logger(), [f"unit:{piece.only.id}"] if piece.only else []
        self._tag(f"stage:{stage}", *(f"seat:{seat}" for seat in piece.seats), *unit)
        limits = sorted({limit for seat in piece.seats if (limit := job.study.spec.seats[seat].shared_limit)})

        def log_death(owed: OwedUnit, call: Call, reply: ReplyRow) -> None:
            name = _unit_name(stage, owed) + f" · step {call.step}" * (call.step > 1)
            facts = name, owed.id, reply.attempt.attempt, reply.cause, reply.http_status
            logger.warning("Dead call: %s (unit %s), attempt %s: %s, HTTP %s: %s", *facts, reply.detail["excerpt"])

        await piece.send(log_death, partial(self._limits.slot, limits))

    def publish(self, job: Job) -> None:
        if not self.nothing_to_do:
            show_run(self.outbox, job.run, job.study.folder, bool(self.deployed))


async def _await_next() -> None:
    """Await the work that was set for the next task."""
    await _next.get()[1]()


def _unit_name(stage: str, owed: OwedUnit) -> str:
    """Return the name of a unit's task run, from its place in the design."""
    unit = owed.unit
    return printable(
        " · ".join(filter(None, (stage, unit.item, unit.arm, unit.variant, unit.seat, f"draw {unit.draw}")))
    )


async def _is_dead(task: object, task_run: object, state: object) -> bool:
    return isinstance(getattr(state, "data", None), DeadCalls)
