"""A study across its runs, so that a hosted model's silent change can be seen."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict, cast

from equipoise.design.adapter import Plot, Section
from equipoise.ledger import events
from equipoise.ledger.reuse import reused_replies
from equipoise.ledger.run import Run
from equipoise.results.contrasts import ContrastResult
from equipoise.results.errata import CorrectedFigure, Erratum
from equipoise.results.records import Count, Results, Status, Units
from equipoise.results.wording import interval_text, number, p_text, spend_text
from equipoise.tasks.analysis.reused import models_by_seat
from equipoise.tasks.analysis.stored import stored_results
from equipoise.tasks.report.errata import figure_line
from equipoise.tasks.report.page import write_page
from equipoise.tasks.report.pointers import Pointed, pointed

SHOWN_RUNS = 60
_KEPT = (
    "name",
    "estimate",
    "interval",
    "interval_method",
    "level",
    "inverted_interval",
    "degenerate",
    "p",
    "p_adjusted",
    "family",
    "decision",
)


class PastErratum(TypedDict):
    number: int
    figures: list[CorrectedFigure]
    text: str


class PastRun(TypedDict):
    """A finished run in a study's history. Its contrasts have only the keys that the history shows."""

    run: int
    status: Status
    units: Units
    retried: int | None
    spend_usd: float | None
    assumed_usd: float | None
    rulebook: int
    rulebook_changed: bool
    at: str
    amended: bool
    served: list[str]
    served_changed: bool
    contrasts: list[ContrastResult]
    errata: list[PastErratum]


class History(TypedDict):
    runs: list[PastRun]
    report: str


def write_history(runs: Sequence[Run], folder: Path) -> History:
    """Write the page that follows a study across its finished runs, and return its figures."""
    past: list[PastRun] = []
    for run in runs:
        if results := stored_results(run):
            past.append(_past_run(run, results, past[-1] if past else None))
    history: History = {"runs": past, "report": "runs/history.html"}
    write_page(f"{folder.name}: history", list(history_sections(history)), folder / "runs" / "history.html")
    return history


def _past_run(run: Run, results: Results, before: PastRun | None) -> PastRun:
    served, rulebook, seal = _served(run, results), results.get("rulebook", 1), results["seal"]
    return {
        "run": run.number,
        "status": results["status"],
        "units": results["units"],
        "retried": results["retried"],
        "spend_usd": results["spend_usd"],
        "assumed_usd": results.get("assumed_usd"),
        "rulebook": rulebook,
        "rulebook_changed": before is not None and rulebook != before["rulebook"],
        "at": seal["at"] if seal else "",
        "amended": bool(run.lock["amendment"]),
        "served": served,
        "served_changed": before is not None and served != before["served"],
        "contrasts": [cast(ContrastResult, {key: entry.get(key) for key in _KEPT}) for entry in results["contrasts"]],
        "errata": [_past_erratum(erratum, results) for erratum in run.events(events.Erratum)],
    }


def _served(run: Run, results: Results) -> list[str]:
    """Return each seat's models and fingerprints, with those of the replies that the run reused."""
    calls = [*results["served"], *(reused_replies(run) if results.get("reused") else ())]
    return sorted(f"{seat}: {model}".strip() for seat, models in models_by_seat(calls).items() for model in models)


def _past_erratum(erratum: Erratum, results: Results) -> PastErratum:
    lines = [erratum["fault"], erratum["effect"], *(figure_line(results, figure) for figure in erratum["figures"])]
    return {"number": erratum["number"], "figures": erratum["figures"], "text": " ".join(lines)}


def history_sections(history: History) -> Iterator[Section]:
    """Yield the table of runs, their errata, and each contrast across the runs."""
    runs = [pointed(run, run["errata"], "withdrawn: see erratum") for run in history["runs"]]
    if not runs:
        yield Section("Runs", "No run has finished yet.")
        return
    table = [
        {"run": run["run"], "finished": run["at"], "status": str(run["status"]) + ", amended" * run["amended"]}
        | {"dropped": run["units"]["dropped"], "failed": run["units"]["failed"], "retried": run["retried"]}
        | {
            "spend": spend_text({"spend_usd": run["spend_usd"], "assumed_usd": run["assumed_usd"]}),
            "served by": "CHANGED: " * run["served_changed"] + "; ".join(run["served"]),
        }
        for run in runs
    ]
    losses: list[Count] = ["dropped", "failed"]
    shares = {str(name): [run["units"][name] / run["units"]["planned"] for run in runs] for name in losses}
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
    if errata := [
        f"Run {run['run']}, erratum {erratum['number']}: {erratum['text']}" for run in runs for erratum in run["errata"]
    ]:
        yield Section("Errata", "\n".join(errata))
    for name in dict.fromkeys(contrast["name"] for run in runs for contrast in run["contrasts"]):
        found = [(run, contrast) for run in runs for contrast in run["contrasts"] if contrast["name"] == name]
        rows = [
            {
                "run": run["run"],
                "difference": number(contrast["estimate"], signed=True),
                "interval": interval_text(contrast),
                "p": p_text(contrast["p_adjusted"]),
            }
            for run, contrast in found
        ]
        found = found[-SHOWN_RUNS:]
        labels = [_label(run, contrast) for run, contrast in found]
        series = {"estimate": [contrast["estimate"] for _, contrast in found]}
        series |= {end: [contrast["interval"][at] for _, contrast in found] for at, end in enumerate(("low", "high"))}
        plot = Plot(
            "intervals", f"{name} in each run", labels, series, "treatment less control", marks={"no difference": 0}
        )
        yield Section(f"The contrast {name}", table=rows, plots=[plot])


def _label(run: PastRun, contrast: ContrastResult) -> str:
    withdrawn = any(isinstance(figure, Pointed) for figure in (contrast["estimate"], *contrast["interval"]))
    notes = " (new model)" * bool(run["served_changed"]) + " (withdrawn)" * withdrawn
    return f"run {run['run']}, {run['at'][:10]}{notes}"
