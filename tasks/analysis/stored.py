"""A run's results, from the ledger to results.json."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from equipoise.design.adapter import Stage
from equipoise.design.study import Study
from equipoise.io.files import sha256
from equipoise.ledger import events
from equipoise.ledger.database import usd
from equipoise.ledger.run import Run
from equipoise.results import run_notes
from equipoise.results.records import Results, Served, UsageTotal
from equipoise.tasks.analysis.drift import with_drift
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.analysis.from_tables import table_flags
from equipoise.tasks.analysis.proxied import proxied_rule
from equipoise.tasks.analysis.results import analyse
from equipoise.tasks.analysis.reused import reuse_flags
from equipoise.tasks.analysis.status import restore_results
from equipoise.tasks.replies.frozen import seats_with_sheets
from equipoise.tasks.wire.values import Usage
from equipoise.units.measure import Measure
from equipoise.units.rows import Outcome, Rows


def results_of(study: Study, run: Run, rows: Rows, label: str) -> Results:
    """Return the analysis of these rows, with the run's own usage, spend and history."""
    results = analyse(study, rows, of_calls=list(proxied_rule(study, run)))
    usage, served = _usage(run)
    simulated = sorted(name for name, seat in study.spec.seats.items() if seat.simulated)
    flags = [*_run_flags(run, label, simulated, served), *reuse_flags(run, served, results["contrasts"])]
    flags += table_flags(study, rows, seats_with_sheets(run))
    totals = run.totals()
    flags += _user_cost_flags(study, rows, usage, reused=totals["reused"])
    return results | {
        "run": run.number,
        "label": label,
        "simulated": bool(simulated),
        **totals,
        "flags": flags + results["flags"],
        "usage": usage,
        "served": served,
        "seal": run.last(events.Sealed),
        "report": f"runs/{run.label}/report.html",
    }


def finish(study: Study, run: Run) -> None:
    """Seal the grid, analyse it, and store the results, once and for all."""
    if run.last(events.Finished) is None:
        run.seal()
        rows = {stage.name: run.rows(stage.name) for stage in study.stages}
        results = results_of(study, run, rows, "registered" if run.kind == "run" else run.kind)
        results = with_drift(study, run, rows, results)
        content = (json.dumps(results, indent=1) + "\n").encode()
        run.ledger.store({sha256(content): content})
        run.note(events.Finished, status=results["status"], results=sha256(content))
    restore_results(run, study.folder)


def _usage(run: Run) -> tuple[list[UsageTotal], list[Served]]:
    """Return the tokens and cost of each stage, seat and arm, and the models that answered each seat."""
    totals: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    served: Counter[tuple[str, str, str, str]] = Counter()
    for stage, seat, arm, charged, detail in run.bills():
        total = totals[stage, seat, arm]
        total["attempts"] += 1
        total["with_usage"] += "usage" in detail
        total["unpriced"] += charged is None
        total["picodollars"] += charged or 0
        for kind, tokens in zip(Usage._fields, detail.get("usage", ()), strict=False):
            total[kind] += tokens
        if "model" in detail:
            served[seat, detail["model"], detail.get("route", ""), detail.get("fingerprint", "")] += 1
    usage: list[UsageTotal] = [
        {
            "stage": stage,
            "seat": seat,
            "arm": arm,
            "attempts": total["attempts"],
            "with_usage": total["with_usage"],
            "input_tokens": total["input"],
            "cache_read_tokens": total["cache_read"],
            "cache_write_tokens": total["cache_write"],
            "output_tokens": total["output"],
            "cost_usd": None if total["unpriced"] else usd(total["picodollars"]),
        }
        for (stage, seat, arm), total in sorted(totals.items())
    ]
    return usage, [
        {"seat": seat, "model": model, "route": route, "fingerprint": fingerprint, "calls": calls}
        for (seat, model, route, fingerprint), calls in sorted(served.items())
    ]


def _user_cost_flags(study: Study, rows: Rows, usage: Sequence[UsageTotal], *, reused: int) -> Iterator[str]:
    """Yield what a simulated user cost, since no unit's `cost_usd` holds that."""
    stage = study.stage()
    users = set(stage.episodes.other_seats if stage.episodes else ()) - set(stage.seats)
    costs = [total["cost_usd"] for total in usage if total["stage"] == stage.name and total["seat"] in users]
    if any(costs) and None not in costs:
        played = sum(row.outcome not in (Outcome.SKIPPED, Outcome.PENDING) for row in rows[stage.name])
        # A reused reply cost nothing in this run, so the bill then gives no price for an episode.
        yield run_notes.user_cost(round(sum(filter(None, costs)), 12), None if reused else played)


def _run_flags(run: Run, label: str, simulated: Sequence[str], served: Sequence[Served]) -> Iterator[str]:
    """Yield what a reader must know of how the run was made."""
    if simulated:
        yield run_notes.simulated(simulated)
    if run.is_older and run.last(events.Finished) is None:
        yield run_notes.begun_by(run.lock["equipoise"])
    if label in run_notes.LABEL_NOTES:
        yield run_notes.LABEL_NOTES[label]
    if amendment := run.lock.get("amendment"):
        yield run_notes.amended(amendment)
    yield from (run_notes.looked_early(look["at"], look["pending"]) for look in run.events(events.Looked))
    yield from (run_notes.gave_up(event["seat"]) for event in run.events(events.GaveUp))
    if diverged := run.events(events.Diverged):
        yield run_notes.diverged(len(diverged))
    seats = run.lock["design"]["seats"]
    models = {
        (entry["seat"], entry["model"]) for entry in served if entry["model"] not in seats[entry["seat"]]["loras"]
    }
    counts = Counter(seat for seat, _ in models)
    yield from (run_notes.several_models(seat, count) for seat, count in sorted(counts.items()) if count > 1)


def frozen_stages(run: Run) -> list[Stage]:
    """Return a run's stages as far as its lock describes them, which is enough to read its rows."""
    return [
        Stage(
            name=frozen["name"],
            plan=lambda rows: (),
            score_range=frozen["score_range"],
            better=frozen["better"],
            judge=frozen["judge"],
            grades=frozen["grades"],
            measures=[Measure(**measure) for measure in frozen.get("measures", ())],
            supplies=frozen.get("supplies", ["score"]),
            against=frozen.get("against"),
        )
        for frozen in run.lock["stages"]
    ]


def graded_rows(run: Run) -> Rows:
    """Return a run's stored rows, with each judge's grades on the units that it graded."""
    stages = frozen_stages(run)
    return graded(stages, {stage.name: run.rows(stage.name) for stage in stages})
