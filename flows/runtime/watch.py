"""Stops a run when an operator pauses, cancels or deletes its flow run in Prefect."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from enum import Enum

import httpx

from equipoise.flows.runtime.outbox import Outbox, Unanswered
from equipoise.results.records import Json
from equipoise.tasks.dispatch.control import Control

WATCH_EVERY_S = 2
APPROVAL_KEY = "approval"
"""Begins the key of each pause that a run makes itself, to ask for approval."""


class Intervention(Enum):
    """What has happened to a flow run from outside. Each value is the sentence that tells the user."""

    PAUSED = "The flow run was paused in Prefect."
    CANCELLED = "The flow run was cancelled in Prefect."
    DELETED = "The flow run was deleted in Prefect."
    ENDED = "The flow run's state was changed in Prefect."
    ORPHANED = "The process that served the flow run has gone."


class Watch:
    """Asks Prefect for a flow run's state every few seconds, and stops the run once that is no longer Running.

    A `served` flow run also stops when its parent, `equipoise serve`, has gone, since no UI is left to stop it with.
    """

    def __init__(self, outbox: Outbox, control: Control, *, served: bool) -> None:
        self._outbox, self._control = outbox, control
        self._serving_process = os.getppid() if served else None
        self.intervention: Intervention | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Within the block, stop the run if its flow run is paused, cancelled or ended in Prefect."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(max(WATCH_EVERY_S, self._outbox.every_s)):
                if (intervention := self.look()) and not done.is_set():
                    self.intervention = intervention
                    if not self._control.stop.is_set():
                        self._control.stop.set()
                        self._control.on_message(f"{intervention.value} Stopping once the calls in flight finish.")
                    return

        threading.Thread(target=copy_context().run, args=[watch], daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def look(self) -> Intervention | None:
        """Return what has happened to the flow run. A server that does not answer stops nothing."""
        if self._serving_process not in (None, os.getppid()):
            return Intervention.ORPHANED
        if not self._outbox.flow_run:
            return None
        with suppress(Unanswered, ValueError, RuntimeError):  # The last two: a proxy's page, and a closed client.
            try:
                return _intervention_in(self._outbox.ask("GET", self._outbox.path, seconds=5)["state"])
            except httpx.HTTPStatusError as refusal:
                # A proxy in front of a server that is down may answer 404 too, but not in Prefect's JSON.
                if refusal.response.status_code == 404 and "detail" in refusal.response.json():
                    return Intervention.DELETED
        return None


def _intervention_in(state: Json) -> Intervention | None:
    """Return what an operator has done to a flow run in this state, or None if the run may go on."""
    match state["type"]:
        case "RUNNING":
            return None
        case "PAUSED" if (state["state_details"].get("pause_key") or "").startswith(APPROVAL_KEY):
            return None
        case "PAUSED" | "SCHEDULED" | "PENDING":  # Resume after Pause schedules the flow run anew.
            return Intervention.PAUSED
        case "CANCELLING" | "CANCELLED":
            return Intervention.CANCELLED
    return Intervention.ENDED
