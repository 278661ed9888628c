"""Opens what releases have stored, and compares what today's code gives with what they gave."""

import json
import math
import shutil
import sqlite3
from contextlib import closing

import equipoise
from tests.support import ROOT, exported

RELEASES = sorted((ROOT / "tests/stored").glob("release-*"))


def unpack(archive, place):
    """Return the study's folder, and the record of what its release gave."""
    shutil.unpack_archive(archive, place, filter="data")
    return place / "study", json.loads((place / "given.json").read_bytes())


def tables_and_status(folder, run=None):
    return {
        "status": equipoise.status(folder, run=run),
        "units": exported(folder, "units", run=run),
        "attempts": exported(folder, "attempts", run=run),
    }


def alter_ledger(folder, statement):
    with closing(sqlite3.connect(folder / "runs/ledger.sqlite")) as ledger, ledger:
        assert ledger.execute(statement).rowcount > 0


def changes(old, new, ignore=(), place=""):
    """Each value of `old` that `new` drops or gives otherwise. Added keys are no change."""
    if isinstance(old, dict) and isinstance(new, dict):
        found = []
        for key in sorted(old.keys() - set(ignore)):
            at = f"{place}.{key}"
            found += changes(old[key], new[key], ignore, at) if key in new else [f"{at} is gone"]
        return found
    if isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        return [one for at, value in enumerate(old) for one in changes(value, new[at], ignore, f"{place}[{at}]")]
    close = isinstance(old, float) and isinstance(new, float) and math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-15)
    return [] if close or old == new else [f"{place} was {old!r:.200}, and is {new!r:.200}"]


def json_keys(value, place=""):
    """Each place in a JSON value, such as ".contrasts[].p", with the types that stand there."""
    names = {dict: "object", list: "array", tuple: "array", str: "string", bool: "boolean", type(None): "null"}
    found = {place: [next((name for kind, name in names.items() if isinstance(value, kind)), "number")]}
    inner = [(f"{place}.{key}", one) for key, one in value.items()] if isinstance(value, dict) else []
    inner += [(f"{place}[]", one) for one in value] if isinstance(value, list | tuple) else []
    for at, one in inner:
        for key, types in json_keys(one, at).items():
            found[key] = sorted({*found.get(key, ()), *types})
    return found


def lost_keys(old, new):
    """The places that an object no longer has, or has with another type. An empty array and a null show nothing."""
    lost = []
    for place, types in old.items():
        if place not in new:
            if not place.endswith("[]") and "object" in new.get(place.rpartition(".")[0], ()):
                lost.append(f"{place} is gone")
        elif ["null"] not in (types, new[place]) and not (set(types) & set(new[place])) - {"null"}:
            lost.append(f"{place} was {' or '.join(types)}, and is {' or '.join(new[place])}")
    return lost
