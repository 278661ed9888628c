"""A study across its runs, so that a hosted model's silent change can be seen."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict, cast

from equipoise.io.files import write_whole
from equipoise.ledger import events
from equipoise.ledger.reuse import reused_replies
from equipoise.ledger.run import Run
from equipoise.results.arms import ArmMean, MeasureWords, Ranked
from equipoise.results.contrasts import ContrastResult
from equipoise.results.drift import Drift
from equipoise.results.drift_wording import accepted_line, alarm_lines, quiet_line
from equipoise.results.errata import CorrectedFigure, Erratum
from equipoise.results.gate import Decision, gate_of
from equipoise.results.intervals import method_names
from equipoise.results.records import Count, Results, Status, UnitKind, Units
from equipoise.results.scales import Scale, arm_label, main_measure, scale_of
from equipoise.results.sections import Section
from equipoise.results.wording import interval_text, money, number, p_text, spend_text
from equipoise.tasks.analysis.labelled import decided_by_labels
from equipoise.tasks.analysis.reused import models_by_seat
from equipoise.tasks.analysis.status import stored_results
from equipoise.tasks.report.errata import figure_line
from equipoise.tasks.report.markdown import Link
from equipoise.tasks.report.page import page_of
from equipoise.tasks.report.plots import Trend
from equipoise.tasks.report.pointers import pointed
from equipoise.units.measure import OF_THE_CALL

LINES_IN_A_PLOT, MOST_MARKS = 6, 5
_KEPT = (
    "name",
    "measure",
    "estimate",
    "interval",
    "level",
    "interval_method",
    "inverted_interval",
    "degenerate",
    "p",
    "p_adjusted",
    "family",
    "decision",
)


class PastErratum(TypedDict):
    """An erratum, as the history lists it."""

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
    arms: list[ArmMean]
    measure_words: list[MeasureWords]
    unit_kind: UnitKind | None
    ranking: list[Ranked] | None
    gate: Decision | None
    drift: Drift | None
    accepted: str | None
    """The reason for which a new baseline started after this run."""


class History(TypedDict):
    """A study's finished runs, and the path of the page that shows them."""

    runs: list[PastRun]
    report: str


class _Point(NamedTuple):
    """One run's value on a line of the history."""

    value: float | None
    interval: Sequence[float | None] = ()
    words: str = ""


def write_history(runs: Sequence[Run], folder: Path) -> History:
    """Write the page that follows a study across its finished runs, and return its figures."""
    history = history_of(runs)
    write_whole(folder / history["report"], history_page(history, folder.name))
    return history


def history_of(runs: Sequence[Run]) -> History:
    """Return the figures of a study's finished runs."""
    past: list[PastRun] = []
    for run in runs:
        if results := stored_results(run):
            decided = decided_by_labels(results, run.events(events.Agreement))
            past.append(_past_run(run, decided, past[-1] if past else None))
    return {"runs": past, "report": "runs/history.html"}


def history_page(history: History, name: str) -> str:
    """Return the history as HTML."""
    sections = list(history_sections(history))
    opening = sections.pop(0).text if history["runs"] and history["runs"][-1]["drift"] else ""
    last = history["runs"][-1] if history["runs"] else None
    is_alarm = last and last["drift"] and last["drift"]["alarm"] and not last["accepted"]
    return page_of(f"{name}: history", sections, finding=opening, verdict="fail" if is_alarm else "", contents=True)


def _past_run(run: Run, results: Results, before: PastRun | None) -> PastRun:
    """Return what the history keeps of one run."""
    served, rulebook, seal = _served(run, results), results.get("rulebook", 1), results["seal"]
    accepted, errata = run.last(events.Accepted), run.events(events.Erratum)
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
        "errata": [_past_erratum(erratum, results) for erratum in errata],
        "arms": results.get("arms", []),
        "measure_words": results.get("measure_words", []),
        "unit_kind": results.get("unit_kind"),
        "ranking": results.get("ranking"),
        "gate": gate_of(results | {"errata": errata}),
        "drift": results.get("drift"),
        "accepted": accepted["reason"] if accepted else None,
    }


def _served(run: Run, results: Results) -> list[str]:
    """Return each seat's models and fingerprints, with those of the replies that the run reused."""
    calls = [*results["served"], *(reused_replies(run) if results.get("reused") else ())]
    return sorted(f"{seat}: {model}".strip() for seat, models in models_by_seat(calls).items() for model in models)


def _past_erratum(erratum: Erratum, results: Results) -> PastErratum:
    """Return what the history keeps of one erratum."""
    lines = [erratum["fault"], erratum["effect"], *(figure_line(results, figure) for figure in erratum["figures"])]
    return {"number": erratum["number"], "figures": erratum["figures"], "text": " ".join(lines)}


def history_sections(history: History) -> Iterator[Section]:
    """Yield any drift, each arm's level across the runs, and then the gaps, decisions, rankings, cost and failures."""
    runs = [pointed(run, run["errata"], "withdrawn: see erratum") for run in history["runs"]]
    if not runs:
        yield Section("Runs", "No run has finished yet.")
        return
    last = runs[-1]
    if drift := last["drift"]:
        scale = _scale(last, drift["measure"])
        lines = list(alarm_lines(drift, scale, last["run"])) or [quiet_line(drift, scale)]
        yield Section("Drift", accepted_line(last["run"], last["accepted"]) if last["accepted"] else "\n".join(lines))
    yield from _levels(runs)
    yield from _gaps(runs)
    if any(run["gate"] for run in runs):
        yield Section("Decisions", table=[_row(run, _decisions(run)) for run in runs])
    if ranked := [_row(run, _ranking(run["ranking"])) for run in runs if run["ranking"]]:
        yield Section("Rankings", table=ranked)
    yield _runs_section(runs)
    if errata := [
        f"Run {run['run']}, erratum {erratum['number']}: {erratum['text']}" for run in runs for erratum in run["errata"]
    ]:
        yield Section("Errata", "\n".join(errata))


def _scale(run: PastRun, measure: str) -> Scale:
    """Return how a run's report words a measure's values."""
    words: Results = {"measure_words": run["measure_words"]}
    if kind := run["unit_kind"]:
        words["unit_kind"] = kind
    return scale_of(words, measure)


def _row(run: PastRun, cells: Mapping[str, object]) -> dict[str, object]:
    """Return a table's row that starts with a link to the run."""
    return {"run": Link(str(run["run"]), _address(run)), **cells}


def _address(run: PastRun) -> str:
    """Return the address of a run's report, from the history's page."""
    return f"{run['run']}/report.html"


def _trends(
    title: str, runs: Sequence[PastRun], lines: Mapping[str, Mapping[int, _Point]], axis: str, factor: float = 1
) -> Iterator[Trend]:
    """Yield the plots of these lines, each of which has its points by their runs' numbers."""

    def scaled(value: float | None) -> float | None:
        return None if value is None else value * factor

    for start in range(0, len(lines), LINES_IN_A_PLOT):
        names = list(lines)[start : start + LINES_IN_A_PLOT]
        points = {name: [lines[name].get(run["run"], _Point(None)) for run in runs] for name in names}
        yield Trend(
            "lines",
            title,
            [run["run"] for run in runs],
            {name: [scaled(point.value) for point in own] for name, own in points.items()},
            f"run, from {runs[0]['at'][:10]} to {runs[-1]['at'][:10]}",
            axis,
            _marks(runs),
            intervals={name: [list(map(scaled, point.interval)) for point in own] for name, own in points.items()},
            links=list(map(_address, runs)),
            notes={
                name: [
                    f"Run {run['run']}, {run['at'][:10]}. {name}: {point.words}"
                    for run, point in zip(runs, own, strict=True)
                ]
                for name, own in points.items()
            },
        )


def _marks(runs: Sequence[PastRun]) -> dict[str, float]:
    """Return a line just before each of the latest runs at which something changed."""
    began = {arm["since"] for run in runs if run["drift"] for arm in run["drift"]["arms"]}
    marks = {}
    for before, run in zip([None, *runs], runs, strict=False):
        changes = {"drift": run["run"] in began, "new model": run["served_changed"], "new design": run["amended"]}
        changes["new baseline"] = bool(before and before["accepted"])
        if names := [name for name, happened in changes.items() if happened]:
            marks[f"run {run['run']}: {', '.join(names)}"] = run["run"] - 0.5
    return dict(list(marks.items())[-MOST_MARKS:])


def _levels(runs: Sequence[PastRun]) -> Iterator[Section]:
    """Yield each arm's mean in each run, for each measure of the replies and for any other that is tested."""
    last = runs[-1]
    tested = [contrast["measure"] for run in runs for contrast in run["contrasts"]]
    known = [arm["measure"] for run in runs for arm in run["arms"] if arm["mean"] is not None]
    first = main_measure(cast(Results, last))
    for measure in dict.fromkeys(name for name in (first, *known) if name and name in known):
        if measure != first and measure in OF_THE_CALL and measure not in tested:
            continue
        scales = [_scale(run, measure) for run in runs if any(arm["measure"] == measure for arm in run["arms"])]
        scale = next((scale for scale in scales if not scale.is_rate), scales[-1])
        lines: dict[str, dict[int, _Point]] = {}
        for run in runs:
            for arm in (arm for arm in run["arms"] if arm["measure"] == measure):
                words = f"{scale.value(arm['mean'])} ({' to '.join(map(scale.value, arm['interval']))})"
                lines.setdefault(arm_label(arm), {})[run["run"]] = _Point(arm["mean"], arm["interval"], words)
        table = [
            _row(run, {"finished": run["at"][:10], "arm": name, "mean (interval)": own[run["run"]].words})
            for run in runs
            for name, own in lines.items()
            if run["run"] in own
        ]
        methods = method_names(
            arm.get("interval_method") for run in runs for arm in run["arms"] if arm["measure"] == measure
        )
        title = "A marker is a mean, and opens its run's report. The upright line through it is its interval."
        plots = list(_trends(title, runs, lines, scale.axis, scale.factor))
        text = f"Each arm's mean in each run, with its 95% interval ({methods})."
        yield Section(f"Each arm over time: {scale.words}", text, table, plots)


def _gaps(runs: Sequence[PastRun]) -> Iterator[Section]:
    """Yield a section for each contrast, with its difference in each run."""
    for name in dict.fromkeys(contrast["name"] for run in runs for contrast in run["contrasts"]):
        table, points = [], {}
        for run, contrast in ((past, own) for past in runs for own in past["contrasts"] if own["name"] == name):
            difference, interval = number(contrast["estimate"], signed=True), interval_text(contrast)
            # A claim's p tests its margin, and would be read as that of a difference.
            verdict = (
                {"decision": contrast["decision"]} if contrast["decision"] else {"p": p_text(contrast["p_adjusted"])}
            )
            table.append(_row(run, {"difference": difference, "interval": interval, **verdict}))
            points[run["run"]] = _Point(contrast["estimate"], contrast["interval"], f"{difference} ({interval})")
        title = "The difference (marker) and its interval (line). It stays level if both arms move together."
        plots = list(_trends(title, runs, {name: points}, "treatment less control"))
        yield Section(f"The contrast {name}", table=table, plots=plots)


def _decisions(run: PastRun) -> dict[str, object]:
    """Return the cells that give a run's gate, its claims' decisions and its drift alarm."""
    cells: dict[str, object] = {"gate": run["gate"]}
    cells |= {f"claim {entry['name']}": entry["decision"] for entry in run["contrasts"] if entry["decision"]}
    if drift := run["drift"]:
        states = (
            f"alarm in {arm_label(arm)}"
            if arm["alarm"]
            else f"outage in {arm_label(arm)}"
            if arm["outage"]
            else {"baseline": "baseline", "compared": "no alarm", "left-out": "too few new replies"}[arm["role"]]
            for arm in drift["arms"]
            if arm["alarm"] or not drift["alarm"]
        )
        cells["drift"] = "; ".join(dict.fromkeys(states))
    return cells | ({"accepted, because": run["accepted"]} if run["accepted"] else {})


def _ranking(ranking: Sequence[Ranked]) -> dict[str, object]:
    """Return the cells that give a run's order of arms, and the arms that could be the best."""
    contenders = [arm_label(ranked) for ranked in ranking if ranked["could_be_best"]]
    return {"order, best first": list(map(arm_label, ranking)), "could be best": contenders}


def _runs_section(runs: Sequence[PastRun]) -> Section:
    """Return the section on each run's cost and failures."""

    def line(of: Callable[[PastRun], _Point]) -> dict[int, _Point]:
        return {run["run"]: of(run) for run in runs}

    def share(name: Count) -> dict[int, _Point]:
        return line(lambda run: _Point(run["units"][name] / run["units"]["planned"], (), f"{run['units'][name]:,}"))

    table = [
        _row(run, {"finished": run["at"], "status": str(run["status"]) + ", amended" * run["amended"]})
        | {"spend": spend_text({"spend_usd": run["spend_usd"], "assumed_usd": run["assumed_usd"]})}
        | {"failed": run["units"]["failed"], "dropped": run["units"]["dropped"], "retried": run["retried"]}
        | {"served by": "CHANGED: " * run["served_changed"] + "; ".join(run["served"])}
        for run in runs
    ]
    plots: list[Trend] = []
    if any(run["spend_usd"] for run in runs):
        spend = line(lambda run: _Point(run["spend_usd"], (), money(run["spend_usd"])))
        plots += _trends("What each run cost", runs, {"spend": spend}, "USD")
    if any(run["units"]["failed"] or run["units"]["dropped"] for run in runs):
        title = "Units that failed, with no readable answer, or were dropped, with no reply"
        plots += _trends(title, runs, {"failed": share("failed"), "dropped": share("dropped")}, "% of units", 100)
    notes = [
        f"From run {run['run']} on, replies are read and analysed under rulebook {run['rulebook']}. "
        "That alone can move a figure. `equipoise analyze --run N` gives an earlier run's under the newest."
        for run in runs
        if run["rulebook_changed"]
    ]
    return Section("Cost and failures", " ".join(notes), table=table, plots=plots)
