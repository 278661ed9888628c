"""The way of a study, written once. It knows nothing of Prefect: the flows and the tests both run this file."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import TypeVar

from equipoise.design.adapter import Check, Stage
from equipoise.design.loading import load_study
from equipoise.design.study import Study
from equipoise.design.waves import Wave
from equipoise.errors import InputError, Stopped
from equipoise.flows.approval import is_approved, is_within, quote_of
from equipoise.flows.baseline import baseline_folder, take_baseline
from equipoise.flows.parallel_verifier import ParallelVerifier
from equipoise.flows.preparing import earlier_runs, freeze_checks, unchanged_summary
from equipoise.flows.runs import require_writable, study_ledger, summary_of
from equipoise.ledger import events
from equipoise.ledger.batches import cancel_batches, open_batches
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.owed import open_slices
from equipoise.ledger.run import Kind, Run, list_runs
from equipoise.results.preflight import Verdict
from equipoise.results.records import Results
from equipoise.tasks.analysis.rescoring import restate_outcomes
from equipoise.tasks.analysis.stored import finish
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.keys import read_keys
from equipoise.tasks.dispatch.plan import plan_stage
from equipoise.tasks.dispatch.reuse import Earlier
from equipoise.tasks.dispatch.seats import ready_seats
from equipoise.tasks.dispatch.slices import compute_stage, send_stage
from equipoise.tasks.dispatch.waves import look, look_is_due, waves_ahead
from equipoise.tasks.freeze.changes import changes
from equipoise.tasks.freeze.lock import freeze_next, freeze_study
from equipoise.tasks.freeze.resume import RunChoice, continuation_notice, note_resume, open_run
from equipoise.tasks.preflight.verdict import Preflight, preflight_study
from equipoise.tasks.render.spool import Spool
from equipoise.tasks.replies.intake import take_tables
from equipoise.tasks.report.write import pack_run_items, write_run_report

R = TypeVar("R")


class Steps:
    """Carries out each step of the protocol directly. `PrefectSteps` makes a task of each, and shows its result."""

    def __init__(self, control: Control) -> None:
        self.control = control

    def do(self, step: str, work: Callable[[], R], subject: str = "") -> R:
        return work()

    @property
    def is_scheduled(self) -> bool:
        return False

    @property
    def flow_run_id(self) -> str | None:
        """The id of the flow run, if it is one that Retry can start again."""
        return None

    def preflight(
        self, study: Study, *, pilot: bool = False, earlier: Earlier | None = None, more: Sequence[Check] = ()
    ) -> Preflight:
        """Render, check and price the study, and keep its requests for the run."""
        return preflight_study(study, pilot=pilot, earlier=earlier, more=more, spool=Spool())

    def resumable(self, study: Study, ledger: Ledger, choice: RunChoice) -> Run | None:
        """Return the run to resume, or None if a new one must be frozen."""
        run = open_run(study, ledger, choice)
        if run and choice.new and run.has_calls:
            self.say(continuation_notice(run))
        return run

    def began(self, job: Job) -> None:
        """Announce that a run has been frozen or resumed. Without Prefect there is nothing to do."""

    async def approve(self, verdict: Verdict) -> bool:
        """Ask for the price to be approved, and return whether it was."""
        return self.control.approve is not None and self.control.approve(verdict)

    async def secrets(self, study: Study) -> Mapping[str, str]:
        """Return the API keys that Prefect's secret blocks hold. Without Prefect there are none."""
        return {}

    async def dispatch(self, job: Job, stage: Stage) -> None:
        """Send all that a stage owes."""
        await send_stage(job, stage)

    def publish(self, job: Job) -> None:
        pass

    def say(self, text: str) -> None:
        self.control.on_message(text)


async def run_study(
    study: Study,
    steps: Steps,
    *,
    new: bool = False,
    reason: str = "",
    reuse: bool = False,
    abandon: bool = False,
    baseline: str | None = None,
) -> Results:
    """Take a study from its file to a verified report, resuming where it stopped."""
    choice = RunChoice(new, reason, reuse, abandon, baseline)
    if unchanged := unchanged_summary(study):
        return unchanged
    async with _lock_study(study, steps) as ledger:
        return await carry_out(await _freeze_and_approve(study, steps, ledger, choice), steps)


async def carry_out(job: Job, steps: Steps) -> Results:
    """Send what a frozen run still owes, then analyse, verify and report it, and return its results."""
    study, run = job.study, job.run
    study.materials.let_go(run.lock["digests"]["materials"], run.ledger.blob)
    try:
        with closing(ParallelVerifier(study, run)) as verifier:
            if run.last(events.Sealed) is None:
                await send_all(job, steps)
            restate_outcomes(study, run)
            verifier.begin()
            steps.do("analyse", lambda: finish(study, run))
            items = steps.do("report", lambda: pack_run_items(run, study.items), "items")
            verification = steps.do("verify", verifier.result)
        steps.do("report", lambda: write_run_report(run, study.folder, verification, items))
    except Stopped as stop:
        if not isinstance(stop, LedgerFault):
            run.note(events.Stopped, reason=str(stop), attempts=run.count_attempts())
            steps.publish(job)
        raise
    steps.publish(job)
    return summary_of(run, study.folder)


async def send_all(job: Job, steps: Steps) -> None:
    """Send wave after wave, each through all of the stages. A study with no looks is one wave."""
    note_resume(job.study, job.run)
    if job.run.is_older:
        steps.say("An earlier release began this run. Its stored replies are kept, and are scored by today's rules.")
        restate_outcomes(job.study, job.run)
    on_workers = job.study.spec.dispatch.work_pool is not None
    async with ready_seats(job, None if on_workers else await steps.secrets(job.study)):
        for wave in waves_ahead(job):
            await _send_wave(job, steps, wave)
            if wave and look_is_due(job, wave):
                steps.say(steps.do("look", partial(look, job), str(wave.number)))


async def _send_wave(job: Job, steps: Steps, wave: Wave | None) -> None:
    """Render each stage from those before it, and then do what it owes."""
    for stage in job.study.stages:
        if not job.run.is_planned(stage.name, wave.number if wave else None):
            steps.do("render", partial(plan_stage, job, stage, wave), stage.name)
        if not open_slices(job.run, stage.name):
            continue
        if stage.compute:
            steps.do("check", partial(compute_stage, job, stage), stage.name)
            continue
        take_tables(job.study, job.run, stage, wave.number if wave else None)
        await steps.dispatch(job, stage)


async def collect_cancelled(study: Study, steps: Steps) -> Results:
    """Carry out a cancel. Dispatch buys nothing once it finds a cancelled batch, and stops when the last has ended."""
    async with _lock_study(study, steps) as ledger:
        run = list_runs(ledger, study.spec.name)[-1]
        cancel_batches(run)
        return (
            await carry_out(Job(study, run, steps.control), steps)
            if open_batches(run)
            else summary_of(run, study.folder)
        )


async def check_study(study: Study, steps: Steps, earlier: Earlier | None = None) -> Verdict:
    return steps.preflight(study, earlier=earlier, more=[] if earlier else freeze_checks(study)).verdict


async def run_unregistered(study: Study, steps: Steps, kind: Kind) -> Results:
    """Make a pilot or a critique, which is no registered run. A critique has no scores to analyse."""
    async with _lock_study(study, steps) as ledger:
        verdict, spool = steps.preflight(study, pilot=True)
        job = Job(study, freeze_study(study, ledger, verdict, kind), steps.control, spool)
        steps.began(job)
        if kind == "pilot":
            return await carry_out(job, steps)
        await send_all(job, steps)
        return {}


def _resume_or_freeze(study: Study, steps: Steps, ledger: Ledger, choice: RunChoice) -> Job:
    """Return the job of the run to resume, or else preflight the study and freeze a new run."""
    runs, reuse = list_runs(ledger, study.spec.name), choice.reuse
    if not choice.new and runs and not runs[-1].has_calls:
        reuse = "reuse" in runs[-1].lock["preflight"]
    reuse &= not steps.is_scheduled  # A replication is there to draw afresh.
    run = steps.resumable(study, ledger, choice)
    if run and (run.has_calls or (reuse == ("reuse" in run.lock["preflight"]) and not choice.baseline)):
        return Job(study, run, steps.control)
    if choice.baseline and not take_baseline(study, ledger, baseline_folder(choice.baseline)):
        steps.say(f"The baseline {choice.baseline} has no reply that this study can use.")
    verdict, spool = steps.preflight(study, earlier=earlier_runs(study, ledger) if reuse else None)
    for check in verdict["checks"]:
        if check["name"] == "reuse":
            steps.say(f"Replies: {check['detail'].rstrip('.')}.")
    return Job(study, freeze_next(study, ledger, verdict, choice.reason), steps.control, spool)


async def _freeze_and_approve(study: Study, steps: Steps, ledger: Ledger, choice: RunChoice) -> Job:
    """Freeze or resume the run, and have its price approved if the study asks for that.

    An approval can take days, so the study is read again after it. A changed design or a higher ceiling is asked anew.
    """
    while True:
        job = _resume_or_freeze(study, steps, ledger, choice)
        steps.began(job)
        run, quote = job.run, quote_of(job)
        if not study.spec.dispatch.approval or run.last(events.Sealed) or is_approved(run, quote, steps.flow_run_id):
            return job
        if not await steps.approve(quote):
            raise Stopped("The price was not approved, so nothing was sent.")
        study = load_study(study.folder)
        current = None if list(changes(study, run)) else Job(study, run, steps.control, job.spool)
        if current and is_within(quote_of(current), quote["ceiling_usd"]):
            run.note(events.Approved, flow_run=steps.flow_run_id, ceiling_usd=quote["ceiling_usd"])
            return current
        steps.say("The study's design or price changed while it waited, so that approval does not cover it.")


@asynccontextmanager
async def _lock_study(study: Study, steps: Steps) -> AsyncIterator[Ledger]:
    """Yield the study's ledger, once no other process is running the study."""
    require_writable(study.folder)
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
