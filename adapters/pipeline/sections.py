"""The pipeline's part of the report."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from equipoise.adapter import Findings, Plot, Section
from equipoise.adapters.pipeline.products import FATES
from equipoise.tasks.analysis.wording import number, p_text

Cells = Sequence[Mapping[str, Any]]


def pipeline_findings(figures: Mapping[str, Cells]) -> Findings:
    gates = figures["gates"]
    survivors = ", ".join(
        f"{one['passed'] + one['passed_remade']} of {one['planned']} in {one['arm']}" for one in gates
    )
    sections = [_gate_section(gates), *_choice_sections(figures["choose"])]
    if figures["describe"]:
        text = (
            "The mean score of the attackers' descriptions. One that the judge failed to grade is missing, not wrong."
        )
        sections.append(Section("Free text, among survivors", text, [_accuracy(one) for one in figures["describe"]]))
    if "treatment" in figures:
        sections += [*_unenforced_sections(figures["unenforced"]), _treatment_section(figures["treatment"])]
    flag = f"Accuracy, and each contrast of it, is conditional on surviving the gate. Survivors: {survivors}."
    return Findings(figures, sections, flags=[flag])


def _gate_section(gates: Cells) -> Section:
    labels = {fate: fate.replace("_remade", " when remade").replace("_", " ") for fate in FATES}
    shown = [fate for fate in FATES if fate in FATES[:3] or any(one[fate] for one in gates)]
    table = [
        {"arm": one["arm"], "planned": one["planned"], "rejected at first": f"{one['rejected']} of {one['checked']}"}
        | {labels[fate]: one[fate] for fate in shown}
        for one in gates
    ]
    series = {labels[fate]: [one[fate] for one in gates] for fate in shown}
    plot = Plot("stacked", "What became of the products", [one["arm"] for one in gates], series, y_label="products")
    text = "A rejected product is made once more, with the reason. Only one that passed a sound check is attacked."
    return Section("Rejections by arm", text, table, [plot])


def _treatment_section(arms: Cells) -> Section:
    proven, unproven = (sum(one[key] for one in arms) for key in ("proven", "unproven"))
    text = f"{proven:,} of {proven + unproven:,} checks of the gate recorded the settings that their arm defines."
    table = [
        {"arm": one["arm"], "checks with proof": one["proven"], "without": one["unproven"]}
        | {"settings": ", ".join(f"{key} = {json.dumps(value)}" for key, value in one["settings"].items())}
        for one in arms
    ]
    return Section(
        "Proof of treatment", text + " The others are harness errors, and were left out." * bool(unproven), table
    )


def _unenforced_sections(entries: Cells) -> Iterator[Section]:
    def whose(one: Mapping[str, Any]) -> dict[str, Any]:
        return {"arm": one["arm"], "under the limits of": one["limits_of"]}

    text = (
        "The gate's measures on the products of an arm in which it is off. Nothing was refused. The copied share is "
        "the mean share of a source's lines that lie in copied runs, and the similarity that of its triples of tokens."
    )
    if any(one["would_refuse"] is None for one in entries):
        text += ' To have refusals counted, let your gate give "would_reject", true or false, among its measures.'
    table = [
        whose(one)
        | {"products": one["checked"], "would have been refused": one["would_refuse"]}
        | {"copied share": one["copied_share"], "similarity": one["similarity"]}
        for one in entries
    ]
    if table:
        yield Section("The gate, measured and not enforced", text, table)
    text = (
        "This is a description, not a gated result. These products were picked after the fact, and none was made "
        "again as the gate would have had it."
    )
    table = [
        whose(one) | {"attacker": cell["seat"], **{key: cell[key] for key in ("stage", "answered", "accuracy")}}
        for one in entries
        for cell in one["would_pass"]
    ]
    if table:
        yield Section("Accuracy on ungated products that would have passed", text, table)


def _accuracy(cell: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "arm": cell["arm"],
        "attacker": cell["seat"],
        "answered": f"{cell['answered']} of {cell['planned']}",
        "model failures": cell["failed"],
        "conditional accuracy": number(cell["conditional_accuracy"]),
        "bounds over all items": " to ".join(map(number, cell["bounds"])),
    }


def _choice_sections(cells: Cells) -> list[Section]:
    text = (
        "The gate chooses which products are attacked, so the arms' survivors need not be alike. The bounds count "
        "every planned unit that has no answer as wrong, and then as right. They are no confidence interval."
    )
    known, plots = [one for one in cells if one["answered"]], []
    if known:
        series = {"estimate": [one["conditional_accuracy"] for one in known]}
        series |= {end: [one["bounds"][at] for one in known] for at, end in enumerate(("low", "high"))}
        labels = [f"{one['arm']}, {one['seat']}" for one in known]
        title = "Conditional accuracy, and its bounds over all items"
        plots.append(Plot("intervals", title, labels, series, marks={"chance": known[0]["chance"]}))
    baselines = [
        {
            "arm": one["arm"],
            "attacker": one["seat"],
            "conditional accuracy": number(one["conditional_accuracy"]),
            "chance": number(one["chance"]),
            "p, chance": p_text(one["p_chance"]),
            "permuted labels": number(one["permuted_accuracy"]),
            "p, permuted": p_text(one["p_permuted"]),
            "units tested": one["tested"],
        }
        for one in cells
    ]
    guessing = (
        "An attacker that only favours a common origin can beat chance, but not permuted labels. Both tests are "
        "one-sided, take one unit from each cluster, and are not adjusted for their number."
    )
    return [
        Section("Forced choice, among survivors", text, [_accuracy(one) for one in cells], plots),
        Section("Against chance and permuted labels", guessing, baselines),
    ]
