"""What the steps of a flow hand to one another, and how a caller follows and stops them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from equipoise.design.study import Study
from equipoise.errors import counted
from equipoise.ledger.database import usd
from equipoise.ledger.run import Run
from equipoise.results.preflight import Verdict
from equipoise.results.wording import money
from equipoise.tasks.dispatch.reuse import Earlier
from equipoise.tasks.preflight.pricing import as_quoted
from equipoise.tasks.preflight.verdict import with_frozen_ranges
from equipoise.tasks.render.spool import Spool
from equipoise.tasks.wire.images import with_pictures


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


class Job:
    """A study and its run."""

    def __init__(self, study: Study, run: Run, control: Control, spool: Spool | None = None) -> None:
        self.study = with_frozen_ranges(as_quoted(study, run.lock["preflight"]), run.lock["preflight"])
        self.run, self.control = run, control
        self.spool = spool
        """The first stage's units, if preflight has just rendered them."""
        self.earlier: Earlier | None = None
        """The replies that the run may reuse, once a stage has asked for them."""
        self.keys: dict[str, str] = {}
        self.addresses: dict[str, str] = {}
        """Where each local seat's server listens."""
        self.progress: Progress | None = None

    def as_sent(self, body: bytes) -> bytes:
        """Return a stored request with its pictures in it, as the run froze them."""
        return with_pictures(
            body, lambda digest: self.run.ledger.blob(digest) if digest in self._frozen_files else None
        )

    @cached_property
    def _frozen_files(self) -> set[str]:
        return set(self.run.lock["digests"]["materials"].values())

    def tell(self, progress: Progress) -> None:
        self.progress = progress
        self.control.on_progress(progress)
