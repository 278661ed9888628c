"""Brings another study folder's replies into a ledger, where reuse finds them like those of any earlier run."""

from pathlib import Path

from equipoise.design.study import Study
from equipoise.errors import InputError
from equipoise.flows.runs import stored_runs
from equipoise.io.study_file import STUDY_FILE
from equipoise.ledger.copying import copy_as_baseline
from equipoise.ledger.database import Ledger
from equipoise.ledger.reuse import reusable_runs
from equipoise.tasks.dispatch.reuse import Earlier


def baseline_folder(path: str | Path) -> Path:
    """Return the folder that `--baseline` names. It may be empty, as a cache is at first, but a typo must not cost."""
    folder = Path(path).expanduser().resolve()
    folder = folder.parent if folder.name == STUDY_FILE else folder
    if not folder.is_dir():
        raise InputError(
            f"--baseline: there is no folder {path}. Check the path. If a cache was empty, make the folder."
        )
    if (folder / "ledger.sqlite").exists() or (folder / "lock.json").exists():
        raise InputError(f"--baseline: {path} is only a part of a study. Give the folder that holds runs/.")
    return folder


def take_baseline(study: Study, ledger: Ledger, folder: Path) -> int:
    """Copy each run of the baseline that answers a call of the study's first stage, and return how many do.

    The copies let the run resume and verify once the baseline has gone, and serve as a baseline in its turn.
    """
    if not ((folder / STUDY_FILE).exists() or (folder / "runs" / "ledger.sqlite").exists()):
        return 0
    with stored_runs(folder) as runs:
        if not runs:
            return 0
        theirs = Earlier(study, reusable_runs(runs[0].ledger, runs[0].study))
        needed = theirs.runs_of_use()
        held = [run.lock for run in reusable_runs(ledger, study.spec.name)]
        for run in theirs.runs:
            if run.id in needed and run.lock not in held:
                copy_as_baseline(run, ledger, study.spec.name)
    return len(needed)
