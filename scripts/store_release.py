"""Store small runs of the installed code, and its public surface, for later releases to be tested against.

    python -m scripts.store_release tests/stored/release-VERSION --cases ../shared/cases

Every reply is simulated, on the loopback address. Each archive holds `study`, the folder as the code left it, and
`given.json`: what the commands gave, and the provider's log. A file that is already there is kept.
A study whose ledger is in PostgreSQL has that database's dump beside it, as `ledger.sql`.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import equipoise
from tests import servers, surface
from tests.batch_provider import BatchProvider
from tests.release_studies import MAKERS, number_of
from tests.releases import tables_and_status
from tests.support import ROOT, edit, point_at, run_plain, start

STUDY = """question = "Does a hint change the simulated answer?"
seed = 7
{top}
[items]
path = "{path}"
[prompt]
system = "Be brief."
user = "{{{{ question }}}}{{{{ hint }}}}"
[arms.plain]
hint = ""
[arms.hinted]
hint = " HINT"
[score]
{score}
[[contrasts]]
name = "hint"
treatment = "hinted"
control = "plain"
{more}
"""
SEAT = """[seats.{0}]
api = "{1}"
model = "simulated-{0}"
params = {{ max_tokens = 40, temperature = 1 }}
price = {{ input = 1.0, output = 2.0, cache_read = 0.1, cache_write = 1.25 }}
"""


class Fixture:
    """One study's folder, its simulated provider, and what is recorded of it."""

    def __init__(self, folder, provider, cases):
        self.folder, self.provider, self.cases, self.given = folder, provider, cases, {}

    def read_cases(self, name, kind=None):
        cases = map(json.loads, (self.cases / name).read_text().splitlines())
        return [case for case in cases if case.get("kind") == kind]

    def write(self, score, rows, *, seats=None, files=None, top="", more=""):
        """Write a study of two arms. Each row is the target, the plain arm's reply and the hinted arm's."""
        self.folder.mkdir()
        for name, content in (files or {}).items():
            (self.folder / name).write_bytes(content)
        path = "items.csv" if "items.csv" in (files or {}) else "items.jsonl"
        tables = "".join(SEAT.format(*seat) for seat in (seats or {"small": "openai-chat"}).items())
        (self.folder / "study.toml").write_text(STUDY.format(top=top, path=path, score=score, more=more) + tables)
        if path == "items.jsonl":
            items = [{"id": f"q{n}", "question": f"Question {n}?", "answer": row[0]} for n, row in enumerate(rows)]
            (self.folder / path).write_text("".join(json.dumps(item) + "\n" for item in items))
        self.provider.answer = lambda call: rows[number_of(call)][1 + ("HINT" in call.text)]
        point_at(self.folder, self.provider)

    def template(self, name, answer, *edits):
        equipoise.init(name, self.folder)
        for old, new in edits:
            edit(self.folder, old, new)
        if name in ("prompt", "pipeline"):  # Their seats are local, and so had no price.
            edit(self.folder, "\nparams =", "\nprice = { input = 1.0, output = 2.0 }\nparams =")
        point_at(self.folder, self.provider)
        self.provider.answer = answer

    def finish(self):
        """Run to the end, resuming after each error that the installed code stops at."""
        assert any(run_plain(self.folder)["status"] != "stopped" for _ in range(30))
        self.record("1")

    def record(self, *runs):
        self.given["runs"] = {
            run: tables_and_status(self.folder, run) | {"verify": equipoise.verify(self.folder, run=run)}
            for run in runs
        }
        self.given |= {"history": equipoise.history(self.folder), "calls": self.log(), "pages": self.provider.pages}
        for run, given in self.given["runs"].items():
            assert given["verify"]["verified"], (run, given["verify"])

    @contextmanager
    def on_postgresql(self):
        with servers.postgres_server() as url, mock.patch.dict(os.environ, EQUIPOISE_LEDGER_URL=f"{url}/postgres"):
            yield
            self.dump_ledger()

    def dump_ledger(self):
        """Keep the PostgreSQL ledger as it now is, unless an earlier state has been kept."""
        url, dump = os.environ.get("EQUIPOISE_LEDGER_URL"), self.folder.parent / "ledger.sql"
        if url and not dump.exists():
            text = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--no-privileges", url], text=True)
            dump.write_text(re.sub(r"(?m)^(\\(un)?restrict |-- Dumped ).*\n", "", text))

    def log(self):
        return [{"path": call.path, "request": call.raw.decode()} for call in self.provider.calls]

    def interrupt(self, after):
        """Press Ctrl-C in the real command. Then resume a copy, to record how this code would have ended the run."""
        # With a name for its host, a test can lead the frozen address to a provider on any port.
        edit(self.folder, "//127.0.0.1:", "//localhost:")
        edit(self.folder, "[score]", "[dispatch]\nconcurrency = 1\n[score]")
        answer = self.provider.answer

        def interrupting(call):
            if len(self.provider.calls) == after:
                process.send_signal(signal.SIGINT)
                time.sleep(1)
            return answer(call)

        self.provider.answer = interrupting
        process = start("run", self.folder)
        assert (process.communicate(timeout=300), process.returncode)[1] == 4
        self.given |= {"stopped": tables_and_status(self.folder), "calls": self.log()}
        self.dump_ledger()
        copy = shutil.copytree(self.folder, self.folder.parent / "resumed/study")
        assert run_plain(copy)["verification"]["verified"]
        self.given["resumed"] = tables_and_status(copy) | {"calls": self.log()[len(self.given["calls"]) :]}


def checked(place, entry):
    """Return an archive's entry with no owner. A file that names a path of this machine is refused."""
    if entry.isfile():
        content = (place / entry.name).read_bytes()
        for path in (tempfile.gettempdir(), Path.home(), ROOT, Path(equipoise.__file__).parent):
            assert f"{path}/".encode() not in content, f"{entry.name} names {path}"
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def store(make, archive, cases):
    with tempfile.TemporaryDirectory() as scratch, closing(BatchProvider()) as provider:
        place = Path(scratch)
        fixture = Fixture(place / "study", provider, cases)
        make(fixture)
        (place / "given.json").write_text(json.dumps({"simulated": True, **fixture.given}))
        with tarfile.open(place / archive.name, "w:xz") as packed:
            for name in ("study", "given.json", "ledger.sql"):
                if (place / name).exists():
                    packed.add(place / name, name, filter=partial(checked, place))
        shutil.copyfile(place / archive.name, archive)


def one_line_each(value, depth=0):
    """Return JSON in which each name, command and key stands on a line of its own."""
    if not isinstance(value, dict) or len(json.dumps(value)) < 100:
        return json.dumps(value)
    lines = [
        f"{' ' * (depth + 1)}{json.dumps(key)}: {one_line_each(member, depth + 1)}" for key, member in value.items()
    ]
    return "{\n" + ",\n".join(lines) + f"\n{' ' * depth}}}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", type=Path)
    parser.add_argument("--cases", type=Path, required=True, help="holds answers.jsonl and provider-replies.jsonl")
    parser.add_argument("--only", default=".*", help="a pattern of the studies' names, such as 'judge|number'")
    parser.add_argument("--no-surface", action="store_true", help="the release's surface is already stored")
    options = parser.parse_args()
    options.target.mkdir(parents=True, exist_ok=True)
    for make in MAKERS:
        name = make.__name__.replace("_", "-")
        if re.fullmatch(options.only, name) and not (archive := options.target / f"{name}.tar.xz").exists():
            store(make, archive, options.cases)
            print(f"{archive}: {archive.stat().st_size:,} bytes", flush=True)
    if not options.no_surface and not (path := options.target / "surface.json").exists():
        with tempfile.TemporaryDirectory() as scratch:
            path.write_text(one_line_each(surface.record(options.target.resolve(), Path(scratch))) + "\n")


if __name__ == "__main__":
    main()
