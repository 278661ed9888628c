"""All that a report rests on, gathered from the ledger."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from equipoise.adapter import Stage
from equipoise.ledger.events import Erratum
from equipoise.ledger.run import Run, list_runs
from equipoise.tasks.analysis.stored import attrition_log, frozen_stages
from equipoise.tasks.render.contracts import request_parts
from equipoise.tasks.report import Json
from equipoise.tasks.report.pointers import pointed
from equipoise.units import Row, Rows

Prompts = Mapping[str, Sequence[tuple[str, str]]]
"""For each unit, the role and the text of each part of its request."""
WITHHELD = "[Not printed here. `equipoise export` has this reply.]"


@dataclass(frozen=True)
class Dossier:
    """Results from another tool come with no lock, stages, events or verification."""

    results: Json
    rows: Rows
    prompts_of: Callable[[Sequence[Row]], Prompts]
    lock: Json | None = None
    stages: Sequence[Stage] = ()
    events: Sequence[Json] = ()
    verification: Json | None = None
    attrition: Sequence[Json] = ()

    @property
    def errata(self) -> list[Json]:
        return [event for event in self.events if event["event"] == "erratum"]


def run_dossier(run: Run, results: Json, verification: Json | None, rows: Rows | None = None) -> Dossier:
    def prompts_of(rows: Sequence[Row]) -> Prompts:
        return {unit: request_parts(body) for unit, body in run.requests([row.unit for row in rows])}

    rows = dict(rows or {stage["name"]: run.rows(stage["name"]) for stage in run.lock["stages"]})
    if withheld := set(results.get("adapter", {}).get("withheld", ())):
        rows = {
            stage: [replace(row, text=WITHHELD, fields={}) if row.unit in withheld else row for row in found]
            for stage, found in rows.items()
        }
    events = [event for event in run.history() if results["label"] != "exploratory" or event["event"] != "erratum"]
    lock, stages = _shown_lock(run), [stage for stage in frozen_stages(run) if stage.name in rows]
    return Dossier(results, rows, prompts_of, lock, stages, events, verification, attrition_log(run))


def _shown_lock(run: Run) -> Json:
    """An amendment quotes the figures of earlier runs, which may since have been corrected."""
    if not (amendment := run.lock["amendment"]):
        return run.lock
    errata = {one.number: one.events(Erratum) for one in list_runs(run.ledger, run.study)}
    seen = [pointed(one, errata.get(one["run"], ()), f"see run {one['run']}'s erratum") for one in amendment["seen"]]
    return {**run.lock, "amendment": {**amendment, "seen": seen}}
