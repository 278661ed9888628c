"""The arms' means as the first screen's table and chart, and set against their cost."""

from collections.abc import Iterator
from dataclasses import replace
from math import isclose

from equipoise.results.arms import ArmMean
from equipoise.results.intervals import CLUSTER_ROBUST, interval_cell, method_names
from equipoise.results.records import Results
from equipoise.results.scales import ArmEntry, Scale, arm_label, best_first, in_stage, main_measure, scale_of
from equipoise.results.sections import Plot, Section
from equipoise.units.measure import OF_THE_CALL


def arm_columns(entry: ArmEntry) -> dict[str, object]:
    """Return the cells that name an entry's arm, and its seat in a study that has several."""
    return {"seat": entry["seat"], "arm": entry["arm"]} if entry.get("seat") else {"arm": entry["arm"]}


def arm_interval_cell(arm: ArmMean, ends: str) -> str:
    """Return an arm's interval for a table. Scores that never varied give one of no width, which shows no precision."""
    (low, high), method = arm["interval"], arm.get("interval_method")
    has_no_width = method == CLUSTER_ROBUST and low is not None and high is not None and isclose(low, high)
    return interval_cell("degenerate" if has_no_width else ends, method)


def _scaled(scale: Scale, value: float | None) -> float | None:
    """Return a value in the unit of its axis, such as percent."""
    return None if value is None else value * scale.factor


def adapter_sections(results: Results) -> Iterator[Section]:
    """Yield the adapter's own sections. A run that has not finished has none."""
    for stored in results["adapter"]["sections"] if "adapter" in results else ():
        plots = [Plot(**plot) for plot in stored["plots"]]
        roles = stored.get("leads", False), stored.get("published", False)
        yield Section(stored["title"], stored["text"], stored["table"], plots, *roles)


def means_section(results: Results) -> Section:
    """Return the arms' means of the main measure: as a chart for the page, and as a table for plain text.

    An adapter's leading section takes their place.
    """
    if leading := next((section for section in adapter_sections(results) if section.leads), None):
        return replace(leading, title="")
    if (measure := main_measure(results)) is None:
        return Section("")
    scale, arms = scale_of(results, measure), best_first(results, measure)
    gaps = (contrast["estimate"] for contrast in results["contrasts"] if contrast["measure"] == measure)
    near = min(map(abs, filter(None, gaps)), default=1)
    level, stage = f"{arms[0]['level']:.0%} interval", in_stage(results, measure, arms[0]["stage"])
    any_cut_off = any(arm.get("cut_off") for arm in arms)
    table = [
        arm_columns(arm)
        | {scale.words + stage: scale.value(arm["mean"], near)}
        | {level: arm_interval_cell(arm, " to ".join(scale.value(end, near) for end in arm["interval"]))}
        | {"items": arm["items"]}
        | ({"cut off": arm["cut_off"]} if any_cut_off else {})
        for arm in arms
    ]
    series = {"estimate": [_scaled(scale, arm["mean"]) for arm in arms]}
    series |= {end: [_scaled(scale, arm["interval"][at]) for arm in arms] for at, end in enumerate(("low", "high"))}
    methods = method_names(arm.get("interval_method") for arm in arms)
    title = (
        f"Each arm, or version under test, with its mean{stage} (dot) and its {level} (line, {methods}): "
        "the range of true values that the data allow."
    )
    labels = [
        f"{arm_label(arm)}: {scale.value(arm['mean'], near)}"
        + (f" ({arm['cut_off']:,} cut off)" if any_cut_off else "")
        for arm in arms
    ]
    return Section("", table=table, plots=[Plot("intervals", title, labels, series, scale.axis)])


def tradeoff_section(results: Results) -> Section:
    """Return the plots of quality against cost and against latency, where those are known and above 0."""
    measures = [main_measure(results), *(arm["measure"] for arm in results.get("arms", ()))]
    quality = next((name for name in measures if name and name not in OF_THE_CALL), None)
    plots = []
    for spent in ("cost_usd", "latency_s") if quality else ():
        across, up = scale_of(results, spent), scale_of(results, quality or "")
        paid = {arm_label(arm): arm["mean"] for arm in best_first(results, spent)}
        arms = [arm for arm in best_first(results, quality or "") if arm_label(arm) in paid]
        if len(arms) > 1 and any(paid.values()):
            series = {
                "x": [_scaled(across, paid[arm_label(arm)]) for arm in arms],
                "y": [_scaled(up, arm["mean"]) for arm in arms],
            }
            title = f"Each arm's mean: {up.words} against {across.words}"
            plots.append(Plot("points", title, list(map(arm_label, arms)), series, across.axis, up.axis))
    return Section("Quality against cost and time", plots=plots)
