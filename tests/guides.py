"""Follows a page of the manual as a reader would, with every model's seat aimed at the simulated provider.

| A block of | Is |
|---|---|
| Any kind, with a title | Saved as that file |
| `sh`, `console` | Run line by line. A command must exit with 0, or with N where its comment says "Exit code N" |
| `python` | Executed |
| `toml` | Put into the latest study, which must then pass preflight. It starts with "# Add" or "# Replace" |
| `text` | Looked for in what the commands before it printed. "..." stands for anything |
"""

import asyncio
import re
import shlex
from pathlib import Path

from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from equipoise.errors import ExitCode
from equipoise.flows.protocol import Steps
from equipoise.tasks.dispatch.job import Control
from tests.support import ROOT

BLOCK = re.compile(r'(?ms)^```(\w*)(?: title="(.+?)")?\n(.*?)^```')
INSTALL = re.compile(r"(?m)^(?:uv tool|pip) install .*")
OF_THE_PROVIDER = r"(?m)^(api|api_key_env|base_url|simulated|price) =.*\n"
FREE_STAND_IN = "simulated = true\nprice = { input = 0, output = 0 }\n"
RUN_ELSEWHERE = {
    INSTALL.pattern: "tests/test_installed.py",
    r"equipoise serve ": "tests/deployments/test_ui.py",
    r"export PREFECT_API_|WEBHOOK_URL=\S+ python notify\.py": "tests/deployments/test_ui.py",
}
"""The lines that need a real server or a new environment, and the tests that have one."""


def lay_out(page, folder):
    """Save a page's titled files."""
    for _, title, text in BLOCK.findall(page.read_text()):
        if title:
            save(folder / title, text)


def save(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def tables_of(text):
    """Split a study file before each table's header."""
    return re.split(r"(?m)^(?=\[)", text)


def header_of(table):
    return table.partition("\n")[0].partition("#")[0].strip()


class Reader:
    """Does what a page says, in the current folder. `before` maps part of a command to what happens before it."""

    def __init__(self, provider, monkeypatch):
        self.provider, self.before, self.names = provider, {}, {}
        self.study = self.most_items = None
        self.printed = ""
        monkeypatch.setenv("COLUMNS", "200")
        monkeypatch.setattr("equipoise.flows.api.running._drive", self._with_plain_steps)

    @staticmethod
    def _with_plain_steps(title, study, work, control=None, **parameters):
        return asyncio.run(work(Steps(control or Control())))

    def follow(self, blocks):
        for kind, title, text in blocks:
            if title:
                save(Path(title), text)
            elif kind == "python":
                exec(text, self.names)
            elif kind in ("sh", "console"):
                lines = re.findall(r"(?m)^\$ (.*)", text) if kind == "console" else text.splitlines()
                self.printed = "".join(map(self.type, lines))
            elif kind == "toml":
                self.edit_study(text)
            else:
                assert kind == "text", f"nothing runs this block:\n{text}"
                self.find(text)

    def type(self, line):
        """Run one line of a shell block, and return what it printed."""
        program, *words = shlex.split(line, comments=True)
        if any(re.match(pattern, line) for pattern in RUN_ELSEWHERE):
            return ""
        if program == "make":
            assert re.search(rf"(?m)^{words[0]}:", (ROOT / "Makefile").read_text()), f"no such target: {line}"
            return ""
        assert program == "equipoise", f"nothing runs this line: {line}"
        for part in [part for part in self.before if part in line]:
            self.before.pop(part)()
        if words[0] in ("run", "pilot", "critique"):
            self.aim(Path(words[1]))
        done = CliRunner().invoke(group, words, catch_exceptions=False)
        stated = [int(code) for code in re.findall(r"# Exit code (\d)", line)]
        usual = [ExitCode.DONE, *[ExitCode.INCONCLUSIVE] * ("--gate" in words)]
        assert done.exit_code in (stated or usual), f"{line}\n{done.output}"
        self.study = next((Path(word) for word in words[::-1] if Path(word, "study.toml").is_file()), self.study)
        return done.output

    def aim(self, folder):
        """Send each model's calls to the simulated provider, so that nothing can reach a hosted one."""
        tables = tables_of((folder / "study.toml").read_text())
        for at, table in enumerate(tables):
            if header_of(table).startswith("[seats.") and not re.search(r'(?m)^api = "python"', table):
                header, _, keys = re.sub(OF_THE_PROVIDER, "", table).partition("\n")
                tables[at] = f'{header}\nbase_url = "{self.provider.url}"\n{FREE_STAND_IN}{keys}'
        (folder / "study.toml").write_text("".join(tables))
        if self.most_items:
            rows = (folder / "items.csv").read_text().splitlines(keepends=True)
            (folder / "items.csv").write_text("".join(rows[: self.most_items + 1]))
        seats = equipoise.load_study(folder).spec.seats.values()
        assert all(seat.function or seat.base_url == self.provider.url for seat in seats)

    def edit_study(self, text):
        path = self.study / "study.toml"
        tables = tables_of(path.read_text())
        if text.startswith("# Replace"):
            replaced = set(map(header_of, tables_of(text)[1:]))
            assert replaced <= set(map(header_of, tables)), f"the study has no such table to replace:\n{text}"
            tables = [table for table in tables if header_of(table) not in replaced]
        else:
            assert text.startswith("# Add"), f'say whether to "# Add" or "# Replace" this:\n{text}'
        path.write_text("".join([*tables, "\n", text]))
        verdict = equipoise.preflight(self.study, reuse=True)
        assert verdict["go"], [check for check in verdict["checks"] if check["passed"] is False]

    def find(self, quoted):
        """Check that each quoted line was printed, in this order."""
        rest = " ".join(self.printed.split())
        for part in re.split(r"\n|\.\.\.", quoted):
            _, found, rest = rest.partition(" ".join(part.split())) if part.strip() else ("", True, rest)
            assert found, f"the example does not print this line:\n{part}\nIt prints:\n{self.printed}"
