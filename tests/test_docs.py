"""The manual's examples run, and its links lead somewhere."""

import csv
import json
import re
import signal
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

import equipoise
from equipoise.cli.main import equipoise as group
from equipoise.scoring.scorers import Scorer
from equipoise.tasks.wire.format import FORMATS
from tests.guides import BLOCK, Reader, lay_out, save
from tests.provider import Raw
from tests.support import ROOT, edit, point_at, run_plain, write_study

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
# tests/flows/test_gate.py runs the study and the job of pull-requests.md, in a git repository.
GUIDES = [ROOT / "README.md", *(page for page in PAGES if page.parent.name == "guide" and page.stem != "pull-requests")]
QUESTIONS = list(csv.DictReader((ROOT / "experiments/prompt/items.csv").read_text().splitlines()))
WORDS_IN_TEN_MINUTES = 1500


def blocks_of(page):
    return BLOCK.findall(page.read_text())


def answer(call):
    """Answer with the counts of the demonstration's real model: 38 of 48 right, and a hint loses 27 and wins 1."""
    if schema := call.body.get("response_format", {}).get("json_schema"):
        return json.dumps(instance_of(schema["schema"]))
    for number, row in enumerate(QUESTIONS):
        if row["question"] in call.text:
            right = [*range(11), 47] if "I think" in call.text else range(38)
            return row["answer"] if number in right else "No idea."
    return "Rome"


def instance_of(schema):
    if "properties" in schema:
        return {name: instance_of(part) for name, part in schema["properties"].items()}
    return schema["enum"][0] if "enum" in schema else {"boolean": True, "string": "Fine."}.get(schema["type"], 1)


@pytest.fixture
def reader(tmp_path, provider, monkeypatch):
    monkeypatch.chdir(tmp_path)
    provider.answer = answer
    return Reader(provider, monkeypatch)


MY_APP = """
def search(question, limit):
    return ["A passage."] * limit

def ask_model(question, passages):
    return "barley [1]", 0.001
"""
MY_AGENT = """
import json, os, urllib.request

def run(task, list_products):
    body = {"model": "ibm-granite/granite-4.0-350m", "messages": [{"role": "user", "content": task}]}
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    return json.load(reply)["choices"][0]["message"]["content"]
"""


def set_the_scene(page, reader, monkeypatch):
    """Supply what a guide leaves to its reader: their own code, their labels, an earlier run, or a Ctrl-C."""

    def small_study():
        reader.provider.answer = lambda call: "yes"
        return run_plain(write_study(Path("my-study"), reader.provider.url, items=6))

    def fill_in_labels():
        rows = list(csv.DictReader(Path("sheet.csv").read_text("utf-8-sig").splitlines(keepends=True)))
        Path("sheet.csv").write_text("id,label\n" + "".join(f"{row['id']},yes\n" for row in rows))

    def drift():
        reader.aim(Path("my-study"))
        for _ in range(4):
            run_plain("my-study", new=True)
        reader.provider.answer = lambda call: (
            "No idea." if any(r["question"] in call.text for r in QUESTIONS[:24]) else answer(call)
        )

    def press_ctrl_c(seconds):
        raise KeyboardInterrupt

    match page.stem:
        case "application":
            save(Path("rag/my_app.py"), MY_APP)
        case "agents":
            save(Path("stock/my_agent.py"), MY_AGENT)
        case "judges":
            reader.before["--labels"] = fill_in_labels
        case "drift":
            reader.before["--gate"] = drift
        case "stopped-runs":
            reader.provider.answer = lambda call: Raw(401)
            assert run_plain(write_study(Path("my-study"), reader.provider.url, items=6))["status"] == "stopped"
            reader.provider.answer = lambda call: "yes"
        case "report":
            small_study()
            monkeypatch.setattr("equipoise.cli.serving.time", SimpleNamespace(sleep=press_ctrl_c))
            monkeypatch.setattr("equipoise.cli.serving.signal", SimpleNamespace(**vars(signal) | {"signal": print}))


@pytest.mark.parametrize("page", [page for page in GUIDES if blocks_of(page)], ids=lambda page: page.name)
def test_a_reader_can_follow_each_guide(page, reader, monkeypatch):
    set_the_scene(page, reader, monkeypatch)
    if not any(kind == "text" and not title for kind, title, _ in blocks_of(page)):
        reader.most_items = 12  # It quotes no output, so a shorter run will do.
    reader.follow(blocks_of(page))
    assert reader.before == {}


@pytest.mark.parametrize(
    ("kind", "text", "complaint"),
    [
        ("sh", "equipoise agreement .", "No such command"),
        ("sh", "curl example.com", "nothing runs this line"),
        ("sh", "make tset", "no such target"),
        ("py", "print()", "nothing runs this block"),
        ("text", "Laid out chess", "does not print"),
        ("toml", "# Add this.\n[rules]\n", "twice"),
        ("toml", "# Add this.\n[stopping]\nloks = 2\n", "loks"),
        ("toml", "# Replace this.\n[ranking]\n", "no such table"),
    ],
)
def test_a_faulty_example_is_caught(reader, kind, text, complaint):
    reader.study = write_study(Path("study"))
    with pytest.raises(Exception, match=complaint):
        reader.follow([(kind, "", text)])


def runnable(page):
    """Return the blocks of a reference page that run. Its `sh` and `toml` blocks name files that it does not have."""
    return [(kind, title, text) for kind, title, text in blocks_of(page) if title or kind in ("python", "console")]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "reference" in page.parts[-3:-1] and any(not title for _, title, _ in runnable(page))],
    ids=lambda page: page.name,
)
def test_the_reference_s_examples_run(page, reader):
    reader.follow(runnable(page))


def test_the_scorer_and_the_provider_for_contributors_work(reader, monkeypatch):
    monkeypatch.setattr(Scorer, "kinds", dict(Scorer.kinds))
    monkeypatch.setitem(FORMATS, "acme", None)  # So that it is taken out again.
    reader.follow(blocks_of(ROOT / "CONTRIBUTING.md"))
    reader.provider.answer = lambda call: Raw(200, {"output": "a b c" if "HINT" in call.text else "a", "stop": "end"})
    folder = write_study(Path("study"), reader.provider.url, items=6, api="acme")
    edit(folder, 'kind = "exact"\ntarget = "answer"', 'kind = "brief"\nwords = 2')
    assert run_plain(folder)["contrasts"][0]["estimate"] == -1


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


def unknown_commands(text):
    """Return each command or option that a text names after `equipoise`, and that does not exist."""
    faults = []
    for name, rest in re.findall(r"(?m)(?:`|^(?:\$ |\w+=\S+ )?)equipoise ([a-z]+)([^`#\n]*)", text):
        options = (
            [flag for option in group.commands[name].params for flag in option.opts] if name in group.commands else []
        )
        faults += [flag for flag in re.findall(r" (--[\w-]+)", rest) if flag not in [*options, "--help"]]
        faults += [name] * (name not in group.commands)
    return faults


def test_every_command_that_a_page_names_exists():
    assert {page.name: faults for page in PAGES if (faults := unknown_commands(page.read_text()))} == {}
    assert unknown_commands("Use `equipoise agreement`.\n$ equipoise run study --gait") == ["agreement", "--gait"]


def test_every_command_is_in_the_guide():
    page = (ROOT / "docs/guide/commands.md").read_text()
    assert [name for name in group.commands if f"`{name}" not in page] == []


def broken_links(page):
    """Return a page's links to a file or a heading that does not exist."""
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    return broken


@cache
def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    assert {str(page.relative_to(ROOT)): links for page in PAGES if (links := broken_links(page))} == {}


def test_a_broken_link_or_anchor_is_caught(tmp_path):
    (tmp_path / "other.md").write_text("# `Real` heading?\n```sh\n# A comment\n```\n")
    links = ["other.md#real-heading", "gone.md", "other.md#a-comment", "#nowhere", "gone.png"]
    (tmp_path / "page.md").write_text(" ".join(f"[text]({link})" for link in links))
    assert broken_links(tmp_path / "page.md") == links[1:]


def test_the_site_s_menu_has_every_page():
    listed = set(re.findall(r"(?m)^ +- (\S+/\S+\.md)$", (ROOT / "mkdocs.yml").read_text()))
    assert listed == {page.relative_to(ROOT / "docs").as_posix() for page in PAGES if page.parent != ROOT}


def test_no_guide_takes_over_ten_minutes_to_read():
    lengths = {page.name: len(page.read_text().split()) for page in (ROOT / "docs/guide").iterdir()}
    assert {name: words for name, words in lengths.items() if words > WORDS_IN_TEN_MINUTES} == {}
