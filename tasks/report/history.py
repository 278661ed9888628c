"""A study across its runs, so that a hosted model's silent change can be seen."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from equipoise.adapter import Plot, Section
from equipoise.ledger import events
from equipoise.ledger.reuse import reused_replies
from equipoise.ledger.run import Run
from equipoise.tasks.analysis.stored import stored_results
from equipoise.tasks.analysis.wording import interval_text, number, p_text, recommended_interval, spend_text
from equipoise.tasks.report.errata import figure_line
from equipoise.tasks.report.page import write_page
from equipoise.tasks.report.pointers import Pointed, pointed

SHOWN_RUNS = 60
_KEPT = (
    "name",
    "estimate",
    "interval",
    "interval_method",
    "inverted_interval",
    "degenerate",
    "p",
    "p_adjusted",
    "family",
    "decision",
)


def write_history(runs: Sequence[Run], folder: Path) -> dict[str, Any]:
    entries: list[dict[str, Any]] = []
    for run in runs:
        if results := stored_results(run):
            served = _served(run, results)
            entries.append(
                {name: results.get(name) for name in ("run", "status", "units", "retried", "spend_usd", "assumed_usd")}
                | {"rulebook": run.rulebook.number}
                | {"rulebook_changed": bool(entries) and run.rulebook.number != entries[-1]["rulebook"]}
                | {"at": results["seal"]["at"], "amended": bool(run.lock["amendment"]), "served": served}
                | {"served_changed": bool(entries) and served != entries[-1]["served"]}
                | {"contrasts": [{name: one.get(name) for name in _KEPT} for one in results["contrasts"]]}
                | {"errata": [_with_lines(one, results) for one in run.events(events.Erratum)]}
            )
    history = {"runs": entries, "report": "runs/history.html"}
    write_page(f"{folder.name}: history", list(history_sections(history)), folder / "runs" / "history.html")
    return history


def _served(run: Run, results: Mapping[str, Any]) -> list[str]:
    """Each seat's models and fingerprints, those of the replies that the run reused among them."""
    calls = chain(results["served"], reused_replies(run) if results.get("reused") else ())
    named = {(f"{one['seat']}:", one["model"], one.get("fingerprint")) for one in calls if "model" in one}
    return sorted({" ".join(filter(None, names)) for names in named})


def _with_lines(erratum: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    lines = [erratum["fault"], erratum["effect"], *(figure_line(results, one) for one in erratum["figures"])]
    return {"number": erratum["number"], "figures": erratum["figures"], "text": " ".join(lines)}


def history_sections(history: Mapping[str, Any]) -> Iterator[Section]:
    runs = [pointed(run, run["errata"], "withdrawn: see erratum") for run in history["runs"]]
    if not runs:
        yield Section("Runs", "No run has finished yet.")
        return
    table = [
        {"run": run["run"], "finished": run["at"], "status": str(run["status"]) + ", amended" * run["amended"]}
        | {"dropped": run["units"]["dropped"], "failed": run["units"]["failed"], "retried": run["retried"]}
        | {
            "spend": spend_text(run),
            "served by": "CHANGED: " * run["served_changed"] + "; ".join(run["served"]),
        }
        for run in runs
    ]
    shares = {name: [run["units"][name] / run["units"]["planned"] for run in runs] for name in ("dropped", "failed")}
    changes = {f"new model at run {run['run']}": run["run"] for run in runs if run["served_changed"]}
    attrition = Plot(
        "lines",
        "Attrition",
        [run["run"] for run in runs],
        shares,
        "run",
        "share of units",
        dict(list(changes.items())[-3:]),
    )
    marks = [
        f"From run {run['run']} on, replies are read and analysed under rulebook {run['rulebook']}. "
        "That alone can move a figure. `equipoise analyze --run N` gives an earlier run's under the newest."
        for run in runs
        if run["rulebook_changed"]
    ]
    yield Section("Runs", " ".join(marks), table=table, plots=[attrition])
    if errata := [f"Run {run['run']}, erratum {one['number']}: {one['text']}" for run in runs for one in run["errata"]]:
        yield Section("Errata", "\n".join(errata))
    for name in dict.fromkeys(one["name"] for run in runs for one in run["contrasts"]):
        found = [(run, one) for run in runs for one in run["contrasts"] if one["name"] == name]
        rows = [
            {
                "run": run["run"],
                "difference": number(one["estimate"], signed=True),
                "interval": interval_text(one),
                "p": p_text(one["p_adjusted"]),
            }
            for run, one in found
        ]
        found = found[-SHOWN_RUNS:]
        labels = [_label(run, one) for run, one in found]
        series = {"estimate": [one["estimate"] for _, one in found]}
        series |= {end: [recommended_interval(one)[at] for _, one in found] for at, end in enumerate(("low", "high"))}
        plot = Plot(
            "intervals", f"{name} in each run", labels, series, "treatment less control", marks={"no difference": 0}
        )
        yield Section(f"The contrast {name}", table=rows, plots=[plot])


def _label(run: Mapping[str, Any], contrast: Mapping[str, Any]) -> str:
    withdrawn = any(isinstance(one, Pointed) for one in (contrast["estimate"], *recommended_interval(contrast)))
    notes = " (new model)" * bool(run["served_changed"]) + " (withdrawn)" * withdrawn
    return f"run {run['run']}, {run['at'][:10]}{notes}"
