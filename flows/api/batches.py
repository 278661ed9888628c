"""The functions that end a run's batches early, or settle one that Equipoise cannot."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from equipoise.errors import InputError, suggest
from equipoise.results.records import Json

if TYPE_CHECKING:
    from equipoise.tasks.dispatch.control import Control


def cancel(folder: str | Path, *, control: "Control | None" = None) -> Json:
    """Cancel the open batches, wait for them to end, and keep the replies that had finished. Nothing is sent."""
    from equipoise.design.loading import load_study
    from equipoise.flows.api.running import until_stopped
    from equipoise.flows.protocol import collect_cancelled
    from equipoise.flows.runs import stored_run
    from equipoise.ledger.batches import cancel_batches, open_batches
    from equipoise.tasks.freeze.resume import open_run

    study = load_study(folder)
    with stored_run(folder) as (run, _):
        if not open_batches(run):
            raise InputError(f"{folder}: run {run.label} has no open batch, so there is nothing to cancel.")
        open_run(study, run.ledger)
        # Noted at once, since a process that is waiting for the batches holds the study until they end.
        cancel_batches(run)
        summary = until_stopped("run", study, partial(collect_cancelled, study), control)
        return summary | {"open_batches": len(open_batches(run))}


def settle(
    folder: str | Path, batch: str, *, id: str | None = None, never_created: bool = False, lost: bool = False
) -> Json:
    """Record what the provider's console says of a batch: its `id`, that it was `never_created`, or that it is `lost`.

    The next `run` acts on that.
    """
    from equipoise.flows.runs import stored_run
    from equipoise.ledger import events
    from equipoise.ledger.batches import batches_of

    if [bool(id and id.strip()), never_created, lost].count(True) != 1:
        raise InputError("Give one of --id ID, --never-created and --lost.")
    with stored_run(folder) as (run, _), run.ledger.hold_study(run.study) as free:
        if not free:
            raise InputError(f"{folder}: another process is running this study. Stop it first.")
        batches = batches_of(run)
        asked = {candidate.token: candidate for candidate in batches if candidate.asked_at and not candidate.ending}
        in_doubt = asked.get(batch)
        if in_doubt is None:
            raise InputError(f'{folder}: run {run.label} is waiting for no batch "{batch}". {suggest(batch, asked)}')
        if in_doubt.id and not (in_doubt.by_hand or lost):
            raise InputError(
                f"The provider created this batch, as {in_doubt.id}. If its results are gone, give --lost."
            )
        if id and any(other.id == id.strip() for other in batches if other is not in_doubt):
            raise InputError(f"{id} is another batch of this run. Look for one of {in_doubt.calls:,} calls.")
        if id:
            run.note(events.BatchCreated, token=batch, id=id.strip(), by_hand=True)
        else:
            run.note(events.BatchLost if lost else events.BatchNotCreated, token=batch)
    return {"study": run.study, "run": run.number, "batch": batch, "calls": in_doubt.calls}
