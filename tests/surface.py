"""Describes the public surface of the installed code, and names what of a recorded one it has broken."""

import csv
import dataclasses
import enum
import inspect
import json
import shlex
from contextlib import chdir
from functools import reduce
from importlib import import_module

import click
import pydantic
from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from tests.releases import alter_ledger, json_keys, unpack
from tests.support import edit

MODULES = ("equipoise", "equipoise.tasks.stats")
IN_THE_MANUAL = {
    "equipoise.tasks.treatment.isolation": ["isolate"],
    "equipoise.adapters.lora_gate.copying": ["CopyIndex"],
    "equipoise.adapters.lora_gate.delta": ["Delta", "chunks", "uniform"],
    "equipoise.adapters.lora_gate.leaks": ["find_leaks", "find_names"],
}
NOT_PUBLIC = {"checked", "model_config"}
ADAPTERS = ("prompt", "text-arms", "chess", "rerolls", "lora-gate", "pipeline")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")

# For each archive, commands that are given in turn in its study's folder. None sends anything or starts Prefect.
SESSIONS = {
    "exact-with-erratum": [
        "init prompt fresh",
        "preflight fresh",
        "freeze fresh",
        "preflight .",
        "critique --list",
        "run",
        "status --run pilot-1",
        "status --run 1",
        "verify",
        "report",
        "analyze",
        "export --output units.csv",
        "export --format folder --output copy",
        "erratum --fault F --effect E --figure contrasts[0].p=0.5 --statement hint clue --rerun plain",
        "history",
        "power --simulations 20 --effects 0.2 --items 20 --draws 1",
        "status --run 9",
        "status --no-such-flag",
    ],
    "judge": ["worksheet --output sheet.csv", "worksheet --labels labelled.csv", "analyze", "run", "verify"],
    "halfway": ["status", "analyze", "export --output units.csv", "verify"],
    "semicolons": ["run", "status", "preflight"],
    "compare": [
        "compare simulated.csv",
        "compare simulated.csv --control new --alpha 0.2 --fail-if-worse",
        "audit records.csv --arms arms.json",
    ],
    "template-chess": ["positions games.pgn other --count 1 --depth 1"],
}


def label_sheet(folder):
    ids = [row["id"] for row in csv.DictReader((folder / "sheet.csv").read_text("utf-8-sig").splitlines())]
    (folder / "labelled.csv").write_text("id,label\n" + "".join(f"{id},{n % 4}\n" for n, id in enumerate(ids)))


def write_records(folder):
    (folder / "records.csv").write_text("unit,arm,level\nu1,low,1\nu2,high,1\n")
    (folder / "arms.json").write_text('{"low": {"level": 1}, "high": {"level": 2}}')


BEFORE = {
    ("judge", "worksheet --labels labelled.csv"): label_sheet,
    ("judge", "analyze"): lambda folder: edit(folder, 'name = "hint"', 'name = "hint"\nalpha = 0.1'),
    ("judge", "verify"): lambda folder: alter_ledger(folder, "UPDATE outcomes SET score = 1"),
    ("semicolons", "preflight"): lambda folder: edit(folder, "[score]", '[contract]\nbanned = ["HINT"]\n[score]'),
    ("compare", "compare simulated.csv"): write_records,
}


def parameters(function):
    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, str | int | float | tuple | None) else "optional"

    found = inspect.signature(function).parameters.values()
    return [[one.name, one.kind.name, default(one.default)] for one in found if one.name != "self"]


def members(kind):
    """A class's public attributes, but for those that Python or pydantic gives it."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("equipoise")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    values = {name: getattr(kind, name, None) for name in sorted(names - NOT_PUBLIC) if not name.startswith("_")}
    return {name: {"parameters": parameters(one)} if is_method(one) else {} for name, one in values.items()}


def describe(value):
    if inspect.isfunction(value):
        return {"parameters": parameters(value)}
    if not inspect.isclass(value):
        return {}
    if issubclass(value, enum.Enum):
        return {"values": {one.name: one.value for one in value}, "is text": issubclass(value, str)}
    found = {"members": members(value), "bases": {base.__name__: {} for base in value.__mro__ if is_public(base)}}
    if issubclass(value, Exception):
        return found | {"exit_code": int(value.exit_code), "problems": value("a", "b").problems}
    if dataclasses.is_dataclass(value):
        found["fields"] = {one.name: {} for one in dataclasses.fields(value) if one.name not in NOT_PUBLIC}
    return found if issubclass(value, pydantic.BaseModel) else found | {"parameters": parameters(value)}


def is_method(value):
    return inspect.isfunction(value) or inspect.ismethod(value)


def is_public(kind):
    return kind.__name__ in (*equipoise.__all__, "Estimate", "Exception", "BaseModel")


def python_names():
    homes = {module: import_module(module).__all__ for module in MODULES} | IN_THE_MANUAL
    return {
        f"{module}.{name}": describe(getattr(import_module(module), name))
        for module, names in homes.items()
        for name in names
        if hasattr(import_module(module), name)
    }


def study_attributes(folder):
    """What the manual lets an adapter use of the study that it is given."""
    equipoise.init("prompt", folder)
    study = equipoise.load_study(folder)
    table = study.materials.table("items.csv")
    found = {
        f"materials.{name}": {"parameters": parameters(getattr(study.materials, name))}
        for name in ("text", "content", "json", "table", "glob", "code")
    }
    arm = study.arms["hinted"]
    return found | {"arm": [arm.values, arm.params], "seats": list(study.seats), "row": table.rows[0]}


def attribute(value, path):
    return reduce(lambda one, key: one[key] if isinstance(one, dict | list) else getattr(one, key), path, value)


def commands():
    def option(one):
        info = one.to_info_dict()
        found = {key: info[key] for key in ("nargs", "multiple", "is_flag")} | {"type": info["type"]["param_type"]}
        found |= {"default": info["default"]} if isinstance(info["default"], str | int | float) else {}
        return found | {"choices": {choice: {} for choice in info["type"].get("choices", ())}}

    def command(one):
        options = [param for param in one.params if isinstance(param, click.Option)]
        return {
            "flags": {flag: option(param) for param in options for flag in param.opts},
            "required": [param.opts[0] for param in options if param.required],
            "parameters": [
                [str(at), "VAR_POSITIONAL" if param.nargs < 0 else "POSITIONAL_ONLY", argument_default(param)]
                for at, param in enumerate(param for param in one.params if param not in options)
            ],
        }

    context = click.Context(group)
    return {"": command(group)} | {
        name: command(group.get_command(context, name)) for name in group.list_commands(context)
    }


def argument_default(argument):
    return "required" if argument.required else repr(argument.default) if argument.nargs == 1 else "optional"


def given(line):
    done = CliRunner().invoke(group, [*shlex.split(line), "--json"], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)


def session(archive, place):
    """Each command's exit code, and the keys of its JSON."""
    folder, name, found = unpack(archive, place)[0], archive.name.removesuffix(".tar.xz"), {}
    with chdir(folder):
        for line in SESSIONS[name]:
            BEFORE.get((name, line), lambda folder: None)(folder)
            code, output = given(line)
            found[line] = {"exit code": code, "keys": json_keys(output)}
    return found


def study_keys():
    """Each key that `equipoise schema` offers, with the words that it takes, however the schema is laid out."""

    def walk(schema, node, place, found):
        if not isinstance(node, dict):
            return
        words = [*node.get("enum", ()), *([node["const"]] if "const" in node else [])]
        found.setdefault(place, {}).update({str(word): {} for word in words})
        same = [one for key in ("anyOf", "oneOf", "allOf") for one in node.get(key, ())]
        for one in [*same, *([attribute(schema, node["$ref"].split("/")[1:])] if "$ref" in node else [])]:
            walk(schema, one, place, found)
        for key, one in node.get("properties", {}).items():
            walk(schema, one, f"{place}.{key}".lstrip("."), found)
        for one in (node.get("additionalProperties"), *node.get("patternProperties", {}).values()):
            if isinstance(one, dict) and "JsonValue" not in one.get("$ref", ""):
                walk(schema, one, f"{place}.*", found)
        walk(schema, node.get("items"), place, found)

    found = {}
    for adapter in ADAPTERS:
        schema = given(f"schema {adapter}")[1]
        walk(schema, schema, "", found)
    return {place: words for place, words in found.items() if place and (words or not place.endswith("*"))}


def record(release, scratch):
    return {
        "python": python_names(),
        "study": study_attributes(scratch / "study"),
        "commands": commands(),
        "study keys": study_keys(),
        "sessions": {
            name: session(path, scratch / name) for name in SESSIONS if (path := release / f"{name}.tar.xz").exists()
        },
    }


def breaks(old, new, place=""):
    """What a program written against `old` could no longer do. An addition is no break."""
    if place.endswith("/parameters") and isinstance(old, list):
        return [f"{place}: {fault}" for fault in call_breaks(old, new)]
    if place.endswith("/required"):
        return [f"{place}: {flag} is now required" for flag in new if flag not in old]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{place} was {old!r}, and is {new!r}"]
    gone = [f"{place}/{key} is gone" for key in old if key not in new]
    return gone + [one for key in old if key in new for one in breaks(old[key], new[key], f"{place}/{key}")]


def call_breaks(old, new):
    now = {name: (at, kind, default) for at, (name, kind, default) in enumerate(new)}
    for at, (name, kind, default) in enumerate(old):
        if name not in now:
            yield f"{name} is gone"
            continue
        new_at, new_kind, new_default = now.pop(name)
        widened = new_kind == "POSITIONAL_OR_KEYWORD" and not kind.startswith("VAR")
        if (new_kind != kind and not widened) or (kind in POSITIONAL and new_at != at):
            yield f"{name} can no longer be passed as it was"
        if new_default != default and default != "required" and (default != "optional" or new_default == "required"):
            yield f"the default of {name} was {default}, and is {new_default}"
    for name, (_, kind, default) in now.items():
        if default == "required" and not kind.startswith("VAR"):
            yield f"{name} is new, and required"
