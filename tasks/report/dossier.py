"""All that a report rests on, gathered from the ledger."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from equipoise.design.adapter import Stage
from equipoise.io.pictures import Picture, preview_address
from equipoise.ledger import events
from equipoise.ledger.run import Run, list_runs
from equipoise.results.errata import Erratum
from equipoise.results.labels import LabelSet
from equipoise.results.lock import Lock
from equipoise.results.records import DeadCall, Json, Results, Verification
from equipoise.tasks.analysis.labelled import decided_by_labels
from equipoise.tasks.analysis.relabelling import stored_restatement
from equipoise.tasks.analysis.stored import attrition_log, frozen_stages
from equipoise.tasks.render.contracts import request_parts
from equipoise.tasks.report.pointers import pointed
from equipoise.tasks.wire.images import pictures_in
from equipoise.units.rows import Row, Rows

Prompts = Mapping[str, Sequence[tuple[str, str]]]
"""For each unit, the role and the text of each part of its request. A picture's text is a data address."""
WITHHELD = "[Not printed here. `equipoise export` has this reply.]"


@dataclass(frozen=True)
class Dossier:
    """The results, rows and history that a report is made from.

    Results from another tool come with no lock, stages, events or verification.
    """

    results: Results
    rows: Rows
    prompts_of: Callable[[Sequence[Row]], Prompts]
    lock: Lock | None = None
    stages: Sequence[Stage] = ()
    events: Sequence[Json] = ()
    errata: Sequence[Erratum] = ()
    label_sets: Sequence[LabelSet] = ()
    verification: Verification | None = None
    attrition: Sequence[DeadCall] = ()
    restated: Results | None = None
    """The results under the labels that the last such erratum gives."""


def run_dossier(run: Run, results: Results, verification: Verification | None, rows: Rows | None = None) -> Dossier:
    """Return a run's dossier. `rows` replace the stored ones in an exploratory or restated analysis."""

    @lru_cache(maxsize=256)
    def preview(picture: Picture) -> str:
        return preview_address(run.ledger.blob(picture.digest), picture.media_type)

    def parts_of(body: bytes) -> list[tuple[str, str]]:
        return [*(("image", preview(picture)) for picture in pictures_in(body)), *request_parts(body)]

    def prompts_of(rows: Sequence[Row]) -> Prompts:
        return {unit: parts_of(body) for unit, body in run.requests([row.unit for row in rows])}

    rows = dict(rows or {stage["name"]: run.rows(stage["name"]) for stage in run.lock["stages"]})
    if withheld := set(results["adapter"].get("withheld", ())):
        rows = {
            stage: [
                replace(row, text=WITHHELD, fields={}, transcript=None) if row.unit in withheld else row
                for row in found
            ]
            for stage, found in rows.items()
        }
    is_registered = results["label"] not in (
        "exploratory",
        "restated",
    )  # Errata and labels speak of the registered results alone.
    errata = run.events(events.Erratum) if is_registered else []
    label_sets = run.events(events.Agreement) if is_registered else []
    results = decided_by_labels(results, label_sets)
    lock, stages = _shown_lock(run), [stage for stage in frozen_stages(run) if stage.name in rows]
    restated = next((stored_restatement(run, erratum) for erratum in reversed(errata) if "restated" in erratum), None)
    history = run.history(), errata, label_sets, verification, attrition_log(run), restated
    return Dossier(results, rows, prompts_of, lock, stages, *history)


def _shown_lock(run: Run) -> Lock:
    """Return the lock, with a pointer on each figure that its amendment quotes and an erratum has corrected."""
    if not (amendment := run.lock["amendment"]):
        return run.lock
    errata = {earlier.number: earlier.events(events.Erratum) for earlier in list_runs(run.ledger, run.study)}
    seen = [
        pointed(earlier, errata.get(earlier["run"], ()), f"see run {earlier['run']}'s erratum")
        for earlier in amendment["seen"]
    ]
    return {**run.lock, "amendment": {**amendment, "seen": seen}}
