"""Hands a stage to the workers of a Prefect work pool, and follows them through the ledger."""

import asyncio
import os
import threading
import time
from contextlib import suppress
from urllib.parse import quote

from equipoise.design.adapter import Stage
from equipoise.errors import InputError
from equipoise.flows.runtime.artifacts import progress_of
from equipoise.flows.runtime.outbox import Outbox, Unanswered
from equipoise.ledger import events
from equipoise.ledger.database import LedgerFault
from equipoise.ledger.journal import in_flight
from equipoise.ledger.run import Run
from equipoise.results.records import Json
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.signals import Halted

WORKERS_FLOW = "equipoise-slices"
# How often lost workers are replaced before the run stops.
MOST_ROUNDS = 3
ASK_EVERY_S = 3
# With no word from Prefect, how long workers may finish no call, as when they wait out an outage.
IDLE_S = 3600


def halt_of(run: Run, group: str) -> Halted | None:
    """Return why a group of workers that were started together has been told to stop, if it has."""
    return next(
        (Halted(halt["reason"], halt["state"]) for halt in run.events(events.Halt) if halt["batch"] == group), None
    )


async def fan_out(job: Job, stage: Stage, outbox: Outbox) -> None:
    """Have workers send what a stage owes, and wait until it is done or has stopped."""
    run, rules, group, stop = job.run, job.study.spec.dispatch, os.urandom(8).hex(), job.control.stop
    path = f"/deployments/{_deployment(rules.work_pool or '', outbox, stop)}/create_flow_run"
    asked: Json = {"parameters": {"run": run.id, "stage": stage.name, "batch": group, "ledger": rules.ledger}}
    asked["tags"] = [f"study:{job.study.spec.name}", f"stage:{stage.name}"]
    job.control.on_message(f"Handing the stage {stage.name} to the work pool {rules.work_pool}")
    try:
        for _ in range(MOST_ROUNDS):
            started = [
                outbox.insist("POST", path, asked | {"idempotency_key": os.urandom(8).hex()}, stop=stop)["id"]
                for _ in range(rules.workers)
            ]
            outbox.log(f"Workers' flow runs: {', '.join(started)}", may_quote=False)
            await _follow(job, stage, group, asyncio.create_task(_until_ended(started, job, outbox)))
            job.tell(now := progress_of(run, stage.name))
            if now.done == now.planned:
                return
            if halt := halt_of(run, group):
                raise halt
        raise Halted("The workers keep ending with units still owed. Their flow runs in Prefect say why.")
    finally:
        with suppress(LedgerFault):  # A worker that starts late, or outlives a cancel, must not go on sending.
            run.note(events.Halt, batch=group, reason="The stage has ended.", state="Stopped")


async def _follow(job: Job, stage: Stage, group: str, workers: "asyncio.Task[None]") -> None:
    """Read from the ledger how far the workers are, until they have ended or there is nothing left to wait for."""
    run = job.run
    try:
        while not workers.done():
            job.tell(now := progress_of(run, stage.name))
            if now.done == now.planned:
                return
            if job.control.stop.is_set() and not halt_of(run, group):
                run.note(events.Halt, batch=group, reason="Stopped on request.", state="Stopped")
            await asyncio.sleep(1)
            if halt_of(run, group) and not in_flight(run, within_s=job.study.spec.dispatch.timeout_s):
                return
        workers.result()
    finally:
        workers.cancel()


async def _until_ended(flow_runs: list[str], job: Job, outbox: Outbox) -> None:
    """Wait for the workers' flow runs to end, and raise if Prefect and the ledger both stay silent.

    While Prefect does not answer, the workers count as working for as long as the ledger shows that they are.
    """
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


def _deployment(pool: str, outbox: Outbox, stop: threading.Event) -> str:
    """Return the id of the workers' deployment on a work pool, and create the deployment if there is none."""
    name = quote(pool, safe="")
    if outbox.find(f"/work_pools/{name}", stop=stop) is None:
        raise InputError(f'study.toml: dispatch.work_pool: Prefect has no pool "{pool}". Create it there first.')
    # A team's own deployment, with its job variables, stands.
    if found := outbox.find(f"/deployments/name/{WORKERS_FLOW}/{name}", stop=stop):
        return str(found["id"])
    made = {
        "name": pool,
        "flow_id": outbox.insist("POST", "/flows/", {"name": WORKERS_FLOW}, stop=stop)["id"],
        "work_pool_name": pool,
        "entrypoint": "equipoise.flows.workers.slices_flow",
        "description": "Sends the slices of one stage. A run starts it; people do not.",
    }
    return str(outbox.insist("POST", "/deployments/", made, stop=stop)["id"])
