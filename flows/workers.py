"""A stage's slices on the workers of a Prefect work pool. They share nothing with the submitter but the ledger."""

import asyncio
import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from equipoise.design.loading import load_study
from equipoise.design.study import Study
from equipoise.errors import EquipoiseError, InputError
from equipoise.flows.drive import drive_deployed
from equipoise.flows.tasks import PrefectSteps
from equipoise.flows.work_pool import WORKERS_FLOW, halt_of
from equipoise.ledger import events
from equipoise.ledger.database import URL_VARIABLE, Ledger
from equipoise.ledger.owed import open_slices
from equipoise.ledger.run import Run, get_run
from equipoise.results.records import Results
from equipoise.spec.seats import Seat
from equipoise.spec.study_file import Dispatch
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.seats import ready_seats
from equipoise.tasks.freeze.design import SEAT_PACE

# Prefect Cloud takes 400 requests a minute. A worker makes three at a time, and the more workers, the less often.
EACH_WORKER_S = 2


@flow(name=WORKERS_FLOW, flow_run_name="slices of {stage}")
def slices_flow(run: int, stage: str, batch: str, ledger: str | None = None) -> State[Any]:
    """Send the slices of one stage that no other worker holds. A run starts these; people do not.

    `batch` is the id of this group of workers, and not a provider's batch. Stored deployments use that name.
    """
    return drive_deployed(partial(_work, run, stage, batch, ledger))


async def _work(run: int, stage: str, group: str, ledger: str | None, steps: PrefectSteps) -> Results:
    """Send a stage's free slices from a worker, and tell the other workers if that stops the run."""
    if not (url := os.environ.get(URL_VARIABLE) or ledger):
        raise InputError(f"This worker has no ledger. Set {URL_VARIABLE} in its environment.")
    with Ledger(url) as shared, tempfile.TemporaryDirectory() as scratch:
        frozen = get_run(shared, run)
        watching = asyncio.create_task(_stop_with_the_others(frozen, group, steps.control))
        try:
            if halt_of(frozen, group) or not open_slices(frozen, stage):
                return {}
            job = Job(frozen_study(frozen, Path(scratch)), frozen, steps.control)
            steps.outbox.every_s = EACH_WORKER_S * job.study.spec.dispatch.workers
            async with ready_seats(job, await steps.secrets(job.study)):
                await steps.send_here(job, job.study.stage(stage))
        except EquipoiseError as error:
            frozen.note(events.Halt, batch=group, reason=str(error), state=getattr(error, "state", "Stopped"))
            raise
        finally:
            watching.cancel()
    return {}


def frozen_study(run: Run, scratch: Path) -> Study:
    """Return the run's study from the ledger alone, with the limits on speed and spending of its latest resume."""
    run.write_materials(scratch)  # Applications and tools run from their files.
    study = load_study(scratch, run.materials())
    pace = dict(run.events(events.Dispatch)[-1]["settings"])
    limits = pace.pop("seats")
    unset = {key: Seat.model_fields[key].get_default(call_default_factory=True) for key in SEAT_PACE}
    seats = {name: seat.model_copy(update=unset | limits[name]) for name, seat in study.spec.seats.items()}
    return replace(
        study,
        spec=study.spec.model_copy(update={"name": run.study, "dispatch": Dispatch(**pace), "seats": seats}),
    )


async def _stop_with_the_others(run: Run, group: str, control: Control) -> None:
    while halt_of(run, group) is None:
        await asyncio.sleep(0.5)
    control.stop.set()
