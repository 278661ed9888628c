"""Plots are well-formed SVG, hold every label whole, and put a value where its axis says."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.results.sections import Plot
from equipoise.tasks.report.plots import draw

VALUES = (
    st.none()
    | st.sampled_from([float("nan"), float("inf"), 0, 1])
    | st.floats(-1e12, 1e12, width=64).map(lambda x: round(x, 12))
)
NAMES = {"intervals": ["estimate", "low", "high"], "points": ["x", "y"]}


def parts(plot, name):
    return list(ElementTree.fromstring(draw(plot)).iterfind(f".//{{*}}{name}"))


@pytest.mark.parametrize("kind", ["bars", "stacked", "heatmap", "lines", "intervals", "points"])
@settings(max_examples=25)
@given(data=st.data(), labels=st.lists(st.text('aW <&"\0北\n', max_size=40), min_size=1, max_size=3))
def test_any_values_and_labels_give_well_formed_svg(kind, data, labels):
    series = {name: [data.draw(VALUES) for _ in labels] for name in NAMES.get(kind, labels)}
    drawn = parts(Plot(kind, "", labels, series, marks={"<m>": 0}), "*")
    assert not [value for part in drawn for value in part.attrib.values() if re.search(r"\b(nan|inf)\b", value)]


@pytest.mark.parametrize("kind", ["bars", "stacked", "heatmap", "intervals", "points"])
def test_a_long_label_is_wrapped_and_never_cut(kind):
    label = "a_very_long_name_" * 8 + "end"
    plot = Plot(kind, "", [label], {name: [1] for name in NAMES.get(kind, "a")})
    lines = [text.text for text in parts(plot, "text")]
    assert label in "".join(lines) and max(map(len, lines)) < 60


def test_an_interval_ends_at_the_ticks_of_its_values():
    plot = Plot("intervals", "", ["a"], {"estimate": [30], "low": [20], "high": [60]})
    ticks = {text.text: text.get("x") for text in parts(plot, "text")}
    [line] = (line for line in parts(plot, "line") if line.get("stroke-width"))
    assert (line.get("x1"), line.get("x2")) == (ticks["20"], ticks["60"])
