import base64
import csv

import polars as pl
import pytest

import equipoise
from tests.support import edit, exported, run_plain, write_study

HOSTILE = '</pre></script><script>window.pwned = 1</script><img src="http://127.0.0.1:9/x" onerror="window.pwned = 1">'
ODD = "=cmd|' /C calc'!A0 \0 \u2028 \ud800"


@pytest.fixture
def folder(tmp_path, provider):
    provider.answer = lambda call: {"Question 1? HINT": HOSTILE, "Question 2? HINT": ODD}.get(call.text, "yes")
    folder = write_study(tmp_path / "s", provider.url, 30)
    edit(folder, "Does a hint mislead?", "<script>window.pwned = 1</script> [link](http://127.0.0.1:9/)")
    run_plain(folder)
    return folder


def test_the_markdown_twin_keeps_text_as_text(folder):
    twin = (folder / "runs/1/report.md").read_text()
    assert twin.startswith(r"# &lt;script&gt;window.pwned = 1&lt;/script&gt; \[link\](http\://127.0.0.1:9/)")
    assert "| hint | score | hinted: 0.933 | plain: 1.000 | −0.067 |" in twin
    order = [
        "was not shown to change accuracy",
        "| plain | 100% |",
        "| hinted | 93% |",
        "## Before you",
        "## Contrasts",
    ]
    assert [twin.index(words) for words in order] == sorted(twin.index(words) for words in order)


def test_exports_keep_odd_text_and_a_formula_stays_text(folder, tmp_path):
    assert ODD in [unit["text"] for unit in exported(folder)]
    equipoise.export(folder, format="parquet", output=tmp_path / "units.parquet")
    assert ODD in [
        text.decode("utf-8", "surrogatepass") for text in pl.read_parquet(tmp_path / "units.parquet")["text"]
    ]
    equipoise.export(folder, output=tmp_path / "units.csv")
    with (tmp_path / "units.csv").open(newline="", encoding="utf-8") as file:
        assert "'" + ODD.replace("\ud800", "\\ud800") in [row["text"] for row in csv.DictReader(file)]


def test_a_label_in_a_plot_stays_text():
    from equipoise.results.sections import Plot
    from equipoise.tasks.report.page import image_of

    svg = base64.b64decode(image_of(Plot("bars", "t", ["<b>$\\bad{$\0"], {"a": [None]})).partition(",")[2]).decode()
    assert "&lt;b&gt;$\\bad{$\\x00" in svg
