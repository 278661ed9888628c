"""The pages under docs/generated say what the code says."""

import ast
import json
import re
import subprocess
import sys
from fnmatch import fnmatchcase
from typing import TypedDict, get_args, get_type_hints, is_typeddict

import click
import pytest
from pydantic import BaseModel

from equipoise.design.loading import BUILT_IN, study_schema
from equipoise.results.records import Results
from scripts.references import environment
from scripts.references.commands import help_of
from scripts.references.docstrings import Undescribed, describe, describe_field
from tests.support import ROOT, run_plain, write_study

FOLDER = ROOT / "docs/generated"
PACKAGE = ("core", "tasks", "adapters", "flows", "deployments", "cli")
SOURCES = {path: path.read_text() for folder in PACKAGE for path in (ROOT / folder).rglob("*.py")}


def test_the_pages_are_up_to_date_and_describe_every_name(tmp_path):
    # In a process of its own, since other tests register scorers and formats.
    words = [sys.executable, "-m", "scripts.references", tmp_path]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    fresh, stored = ({page.name: page.read_text() for page in folder.iterdir()} for folder in (tmp_path, FOLDER))
    stale = sorted(name for name in fresh | stored if fresh.get(name) != stored.get(name))
    assert stale == [], "Run `make references`, or `python -m scripts.references`."


def test_the_schema_that_init_copies_is_up_to_date():
    stored = json.loads((ROOT / "experiments/study.schema.json").read_text())
    code = "from equipoise.design.loading import *; import json; print(json.dumps(study_schema(*BUILT_IN)))"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == stored, "Run `make references`."


class Described(TypedDict):
    """A record."""

    told: int
    """A number."""


class Extended(Described):
    untold: int


class Table(BaseModel):
    untold: int


def test_a_name_without_a_docstring_is_refused():
    assert describe_field(Extended, "told") == "A number."
    for fault in (
        lambda: describe_field(Extended, "untold"),
        lambda: describe_field(Table, "untold"),
        lambda: describe(Table),
        lambda: help_of(click.Command("try", help="Try.", params=[click.Option(["--untold"])])),
    ):
        with pytest.raises(Undescribed, match=r"untold|Table"):
            fault()


@pytest.mark.parametrize("adapter", BUILT_IN)
def test_every_key_of_the_editor_s_schema_is_on_the_page(adapter):
    schema, page = study_schema(adapter), (FOLDER / "study-keys.md").read_text()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    assert [key for key in keys - {"kind", "file", adapter} if f"| `{key}` |" not in page] == []


def untyped_keys(value, hint):
    """Yield the keys of a JSON value that its record does not declare."""
    if is_typeddict(hint) and isinstance(value, dict):
        fields = get_type_hints(hint)
        yield from value.keys() - fields.keys()
        for key in value.keys() & fields.keys():
            yield from untyped_keys(value[key], fields[key])
    for part in get_args(hint):
        for entry in value if isinstance(value, list) else [value]:
            yield from untyped_keys(entry, part)


def test_a_run_gives_no_key_that_the_records_lack(tmp_path, provider):
    provider.answer = lambda call: "yes"
    results = run_plain(write_study(tmp_path, provider.url, top="draws = 2", more='claim = "better"'))
    assert list(untyped_keys(results, Results)) == []
    results["contrasts"][0]["planted"] = 1
    assert list(untyped_keys(results, Results)) == ["planted"]


def variables_in(source):
    """Return our own variables, and in a file that uses the environment, each name that may be one."""
    names = set(re.findall(r"\bEQUIPOISE_[A-Z_]+", source))
    if re.search(r"\benviron\b|getenv|envvar", source):
        names |= set(re.findall(r'"([A-Z][A-Z0-9]*_[A-Z0-9_]*)"', source))
        names |= set(re.findall(r'(?:environ(?:\[|\.\w+\()|getenv\(|envvar=)"(\w+)"', source))
    return names - {"API_ROUTERS"}  # An attribute of Prefect's server module.


def unlisted_variables(source):
    listed = re.findall(r"`([\w*]+)`", (FOLDER / "environment.md").read_text())
    return {name for name in variables_in(source) if not any(fnmatchcase(name, entry) for entry in listed)}


def test_every_environment_variable_of_the_source_is_on_the_page():
    assert {name for source in SOURCES.values() for name in unlisted_variables(source)} == set()
    planted = 'NAME = "SOME_SWITCH"\nos.environ.get(NAME) or os.getenv("EDITOR") or os.environ["EQUIPOISE_HOME"]'
    assert unlisted_variables(planted) == {"SOME_SWITCH", "EDITOR"}


def test_the_page_lists_no_variable_of_ours_that_the_source_has_lost():
    assert environment.OWN.keys() <= {name for source in SOURCES.values() for name in variables_in(source)}


def bare_exit_codes(source):
    """Return the numbers that a command could exit with, and that do not come from `ExitCode`."""
    places = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Attribute(attr="exit" | "Exit") | ast.Name(id="SystemExit")):
                places.append(node)
            case ast.FunctionDef(name="exit_code") | ast.keyword(arg="code") | ast.Assign([ast.Name(id="exit_code")]):
                places.append(node)
    constants = [node.value for place in places for node in ast.walk(place) if isinstance(node, ast.Constant)]
    return {value for value in constants if type(value) is int and value}


def test_every_exit_code_comes_from_the_list_that_the_page_prints():
    exiting = [text for path, text in SOURCES.items() if path.parent.name == "cli" or "exit_code" in text]
    assert {code for source in exiting for code in bare_exit_codes(source)} == set()
    assert bare_exit_codes("sys.exit(7)\nexit_code = 8\ncommand(code=lambda result: 9)") == {7, 8, 9}
