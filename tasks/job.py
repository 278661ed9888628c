"""What the steps of a flow hand to one another, and how a caller follows and stops them."""

import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from equipoise.ledger.run import Run
from equipoise.study import Study, load_study
from equipoise.tasks.analysis.wording import money


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    planned: int
    retried: int
    dropped: int
    spend_usd: float | None

    def __str__(self) -> str:
        counts = f"{self.done:,}/{self.planned:,} done, {self.retried:,} retried, {self.dropped:,} dropped"
        return f"{counts}, spent {money(self.spend_usd)}"


@dataclass
class Control:
    """The caller's end of a flow that runs in this process."""

    on_progress: Callable[[Progress], None] = lambda progress: None
    on_message: Callable[[str], None] = lambda text: None
    approve: Callable[[Mapping[str, Any]], bool] | None = None
    """Given preflight's verdict. Without it, a study that asks for approval pauses in Prefect."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Send nothing more, and let the calls in flight land."""
    abort: threading.Event = field(default_factory=threading.Event)
    study: Study | None = None
    """The study as the caller loaded it."""
    result: dict[str, Any] | Exception | None = None
    flow_run_id: str | None = None
    task_runs: set[object] = field(default_factory=set)


CONTROL: ContextVar[Control | None] = ContextVar("control", default=None)


def control() -> Control:
    if (current := CONTROL.get()) is None:
        CONTROL.set(current := Control())
    return current


def study_in(folder: str) -> Study:
    return control().study or load_study(folder)


class Job:
    """A study and its run. It is no dataclass, since Prefect would walk its fields for each task."""

    def __init__(self, study: Study, run: Run) -> None:
        self.study = study
        self.run = run
        self.keys: dict[str, str] = {}
        self.addresses: dict[str, str] = {}
        """Where each local seat's server listens."""

    def __repr__(self) -> str:
        return f"{self.study.spec.name} {self.run.label}"
