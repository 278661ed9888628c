"""The way of a study, as Prefect flows."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from prefect import flow, get_run_logger
from prefect.flow_runs import apause_flow_run
from prefect.runtime import flow_run
from pydantic import Field

from equipoise.errors import InputError, Stopped
from equipoise.flows.runs import pilot_study, study_ledger, summary_of
from equipoise.flows.states import truthful
from equipoise.flows.workers import fan_out
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.run import Run, list_runs
from equipoise.study import Study
from equipoise.tasks.analysis.wording import money
from equipoise.tasks.critic import critique_study
from equipoise.tasks.dispatch.seats import read_keys, ready_seats
from equipoise.tasks.dispatch_task import dispatch, read_secrets
from equipoise.tasks.freeze import freeze_next, freeze_study, note_resume, open_run
from equipoise.tasks.job import Job, control, study_in
from equipoise.tasks.preflight_task import preflight
from equipoise.tasks.render_task import render
from equipoise.tasks.report_task import publish, report
from equipoise.tasks.stats_task import analyse
from equipoise.tasks.verify_task import verify

Folder = Annotated[
    str,
    Field(
        title="Study folder",
        description="The folder that holds study.toml, on the machine that runs the flow.",
    ),
]
New = Annotated[
    bool,
    Field(
        title="New run",
        description="Start a replication. Otherwise the last run is resumed. A scheduled run is always new.",
    ),
]
Reason = Annotated[
    str, Field(title="Reason", description="Why the design has changed, if it has. The report prints this.")
]
APPROVAL_S = 7 * 24 * 3600


def _named(what: str) -> Any:
    return lambda: f"{what} {Path(flow_run.parameters['folder']).name}"


@flow(name="equipoise-preflight", flow_run_name=_named("preflight"))
@truthful
async def preflight_flow(folder: Folder) -> dict[str, Any]:
    """Render, check and price a study. Nothing is sent."""
    return preflight(study_in(folder))


@flow(name="equipoise-run", flow_run_name=_named("run"))
@truthful
async def run_flow(folder: Folder, new: New = False, reason: Reason = "") -> dict[str, Any]:
    """Take a study from its file to a verified report, resuming where it stopped."""
    study = study_in(folder)
    async with _alone(study) as ledger:
        run = _resumable(study, ledger, new, reason)
        if run is None:
            run = freeze_next(study, ledger, preflight(study), reason)
        run.note("flow_run", id=flow_run.id)
        await _approval(study, run)
        return await carry_out(Job(study, run))


@flow(name="equipoise-pilot", flow_run_name=_named("pilot"))
@truthful
async def pilot_flow(folder: Folder, blocks: int = 8, local: str | None = None) -> dict[str, Any]:
    """Run a few blocks, apart from the registered runs."""
    study = pilot_study(study_in(folder), blocks, local)
    async with _alone(study) as ledger:
        return await carry_out(Job(study, freeze_study(study, ledger, preflight(study, pilot=True), "pilot")))


@flow(name="equipoise-critique", flow_run_name=_named("critique"))
@truthful
async def critique_flow(folder: Folder, seats: list[str]) -> dict[str, Any]:
    """Show the design to the critics."""
    study = critique_study(study_in(folder), seats)
    async with _alone(study) as ledger:
        await send_all(Job(study, freeze_study(study, ledger, preflight(study, pilot=True), "critique")))
    return {}


async def carry_out(job: Job) -> dict[str, Any]:
    try:
        if job.run.last("sealed") is None:
            await send_all(job)
        analyse(job)
        report(job, verify(job))
    except Stopped as stop:
        if not isinstance(stop, LedgerFault):
            job.run.note("stopped", reason=str(stop))
            publish(job)
        raise
    publish(job)
    return summary_of(job.run, job.study.folder)


async def send_all(job: Job) -> None:
    """Render and dispatch each stage in turn: here, or on a work pool's workers."""
    note_resume(job.study, job.run)
    elsewhere = job.study.spec.dispatch.work_pool is not None
    async with ready_seats(job, None if elsewhere else await read_secrets(job.study)):
        for stage in job.study.stages:
            if not job.run.is_planned(stage.name):
                render(job, stage.name)
            await (fan_out if elsewhere and stage.read else dispatch)(job, stage)


@asynccontextmanager
async def _alone(study: Study) -> AsyncIterator[Ledger]:
    """The study's ledger, once no other process is running the study."""
    if not study.spec.dispatch.work_pool:
        read_keys(study, None)
    with study_ledger(study.folder, study.spec.dispatch.ledger) as ledger:
        if study.spec.dispatch.work_pool and ledger.path:
            raise InputError(
                'study.toml: dispatch.work_pool: workers need a shared ledger. Set ledger = "postgresql://..."'
            )
        told = False
        while not control().stop.is_set():
            with ledger.hold_study(study.spec.name) as free:
                if free:
                    yield ledger
                    return
            if not told:
                _say("Another process is running this study. Waiting for it.")
                told = True
            await asyncio.sleep(0.5)
        raise Stopped("Stopped on request.")


def _say(text: str) -> None:
    get_run_logger().info(text)
    control().on_message(text)


def _resumable(study: Study, ledger: Ledger, new: bool, reason: str) -> Run | None:
    # Retrying a flow run resumes the run that it began, and starts no further replication.
    last = list_runs(ledger, study.spec.name)[-1:]
    retried = any(event["id"] == flow_run.id for run in last for event in run.events("flow_run"))
    return open_run(study, ledger, new=(new or "auto-scheduled" in flow_run.tags) and not retried, reason=reason)


async def _approval(study: Study, run: Run) -> None:
    if not study.spec.dispatch.approval or run.has_calls or run.last("approved"):
        return
    verdict: Mapping[str, Any] = run.lock["preflight"]
    if (ask := control().approve) is None:
        price = f"{verdict['units']:,} units, at worst {money(verdict['worst_case_usd'])} before retries"
        _say(f"Waiting for approval of {price}. Resume the flow run in Prefect to give it.")
        await apause_flow_run(timeout=APPROVAL_S, poll_interval=1)
    elif not ask(verdict):
        raise Stopped("The price was not approved, so nothing was sent.")
    run.note("approved")
