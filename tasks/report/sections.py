"""Results as sections, which the terminal, the report and Prefect each show in their own way."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from equipoise.adapter import Plot, Section
from equipoise.errors import counted
from equipoise.measure import OF_THE_CALL
from equipoise.tasks.analysis.results import COUNTS
from equipoise.tasks.analysis.wording import (
    contrast_table,
    has_stages,
    interval_text,
    money,
    number,
    p_text,
    part_name,
    recommended_interval,
    span,
    spend_text,
    units_text,
)
from equipoise.tasks.report import Json
from equipoise.tasks.report.decisions import in_wave, look_text, ranking_section, stop_text
from equipoise.tasks.report.errata import difference_line, errata_section, struck_sections
from equipoise.tasks.report.finding import finding, means_section
from equipoise.tasks.report.measures import arms_section, pairwise_section
from equipoise.tasks.report.pointers import pointed
from equipoise.tasks.report.preflight import checks_section
from equipoise.tasks.stats.claims import Claim

CAUTIONS = "Before you rely on this"


def verification_text(verification: Json) -> str:
    if not verification["verified"]:
        return "\n".join(["VERIFICATION FAILED.", *verification["mismatches"]])
    unchecked = f" Not checked: {'; '.join(verification['unchecked'])}." if verification["unchecked"] else ""
    return (
        f"Verified: {verification['checked']:,} figures and records were recomputed from the stored bytes, "
        f"and agree.{unchecked}"
    )


def summary_sections(summary: Json, folder: Path | None) -> Iterator[Section]:
    """A run at a glance."""
    errata = summary.get("errata", ())
    corrections = [*filter(None, [errata_section(errata, summary).text])]
    corrections += [difference_line(summary, one) for one in summary.get("differences", [])[:20]]
    return struck_sections(_summary(pointed(summary, errata), corrections, folder), errata)


def _summary(summary: Json, corrections: Sequence[str], folder: Path | None) -> Iterator[Section]:
    notes = [*summary.get("reasons", ()), *summary.get("flags", ()), *corrections]
    label = {"registered": "run"}.get(summary.get("label", "run"), summary.get("label", "run"))
    title = f"{summary['study']}, {label}{' ' + str(summary['run']) if summary.get('run') else ''}: {summary['status']}"
    yield Section(title, finding(summary, summary.get("errata", ())), means_section(summary).table)
    if notes:
        yield Section(CAUTIONS, "\n".join(notes))
    if summary["contrasts"]:
        yield Section("Contrasts", table=contrast_table(summary))
    if summary.get("ranking"):
        yield ranking_section(summary)
    if summary.get("pairwise"):
        yield pairwise_section(summary)
    if any(one["measure"] not in ("score", *OF_THE_CALL) for one in summary.get("arms", ())):
        yield replace(arms_section(summary), text="")
    if log := summary.get("attrition"):
        yield dead_calls_section(log, 10)
    lines = [units_text(summary)]
    if summary.get("stopping"):
        lines.insert(0, stop_text(summary))
    if summary.get("verification"):
        lines.append(verification_text(summary["verification"]))
    if summary.get("report"):
        lines.append(f"Report: {(folder or Path()) / summary['report']}")
    yield Section("", "\n".join(lines))


def dead_calls_section(log: Sequence[Json], most: int) -> Section:
    columns = ("item", "arm", "seat", "stage", "cause", "attempt", "http_status", "excerpt")
    text = "A dead call brought no usable reply. It is sent once more, and if that dies too its unit is dropped."
    if len(log) > most:
        text += f" These are the first {most}. `equipoise export --table attempts` has them all."
    return Section("Dead calls", text if log else "", [{name: call[name] for name in columns} for call in log[:most]])


def contrast_sections(results: Json, said: str) -> Iterator[Section]:
    """`said` is what the first screen says already."""
    contrasts = results["contrasts"]
    if not contrasts:
        return
    plots = []
    for measure in dict.fromkeys(one["measure"] for one in contrasts):
        shown = [one for one in contrasts if one["measure"] == measure and one["estimate"] is not None]
        series = {"estimate": [one["estimate"] for one in shown]}
        for at, end in enumerate(("low", "high")):
            series[end] = [None if one["degenerate"] else recommended_interval(one)[at] for one in shown]
            series[f"outer_{end}"] = [(one["bounds"] or (None, None))[at] for one in shown]
        title = "Each contrast with its interval (line) and its attrition bounds (bar)"
        label = f"treatment less control, in {measure}"
        plots += (
            [
                Plot(
                    "intervals",
                    title,
                    [one["name"] for one in shown],
                    series,
                    label,
                    marks={"no difference": 0} | _margins(shown),
                )
            ]
            if shown
            else []
        )
    table = [
        row | {"attrition bounds": span(one["bounds"])}
        for row, one in zip(contrast_table(results), contrasts, strict=True)
    ]
    others = [f"{one['name']}: {one['sentence']}" for one in contrasts if one["sentence"] not in said]
    terms = (
        "A contrast compares a treatment arm with a control on the same items. p is how often "
        "chance alone would give so large a difference. Items of one cluster are related, and count as one. The "
        "attrition bounds are the least and the most that the difference could be, whatever the missing scores were."
    )
    if any(one["family"] for one in contrasts):
        terms += " Holm's method raises p to allow for several tests."
    yield Section("Contrasts", "\n".join([terms, *others]), table, plots)


def _margins(contrasts: Sequence[Json]) -> dict[str, float]:
    regions = [Claim(one["claim"], one["margin"], one["better"]).region for one in contrasts if one.get("margin")]
    return {f"margin {end:+g}": end for region in regions for end in region if math.isfinite(end)}


def flow_section(results: Json) -> Section:
    cells, staged = results["cells"], has_stages(results)
    totals: dict[str, dict[str, int]] = {}
    for cell in cells:
        total = totals.setdefault(
            f"{cell['stage']}: {cell['arm']}" if staged else cell["arm"], dict.fromkeys(COUNTS, 0)
        )
        total.update({name: total[name] + cell[name] for name in COUNTS})
    seen = [name for name in COUNTS[1:] if any(total[name] for total in totals.values())]
    series = {name.replace("_", " "): [total[name] for total in totals.values()] for name in seen}
    plot = Plot("stacked", "What became of the units planned in each arm", list(totals), series, "units")
    columns = [*(["stage"] if staged else []), "arm", "seat", "planned", *seen, "mean", "distinct_replies"]
    return Section(
        "From planned to scored",
        "A unit is one planned call: an item, in an arm, on a seat, which is a model with its settings. One that "
        "failed has no readable answer, and takes the worst score. One that was dropped got no reply, and no score.\n"
        + units_text(results),
        [{name: cell.get(name) for name in columns} for cell in cells],
        [plot] if len(seen) > 1 else [],
    )


def sensitivity_section(results: Json) -> Section:
    table = []
    for one in results["contrasts"]:
        rows = [{"kind": "registered", "label": "", **one}, *one["supporting"]]
        for part in rows:
            what = part_name(part)
            tested = (
                {"interval": interval_text({"degenerate": False, **part}), "p": p_text(part["p"])}
                if "p" in part
                else {}
            )
            table.append(
                {
                    "contrast": one["name"],
                    "measure": one["measure"],
                    "analysis": what,
                    "difference": number(part["estimate"], signed=True),
                    "items": part["items"],
                    "units": part["units"],
                    **tested,
                }
            )
    text = "These stand beside the registered analysis, and never replace it. Each rests on the items and units shown."
    return Section("Sensitivity", text if table else "", table)


def cost_sections(results: Json, events: Sequence[Json]) -> Iterator[Section]:
    table = [
        {name: one[name] for name in ("stage", "seat", "arm", "attempts")}
        | {
            "prompt tokens": one["input_tokens"] + one["cache_read_tokens"] + one["cache_write_tokens"]
            if one["with_usage"]
            else None
        }
        | {
            "output tokens": one["output_tokens"] if one["with_usage"] else None,
            "cost": money(one["cost_usd"]),
        }
        for one in results.get("usage", ())
    ]
    lines = [
        (
            f"Spend: {spend_text(results)}. Tokens are the providers' own counts. "
            "An attempt with no usage stands at its worst case."
        )
    ]
    lines += [
        f"OpenRouter gave the key of {one['seat']} a usage of {money(one['usd'])} {one['when']} sending."
        for one in events
        if one["event"] == "key_usage"
    ]
    if table:
        yield Section("Cost", "\n".join(lines), table)
    if results.get("served"):
        yield Section("What served the calls", table=results["served"])


def frozen_sections(lock: Json, events: Sequence[Json]) -> Iterator[Section]:
    digests = lock["digests"]
    named = (
        {"design": digests["design"], "later stages' rules": digests["rules"]} | digests["materials"] | digests["code"]
    )
    for one in (one for one in events if one["event"] == "planned"):
        whole = one["digest"] == digests["requests"]  # The first stage is frozen at once, for all of its waves.
        named[f"requests of {one['stage']}{'' if whole else in_wave(one)}"] = one["digest"]
    named |= {f"model file of {one['seat']}": one["sha256"][0] for one in events if one["event"] == "model"}
    text = f"Frozen at {lock['frozen_at']} by Equipoise {lock['equipoise']}. The whole digests are in lock.json."
    yield Section("What was frozen", text, [{"what": name, "SHA-256": digest[:16]} for name, digest in named.items()])
    yield checks_section(lock["preflight"], "Preflight")
    yield Section("What the critics found, and what it changed", table=lock["critique"])
    yield from _critics_replies(lock.get("critics_replies", ()))
    told: dict[str, Callable[[Json], str]] = {
        "planned": lambda one: f"The stage {one['stage']} was planned{in_wave(one)}.",
        "look": look_text,
        "dispatch": lambda one: "; ".join(one["changes"]),
        "software": lambda one: f"Resumed under other code: Equipoise {one['equipoise']}.",
        "stopped": lambda one: f"Stopped. {one['reason']}",
        "batch_created": lambda one: f"The batch {one['id']} was created.",
        "batch_lost": lambda one: "A batch's results were declared lost.",
        "gave_up": lambda one: f"The seat {one['seat']} was given up.",
        "looked": lambda one: f"Scores by arm were looked at, with {counted(one['pending'], 'unit')} pending.",
        "sealed": lambda one: f"The grid of outcomes was complete, and sealed as {one['grid'][:16]}.",
        "agreement": lambda one: (
            f"The judge of {one['stage']} agreed with {one['agreement']:.0%} of {one['labelled']:,} blind labels"
            f"{' by ' + one['labeller'] if one['labeller'] else ''} (Cohen's kappa {number(one['kappa'])})."
        ),
        "reason": lambda one: f"Reason for this run: {one['text']}",
        "explored": lambda one: f"An exploratory analysis was made: {one['report']}",
    }
    history = [
        {"when": one["at"], "what": text}
        for one in events
        if one["event"] in told and (text := told[one["event"]](one))
    ]
    yield Section("History", table=history)
    if amendment := lock["amendment"]:
        seen = [
            f"Run {run['run']} had {counted(run['units']['planned'] - run['units']['pending'], 'outcome')}, and was "
            + ("unblinded. " if run["unblinded"] else "still blind. ")
            + " ".join(
                f"{one['name']}: {number(one['estimate'], signed=True)}, p {p_text(one['p'])}."
                for one in run["contrasts"]
            )
            for run in amendment["seen"]
        ]
        yield Section("Amendment", "\n".join([f"Reason: {amendment['reason']}", *amendment["changes"], *seen]))


def _critics_replies(replies: Sequence[Json]) -> Iterator[Section]:
    for reply in replies:
        state = " (cut off by the output cap, so findings may be missing)" if reply["cut_off"] else ""
        yield Section(f"Critique {reply['critique']}, from {reply['seat']}{state}", reply["text"] or reply["outcome"])


def critique_sections(found: Json) -> Iterator[Section]:
    yield from _critics_replies(found["replies"])
    yield Section("Findings", f"The critiques have cost {spend_text(found)}.", found["findings"])
