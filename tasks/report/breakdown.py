"""The report's sections on each contrast within the categories of `breakdown`."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from equipoise.results.arms import CategoryContrast
from equipoise.results.contrasts import ContrastResult
from equipoise.results.intervals import interval_cell
from equipoise.results.records import Results
from equipoise.results.sections import Marked, Plot, Section
from equipoise.results.wording import number, p_text, range_text, tested_name

_TEXT = (
    "These describe. No interval is adjusted for the number of categories, so some stand out by chance. "
    '"Worse" and "better" mean that the whole interval lies on that side of 0.'
)
WORSE = "worse"


def breakdown_sections(results: Results) -> Iterator[Section]:
    """Yield each category's difference and interval, and mark those that got worse."""
    for field, group in groupby(results.get("breakdown", ()), itemgetter("field")):
        parts = [(category["value"], part) for category in group for part in category["contrasts"]]
        table, plots = [], []
        for contrast in results["contrasts"]:
            own = [(category, part) for category, part in parts if part["name"] == contrast["name"]]
            table += [_row(category, part, contrast) for category, part in own]
            plots.append(_plot(field, own, contrast))
        yield Section(f"Contrasts by {field}", _TEXT if table else "", table, plots)


def _change(part: CategoryContrast, contrast: ContrastResult) -> str:
    """Return the words for how a category changed, such as "worse" or "no clear change"."""
    if part["estimate"] is None:
        return "unknown"
    sign = 1 if contrast["better"] == "higher" else -1
    gains = [sign * end for end in part["interval"] if end is not None]
    if len(gains) == 2 and (max(gains) < 0 or min(gains) > 0):
        return WORSE if max(gains) < 0 else "better"
    return "may be worse" if sign * part["estimate"] < 0 else "no clear change"


def _row(category: str, part: CategoryContrast, contrast: ContrastResult) -> dict[str, object]:
    """Return the table's row for one contrast in one category."""
    change = _change(part, contrast)
    row: dict[str, object] = {
        "category": category,
        "contrast": contrast["name"],
        "measure": tested_name(contrast),
        "difference": number(part["estimate"], signed=True),
        "interval": interval_cell(range_text(part["interval"], signed=True), part.get("interval_method")),
        "change": Marked(pieces=["", change]) if change == WORSE else change,
        "items": part["items"],
    }
    # A claim's p is small where the claim holds, so it would point at the categories that are fine.
    return row if contrast.get("claim") else row | {"p": p_text(part["p"])}


def _plot(field: str, parts: Sequence[tuple[str, CategoryContrast]], contrast: ContrastResult) -> Plot:
    """Return the plot of one contrast's difference and interval in each category."""
    labels = [category + f" ({WORSE})" * (_change(part, contrast) == WORSE) for category, part in parts]
    series = {"estimate": [part["estimate"] for _, part in parts]}
    series |= {end: [part["interval"][at] for _, part in parts] for at, end in enumerate(("low", "high"))}
    title = f"{contrast['name']} in each category of {field}: the difference (dot) and its interval (line)"
    axis = f"treatment less control, in {tested_name(contrast)}"
    return Plot("intervals", title, labels, series, axis, marks={"no difference": 0})
