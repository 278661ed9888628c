"""Keeps rendered requests from preflight until the ledger stores them, so that none is rendered twice."""

import pickle
import weakref
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from equipoise.tasks.render.units import PlannedUnit

IN_MEMORY_BYTES = 4_000_000


class Spool:
    """A list of planned units that moves to a nameless file once it is large. It can be read many times."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._count = 0
        weakref.finalize(self, self._file.close)

    def add(self, unit: PlannedUnit) -> None:
        self._file.write(pickle.dumps(tuple(unit)))
        self._count += 1

    def __iter__(self) -> Iterator[PlannedUnit]:
        self._file.seek(0)
        return (PlannedUnit(*pickle.load(self._file)) for _ in range(self._count))
