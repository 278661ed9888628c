"""A flow's final state tells the truth, and an event tells automations."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from prefect import get_run_logger
from prefect.client.schemas.objects import State
from prefect.context import SyncClientContext
from prefect.events import emit_event
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from equipoise.errors import CheckFailed, EquipoiseError, Stopped

EVENTS = {
    "Completed": "completed",
    "Void": "void",
    "Unreliable": "unreliable",
    "NoGo": "no-go",
    "Mismatch": "mismatch",
    "Stopped": "stopped",
    "StoppedAtCeiling": "stopped-at-ceiling",
    "BadInput": "bad-input",
}


class Conclusion(NamedTuple):
    result: Mapping[str, Any] | EquipoiseError
    state: State[Any]


def state_of(result: Mapping[str, Any] | EquipoiseError) -> State[Any]:
    if isinstance(result, EquipoiseError):
        name = (
            getattr(result, "state", "Stopped")
            if isinstance(result, Stopped)
            else "NoGo"
            if isinstance(result, CheckFailed)
            else "BadInput"
        )
        return Failed(name=name, message=str(result))
    if result.get("go") is False:
        return Failed(name="NoGo", message="\n".join(result["problems"]))
    if not result.get("verification", {"verified": True})["verified"]:
        return Failed(name="Mismatch", message="\n".join(result["verification"]["mismatches"]))
    if result.get("status") in ("void", "unreliable"):
        return Completed(name=result["status"].capitalize(), message=" ".join(result["reasons"]))
    return Completed(message=result.get("headline", "GO" if result.get("go") else None))


async def conclude(work: Callable[[], Awaitable[Mapping[str, Any]]]) -> Conclusion:
    """Do a flow's work. Gives its result or our own error, and the final state that says so."""
    try:
        with SyncClientContext.get_or_create():  # Or each task and artifact loads the certificates anew.
            result: Mapping[str, Any] | EquipoiseError = await work()
    except EquipoiseError as error:
        get_run_logger().error("%s", error)
        result = error
    except OSError as error:
        result = Stopped(f"{error.filename or 'A file'}: {error.strerror or error}. Mend that, then run again.")
    state = state_of(result)
    study = next((tag.removeprefix("study:") for tag in flow_run.tags if tag.startswith("study:")), flow_run.name or "")
    resource = {"prefect.resource.id": f"equipoise.study.{study}", "prefect.resource.name": study}
    payload = {"message": state.message, "flow": flow_run.flow_name}
    emit_event(f"equipoise.{EVENTS[state.name or '']}", resource, payload=payload)
    return Conclusion(result, state)
