"""What many tests need: studies on disk, the command, and programs that may be missing."""

import asyncio
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import equipoise
from equipoise.errors import Stopped
from equipoise.flows.protocol import Steps, run_study
from equipoise.flows.runs import stopped_summary, stored_run
from equipoise.tasks.dispatch.control import Control

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-P", "-m", "equipoise.cli"]
# The command, for which any pace calls for the helper process, however slow the machine is.
WITH_HELPER = [
    *COMMAND[:2],
    "-c",
    "from equipoise.tasks.dispatch.sources import http; http.HELPER_FROM_CALLS_A_SECOND = 0;"
    "import equipoise.cli.__main__",
]
LOCAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def lacking(reason):
    """Skip for want of something, but never in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/games") or lacking(f"{name} is not installed")


def shared(name):
    """A path under the folder of real data that lies beside the checkout, such as "data/gsm8k"."""
    path = ROOT.parent / "shared" / name
    return path if path.exists() else lacking(f"../shared/{name} is absent")


STUDY = """
name = "trial"
question = "Does a hint mislead?"
seed = 7
{top}
[items]
path = "items.csv"
[prompt]
user = "{{{{ question }}}}{{{{ hint }}}}"
[arms.plain]
hint = ""
[arms.hinted]
hint = " HINT"
[score]
kind = "exact"
target = "answer"
[seats.small]
api = "{api}"
base_url = "{url}"
model = "simulated"
simulated = true
params = {{ max_tokens = 20 }}
price = {{ input = 1.0, output = 2.0 }}
{seat}
[rules]
{rules}
[dispatch]
{dispatch}
[[contrasts]]
name = "hint"
treatment = "hinted"
control = "plain"
{more}
"""


def write_study(folder, url="http://127.0.0.1:9/v1", items=10, api="openai-chat", **parts):
    """A two-arm study whose right answer is always "yes". `parts` adds lines to the tables named in STUDY."""
    folder.mkdir(parents=True, exist_ok=True)
    blanks = dict.fromkeys(["top", "seat", "rules", "dispatch", "more"], "")
    (folder / "study.toml").write_text(STUDY.format(url=url, api=api, **blanks | parts))
    (folder / "items.csv").write_text(
        "id,question,answer\n" + "".join(f"q{n},Question {n}?,yes\n" for n in range(items))
    )
    return folder


def edit(path, old, new):
    """Replace text that must be there, in a file or in a folder's study.toml."""
    path = path / "study.toml" if path.is_dir() else path
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def point_at(folder, provider):
    """Aim every seat of a template at the simulated provider, so that nothing can reach a hosted one."""
    path = folder / "study.toml"
    text = re.sub(r"(?m)^(base_url|api_key_env|simulated) *=.*\n", "", path.read_text())
    text = re.sub(r'(?m)^api *= *"local".*', 'api = "openai-chat"\nserver = "llama.cpp"', text)
    path.write_text(
        re.sub(r"(?m)^\[seats\.[^.\]]+\].*\n", rf'\g<0>base_url = "{provider.url}"\nsimulated = true\n', text)
    )
    assert {seat.base_url for seat in equipoise.load_study(folder).spec.seats.values()} == {provider.url}
    return folder


def run_plain(folder, *, control=None, **options):
    """The protocol with plain steps, which is far quicker than through Prefect. Gives what `equipoise.run` gives."""
    study = equipoise.load_study(folder)
    try:
        return asyncio.run(run_study(study, Steps(control or Control()), **options))
    except Stopped as stop:
        return stopped_summary(study.folder, "run", stop)


def exported(folder, table="units", **options):
    path = folder.parent / f"{folder.name}-{table}.jsonl"
    equipoise.export(folder, table=table, format="jsonl", output=path, **options)
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def published(folder):
    """The tables and the methods that `export` gives, as Markdown."""
    path = folder.parent / f"{folder.name}.md"
    equipoise.export(folder, format="markdown", output=path)
    return path.read_text()


def assert_page_shows(page, export, *titles):
    """A page of the manual quotes these sections of an export. With UPDATE_DOCS=1, it is made to."""
    sections = dict(re.findall(r"(?ms)^## ([^\n]*)\n\n(.*?)\n(?=\n## |\Z)", export))
    quote = "\n".join(f"> {line}".rstrip() for line in "\n\n".join(sections[title] for title in titles).split("\n"))
    path, marks = ROOT / "docs" / page, r"(?s)(?<=<!-- export -->\n).*?(?=\n<!-- end -->)"
    if os.environ.get("UPDATE_DOCS"):
        path.write_text(re.sub(marks, lambda _: quote, path.read_text()))
    of_this_run = r"on \d{4}-\d\d-\d\d with Equipoise \S+ \(SHA-256 \w+\)"
    assert re.sub(of_this_run, "", re.search(marks, path.read_text())[0]) == re.sub(of_this_run, "", quote)


def text_shared_with_template(folder, template):
    """The runs of six words that a folder's files have in common with a template's."""

    def runs(root):
        texts = (path.read_text() for path in root.rglob("*") if path.is_file() and "runs" not in path.parts)
        words = [re.findall(r"[a-z_']{2,}", text.lower()) for text in texts]
        return {tuple(own[at : at + 6]) for own in words for at in range(len(own) - 5)}

    return runs(folder) & runs(ROOT / "experiments" / template)


def page_text(path):
    """A report's file, and after it the texts of its items, which the file holds compressed."""
    page = path.read_text()
    chunks = re.findall(r'<script type="application/gzip">(.*?)</script>', page)
    return "\n".join([page, *(text for one in chunks for text in json.loads(gzip.decompress(b64decode(one)))["texts"])])


def events(folder, kind):
    with stored_run(folder) as (run, _):
        return [event for event in run.history() if event["event"] == kind]


def command(*words, **options):
    """Run the real command to its end."""
    options = {"stdin": subprocess.DEVNULL, "timeout": 300, "capture_output": True, "text": True} | options
    return subprocess.run([*COMMAND, *map(str, words)], **options)


def start(*words, program=COMMAND, **options):
    """Start the real command. The caller ends it."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*program, *map(str, words)], **pipes | options)


def sending_helper(process):
    """The command's helper process, once that has reached the provider."""
    with suppress(psutil.NoSuchProcess):
        return next((one for one in psutil.Process(process.pid).children() if one.net_connections("tcp")), None)


def until(condition, seconds=120, every=0.05):
    """Wait for a condition, and return its value. One that is slow to ask, as of a server, is asked less often."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(max(every, min(4 * (time.monotonic() - began), 0.5)))


def flow_run(api, folder):
    return api.get(f"/flow_runs/{events(folder, 'flow_run')[-1]['id']}").json()


def of(api, what, run):
    where = (
        {"logs": {"flow_run_id": {"any_": [run["id"]]}}}
        if what == "logs"
        else {"flow_runs": {"id": {"any_": [run["id"]]}}}
    )
    return api.post(f"/{what}/filter", json=where).json()


def held(provider):
    """Makes the provider keep its replies until the event is set."""
    release = threading.Event()

    async def answer(call):
        while not release.is_set():
            await asyncio.sleep(0.02)
        return "yes"

    provider.answer = answer
    return release


def final_state(api, run):
    def ended():
        state = api.get(f"/flow_runs/{run}").json()["state"]
        return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state["name"]

    return until(ended, 300, every=0.5)
