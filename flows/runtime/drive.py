"""Runs a flow for a caller in this process: a terminal, a script or a notebook."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from inspect import Parameter, Signature
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow, get_client, tags
from prefect.client.schemas.objects import State
from prefect.context import AsyncClientContext
from prefect.exceptions import PrefectException
from prefect.logging.handlers import APILogHandler, PrefectConsoleHandler
from prefect.settings import PREFECT_API_URL, temporary_settings

from equipoise.errors import InputError, Stopped
from equipoise.flows.protocol import Steps
from equipoise.flows.runtime.server import known_server, own_server
from equipoise.flows.runtime.states import conclude
from equipoise.flows.tasks import PrefectSteps
from equipoise.records import Json
from equipoise.study import Study
from equipoise.tasks.job import Control

RECORDING_S = 60


Work = Callable[[Steps], Awaitable[Mapping[str, Any]]]


class LocalFlow:
    """Part of the protocol, as a flow run in this process. Prefect shows `parameters`; `work` already holds them."""

    def __init__(self, title: str, study: Study, work: Work, control: Control, **parameters: object) -> None:
        self._title, self._study, self._work, self._steps = title, study, work, PrefectSteps(control)
        self._parameters = {"folder": str(study.folder), **parameters}
        self._result: Mapping[str, Any] | Exception | None = None

    def drive(self) -> Json:
        """Run the flow to its end. A first Ctrl-C lets the calls in flight land, and a second stops at once."""
        control, ended = self._steps.control, threading.Event()
        with ExitStack() as stack:
            if (url := known_server()) is None:
                control.on_message("Starting a temporary Prefect server")
            stack.enter_context(_quiet_console())
            api = url or stack.enter_context(own_server())
            # A thread of its own has its own event loop, so this works inside a notebook's.
            threading.Thread(target=self._in_thread, args=(api, url is None, ended), daemon=True).start()
            while not ended.is_set():
                try:
                    ended.wait(0.2)
                except KeyboardInterrupt:
                    if control.stop.is_set():
                        control.abort.set()
                        ended.wait(2)
                        raise Stopped("Stopped at once. The calls in flight count as attempts.") from None
                    control.stop.set()
                    control.on_message("Stopping once the calls in flight have landed. Ctrl-C again stops at once.")
        if isinstance(self._result, Exception):
            raise self._result
        return dict(self._result or {})

    def _in_thread(self, api: str, temporary: bool, ended: threading.Event) -> None:
        try:
            asyncio.run(self._run(api, temporary))
        except httpx.HTTPError as error:
            lost = f"Prefect's server stopped answering ({type(error).__name__}). Check it, then run again."
            self._result = self._result or Stopped(lost)
        except BaseException as error:
            self._result = self._result or (
                error if isinstance(error, Exception) else Stopped("The run was cancelled.")
            )
        finally:
            ended.set()

    async def _run(self, api: str, temporary: bool) -> None:
        async def body(**shown: object) -> State[Any]:
            self._result, state = await conclude(lambda: self._work(self._steps))
            return state

        vars(body)["__signature__"] = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in self._parameters])
        name = f"{self._title} {self._study.folder.name}"
        flow = Flow(body, name=f"equipoise-{self._title}", flow_run_name=lambda: name, validate_parameters=False)
        with temporary_settings({PREFECT_API_URL: api}), tags(f"study:{self._study.spec.name}"):
            async with AsyncClientContext.get_or_create():
                await require_server(api)
                state = await flow(**self._parameters, return_state=True)
            if self._result is None:
                await state.aresult()
            if temporary:
                await _until_recorded(self._steps, state.state_details.flow_run_id)


async def require_server(api: str) -> None:
    try:
        async with get_client() as client:
            await client.read_flows(limit=1)
    except (httpx.HTTPError, PrefectException, RuntimeError) as error:
        place = httpx.URL(api).copy_with(userinfo=b"")
        raise InputError(
            f"Prefect's server at {place} cannot be used ({type(error).__name__}). Start it, or unset PREFECT_API_URL."
        ) from None


async def _until_recorded(steps: PrefectSteps, flow_run: UUID | None) -> None:
    """Task runs reach the server as events, and a temporary server drops those that it has not yet recorded."""
    from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId

    await APILogHandler.aflush()
    ours = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run] if flow_run else [])).model_dump(mode="json")
    ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]}}}
    deadline = time.monotonic() + RECORDING_S
    async with get_client() as client:
        while time.monotonic() < deadline and not steps.control.abort.is_set():
            response = await client.request("POST", "/task_runs/count", json={"flow_runs": ours, "task_runs": ended})
            if response.json() >= len(steps.task_runs):
                return
            await asyncio.sleep(0.1)


@contextmanager
def _quiet_console() -> Iterator[None]:
    """Prefect's log goes to its API. The terminal is for progress and the finding."""
    consoles = {
        handler: handler.level for handler in logging.getLogger().handlers if isinstance(handler, PrefectConsoleHandler)
    }
    for handler in consoles:
        handler.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for handler, level in consoles.items():
            handler.setLevel(level)
