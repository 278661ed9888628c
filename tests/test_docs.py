"""The manual's examples run, and its links lead somewhere."""

import re
import shlex

import pytest
from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from tests.support import ROOT, edit, point_at, run_plain

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="(.+?)")?\n(.*?)^```')


def lay_out(page, folder):
    for _, title, text in BLOCK.findall(page.read_text()):
        if title:
            (folder / title).parent.mkdir(exist_ok=True)
            (folder / title).write_text(text)


def has_examples(page):
    return any(kind in ("python", "console") and not title for kind, title, _ in BLOCK.findall(page.read_text()))


@pytest.mark.parametrize("page", [page for page in PAGES if has_examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title:
            (tmp_path / title).parent.mkdir(exist_ok=True)
            (tmp_path / title).write_text(text)
        elif kind == "python":
            exec(text, names)
        for line in re.findall(r"(?m)^\$ equipoise (.*)", text) if kind == "console" else ():
            words = shlex.split(line, comments=True)
            assert words[0] not in ("run", "pilot", "critique", "serve"), "an example that sends must be a sh block"
            done = CliRunner().invoke(group, words, catch_exceptions=False)
            assert done.exit_code == 0, done.output


def test_the_example_adapter_runs_whole(tmp_path, provider):
    lay_out(ROOT / "docs/reference/writing-an-adapter.md", tmp_path)
    provider.answer = lambda call: "No." if "wrong" in call.text else "Yes."
    result = run_plain(point_at(tmp_path / "firm", provider))
    assert (result["contrasts"][0]["estimate"], result["adapter"]["figures"]) == (-1, {"changed": 6})
    assert (result["verification"]["verified"], result["verification"]["unchecked"]) == (True, ["adapter.sections"])
    assert "adapter.figures" in equipoise.verify(tmp_path / "firm")["unchecked"]
    assert equipoise.verify(tmp_path / "firm", run_code=True)["unchecked"] == ["adapter.sections"]
    assert len((tmp_path / "firm/firmness.py").read_text().splitlines()) < 70


def test_the_example_adapter_s_own_check_finds_a_bug_and_it_stays_found(tmp_path, provider):
    lay_out(ROOT / "docs/reference/writing-an-adapter.md", tmp_path)
    edit(tmp_path / "firm/firmness.py", "row.usable and row.score == 0", "row.usable and row.score == 1")
    provider.answer = lambda call: "Yes."
    assert not run_plain(point_at(tmp_path / "firm", provider))["verification"]["verified"]
    assert "changed" in equipoise.report(tmp_path / "firm")["verification"]["mismatches"][0]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (target.exists() and anchor):
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", target.read_text()))
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_command_is_in_the_guide():
    page = (ROOT / "docs/guide/commands.md").read_text()
    assert [name for name in group.commands if f"`{name}" not in page] == []


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)", BLOCK.sub("", page.read_text()))
    ]
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []
