"""The way of a study, written once. It knows nothing of Prefect: the flows and the tests both run this file."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from equipoise.adapter import Stage
from equipoise.errors import InputError, Stopped
from equipoise.flows.runs import earlier_runs, require_new_for_reuse, study_ledger, summary_of, verify_stored
from equipoise.ledger import events
from equipoise.ledger.batches import cancel_batches, open_batches
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.journal import open_slices
from equipoise.ledger.run import Kind, Run, list_runs
from equipoise.records import Results, Verdict
from equipoise.stopping import Wave
from equipoise.study import Study
from equipoise.tasks.analysis.stored import finish
from equipoise.tasks.dispatch.plan import plan_stage
from equipoise.tasks.dispatch.reuse import earlier_replies, reuse_replies
from equipoise.tasks.dispatch.seats import read_keys, ready_seats
from equipoise.tasks.dispatch.slices import compute_stage, send_stage
from equipoise.tasks.dispatch.waves import look, look_is_due, waves_ahead
from equipoise.tasks.freeze import freeze_next, freeze_study, note_resume, open_run
from equipoise.tasks.job import Control, Job
from equipoise.tasks.preflight.verdict import Preflight, preflight_study
from equipoise.tasks.report.write import write_run_report
from equipoise.tasks.reuse import Earlier

R = TypeVar("R")


class Steps:
    """Carries out each step plainly. `PrefectSteps` makes a task of each, and shows what comes of it."""

    def __init__(self, control: Control) -> None:
        self.control = control

    def do(self, step: str, work: Callable[[], R], subject: str = "") -> R:
        return work()

    @property
    def is_scheduled(self) -> bool:
        return False

    def preflight(self, study: Study, *, pilot: bool = False, earlier: Earlier | None = None) -> Preflight:
        return preflight_study(study, pilot=pilot, earlier=earlier)

    def resumable(self, study: Study, ledger: Ledger, new: bool, reason: str) -> Run | None:
        return open_run(study, ledger, new=new, reason=reason)

    def began(self, job: Job) -> None:
        pass

    async def approve(self, verdict: Verdict) -> bool:
        return self.control.approve is not None and self.control.approve(verdict)

    async def secrets(self, study: Study) -> Mapping[str, str]:
        return {}

    async def dispatch(self, job: Job, stage: Stage) -> None:
        await send_stage(job, stage)

    def publish(self, job: Job) -> None:
        pass

    def say(self, text: str) -> None:
        self.control.on_message(text)


async def run_study(study: Study, steps: Steps, *, new: bool = False, reason: str = "", reuse: bool = False) -> Results:
    """Take a study from its file to a verified report, resuming where it stopped."""
    require_new_for_reuse(new, reuse)
    async with _alone(study, steps) as ledger:
        job = _frozen(study, steps, ledger, new, reason, reuse)
        steps.began(job)
        await _approval(job, steps)
        return await carry_out(job, steps)


async def carry_out(job: Job, steps: Steps) -> Results:
    study, run = job.study, job.run
    study.materials.let_go(run.lock["digests"]["materials"], run.ledger.blob)
    try:
        if run.last(events.Sealed) is None:
            await send_all(job, steps)
        steps.do("analyse", lambda: finish(study, run))
        verification = steps.do("verify", lambda: verify_stored(run, study.folder, run_code=True))
        steps.do("report", lambda: write_run_report(run, study.folder, verification))
    except Stopped as stop:
        if not isinstance(stop, LedgerFault):
            run.note(events.Stopped, reason=str(stop))
            steps.publish(job)
        raise
    steps.publish(job)
    return summary_of(run, study.folder)


async def send_all(job: Job, steps: Steps) -> None:
    """Send wave after wave, each through all of the stages. A study with no looks is one wave."""
    note_resume(job.study, job.run)
    on_workers = job.study.spec.dispatch.work_pool is not None
    async with ready_seats(job, None if on_workers else await steps.secrets(job.study)):
        earlier = earlier_replies(job)
        for wave in waves_ahead(job):
            await _send_wave(job, steps, wave, earlier)
            if wave and look_is_due(job, wave):
                steps.say(steps.do("look", partial(look, job), str(wave.number)))


async def _send_wave(job: Job, steps: Steps, wave: Wave | None, earlier: Earlier | None) -> None:
    """Render each stage from those before it, and then do what it owes."""
    for stage in job.study.stages:
        if not job.run.is_planned(stage.name, wave.number if wave else None):
            steps.do("render", partial(plan_stage, job, stage, wave), stage.name)
        if not open_slices(job.run, stage.name):
            continue
        if stage.compute:
            steps.do("check", partial(compute_stage, job, stage), stage.name)
            continue
        if earlier:
            steps.do("reuse", partial(reuse_replies, job, stage, earlier), stage.name)
        await steps.dispatch(job, stage)


async def collect_cancelled(study: Study, steps: Steps) -> Results:
    """Carry out a cancel. Dispatch buys nothing once it finds a cancelled batch, and stops when the last has ended."""
    async with _alone(study, steps) as ledger:
        run = list_runs(ledger, study.spec.name)[-1]
        cancel_batches(run)
        return (
            await carry_out(Job(study, run, steps.control), steps)
            if open_batches(run)
            else summary_of(run, study.folder)
        )


async def check_study(study: Study, steps: Steps, earlier: Earlier | None = None) -> Verdict:
    return steps.preflight(study, earlier=earlier).verdict


async def run_apart(study: Study, steps: Steps, kind: Kind) -> Results:
    """Make a pilot or a critique, apart from the registered runs. A critique has no scores to analyse."""
    async with _alone(study, steps) as ledger:
        verdict, requests = steps.preflight(study, pilot=True)
        job = Job(study, freeze_study(study, ledger, verdict, kind), steps.control, requests)
        steps.began(job)
        if kind == "pilot":
            return await carry_out(job, steps)
        await send_all(job, steps)
        return {}


def _frozen(study: Study, steps: Steps, ledger: Ledger, new: bool, reason: str, reuse: bool) -> Job:
    runs = list_runs(ledger, study.spec.name)
    if not new and runs and not runs[-1].has_calls:
        reuse = "reuse" in runs[-1].lock["preflight"]
    reuse &= not steps.is_scheduled  # A replication is there to draw afresh.
    run = steps.resumable(study, ledger, new, reason)
    if run and (run.has_calls or reuse == ("reuse" in run.lock["preflight"])):
        return Job(study, run, steps.control)
    verdict, requests = steps.preflight(study, earlier=earlier_runs(study, ledger) if reuse else None)
    for check in verdict["checks"]:
        if check["name"] == "reuse":
            steps.say(f"Replies: {check['detail'].rstrip('.')}.")
    return Job(study, freeze_next(study, ledger, verdict, reason), steps.control, requests)


async def _approval(job: Job, steps: Steps) -> None:
    run = job.run
    if job.study.spec.dispatch.approval and not (run.has_calls or run.last(events.Approved)):
        if not await steps.approve(run.lock["preflight"]):
            raise Stopped("The price was not approved, so nothing was sent.")
        run.note(events.Approved)


@asynccontextmanager
async def _alone(study: Study, steps: Steps) -> AsyncIterator[Ledger]:
    """The study's ledger, once no other process is running the study."""
    if not study.spec.dispatch.work_pool:
        read_keys(study, None)
    with study_ledger(study.folder, study.spec.dispatch.ledger) as ledger:
        if study.spec.dispatch.work_pool and ledger.path:
            raise InputError(
                'study.toml: dispatch.work_pool: workers need a shared ledger. Set ledger = "postgresql://..."'
            )
        told = False
        while not steps.control.stop.is_set():
            with ledger.hold_study(study.spec.name) as free:
                if free:
                    yield ledger
                    return
            if not told:
                steps.say("Another process is running this study. Waiting for it.")
                told = True
            await asyncio.sleep(0.5)
        raise Stopped("Stopped on request.")
