"""Results as sections, which the terminal, the report and Prefect each show in their own way."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from equipoise.results.conclusions import stop_text, verification_text
from equipoise.results.contrasts import ContrastResult, SupportingAnalysis, claimed_region
from equipoise.results.finding import finding
from equipoise.results.intervals import interval_cell, method_names
from equipoise.results.records import COUNTS, Cell, Count, DeadCall, Json, Results
from equipoise.results.sections import Plot, Section
from equipoise.results.wording import (
    contrast_table,
    has_stages,
    interval_text,
    money,
    number,
    p_text,
    part_name,
    span,
    spend_text,
    tested_name,
    units_text,
)
from equipoise.tasks.report.decisions import ranking_section
from equipoise.tasks.report.errata import difference_line, errata_section, struck_patterns, struck_sections
from equipoise.tasks.report.means import means_section
from equipoise.tasks.report.measures import (
    arms_section,
    call_intervals_note,
    pairwise_section,
    quantiles_section,
    reliability_section,
    turns_section,
)
from equipoise.tasks.report.pointers import pointed
from equipoise.units.measure import OF_THE_CALL

CAUTIONS = "Before you rely on this"


def summary_sections(summary: Results, folder: Path | None) -> Iterator[Section]:
    """Return a run at a glance, as the terminal, a notebook and Prefect show it."""
    errata = summary.get("errata", ())
    corrections = [*filter(None, [errata_section(errata, summary).text])]
    corrections += [difference_line(summary, difference) for difference in summary.get("differences", [])[:20]]
    return struck_sections(_summary(pointed(summary, errata), corrections, folder), errata)


def _summary(summary: Results, corrections: Sequence[str], folder: Path | None) -> Iterator[Section]:
    """Yield the sections that sum up a run: its finding, its cautions, its counts and its report's path."""
    notes = [*summary.get("reasons", ()), *summary.get("flags", ()), *corrections]
    label = {"registered": "run"}.get(summary.get("label", "run"), summary.get("label", "run"))
    state = "unfinished" if summary.get("running") else summary["status"]
    title = f"{summary['study']}, {label}{' ' + str(summary['run']) if summary.get('run') else ''}: {state}"
    yield Section(title, finding(summary, struck_patterns(summary.get("errata", ()))), means_section(summary).table)
    if notes:
        yield Section(CAUTIONS, "\n".join(notes))
    if summary["contrasts"]:
        yield Section("Contrasts", table=contrast_table(summary))
    if summary.get("ranking"):
        yield ranking_section(summary)
    if summary.get("reliability"):
        yield reliability_section(summary)
    if summary.get("turns"):
        yield turns_section(summary)
    if summary.get("pairwise"):
        yield pairwise_section(summary)
    if any(arm["measure"] not in ("score", *OF_THE_CALL) for arm in summary.get("arms", ())):
        yield replace(arms_section(summary), text=call_intervals_note(summary))
    if any("quantile" in arm for arm in summary.get("arms", ())):
        yield quantiles_section(summary)
    if log := summary.get("attrition"):
        yield dead_calls_section(log, 10)
    lines = [units_text(summary)]
    if stop := summary.get("stopping"):
        lines.insert(0, stop_text(stop, summary))
    if summary.get("verification"):
        lines.append(verification_text(summary["verification"]))
    if report := summary.get("report"):
        lines.append(f"Report: {(folder or Path()) / report}")
    yield Section("", "\n".join(lines))


def dead_calls_section(log: Sequence[DeadCall], most: int) -> Section:
    """Return the table of the first `most` dead calls."""
    columns = ("item", "arm", "seat", "stage", "cause", "attempt", "http_status", "excerpt")
    text = "A dead call brought no usable reply. It is sent once more, and if that dies too its unit is dropped."
    if len(log) > most:
        text += f" These are the first {most}. `equipoise export --table attempts` has them all."
    return Section(
        "Dead calls", text if log else "", [{name: call.get(name) for name in columns} for call in log[:most]]
    )


def contrast_sections(results: Results, said: str) -> Iterator[Section]:
    """Yield the contrasts' table and plots, with each sentence that the first screen has not `said`."""
    contrasts = results["contrasts"]
    if not contrasts:
        return
    plots = []
    for measure in dict.fromkeys(tested_name(contrast) for contrast in contrasts):
        shown = [
            contrast for contrast in contrasts if tested_name(contrast) == measure and contrast["estimate"] is not None
        ]
        series = {"estimate": [contrast["estimate"] for contrast in shown]}
        for at, end in enumerate(("low", "high")):
            series[end] = [None if contrast["degenerate"] else contrast["interval"][at] for contrast in shown]
            series[f"outer_{end}"] = [(contrast["bounds"] or (None, None))[at] for contrast in shown]
        methods = method_names(contrast["interval_method"] for contrast in shown)
        title = f"Each contrast with its interval (line: {methods}) and its attrition bounds (bar)"
        label = f"treatment less control, in {measure}"
        plots += (
            [
                Plot(
                    "intervals",
                    title,
                    [contrast["name"] for contrast in shown],
                    series,
                    label,
                    marks={"no difference": 0} | _margins(shown),
                )
            ]
            if shown
            else []
        )
    table = [
        row | {"attrition bounds": span(contrast["bounds"])}
        for row, contrast in zip(contrast_table(results), contrasts, strict=True)
    ]
    others = [
        f"{contrast['name']}: {contrast['sentence']}" for contrast in contrasts if contrast["sentence"] not in said
    ]
    terms = (
        "A contrast compares a treatment arm with a control on the same items. p is how often "
        "chance alone would give so large a difference. Items of one cluster are related, and count as one. The "
        "attrition bounds are the least and the most that the difference could be, whatever the missing scores were."
    )
    if any("(compared units)" in row["treatment"] + row["control"] for row in table):
        terms += ' A mean of "compared units" leaves out the units whose counterparts on the other side are missing.'
    if any(contrast["family"] for contrast in contrasts):
        terms += " Holm's method raises p to allow for several tests."
    yield Section("Contrasts", "\n".join([terms, *others]), table, plots)


def _margins(contrasts: Sequence[ContrastResult]) -> dict[str, float]:
    """Return the edges of the claims' margins, as marks for a plot."""
    regions = [
        claimed_region(contrast["claim"], contrast["margin"], contrast["better"])
        for contrast in contrasts
        if contrast.get("margin")
    ]
    return {f"margin {end:+g}": end for region in regions for end in region if math.isfinite(end)}


def flow_section(results: Results) -> Section:
    """Return the section that accounts for every planned unit."""
    cells, staged = results["cells"], has_stages(results)
    totals: dict[str, dict[Count, int]] = {}
    for cell in cells:
        total = totals.setdefault(
            f"{cell['stage']}: {cell['arm']}" if staged else cell["arm"], dict.fromkeys(COUNTS, 0)
        )
        total.update({name: total[name] + cell[name] for name in COUNTS})
    seen = [name for name in COUNTS[1:] if any(total[name] for total in totals.values())]
    series = {name.replace("_", " "): [total[name] for total in totals.values()] for name in seen}
    plot = Plot("stacked", "What became of the units planned in each arm", list(totals), series, "units")
    cut_off = ["cut_off"] if any(cell.get("cut_off") for cell in cells) else []
    columns = [*(["stage"] if staged else []), "arm", "seat", "planned", *seen, *cut_off, "mean", "distinct_replies"]
    return Section(
        "From planned to scored",
        "A unit is one planned call: an item, in an arm, on a seat, which is a model with its settings. One that "
        "failed has no readable answer, and takes the worst score. One that was dropped has no score: its calls "
        "brought nothing that could be used, for the causes listed under the dead calls.\n" + units_text(results),
        [{name: cell.get(name) for name in columns} | {"mean": _mean_of(results, cell)} for cell in cells],
        [plot] if len(seen) > 1 else [],
    )


def _mean_of(results: Results, cell: Cell) -> float | None:
    """Return a cell's mean as the table of arms has it, which weighs items equally, so that an arm has one mean."""
    seats = {
        other["seat"] for other in results["cells"] if (other["stage"], other["arm"]) == (cell["stage"], cell["arm"])
    }
    for arm in results.get("arms", ()):
        same_seat = arm.get("seat") == cell["seat"] or (not arm.get("seat") and len(seats) == 1)
        if same_seat and (arm["stage"], arm["arm"], arm["measure"]) == (cell["stage"], cell["arm"], "score"):
            return cell.get("mean") if number(arm["mean"]) == number(cell.get("mean")) else arm["mean"]
    return cell.get("mean")


def sensitivity_section(results: Results) -> Section:
    """Return the table of each contrast's registered estimate beside its supporting analyses."""
    table = []
    for contrast in results["contrasts"]:
        names = {"contrast": contrast["name"], "measure": tested_name(contrast)}
        tested = {"interval": interval_text(contrast), "p": p_text(contrast["p"])}
        table.append({**names, "analysis": "registered", **_estimate_cells(contrast), **tested})
        for part in contrast["supporting"]:
            interval = interval_cell(span(part.get("interval")), part.get("interval_method"), contrast["level"])
            tested = {"interval": interval, "p": p_text(part["p"])} if "p" in part else {}
            table.append({**names, "analysis": part_name(part), **_estimate_cells(part), **tested})
    text = "These stand beside the registered analysis, and never replace it. Each rests on the items and units shown."
    if any(contrast.get("claim") for contrast in results["contrasts"]):
        text += " For a claim, a small p speaks for the claim, and is no sign of a difference."
    return Section("Sensitivity", text if table else "", table)


def _estimate_cells(entry: ContrastResult | SupportingAnalysis) -> dict[str, object]:
    """Return the cells for an analysis's difference, its items and its units."""
    return {"difference": number(entry["estimate"], signed=True), "items": entry["items"], "units": entry["units"]}


def cost_sections(results: Results, events: Sequence[Json]) -> Iterator[Section]:
    """Yield the run's tokens and cost, and the models that served its calls."""
    table = [
        {name: entry.get(name) for name in ("stage", "seat", "arm", "attempts")}
        | {
            "prompt tokens": entry["input_tokens"] + entry["cache_read_tokens"] + entry["cache_write_tokens"]
            if entry["with_usage"]
            else None
        }
        | {
            "output tokens": entry["output_tokens"] if entry["with_usage"] else None,
            "cost": money(entry["cost_usd"]),
        }
        for entry in results.get("usage", ())
    ]
    lines = [
        (
            f"Spend: {spend_text(results)}. Tokens are the providers' own counts. "
            "An attempt with no usage stands at its worst case."
        )
    ]
    lines += [
        f"OpenRouter gave the key of {entry['seat']} a usage of {money(entry['usd'])} {entry['when']} sending."
        for entry in events
        if entry["event"] == "key_usage"
    ]
    if table:
        yield Section("Cost", "\n".join(lines), table)
    if results.get("served"):
        yield Section("What served the calls", table=results["served"])
