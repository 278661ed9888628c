"""A stage's slices on the workers of a Prefect work pool. They share nothing with the submitter but the ledger."""

import asyncio
import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import flow, get_client, get_run_logger
from prefect.client.schemas.objects import State
from prefect.deployments import arun_deployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from equipoise.adapter import Stage
from equipoise.errors import EquipoiseError, InputError
from equipoise.files import write_whole
from equipoise.flows.runtime.artifacts import ProgressBar
from equipoise.flows.runtime.states import conclude
from equipoise.flows.tasks import PrefectSteps
from equipoise.ledger import events
from equipoise.ledger.database import URL_VARIABLE, Ledger, LedgerFault
from equipoise.ledger.journal import in_flight, open_slices
from equipoise.ledger.run import Run, get_run
from equipoise.records import Results
from equipoise.spec import Dispatch
from equipoise.study import Study, load_study
from equipoise.tasks.analysis.results import total_units
from equipoise.tasks.dispatch.seats import ready_seats
from equipoise.tasks.dispatch.signals import Halted
from equipoise.tasks.freeze import SEAT_PACE
from equipoise.tasks.job import Control, Job, Progress

# How often lost workers are replaced before the run stops.
MOST_ROUNDS = 3


@flow(name="equipoise-slices", flow_run_name="slices of {stage}")
async def slices_flow(run: int, stage: str, batch: str, ledger: str | None = None) -> State[Any]:
    """Send the slices of one stage that no other worker holds. A run starts these; people do not."""
    return (await conclude(lambda: _work(run, stage, batch, ledger))).state


async def _work(run: int, stage: str, batch: str, ledger: str | None) -> Results:
    if not (url := os.environ.get(URL_VARIABLE) or ledger):
        raise InputError(f"This worker has no ledger. Set {URL_VARIABLE} in its environment.")
    with Ledger(url) as shared, tempfile.TemporaryDirectory() as scratch:
        frozen, steps = get_run(shared, run), PrefectSteps(Control())
        watching = asyncio.create_task(_stop_with_the_others(frozen, batch, steps.control))
        try:
            if _halt(frozen, batch) or not open_slices(frozen, stage):
                return {}
            job = Job(frozen_study(frozen, Path(scratch)), frozen, steps.control)
            async with ready_seats(job, await steps.secrets(job.study)):
                await steps.send_here(job, job.study.stage(stage))
        except EquipoiseError as error:
            frozen.note(events.Halt, batch=batch, reason=str(error), state=getattr(error, "state", "Stopped"))
            raise
        finally:
            watching.cancel()
    return {}


def frozen_study(run: Run, scratch: Path) -> Study:
    """The run's study, from the ledger alone, with the pace and money of its latest resume."""
    materials = run.materials()
    for name, content in materials.items():
        if name.endswith(".py") and (scratch / name).resolve().is_relative_to(scratch.resolve()):
            write_whole(scratch / name, content)  # So that the study's files can import one another.
    study = load_study(scratch, materials)
    pace = dict(run.events(events.Dispatch)[-1]["settings"])
    limits = pace.pop("seats")
    seats = {
        name: seat.model_copy(update=dict.fromkeys(SEAT_PACE) | limits[name]) for name, seat in study.spec.seats.items()
    }
    return replace(
        study,
        spec=study.spec.model_copy(update={"name": run.study, "dispatch": Dispatch(**pace), "seats": seats}),
    )


def _halt(run: Run, batch: str) -> Halted | None:
    return next((Halted(one["reason"], one["state"]) for one in run.events(events.Halt) if one["batch"] == batch), None)


async def _stop_with_the_others(run: Run, batch: str, control: Control) -> None:
    while _halt(run, batch) is None:
        await asyncio.sleep(0.5)
    control.stop.set()


async def fan_out(job: Job, stage: Stage) -> None:
    """Have workers send what a stage owes, and wait until it is done or has stopped."""
    run, rules, batch = job.run, job.study.spec.dispatch, os.urandom(8).hex()
    deployment = await _deployment(rules.work_pool or "")
    bar = await ProgressBar.create(stage.name)
    parameters = {"run": run.id, "stage": stage.name, "batch": batch, "ledger": rules.ledger}
    labels = [f"study:{job.study.spec.name}", f"stage:{stage.name}"]
    job.control.on_message(f"Handing the stage {stage.name} to the work pool {rules.work_pool}")
    try:
        for _ in range(MOST_ROUNDS):
            started = [
                await arun_deployment(deployment, parameters=parameters, tags=labels, timeout=0, as_subflow=False)
                for _ in range(rules.workers)
            ]
            get_run_logger().info("Workers' flow runs: %s", ", ".join(str(one.id) for one in started))
            while await _any_working([one.id for one in started]):
                job.control.on_progress(now := _progress(run, stage))
                await bar.show(now)
                if now.done == now.planned:
                    return
                if job.control.stop.is_set() and not _halt(run, batch):
                    run.note(events.Halt, batch=batch, reason="Stopped on request.", state="Stopped")
                await asyncio.sleep(1)
                if _halt(run, batch) and not in_flight(run, within_s=rules.timeout_s):
                    break
            if (now := _progress(run, stage)).done == now.planned:
                return
            if halt := _halt(run, batch):
                raise halt
        raise Halted("The workers keep ending with units still owed. Their flow runs in Prefect say why.")
    finally:
        with suppress(LedgerFault):  # A worker that starts late, or outlives a cancel, must not go on sending.
            run.note(events.Halt, batch=batch, reason="The stage has ended.", state="Stopped")


def _progress(run: Run, stage: Stage) -> Progress:
    units = total_units([cell for cell in run.cells() if cell["stage"] == stage.name])
    totals = run.totals()
    return Progress(
        stage.name,
        units["planned"] - units["pending"],
        units["planned"],
        totals["retried"] or 0,
        units["dropped"],
        totals["spend_usd"],
    )


async def _any_working(ids: list[UUID]) -> bool:
    async with get_client() as client:
        return not all([(state := (await client.read_flow_run(id)).state) and state.is_final() for id in ids])


async def _deployment(pool: str) -> UUID:
    async with get_client() as client:
        try:
            await client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f'study.toml: dispatch.work_pool: Prefect has no pool "{pool}". Create it there first.'
            ) from None
        with suppress(ObjectNotFound):  # A team's own deployment, with its job variables, stands.
            return (await client.read_deployment_by_name(f"{slices_flow.name}/{pool}")).id
    made = await slices_flow.ato_deployment(pool, work_pool_name=pool, entrypoint_type=EntrypointType.MODULE_PATH)
    return await made.aapply()
