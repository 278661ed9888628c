"""What the steps of a flow hand to one another."""

from functools import cached_property

from equipoise.design.study import Study
from equipoise.ledger.run import Run
from equipoise.tasks.dispatch.control import Control, Progress
from equipoise.tasks.dispatch.reuse import Earlier
from equipoise.tasks.preflight.pricing import as_quoted
from equipoise.tasks.preflight.verdict import with_frozen_ranges
from equipoise.tasks.render.spool import Spool
from equipoise.tasks.wire.images import with_pictures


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
        """The digests of the files that the run froze."""
        return set(self.run.lock["digests"]["materials"].values())

    def tell(self, progress: Progress) -> None:
        self.progress = progress
        self.control.on_progress(progress)
