"""The tables and the methods paragraph that `export` gives. Replies are simulated."""

import re

import pytest
from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from equipoise.results.sections import Section
from equipoise.tasks.report.publication import latex_of
from tests.support import edit, exported, published, run_plain, write_study
from tests.tasks.analysis.runs import changing

SUBSET = 'subsets = { all = { answer = "yes" } }'


@pytest.fixture
def folder(tmp_path, provider):
    """Of 20 items, the hint mends 8."""
    provider.answer = changing(gains=range(8))
    study = write_study(tmp_path / "s", provider.url, 20, top='breakdown = ["answer"]', more=SUBSET)
    assert run_plain(study)["verification"]["unchecked"] == []
    return study


def test_the_export_has_the_table_and_says_what_was_done_and_each_interval_names_its_method(folder):
    text = published(folder)
    # Eight changes one way give p = 2 / 2**8, and 20 of 20 has the lower limit 0.025 ** (1 / 20).
    assert "| hinted | 100% | 83% to 100% (Clopper-Pearson) | 20 |" in text
    assert re.search(r"\| hint \|.* \+0\.400 \| .*\(95%, Tango's method\) \| 0\.0078 exact \|", text)
    for words in (
        "2 arms (hinted and plain) and 20 items",
        "a stand-in for simulated (small: max_tokens 20)",
        "an exact, two-sided paired sign-flip test over items, at alpha = 0.05",
        "Tango's score intervals",
        "Of 40 planned units, 40 were scored.",
        "recomputed the results from the stored replies, and agreed",
    ):
        assert words in text
    [row] = exported(folder, "contrasts")
    assert (row["estimate"], row["p"], row["interval_method"]) == (0.4, 2 / 2**8, "Tango's method")
    report = (folder / "runs/1/report.md").read_text()
    cells = re.findall(r"\| ([+−]?[\d.]+%? to [^|]*)\|", re.sub(r"(?m)[^|]*\|$", "", report))
    assert len(cells) > 8 and [cell for cell in cells if not re.search("Tango|Clopper|Korn|robust", cell)] == []


def test_a_corrected_figure_points_to_its_erratum_and_an_altered_run_is_not_passed_as_verified(folder, tmp_path):
    equipoise.erratum(folder, fault="The key was wrong.", effect="Smaller.", figures={"contrasts[0].estimate": 0.3})
    text = published(folder)
    assert r"+0.400 \[see erratum 1\]" in text and "The key was wrong." in text
    edit(folder / "runs/1/results.json", '"estimate": 0.4', '"estimate": 0.5')
    done = CliRunner().invoke(group, ["export", str(folder), "--output", str(tmp_path / "paper.tex")])
    latex = (tmp_path / "paper.tex").read_text()
    assert (done.exit_code, latex.startswith("Verification failed"), "agreed" in latex) == (3, True, False)
    assert r"(95\%, Tango's method)" in latex


def test_an_unfinished_run_has_nothing_to_publish_and_no_file_is_overwritten(tmp_path):
    equipoise.freeze(study := write_study(tmp_path / "s"))
    (kept := tmp_path / "kept").write_text("mine")
    for options in ({"format": "markdown"}, {"table": "contrasts"}):
        with pytest.raises(equipoise.InputError, match="has not finished"):
            equipoise.export(study, output=kept, unblind=True, **options)
    assert kept.read_text() == "mine"


def test_text_stays_text_in_latex():
    latex = latex_of([Section("", table=[{"arm": r"\input{x} 5% & a_b"}])])
    assert r"\textbackslash{}input\{x\} 5\% \& a\_b \\" in latex
