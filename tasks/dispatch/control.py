"""How a caller follows and stops a run."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from equipoise.errors import counted
from equipoise.ledger.database import usd
from equipoise.results.preflight import Verdict
from equipoise.results.wording import money


@dataclass(frozen=True)
class Waiting:
    """The batches that are open."""

    batches: int
    calls: int
    finished: int
    reserved: int

    def __str__(self) -> str:
        batches = counted(self.batches, "batch", "batches")
        reserved = f" and {money(usd(self.reserved))} reserved" if self.reserved else ""
        return f"{batches} with {self.finished:,}/{self.calls:,} calls finished{reserved}"


@dataclass(frozen=True)
class Progress:
    """How far a stage has come, for the progress bar."""

    stage: str
    done: int
    planned: int
    retried: int
    dropped: int
    spend_usd: float | None
    waiting: Waiting | None = None

    def __str__(self) -> str:
        counts = f"{self.done:,}/{self.planned:,} done, {self.retried:,} retried, {self.dropped:,} dropped"
        return f"{counts}, spent {money(self.spend_usd)}" + (f"; waiting for {self.waiting}" if self.waiting else "")


@dataclass
class Control:
    """The caller's end of a flow that runs in this process."""

    on_progress: Callable[[Progress], None] = lambda progress: None
    on_message: Callable[[str], None] = lambda text: None
    approve: Callable[[Verdict], bool] | None = None
    """Given preflight's verdict. Without it, a study that asks for approval pauses in Prefect."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Send nothing more, and let the calls in flight land."""
    abort: threading.Event = field(default_factory=threading.Event)
    detach: bool = False
    """Stop once the batches that are due have been created."""
