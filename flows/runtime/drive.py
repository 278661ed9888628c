"""Drives part of the protocol as a flow run: for a caller in this process, or for a deployment.

The work has a thread and an event loop of its own. So it runs inside a notebook's loop, and neither Ctrl-C nor
Prefect's Cancel breaks into it: each asks it to stop.
"""

import asyncio
import logging
import math
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import Context
from typing import Any

import httpx
from prefect.client.schemas.objects import State, StateType
from prefect.context import FlowRunContext, get_settings_context
from prefect.exceptions import TerminationSignal

from equipoise.errors import EquipoiseError, InputError, Stopped
from equipoise.flows.runtime.capture import captured, run_settings
from equipoise.flows.runtime.outbox import Outbox, Unanswered
from equipoise.flows.runtime.server import Server
from equipoise.flows.runtime.states import Ending, FinalState, NothingToDo, state_of
from equipoise.flows.tasks import PrefectSteps
from equipoise.ledger.database import LedgerFault
from equipoise.records import Json
from equipoise.study import Study
from equipoise.tasks.job import Control

Work = Callable[[PrefectSteps], Awaitable[Mapping[str, Any]]]


def drive_here(
    title: str, study: Study, work: Work, control: Control, server: Server, parameters: Mapping[str, object]
) -> Json:
    """Do the work to its end. A first Ctrl-C lets the calls in flight land, and a second stops at once."""
    flow, tags = f"equipoise-{title}", [f"study:{study.spec.name}"]
    asked: Json = {"name": f"{title} {study.folder.name}", "tags": tags, "state": {"type": "RUNNING"}}
    asked["parameters"] = {"folder": str(study.folder), **parameters}
    with run_settings(server):
        outbox = Outbox(server)
        if not server.log:
            require_server(outbox)

        def create() -> Json:
            ids = {"flow_id": outbox.ask("POST", "/flows/", {"name": flow})["id"], "idempotency_key": outbox.id}
            return dict(outbox.ask("POST", "/flow_runs/", asked | ids))

        outbox.open(flow, create)
        steps = PrefectSteps(control, outbox, tags)
        ending, _ = _see_through(work, steps)
        state = _announce(ending, steps, study.spec.name, flow)
        outbox.log(f"Finished in state {state.name}", logging.INFO if state.type == "COMPLETED" else logging.ERROR)
        outbox.later(lambda: outbox.ask("POST", f"{outbox.path}/set_state", {"state": state._asdict(), "force": True}))
        if server.log:
            outbox.at_the_end(lambda: _until_recorded(outbox, steps.tasks_started))
        _close(outbox, control)
    with suppress(LedgerFault):
        steps.note_flow_run()
    if isinstance(ending, BaseException):
        raise ending
    return dict(ending)


def drive_deployed(work: Work) -> State[Any]:
    """Do the work of the flow that Prefect's engine is running, and give its final state."""
    context = FlowRunContext.get()
    assert context and context.flow and context.flow_run
    server = Server(str(context.client.api_url).rstrip("/"))
    flow, flow_run = context.flow.name, context.flow_run.model_dump(mode="json")
    study = next((tag.removeprefix("study:") for tag in flow_run["tags"] if tag.startswith("study:")), flow_run["name"])
    with run_settings(server):
        outbox = Outbox(server)
        outbox.open(flow, lambda: flow_run)
        steps = PrefectSteps(Control(), outbox, flow_run["tags"], flow_run)
        ending, signal = _see_through(work, steps)
        state = _announce(ending, steps, study, flow, cancelled=isinstance(signal, TerminationSignal))
        _close(outbox, Control(on_message=logging.getLogger("prefect.equipoise").warning, abort=steps.control.abort))
    if signal:
        # The runner sets the final state. The engine does not know it, and would log the one before.
        logging.getLogger("prefect.flow_runs").addFilter(
            lambda log: "Finished in state Running" not in log.getMessage()
        )
        raise signal
    if isinstance(ending, BaseException) and not isinstance(ending, EquipoiseError):
        raise ending
    return State(type=StateType(state.type), name=state.name, message=state.message)


def require_server(outbox: Outbox) -> None:
    """Before anything is sent, a wrong address or password is worth an error. A server that is only busy is not."""
    try:
        outbox.ask("GET", "/hello", seconds=2)
    except (httpx.HTTPError, Unanswered, ValueError) as error:
        cause = error.__cause__ if isinstance(error, Unanswered) else error
        if cause is error or isinstance(cause, httpx.ConnectError | httpx.UnsupportedProtocol):
            what = f"HTTP {cause.response.status_code}" if isinstance(cause, httpx.HTTPStatusError) else None
            place = httpx.URL(outbox.server.api).copy_with(userinfo=b"")
            raise InputError(
                f"Prefect's server at {place} cannot be used ({what or type(cause).__name__}). "
                "Start it, check its password in PREFECT_API_AUTH_STRING, or unset PREFECT_API_URL."
            ) from None


def _see_through(work: Work, steps: PrefectSteps) -> tuple[Ending, BaseException | None]:
    """What the work gave or raised, and the signal that stopped it, if one did."""
    control, settings, ended = steps.control, get_settings_context().model_copy(), threading.Event()
    endings: list[Ending] = [Stopped("Stopped at once. The calls in flight count as attempts.")]

    async def captured_work() -> Mapping[str, Any]:
        async with captured(steps.outbox):
            return await work(steps)

    def in_thread() -> None:
        try:
            with settings:
                endings.append(asyncio.run(captured_work()))
        except httpx.HTTPStatusError as refusal:
            asked, status = refusal.request.url.path, refusal.response.status_code
            endings.append(Stopped(f"Prefect's server refused {asked} (HTTP {status}). Check it, then run again."))
        except OSError as error:
            endings.append(
                Stopped(f"{error.filename or 'A file'}: {error.strerror or error}. Mend that, then run again.")
            )
        except BaseException as error:
            endings.append(error if isinstance(error, Exception) else Stopped("The run was cancelled."))
        finally:
            ended.set()

    signal = None
    threading.Thread(target=Context().run, args=[in_thread], daemon=True).start()
    while not ended.is_set():
        try:
            ended.wait(0.2)
        except asyncio.CancelledError:
            pass  # Prefect could not renew a deployment's concurrency slot. The ledger's lock keeps other runs out.
        except (KeyboardInterrupt, TerminationSignal) as stop:
            if control.stop.is_set():
                control.abort.set()
                with suppress(KeyboardInterrupt):
                    ended.wait(2)
                return endings[0], stop
            signal, again = stop, " Ctrl-C again stops at once." * isinstance(stop, KeyboardInterrupt)
            control.stop.set()
            control.on_message(f"Stopping once the calls in flight have landed.{again}")
    return endings[-1], signal


def _announce(ending: Ending, steps: PrefectSteps, study: str, flow: str, *, cancelled: bool = False) -> FinalState:
    state = state_of(ending)
    if steps.nothing_to_do and state.type == "COMPLETED" and not isinstance(ending, NothingToDo):
        state = state_of(NothingToDo(steps.nothing_to_do))
    state = state._replace(message=state.message and steps.advise(state.message))
    if isinstance(ending, EquipoiseError) or state.name == "NothingToDo":
        steps.outbox.log(state.message or "", logging.INFO if cancelled or state.type == "COMPLETED" else logging.ERROR)
    elif isinstance(ending, BaseException):
        steps.outbox.log("".join(traceback.format_exception(ending)), logging.ERROR)
    steps.outbox.event(state.event(study, flow))
    return state


def _until_recorded(outbox: Outbox, tasks: int) -> None:
    """The server records task runs a little after it takes their events, and a temporary one is about to end."""
    ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]}}}
    ours = {"flow_runs": {"id": {"any_": [outbox.flow_run["id"]]}}, "task_runs": ended}
    counted, unchanged = 0, 0
    while (count := outbox.ask("POST", "/task_runs/count", ours)) < tasks:
        counted, unchanged = count, (unchanged + 1) * (count == counted)
        if unchanged > 200:
            outbox.fault = f"it recorded {count} of {tasks} task runs"
            return
        time.sleep(0.1)


def _close(outbox: Outbox, control: Control) -> None:
    def waiting() -> None:
        control.on_message("Waiting for Prefect's server to take the run's history. Ctrl-C leaves that out.")

    with suppress(KeyboardInterrupt):
        outbox.close(waiting, 1 if control.abort.is_set() else math.inf)
    if outbox.fault:
        log = f" Its log is {outbox.server.log}." if outbox.server.log and not outbox.server.alive() else ""
        control.on_message(
            f"Prefect's history of this run is incomplete ({outbox.fault}).{log} The ledger has the whole record."
        )
