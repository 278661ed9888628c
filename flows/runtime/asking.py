"""The few things for which a run needs Prefect's answer: an approval, a key, a schedule's state and a shared limit."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from httpx import HTTPStatusError

from equipoise.errors import Stopped
from equipoise.flows.runtime.artifacts import as_text
from equipoise.flows.runtime.outbox import Outbox, Unanswered
from equipoise.flows.runtime.watch import APPROVAL_KEY
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.dispatch.signals import Halted

APPROVAL = timedelta(days=7)
LEASE_S = 60
# How long a shared limit goes unasked, once the server has failed to answer for it.
UNASKED_S = 300


def approved(outbox: Outbox, question: str, stop: threading.Event) -> bool:
    """Pause the flow run, and tell whether someone resumed this very pause."""
    outbox.wait_for_flow_run(stop)
    key, expires = APPROVAL_KEY + uuid4().hex, datetime.now(UTC) + APPROVAL  # A used key would be skipped.
    inputs = {name: f"paused-{key}-{name}" for name in ("schema", "description", "response")}
    details = {"pause_key": key, "pause_timeout": expires.isoformat(), "run_input_keyset": inputs}
    pause = {"type": "PAUSED", "message": question, "state_details": details}
    outbox.insist("POST", f"{outbox.path}/set_state", {"state": pause}, stop=stop)
    # With these, the dialog behind Resume shows the question.
    for name, value in {"description": as_text(question), "schema": {"type": "object", "properties": {}}}.items():
        with suppress(HTTPStatusError):  # It is there already, from a try whose answer was lost.
            outbox.insist("POST", f"{outbox.path}/input", {"key": inputs[name], "value": json.dumps(value)}, stop=stop)
    outbox.log(question, may_quote=False)
    while datetime.now(UTC) < expires:
        if stop.wait(outbox.every_s):
            raise Stopped("Stopped on request, before the price was approved.")
        with suppress(Unanswered):
            states = outbox.ask("GET", f"/flow_run_states/?flow_run_id={outbox.flow_run['id']}")
            keys = [state["type"] == "PAUSED" and state["state_details"]["pause_key"] for state in states]
            if key not in keys:
                return False
            if after := states[keys.index(key) + 1 :]:
                return bool(after[0]["type"] == "RUNNING")  # Cancel and then Retry also lead to it, but not at once.
    return False


def secret(outbox: Outbox, block: str, stop: threading.Event) -> str | None:
    """Return the value of a Prefect secret block, or None if there is no such block."""
    path = f"/block_types/slug/secret/block_documents/name/{quote(block, safe='')}?include_secrets=true"
    current = outbox.find(path, stop=stop)
    return current and str(current["data"]["value"])


def schedule_is_on(outbox: Outbox, flow_run: Any, stop: threading.Event) -> bool:
    """Return whether a scheduled run's schedule is still on. Switching it off leaves the runs that are queued."""
    deployment = outbox.find(f"/deployments/{flow_run['deployment_id']}", stop=stop)
    if deployment is None or deployment["paused"]:
        return False
    maker = (flow_run["created_by"] or {}).get("id")
    return any(schedule["active"] and maker in (None, schedule["id"]) for schedule in deployment["schedules"])


class SharedLimits:
    """Prefect's global concurrency limits. While its server does not answer, a run keeps to its own limits alone."""

    def __init__(self, outbox: Outbox, control: Control) -> None:
        self._outbox, self._control = outbox, control
        self._unasked_until = 0.0

    @asynccontextmanager
    async def slot(self, names: Sequence[str]) -> AsyncIterator[None]:
        """Hold a slot in each of these concurrency limits within the block."""
        if not (taken := await self._take(names)):
            yield
            return
        renewing = asyncio.create_task(self._renew(taken["lease_id"]))
        try:
            if missing := sorted({*names} - {limit["name"] for limit in taken["limits"]}):
                cure = "Create it under Concurrency in the Prefect UI."
                raise Halted(f"Prefect has no concurrency limit {' or '.join(missing)}. {cure}")
            yield
        finally:
            renewing.cancel()
            await self._try("decrement-with-lease", {"lease_id": taken["lease_id"]})

    async def _take(self, names: Sequence[str]) -> Any:
        stop, wanted = self._control.stop, {"names": [*names], "slots": 1, "lease_duration": LEASE_S}
        while names and time.monotonic() > self._unasked_until and not stop.is_set():
            try:
                path = "/v2/concurrency_limits/increment-with-lease"
                return await asyncio.to_thread(self._outbox.insist, "POST", path, wanted, stop=stop)
            except HTTPStatusError as refusal:
                if (status := refusal.response.status_code) != 423:
                    raise Halted(
                        f"Prefect refuses a slot of {' or '.join(names)} (HTTP {status}). Check its limit."
                    ) from None
                await asyncio.sleep(self._outbox.every_s)
            except Unanswered:
                self._unasked_until = time.monotonic() + UNASKED_S
                self._control.on_message(
                    f"Prefect's server does not answer, so the run goes on without {' or '.join(names)}."
                )
            except Stopped:
                break
        return None

    async def _renew(self, lease: str) -> None:
        """Keep renewing a lease on slots until cancelled."""
        while True:
            await asyncio.sleep(LEASE_S / 3)
            await self._try(f"leases/{lease}/renew", {"lease_duration": LEASE_S})

    async def _try(self, action: str, body: object) -> None:
        def ask() -> None:
            with suppress(HTTPStatusError):  # The lease has run out.
                self._outbox.ask("POST", f"/v2/concurrency_limits/{action}", body)

        try:
            await asyncio.to_thread(ask)
        except Unanswered:
            self._outbox.later(ask)
