"""Restates a finished run's results with its units under the labels that an erratum gives them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from equipoise.design.study import Study
from equipoise.errors import InputError, unknown
from equipoise.ledger import events
from equipoise.ledger.run import Run
from equipoise.results import run_notes
from equipoise.results.errata import Erratum
from equipoise.results.records import Json, Results
from equipoise.tasks.analysis.from_tables import table_flags
from equipoise.tasks.analysis.proxied import proxied_rule
from equipoise.tasks.analysis.results import analyse
from equipoise.tasks.analysis.status import finished_results
from equipoise.tasks.replies.frozen import seats_with_sheets
from equipoise.units.rows import Rows

_OF_CONTRASTS = ("treatment_mean", "control_mean", "estimate", "interval", "p", "p_adjusted", "significant", "decision")


def labels_after(run: Run, study: Study, relabel: Mapping[str, str]) -> dict[str, str]:
    """Return the right label of each mislabelled arm, with earlier errata taken into account.

    An old label is always the one that the run stored. A new one may be an arm, or a treatment that no arm registers.
    """
    faults = unknown("--relabel", "arm", relabel, study.arms)
    for new in set(relabel.values()) - set(study.arms):
        if near := get_close_matches(new.casefold(), study.arms, n=1, cutoff=0.85):
            faults.append(
                f'--relabel: there is no arm "{new}". Did you mean "{near[0]}"? A new label must differ more.'
            )
        elif not (new.strip() and new.isprintable()):
            faults.append("--relabel: a new label must be one line of text, as in --relabel gated=ungated.")
    if run.is_older:
        faults.append("--relabel: an earlier release made this run. Use `run --reuse`, and relabel the new run.")
    if study.spec.stopping:
        faults.append("--relabel: this run's looks chose what to send by the old labels. Correct it with --figure.")
    if any(stage.against for stage in study.stages):
        faults.append("--relabel: a pairwise judge saw the pairs that the old labels made. Correct it with --figure.")
    if faults:
        raise InputError(*faults)
    earlier = [erratum["restated"]["labels"] for erratum in run.events(events.Erratum) if "restated" in erratum]
    before = earlier[-1] if earlier else {}
    labels = {old: new for old, new in sorted({**before, **relabel}.items()) if old != new}
    if labels == before:
        raise InputError("--relabel: the arms have these labels already, so nothing would change.")
    return labels


def relabelled_rows(run: Run, labels: Mapping[str, str]) -> Rows:
    """Return the run's rows under these labels. Arms that now share a label count as further draws of it."""
    arms, draws = sorted(set(run.key.values())), run.lock["design"]["draws"]
    new = [labels.get(arm, arm) for arm in arms]
    places = {arm: (new[at], draws * new[:at].count(new[at])) for at, arm in enumerate(arms)}
    return {
        stage["name"]: [
            replace(row, arm=places[row.arm][0], draw=row.draw + places[row.arm][1]) for row in run.rows(stage["name"])
        ]
        for stage in run.lock["stages"]
    }


def restated_results(study: Study, run: Run, labels: Mapping[str, str], number: int) -> Results:
    """Return the registered analysis of the stored scores under these labels. `study` is the frozen one."""
    stored, rows = finished_results(run), relabelled_rows(run, labels)
    stored.pop("drift", None)  # The monitor compared the arms under their old labels.
    results = analyse(study, rows, of_calls=list(proxied_rule(study, run)), own_figures=False)
    simulated = sorted(name for name, seat in study.spec.seats.items() if seat.simulated)
    flags = [run_notes.restated(number, labels), *([run_notes.simulated(simulated)] if simulated else [])]
    flags += table_flags(study, rows, seats_with_sheets(run))
    return {
        **stored,
        **results,
        "study": stored["study"],
        "label": "restated",
        "adapter": {**stored["adapter"], "figures": {}, "sections": []},
        "flags": flags + results["flags"],
        "usage": [{**total, "arm": labels.get(total["arm"], total["arm"])} for total in stored["usage"]],
        "report": f"runs/{run.label}/erratum-{number}/report.html",
    }


def stored_restatement(run: Run, erratum: Erratum) -> Results:
    """Return the results that an erratum restated."""
    results: Results = json.loads(run.ledger.blob(erratum["restated"]["results"]))
    return results


def changed_figures(stored: Results, restated: Results) -> Iterator[tuple[str, Any]]:
    """Yield the place of each main figure that the labels change, and its new value, or None if it has none."""
    if stored["status"] != restated["status"]:
        yield "status", restated["status"]
    tables: dict[str, tuple[Any, Any, tuple[str, ...], tuple[str, ...]]] = {
        "contrasts": (stored["contrasts"], restated["contrasts"], ("name",), _OF_CONTRASTS),
        "arms": (stored["arms"], restated["arms"], ("arm", "seat", "stage", "measure"), ("mean",)),
    }
    for table, (old, new, keys, figures) in tables.items():
        named: dict[tuple[Any, ...], Json] = {tuple(map(entry.get, keys)): entry for entry in new}
        for at, entry in enumerate(old):
            now = named.get(tuple(map(entry.get, keys)), {})
            for figure in figures:
                value = None if now.get(figure) == [None, None] else now.get(figure)
                if entry.get(figure) not in (None, [None, None], value):
                    yield f"{table}[{at}].{figure}", value
