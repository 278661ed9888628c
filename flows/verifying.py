"""Verifies a stored run, and writes its report again."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from equipoise.design.loading import adapter_class
from equipoise.errors import InputError
from equipoise.io.files import write_json
from equipoise.io.materials import Materials
from equipoise.ledger import events
from equipoise.ledger.run import Run
from equipoise.results.records import Verification
from equipoise.tasks.analysis.status import restore_results


def verify_stored(
    run: Run, folder: Path, *, run_code: bool = False, wait_for_results: Callable[[], None] = lambda: None
) -> Verification:
    """Verify a run, with its adapter's independent check. A study's own adapter is loaded only with `run_code`."""
    from equipoise.tasks.verify.run import verify_run

    name, check = run.lock["design"]["adapter"], None
    own = ":" in name
    if run_code or not own:
        with suppress(InputError):  # The verifier then names the adapter's figures as unchecked.
            kind = adapter_class(name, Materials(folder, run.materials() if own else {}))
            check = vars(kind).get("independent_check")
    verification = verify_run(run.ledger, run.id, run.folder(folder), check, wait_for_results)
    if own and check and verification["mismatches"] and not run.last(events.OwnCheckFailed):
        others = verify_run(run.ledger, run.id, run.folder(folder), None)["mismatches"]
        if not others:
            run.note(events.OwnCheckFailed, mismatches=verification["mismatches"])
    elif not check and (failed := run.last(events.OwnCheckFailed)):
        verification |= {"verified": False, "mismatches": [*verification["mismatches"], *failed["mismatches"]]}
    return verification


def reissue(run: Run, folder: Path, *, only_if_missing: bool = False) -> None:
    """Verify a finished run, and write its report."""
    from equipoise.tasks.report.write import write_run_report

    restore_results(run, folder)
    verification = verify_stored(run, folder)
    if only_if_missing and (run.folder(folder) / "report.html").exists():
        write_json(run.folder(folder) / "verification.json", verification)
    else:
        write_run_report(run, folder, verification)
