"""What git and a study's earlier runs say about the run that is about to start."""

from equipoise.design.adapter import Check
from equipoise.design.study import Study
from equipoise.errors import CheckFailed
from equipoise.flows.runs import stored_runs
from equipoise.ledger.database import Ledger
from equipoise.ledger.reuse import reusable_runs
from equipoise.results.records import Results, total_units
from equipoise.tasks.dispatch.reuse import Earlier
from equipoise.tasks.freeze.resume import open_run
from equipoise.tasks.preflight.unchanged import unchanged_reason


def unchanged_summary(study: Study) -> Results | None:
    """Return what stands for a run where the arms' files are as git has them, so that there is nothing to compare."""
    reason = unchanged_reason(study)
    if reason is None:
        return None
    nothing: Results = {
        "run": None,
        "contrasts": [],
        "reasons": [],
        "flags": [],
        "units": total_units([]),
        "spend_usd": 0,
    }
    return nothing | {"study": study.spec.name, "status": "complete", "unchanged": True, "headline": reason}


def freeze_checks(study: Study) -> list[Check]:
    """Return a warning if `run` would refuse the study as it now is."""
    try:
        with stored_runs(study.folder) as runs:
            if runs:
                open_run(study, runs[0].ledger)
    except CheckFailed as refusal:
        return [Check("freeze", False, " ".join(refusal.problems), warning=True)]
    return []


def earlier_runs(study: Study, ledger: Ledger) -> Earlier:
    """Return the runs whose replies a new run may reuse. Pilots are not among them."""
    return Earlier(study, reusable_runs(ledger, study.spec.name))
