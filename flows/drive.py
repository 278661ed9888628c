"""Drives part of the protocol as a flow run: for a caller in this process, or for a deployment.

The work has a thread and an event loop of its own. So it runs inside a notebook's loop, and neither Ctrl-C nor
Prefect's Cancel breaks into it: each asks it to stop.
"""

import asyncio
import gc
import logging
import math
import signal
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from typing import Any, NamedTuple

import httpx
from prefect.client.schemas.objects import State, StateType
from prefect.context import FlowRunContext, get_settings_context
from prefect.exceptions import Abort, CancelledRun, FailedRun, TerminationSignal

from equipoise.design.study import Study
from equipoise.errors import EquipoiseError, InputError, Stopped
from equipoise.flows.runtime.advice import controls_for
from equipoise.flows.runtime.capture import captured, run_settings
from equipoise.flows.runtime.outbox import Outbox, Unanswered
from equipoise.flows.runtime.privacy import WITHHELD
from equipoise.flows.runtime.server import Server
from equipoise.flows.runtime.states import Ending, FinalState, NothingToDo, state_of
from equipoise.flows.runtime.watch import Intervention, Watch
from equipoise.flows.tasks import PrefectSteps
from equipoise.ledger.database import LedgerFault
from equipoise.results.records import Json
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.report.markdown import printable

Work = Callable[[PrefectSteps], Awaitable[Mapping[str, Any]]]
RUNNER_S = 10


class _Outcome(NamedTuple):
    """How a flow's work ended, and what interrupted it."""

    ending: Ending
    termination: TerminationSignal | None
    """The signal by which Prefect's runner cancelled the flow run, if it did."""
    intervention: Intervention | None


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
        ending, _, intervention = _see_through(work, steps)
        state = _announce(ending, steps, study.spec.name, flow, intervention)
        is_fault = state.type == "FAILED"
        outbox.log(f"Finished in state {state.name}", logging.ERROR if is_fault else logging.INFO, may_quote=False)
        if intervention is not Intervention.ENDED:  # The state that the operator chose stands.
            final = {"state": state._asdict(), "force": True}
            outbox.later(lambda: outbox.ask("POST", f"{outbox.path}/set_state", final))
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
    if flow_run["deployment_id"]:
        _prepare_process()
    with run_settings(server):
        try:
            outbox = Outbox(server)
        except InputError as error:
            return State(type=StateType.FAILED, name="BadInput", message=str(error))
        outbox.open(flow, lambda: flow_run)
        terminal = Control(on_message=logging.getLogger("prefect.equipoise").warning)
        steps = PrefectSteps(Control() if outbox.shares_text else terminal, outbox, flow_run["tags"], flow_run)
        ending, termination, intervention = _see_through(work, steps)
        state = _announce(ending, steps, study, flow, intervention)
        if not outbox.shares_text and state.type == "FAILED":
            terminal.on_message(state_of(ending).message or "")
        _close(outbox, replace(terminal, abort=steps.control.abort))
    if termination:
        raise termination  # The runner sets the final state.
    if intervention in (Intervention.PAUSED, Intervention.DELETED, Intervention.ENDED):
        raise Abort  # The engine then sets no state, so a paused flow run can be resumed.
    return State(type=StateType(state.type), name=state.name, message=state.message)


def _prepare_process() -> None:
    """Set up the process that Prefect has started for one flow run."""
    # A closed terminal signals the runner too, which then cancels this flow run in good order.
    signal.signal(signal.SIGHUP, lambda *_: None)
    logging.getLogger("prefect.flow_runs").addFilter(_is_news)
    # On Python 3.11, ast.parse fails if a finaliser runs within it while another thread parses too. Prefect's start-up
    # leaves garbage with finalisers, and loading a study parses. The process ends with its flow run, so keep all that.
    gc.freeze()
    gc.set_threshold(50_000, 50)


def _is_news(record: logging.LogRecord) -> bool:
    """Tell whether a line of the engine's log is worth showing.

    Its last line repeats the state's message, and it logs a traceback for a failed state that the flow has returned.
    """
    is_our_state = record.exc_info and isinstance(record.exc_info[1], FailedRun | CancelledRun)
    return not (is_our_state or record.getMessage().startswith("Finished in state"))


def require_server(outbox: Outbox) -> None:
    """Raise InputError if Prefect's server is unreachable or refuses us, but not if it is only busy.

    Before anything is sent, a wrong address or password is worth an error. A server that is only busy is not.
    """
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


def _see_through(work: Work, steps: PrefectSteps) -> _Outcome:
    """Do the work in its thread, and stop it politely on a signal or on an operator's intervention in Prefect."""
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
                Stopped(f"{error.filename or 'A file'}: {error.strerror or error}. Fix that, then run again.")
            )
        except BaseException as error:
            endings.append(error if isinstance(error, Exception) else Stopped("The run was cancelled."))
        finally:
            ended.set()

    threading.Thread(target=Context().run, args=[in_thread], daemon=True).start()
    served = bool(steps.deployed and steps.deployed["deployment_id"] and not steps.deployed["work_pool_name"])
    watch = Watch(steps.outbox, control, served=served)
    termination, interrupted, runner_due_by = None, False, math.inf
    with watch.watching():
        while True:
            try:
                if not ended.wait(0.2):
                    continue
                if steps.deployed and isinstance(endings[-1], Stopped) and not (termination or watch.intervention):
                    watch.intervention = watch.look()
                # The runner's signal follows a cancel. It must find us here, and not while the history is being sent.
                awaits_runner = steps.deployed and (interrupted or watch.intervention is Intervention.CANCELLED)
                runner_due_by = min(runner_due_by, time.monotonic() + RUNNER_S)
                if termination or not awaits_runner or time.monotonic() > runner_due_by:
                    break
                time.sleep(0.1)
            except asyncio.CancelledError:
                pass  # Prefect could not renew a deployment's concurrency slot. The ledger's lock keeps other runs out.
            except (KeyboardInterrupt, TerminationSignal) as stop:
                if isinstance(stop, TerminationSignal):
                    termination = stop
                elif interrupted:
                    control.abort.set()
                    with suppress(KeyboardInterrupt):
                        ended.wait(2)
                    return _Outcome(endings[0], termination, None)
                else:
                    interrupted = True
                if not control.stop.is_set():
                    control.stop.set()
                    again = " Ctrl-C again stops at once." * (not steps.deployed)
                    control.on_message(f"Stopping once the calls in flight have landed.{again}")
    return _Outcome(endings[-1], termination, Intervention.CANCELLED if termination else watch.intervention)


def _announce(
    ending: Ending, steps: PrefectSteps, study: str, flow: str, intervention: Intervention | None
) -> FinalState:
    """Log how the work ended, emit the event for it, and return the flow run's final state."""
    outbox, state = steps.outbox, state_of(ending)
    if intervention is Intervention.DELETED:
        outbox.discard()
    if steps.nothing_to_do and state.type == "COMPLETED" and not isinstance(ending, NothingToDo):
        state = state_of(NothingToDo(steps.nothing_to_do))
    if message := state.message:
        message = message if outbox.shares_text or state.name == "NothingToDo" else WITHHELD
        message = f"{message} {controls_for(ending)}".rstrip() if steps.deployed else message
        if intervention is Intervention.PAUSED and steps.deployed:
            message = "Paused, with every reply kept. Resume goes on from here."
        state = state._replace(message=printable(message))
        is_fault = state.type == "FAILED" and not intervention
        outbox.log(message, logging.ERROR if is_fault else logging.INFO, may_quote=False)
    if isinstance(ending, BaseException) and not isinstance(ending, EquipoiseError):
        outbox.log("".join(traceback.format_exception(ending)), logging.ERROR)
    outbox.event(state.event(study, flow))
    if intervention is Intervention.CANCELLED and isinstance(ending, Stopped):
        return state._replace(type="CANCELLED", name="Cancelled")
    return state


def _until_recorded(outbox: Outbox, tasks: int) -> None:
    """Wait until Prefect's server has recorded the ended task runs, or its count has stalled.

    The server records task runs a little after it takes their events, and a temporary one is about to end.
    """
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
    """Send Prefect the rest of the run's history, and tell the user if some of it was lost."""

    def waiting() -> None:
        control.on_message("Waiting for Prefect's server to take the run's history. Ctrl-C leaves that out.")

    with suppress(KeyboardInterrupt):
        outbox.close(waiting, 1 if control.abort.is_set() else math.inf)
    if outbox.fault:
        log = f" Its log is {outbox.server.log}." if outbox.server.log and not outbox.server.alive() else ""
        control.on_message(
            f"Prefect's history of this run is incomplete ({outbox.fault}).{log} The ledger has the whole record."
        )
