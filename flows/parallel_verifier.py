"""Verifies a run as it ends. A large run is verified in a second process, while the first one analyses it."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from equipoise.design.study import Study
from equipoise.errors import InputError
from equipoise.flows.runs import study_ledger
from equipoise.flows.verifying import verify_stored
from equipoise.ledger.run import Run, get_run
from equipoise.processes.user_code import Child, ChildError, Pool
from equipoise.results.records import Verification

UNITS_FOR_A_SECOND_PROCESS = range(5_000, 100_000)
"""A smaller run gains less than the process costs to start, and a larger run has more need of the memory."""
LONGEST_S = 3600


class ParallelVerifier:
    """Make one before the calls are sent, so that a second process has loaded by the time they end. Close it after."""

    def __init__(self, study: Study, run: Run) -> None:
        self._study, self._run = study, run
        self._second: Pool | None = None
        self._verdict: Future[Verification] | None = None
        if run.lock["preflight"]["units"] in UNITS_FOR_A_SECOND_PROCESS:
            load = partial(_load, study.folder, study.spec.dispatch.ledger)
            self._second = Pool(partial(Child, "the verifier", load, LONGEST_S), 1)
            self._second.submit(None)

    def begin(self) -> None:
        """Start on the units and calls, which must all have ended."""
        self._verdict = self._second.submit(self._run.id) if self._second else None

    def result(self) -> Verification:
        """Return the verification, once the results are stored.

        The second process can only confirm a run: it lacks any scorer or format that the user's own script defined.
        """
        with suppress(ChildError, InputError):
            if self._verdict and (verdict := self._verdict.result())["verified"]:
                return verdict
        return verify_stored(self._run, self._study.folder, run_code=True)

    def close(self) -> None:
        if self._second:
            self._second.close()


def _load(folder: Path, ledger_url: str | None) -> Callable[[int | None], Verification | None]:
    """Return the second process's function, which verifies the run with an id. Given None, it does nothing."""
    for module in ("equipoise.tasks.verify.run", "equipoise.adapters.prompt", "scipy.special"):
        import_module(module)
    gc.set_threshold(150_000, 50)  # Verification makes many objects and few cycles.

    def verify(run_id: int | None) -> Verification | None:
        if run_id is None:
            return None
        with study_ledger(folder, ledger_url) as ledger:
            run = get_run(ledger, run_id)
            wait = partial(_wait_for, run.folder(folder) / "results.json")
            return verify_stored(run, folder, run_code=True, wait_for_results=wait)

    return verify


def _wait_for(file: Path) -> None:
    while not file.exists():
        time.sleep(0.02)
