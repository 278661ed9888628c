"""The pipeline's part of the report."""

import json
from collections.abc import Iterator, Sequence

from equipoise.adapters.pipeline.gates import makers_differ
from equipoise.adapters.pipeline.options import Options
from equipoise.adapters.pipeline.products import FATES
from equipoise.adapters.pipeline.records import Accuracy, ChoiceAccuracy, Figures, GateCounts, Treatment, Unenforced
from equipoise.design.adapter import Findings
from equipoise.design.study import Study
from equipoise.errors import listed_in_words
from equipoise.results.sections import Plot, Section
from equipoise.results.wording import number, p_text


def pipeline_findings(study: Study, options: Options, figures: Figures) -> Findings:
    """Return the pipeline's figures with their sections, cautions and methods."""
    gates = figures["gates"]
    survivors = ", ".join(
        f"{gate['passed'] + gate['passed_remade']} of {gate['planned']} in {gate['arm']}" for gate in gates
    )
    sections = [_gate_section(gates), *_choice_sections(figures["choose"])]
    if figures["describe"]:
        text = (
            "The mean score of the attackers' descriptions. One that the judge failed to grade is missing, not wrong."
        )
        sections.append(Section("Free text, among survivors", text, [_accuracy(cell) for cell in figures["describe"]]))
    sections += [*_unenforced_sections(figures["unenforced"]), _treatment_section(figures["treatment"])]
    flag = f"Accuracy, and each contrast of it, is conditional on surviving the gate. Survivors: {survivors}."
    flags = [flag, *_recorded_products(study, options, gates)]
    return Findings(figures, sections, flags=flags, methods=_methods(study, options, figures))


def _recorded_products(study: Study, options: Options, gates: Sequence[GateCounts]) -> Iterator[str]:
    """Yield a warning for each arm in which products from a table fail the gate that their label names."""
    for gate in gates:
        path = study.spec.seats[study.arms[gate["arm"]].seat or options.maker].path
        if path and gate["rejected"]:
            yield (
                f"{gate['rejected']} of {gate['checked']} products that {path} labels {gate['arm']} fail that arm's "
                "gate. If they were published as having passed it, they did not get that treatment."
            )


def _methods(study: Study, options: Options, figures: Figures) -> str:
    """Return the pipeline's sentences in the methods paragraph."""
    makers = listed_in_words(dict.fromkeys(arm.seat or options.maker for arm in study.arms.values()))
    on = [arm["arm"] for arm in figures["treatment"] if arm["settings"]["enabled"]]
    gate = f"The gate {options.gate}" if options.gate else "A gate against copying"
    size = next((f" of {round(1 / chance)}" for cell in figures["choose"] if (chance := cell["chance"])), "")
    return (
        f"Each product came from {makers}{', whose prompt differed by arm' * makers_differ(study)}. "
        f"{gate} measured every product, and was enforced in {listed_in_words(on) if on else 'no arm'}. "
        "A rejected product was made once more, and was left out if it was rejected again. "
        f"For each product that passed, {listed_in_words(options.attackers)} chose its origin from a menu"
        f"{size}{', and also described it in free text' * bool(figures['describe'])}. "
        "Each check of the gate recorded the settings that it ran under, and these were compared with its arm's."
    )


def _gate_section(gates: Sequence[GateCounts]) -> Section:
    """Return the section on how many products the gate rejected in each arm."""
    labels = {fate: fate.replace("_remade", " when remade").replace("_", " ") for fate in FATES}
    shown = [fate for fate in FATES if fate in FATES[:3] or any(gate[fate] for gate in gates)]
    table = [
        {
            "arm": gate["arm"],
            "planned": gate["planned"],
            "rejected at first": f"{gate['rejected']} of {gate['checked']}",
        }
        | {labels[fate]: gate[fate] for fate in shown}
        for gate in gates
    ]
    series = {labels[fate]: [gate[fate] for gate in gates] for fate in shown}
    plot = Plot("stacked", "What became of the products", [gate["arm"] for gate in gates], series, y_label="products")
    text = "A rejected product is made once more, with the reason. Only one that passed a sound check is attacked."
    return Section("Rejections by arm", text, table, [plot], published=True)


def _treatment_section(arms: Sequence[Treatment]) -> Section:
    """Return the section on whether each check of the gate ran with its arm's settings."""
    proven = sum(arm["proven"] for arm in arms)
    unproven = sum(arm["unproven"] for arm in arms)
    text = f"{proven:,} of {proven + unproven:,} checks of the gate recorded the settings that their arm defines."
    table = [
        {"arm": arm["arm"], "checks with proof": arm["proven"], "without": arm["unproven"]}
        | {"settings": ", ".join(f"{key} = {json.dumps(value)}" for key, value in arm["settings"].items())}
        for arm in arms
    ]
    return Section(
        "Proof of treatment", text + " The others are harness errors, and were left out." * bool(unproven), table
    )


def _unenforced_sections(entries: Sequence[Unenforced]) -> Iterator[Section]:
    """Yield the sections on what a gate would have done to the products of the ungated arms."""

    def whose(entry: Unenforced) -> dict[str, object]:
        return {"arm": entry["arm"], "under the limits of": entry["limits_of"]}

    text = (
        "The gate's measures on the products of an arm in which it is off. Nothing was refused. The copied share is "
        "the mean share of a source's lines that lie in copied runs, and the similarity that of its triples of tokens."
    )
    if any(entry["would_refuse"] is None for entry in entries):
        text += ' To have refusals counted, let your gate give "would_reject", true or false, among its measures.'
    table = [
        whose(entry)
        | {"products": entry["checked"], "would have been refused": entry["would_refuse"]}
        | {"copied share": entry["copied_share"], "similarity": entry["similarity"]}
        for entry in entries
    ]
    if table:
        yield Section("The gate, measured and not enforced", text, table)
    text = (
        "This is a description, not a gated result. These products were picked after the fact, and none was made "
        "again as the gate would have had it."
    )
    table = [
        whose(entry)
        | {"attacker": cell["seat"], "stage": cell["stage"], "answered": cell["answered"], "accuracy": cell["accuracy"]}
        for entry in entries
        for cell in entry["would_pass"]
    ]
    if table:
        yield Section("Accuracy on ungated products that would have passed", text, table)


def _accuracy(cell: Accuracy) -> dict[str, object]:
    """Return the table's row for one attacker in one arm."""
    return {
        "arm": cell["arm"],
        "attacker": cell["seat"],
        "answered": f"{cell['answered']} of {cell['planned']}",
        "model failures": cell["failed"],
        "conditional accuracy": number(cell["conditional_accuracy"]),
        "bounds over all items": " to ".join(map(number, cell["bounds"])),
    }


def _choice_sections(cells: Sequence[ChoiceAccuracy]) -> list[Section]:
    """Return the sections on the attackers' forced choices, and on how they compare with guessing."""
    text = (
        "The gate chooses which products are attacked, so the arms' survivors need not be alike. The bounds count "
        "every planned unit that has no answer as wrong, and then as right. They are no confidence interval."
    )
    known, plots = [cell for cell in cells if cell["answered"]], []
    if known:
        series = {"estimate": [cell["conditional_accuracy"] for cell in known]}
        series |= {end: [cell["bounds"][at] for cell in known] for at, end in enumerate(("low", "high"))}
        labels = [f"{cell['arm']}, {cell['seat']}" for cell in known]
        title = "Conditional accuracy, and its bounds over all items"
        chance = known[0]["chance"]
        plots.append(Plot("intervals", title, labels, series, marks={"chance": chance} if chance else {}))
    baselines = [
        {
            "arm": cell["arm"],
            "attacker": cell["seat"],
            "conditional accuracy": number(cell["conditional_accuracy"]),
            "chance": number(cell["chance"]),
            "p, chance": p_text(cell["p_chance"]),
            "permuted labels": number(cell["permuted_accuracy"]),
            "p, permuted": p_text(cell["p_permuted"]),
            "units tested": cell["tested"],
        }
        for cell in cells
    ]
    guessing = (
        "An attacker that only favours a common origin can beat chance, but not permuted labels. Both tests are "
        "one-sided, take one unit from each cluster, and are not adjusted for their number."
    )
    return [
        Section("Forced choice, among survivors", text, [_accuracy(cell) for cell in cells], plots, published=True),
        Section("Against chance and permuted labels", guessing, baselines),
    ]
