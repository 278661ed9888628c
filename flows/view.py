"""Serves a study's reports from its ledger, with every item."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from equipoise.errors import InputError, describe
from equipoise.flows.report_server import listing, serving_pages, stored_pages
from equipoise.flows.runs import stored_run, stored_runs
from equipoise.flows.verifying import verify_stored
from equipoise.io.study_file import study_folder
from equipoise.ledger import events
from equipoise.ledger.run import Run
from equipoise.results.records import Verification
from equipoise.tasks.analysis.status import finished_results
from equipoise.tasks.report.dossier import run_dossier
from equipoise.tasks.report.history import history_of, history_page
from equipoise.tasks.report.items import chunks_of, ids_in
from equipoise.tasks.report.write import Report, chunks_in

HISTORY, KEPT_RUNS = "/runs/history.html", 3


@contextmanager
def viewing(path: str | Path, port: int = 0) -> Iterator[str]:
    """Serve a study's reports, and yield the latest's address. Unfinished runs are blind, so they are not served."""
    folder = study_folder(path)
    with stored_runs(folder) as runs:
        if not (latest := next(iter(_by_path(runs)), None)):
            raise InputError(f"{path}: no run has finished, so there is no report. Go on with: equipoise run {path}")
    with ExitStack() as stack:
        try:
            port = stack.enter_context(serving_pages(_Pages(folder), port=port))
        except OSError as error:
            raise InputError(f"Port {port}: {error.strerror}. Give another, with --port.") from None
        yield f"http://127.0.0.1:{port}{latest}"


def _by_path(runs: list[Run]) -> dict[str, Run]:
    """Return the finished runs by their reports' paths: registered runs first, and the latest first."""
    ordered = sorted(runs, key=lambda run: (run.kind != "run", -run.number))
    return {f"/runs/{run.label}/report.html": run for run in ordered if run.last(events.Finished)}


def _restatements(runs: list[Run]) -> list[str]:
    """Return the path of each report that an erratum has restated under corrected labels."""
    errata = (erratum for run in runs for erratum in run.events(events.Erratum))
    return [f"/{erratum['restated']['report']}" for erratum in errata if "restated" in erratum]


class _Pages:
    """Serves the pages of one study. The items of the runs last looked at are kept, packed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._items = lru_cache(KEPT_RUNS)(lambda label, errata: _Items(folder, label))

    def __call__(self, path: str) -> bytes | None:
        chunk = re.fullmatch(r"(.*)/items/([0-9]{1,9})", path)
        with stored_runs(self._folder) as runs:
            if path == HISTORY:
                return history_page(history_of([run for run in runs if run.kind == "run"]), self._folder.name).encode()
            finished = _by_path(runs)
            if (run := finished.get(f"{chunk[1]}/report.html" if chunk else path)) is None:
                if path == "/":
                    return listing([HISTORY, *finished, *_restatements(runs)])
                return stored_pages({"": self._folder}, f"/{path}") if path in _restatements(runs) else None
            if not chunk:
                return Report(run_dossier(run, finished_results(run), self._verification(run))).served_page()
            items = self._items(run.label, len(run.events(events.Erratum)))
        return items.chunk(int(chunk[2]))

    def _verification(self, run: Run) -> Verification:
        """Return the verification that the run's report was written with. A large run takes long to verify again."""
        with suppress(OSError, ValueError):
            stored: Verification = json.loads((run.folder(self._folder) / "verification.json").read_bytes())
            return stored
        return verify_stored(run, self._folder)


class _Items:
    """A run's chunks of items: those that its report holds, and then the rest, which a thread reads."""

    def __init__(self, folder: Path, label: str) -> None:
        report = folder / "runs" / label / "report.html"
        self._chunks, self._is_whole = chunks_in(report.read_bytes() if report.is_file() else b"")
        self._fault: str | None = None
        self._grown = threading.Condition()
        if not self._is_whole:
            threading.Thread(target=self._read_the_rest, args=[folder, label], daemon=True).start()

    def chunk(self, number: int) -> bytes:
        """Return a chunk once it is ready, or nothing if there are no more."""
        with self._grown:
            self._grown.wait_for(lambda: number < len(self._chunks) or self._is_whole or self._fault)
        if number >= len(self._chunks) and self._fault:
            raise InputError(f"{self._fault}. Write the report again with `equipoise report`.")
        return self._chunks[number] if number < len(self._chunks) else b""

    def _read_the_rest(self, folder: Path, label: str) -> None:
        try:
            held = {item for chunk in self._chunks for item in ids_in(chunk)}
            with stored_run(folder, label) as (run, _):
                for chunk in chunks_of(run_dossier(run, finished_results(run), None), lambda item, _: item not in held):
                    with self._grown:
                        self._chunks.append(chunk.packed)
                        self._grown.notify_all()
            self._is_whole = True
        except Exception as error:  # The reader must not take some of the items for all.
            self._fault = describe(error)
        with self._grown:
            self._grown.notify_all()
