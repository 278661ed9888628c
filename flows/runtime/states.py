"""A flow run's final state tells the truth, and an event tells automations."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import uuid4

from equipoise.errors import CheckFailed, EquipoiseError, InputError, Stopped, describe
from equipoise.results.records import Json

Ending = Mapping[str, Any] | BaseException
"""The value that a flow's work returned, or the error that it raised."""


class NothingToDo(EquipoiseError):
    """The flow run is not to make a run after all."""


class FinalState(NamedTuple):
    """The Prefect state in which a flow run ends."""

    type: str
    name: str
    message: str | None

    def event(self, study: str, flow: str) -> Json:
        """Return the Prefect event for this ending: `StoppedAtCeiling` gives "equipoise.stopped-at-ceiling"."""
        return {
            "id": str(uuid4()),
            "occurred": datetime.now(UTC).isoformat(),
            "event": "equipoise." + re.sub(r"(?<=.)(?=[A-Z])", "-", self.name).lower(),
            "resource": {"prefect.resource.id": f"equipoise.study.{study}", "prefect.resource.name": study},
            "related": [],
            "payload": {"message": self.message, "flow": flow},
        }


def state_of(ending: Ending) -> FinalState:
    """Return the final Prefect state for a flow's results, preflight verdict or exception."""
    match ending:
        case NothingToDo():
            return FinalState("COMPLETED", "NothingToDo", str(ending))
        case Stopped():
            return FinalState("FAILED", getattr(ending, "state", "Stopped"), str(ending))
        case CheckFailed() | InputError():
            return FinalState("FAILED", "NoGo" if isinstance(ending, CheckFailed) else "BadInput", str(ending))
        case BaseException():
            return FinalState("FAILED", "Failed", describe(ending))
    if ending.get("go") is False:
        return FinalState("FAILED", "NoGo", "\n".join(ending["problems"]))
    if ending.get("go"):
        return FinalState("COMPLETED", "Completed", "\n".join(["GO", *ending["warnings"]]))
    if not ending.get("verification", {"verified": True})["verified"]:
        return FinalState("FAILED", "Mismatch", "\n".join(ending["verification"]["mismatches"]))
    if ending.get("drift", {}).get("alarm"):
        return FinalState("COMPLETED", "Drifted", ending["headline"])
    if ending.get("status") in ("void", "unreliable"):
        return FinalState("COMPLETED", ending["status"].capitalize(), " ".join(ending["reasons"]))
    return FinalState("COMPLETED", "Completed", ending.get("headline"))
