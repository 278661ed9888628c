"""Readies a run's seats: keys, local servers, LoRA adapters, and the usage of an OpenRouter key."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import PurePath
from typing import Any

from equipoise.design.adapter import Stage
from equipoise.errors import CheckFailed, Stopped
from equipoise.ledger import events
from equipoise.ledger.database import LedgerFault
from equipoise.spec.seats import Seat
from equipoise.tasks.dispatch.job import Job
from equipoise.tasks.dispatch.keys import read_keys, used_seats
from equipoise.tasks.dispatch.reuse import address_digest
from equipoise.tasks.dispatch.sources.batch import InBatches
from equipoise.tasks.dispatch.sources.earlier_runs import EarlierRuns
from equipoise.tasks.dispatch.sources.http import Http, client_name
from equipoise.tasks.dispatch.sources.reply_table import FromTable
from equipoise.tasks.dispatch.sources.service import Service
from equipoise.tasks.dispatch.sources.source import Source
from equipoise.tasks.dispatch.sources.transport import Transport
from equipoise.tasks.wire import PROXIED
from equipoise.tasks.wire.client import Client


def client_maker(job: Job, name: str, api: str | None = None) -> partial[Client]:
    """Return a function that builds a seat's HTTP client, given a transport."""
    seat, rules = job.study.spec.seats[name], job.study.spec.dispatch
    if name in job.addresses:
        seat = seat.model_copy(update={"base_url": job.addresses[name]})
    return partial(
        Client, seat.speaking(api), key=job.keys.get(name), timeout_s=rules.timeout_s, max_bytes=rules.max_reply_bytes
    )


def open_sources(job: Job, stage: Stage, program: Source, stack: AsyncExitStack) -> dict[str, list[Source]]:
    """Return each seat's sources, in the order in which a call asks them. The stack closes them."""
    spec = job.study.spec
    spoken: list[tuple[str, str | None]] = [(name, None) for name in spec.seats]
    spoken += [(used, wire.name) for seat in spec.seats.values() for used in seat.uses for wire in PROXIED]
    http = Http(
        {client_name(*pair): client_maker(job, *pair) for pair in spoken}, spec.dispatch.concurrency, job.as_sent
    )
    by_api = {"python": program, "command": program, "http": Service(job, http)}
    for source in (http, program):
        stack.push_async_callback(source.aclose)
    earlier: list[Source] = [EarlierRuns(job, stage)] if "reuse" in job.run.lock["preflight"] else []
    return {
        name: [FromTable(job, stage, name)]
        if seat.path
        else [*earlier, InBatches() if seat.batch else by_api.get(seat.api, http)]
        for name, seat in spec.seats.items()
    }


@asynccontextmanager
async def ready_seats(job: Job, secrets: Mapping[str, str] | None) -> AsyncIterator[None]:
    """Read the seats' keys and run their local servers within the block, unless workers send the calls.

    With None for `secrets`, workers send the calls, and each readies the seats for itself.
    """
    if secrets is None:
        yield
        return
    job.keys = read_keys(job.study, secrets)
    seats = {name: job.study.spec.seats[name] for name in used_seats(job.study)}
    with ExitStack() as servers:
        _start_local(job, {name: seat for name, seat in seats.items() if seat.wire.local}, servers)
        async with Transport() as transport:
            clients = {name: client_maker(job, name)(transport) for name in seats}
            for name, client in clients.items():
                if client.seat.base_url_env:
                    job.run.note(events.Address, seat=name, sha256=address_digest(client.seat))
                if client.seat.loras:
                    job.run.note(events.Loras, seat=name, served=await _served_loras(name, client))
            metered = {name: client for name, client in clients.items() if client.seat.wire.routes}
            await _note_key_usage(job, metered, "before")
            try:
                yield
            finally:
                if not job.control.abort.is_set():
                    with suppress(LedgerFault):
                        await _note_key_usage(job, metered, "after")


def _start_local(job: Job, seats: Mapping[str, Seat], servers: ExitStack) -> None:
    if not seats:
        return
    from equipoise.tasks.local.models import local_files
    from equipoise.tasks.local.server import llama_server

    started: dict[tuple[object, ...], tuple[str, dict[str, Any]]] = {}
    for name, seat in seats.items():
        noted = [event for event in job.run.events(events.Model) if event["seat"] == name]
        earlier = noted[-1] if noted and job.run.has_calls else None
        if (same := (seat.model, seat.weights, seat.context, seat.concurrency, *seat.loras)) not in started:
            files = local_files(name, seat, job.study.folder, job.control.on_message, earlier)
            job.control.on_message(f"Starting llama.cpp for {seat.model}")
            address, program = servers.enter_context(
                llama_server(
                    files, seat.model, seat.context, seat.concurrency or 1, earlier["server"] if earlier else None
                )
            )
            started[same] = address, {"sha256": files.digests(), "server": program, "weights": files.weights}
        job.addresses[name], facts = started[same]
        if earlier and earlier["sha256"] != facts["sha256"]:
            raise CheckFailed(
                f"seats.{name}: its model or LoRA files have changed since this run began. Put them back, or use --new."
            )
        job.run.note(events.Model, seat=name, model=seat.model, **facts)


async def _served_loras(name: str, client: Client) -> list[Any]:
    """Return the LoRA adapters that a seat's server lists, and raise if they do not fit the study's.

    A server answers for an adapter that it lacks without any error, so ask what it has.
    """
    seat, wanted = client.seat, list(client.seat.loras)
    vllm = seat.wire.server(seat).lora_field == "model"
    answer = await client.get("/models") if vllm else await client.get("/lora-adapters", from_root=True)
    listed = answer.get("data") if vllm and isinstance(answer, dict) else answer
    if not (isinstance(listed, list) and all(isinstance(entry, dict) for entry in listed)):
        raise Stopped(f"seats.{name}: the server did not list its LoRA adapters. Check that it is up, and its key.")
    if vllm:
        served = [entry.get("id") for entry in listed if entry.get("parent")]
        fits = set(wanted) <= set(served)
    else:
        served = [PurePath(str(entry.get("path"))).name for entry in listed]
        fits = len(served) == len(wanted) and (seat.wire.local or _stems(served) == _stems(wanted))
    if not fits:
        raise CheckFailed(f"seats.{name}.loras: the study has {wanted}, and the server has {served}. Make them agree.")
    return served


def _stems(files: Sequence[Any]) -> list[str]:
    """Return the files' names, without their folders or ".gguf"."""
    return [PurePath(file).name.removesuffix(".gguf") for file in files]


async def _note_key_usage(job: Job, clients: Mapping[str, Client], when: str) -> None:
    """Record in the ledger the spend that OpenRouter reports for each API key, or null."""
    for name in {job.keys.get(name): name for name in reversed(list(clients))}.values():
        answer = await clients[name].get("/key")
        data = answer.get("data") if isinstance(answer, dict) else None
        usage = data.get("usage") if isinstance(data, dict) else None
        job.run.note(
            events.KeyUsage,
            seat=name,
            when=when,
            usd=usage if isinstance(usage, int | float) and abs(usage) < 1e12 else None,
        )
