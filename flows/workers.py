"""A stage's slices on the workers of a Prefect work pool. They share nothing with the submitter but the ledger."""

import asyncio
import os
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from prefect import flow
from prefect.client.schemas.objects import State

from equipoise.adapter import Stage
from equipoise.errors import EquipoiseError, InputError
from equipoise.files import write_whole
from equipoise.flows.runtime.drive import drive_deployed
from equipoise.flows.runtime.outbox import Outbox, Unanswered
from equipoise.flows.tasks import PrefectSteps
from equipoise.ledger import events
from equipoise.ledger.database import URL_VARIABLE, Ledger, LedgerFault
from equipoise.ledger.journal import in_flight, open_slices
from equipoise.ledger.run import Run, get_run
from equipoise.records import Json, Results
from equipoise.spec import Dispatch, Seat
from equipoise.study import Study, load_study
from equipoise.tasks.analysis.results import total_units
from equipoise.tasks.dispatch.seats import ready_seats
from equipoise.tasks.dispatch.signals import Halted
from equipoise.tasks.freeze import SEAT_PACE
from equipoise.tasks.job import Control, Job, Progress

# How often lost workers are replaced before the run stops.
MOST_ROUNDS = 3
# Prefect Cloud takes 400 requests a minute. A worker makes two at a time, and the more workers, the less often.
EACH_WORKER_S = 2
ASK_EVERY_S = 3
# With no word from Prefect, how long workers may finish no call, as when they wait out an outage.
IDLE_S = 3600


@flow(name="equipoise-slices", flow_run_name="slices of {stage}")
def slices_flow(run: int, stage: str, batch: str, ledger: str | None = None) -> State[Any]:
    """Send the slices of one stage that no other worker holds. A run starts these; people do not."""
    return drive_deployed(partial(_work, run, stage, batch, ledger))


async def _work(run: int, stage: str, batch: str, ledger: str | None, steps: PrefectSteps) -> Results:
    if not (url := os.environ.get(URL_VARIABLE) or ledger):
        raise InputError(f"This worker has no ledger. Set {URL_VARIABLE} in its environment.")
    with Ledger(url) as shared, tempfile.TemporaryDirectory() as scratch:
        frozen = get_run(shared, run)
        watching = asyncio.create_task(_stop_with_the_others(frozen, batch, steps.control))
        try:
            if _halt(frozen, batch) or not open_slices(frozen, stage):
                return {}
            job = Job(frozen_study(frozen, Path(scratch)), frozen, steps.control)
            steps.outbox.every_s = EACH_WORKER_S * job.study.spec.dispatch.workers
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
    unset = {key: Seat.model_fields[key].get_default(call_default_factory=True) for key in SEAT_PACE}
    seats = {name: seat.model_copy(update=unset | limits[name]) for name, seat in study.spec.seats.items()}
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


async def fan_out(job: Job, stage: Stage, outbox: Outbox) -> None:
    """Have workers send what a stage owes, and wait until it is done or has stopped."""
    run, rules, batch, stop = job.run, job.study.spec.dispatch, os.urandom(8).hex(), job.control.stop
    path = f"/deployments/{_deployment(rules.work_pool or '', outbox, stop)}/create_flow_run"
    asked: Json = {"parameters": {"run": run.id, "stage": stage.name, "batch": batch, "ledger": rules.ledger}}
    asked["tags"] = [f"study:{job.study.spec.name}", f"stage:{stage.name}"]
    job.control.on_message(f"Handing the stage {stage.name} to the work pool {rules.work_pool}")
    try:
        for _ in range(MOST_ROUNDS):
            started = [
                outbox.insist("POST", path, asked | {"idempotency_key": os.urandom(8).hex()}, stop=stop)["id"]
                for _ in range(rules.workers)
            ]
            outbox.log(f"Workers' flow runs: {', '.join(started)}")
            await _follow(job, stage, batch, asyncio.create_task(_until_ended(started, job, outbox)))
            job.tell(now := _progress(run, stage))
            if now.done == now.planned:
                return
            if halt := _halt(run, batch):
                raise halt
        raise Halted("The workers keep ending with units still owed. Their flow runs in Prefect say why.")
    finally:
        with suppress(LedgerFault):  # A worker that starts late, or outlives a cancel, must not go on sending.
            run.note(events.Halt, batch=batch, reason="The stage has ended.", state="Stopped")


async def _follow(job: Job, stage: Stage, batch: str, workers: "asyncio.Task[None]") -> None:
    """Read from the ledger how far the workers are, until they have ended or there is nothing left to wait for."""
    run = job.run
    try:
        while not workers.done():
            job.tell(now := _progress(run, stage))
            if now.done == now.planned:
                return
            if job.control.stop.is_set() and not _halt(run, batch):
                run.note(events.Halt, batch=batch, reason="Stopped on request.", state="Stopped")
            await asyncio.sleep(1)
            if _halt(run, batch) and not in_flight(run, within_s=job.study.spec.dispatch.timeout_s):
                return
        workers.result()
    finally:
        workers.cancel()


async def _until_ended(flow_runs: list[str], job: Job, outbox: Outbox) -> None:
    """While Prefect does not answer, the workers count as working for as long as the ledger shows that they are."""
    ours = {"id": {"any_": flow_runs}, "state": {"type": {"not_any_": ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]}}}
    seen, seen_at = job.progress, time.monotonic()
    while True:
        await asyncio.sleep(ASK_EVERY_S)
        try:
            if not await asyncio.to_thread(outbox.ask, "POST", "/flow_runs/count", {"flow_runs": ours}):
                return
            seen_at = time.monotonic()
        except Unanswered:
            if job.progress != seen:
                seen, seen_at = job.progress, time.monotonic()
            if time.monotonic() - seen_at > IDLE_S + job.study.spec.dispatch.timeout_s:
                raise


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


def _deployment(pool: str, outbox: Outbox, stop: threading.Event) -> str:
    name = quote(pool, safe="")
    if outbox.find(f"/work_pools/{name}", stop=stop) is None:
        raise InputError(f'study.toml: dispatch.work_pool: Prefect has no pool "{pool}". Create it there first.')
    # A team's own deployment, with its job variables, stands.
    if found := outbox.find(f"/deployments/name/{slices_flow.name}/{name}", stop=stop):
        return str(found["id"])
    made = {
        "name": pool,
        "flow_id": outbox.insist("POST", "/flows/", {"name": slices_flow.name}, stop=stop)["id"],
        "work_pool_name": pool,
        "entrypoint": f"{__name__}.slices_flow",
        "description": slices_flow.description,
        "parameter_openapi_schema": slices_flow.parameters.model_dump_for_openapi(),
    }
    return str(outbox.insist("POST", "/deployments/", made, stop=stop)["id"])
