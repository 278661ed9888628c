"""Compares a training run's record with what is really there."""

from collections.abc import Mapping
from typing import Any


def flattened(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record's values under the names of their defects: "label", "commit", "counts.train", "sha256.FILE"."""
    recorded = {key: record.get(key) for key in ("label", "commit")}
    for table in ("counts", "sha256"):
        if isinstance(record.get(table), Mapping):
            recorded |= {f"{table}.{key}": value for key, value in record[table].items()}
    return recorded


def by_path(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return every value of a record, at any depth, under its keys joined by dots."""
    values = dict(record)
    for key, value in record.items():
        if isinstance(value, Mapping):
            values |= {f"{key}.{inner}": nested for inner, nested in by_path(value).items()}
    return values


def translated(record: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """Return a trainer's own record under our keys. `keys` gives its key for each of ours, or for a whole table."""
    values = by_path(record)
    tables = {ours: values[theirs] for ours, theirs in keys.items() if ours in ("counts", "sha256")}
    single = {ours: values[theirs] for ours, theirs in keys.items() if ours not in tables}
    moved = set(keys.values()) - set(keys)
    return {name: stated for name, stated in flattened({**record, **tables}).items() if name not in moved} | single


def defects(recorded: Mapping[str, Any], facts: Mapping[str, Any]) -> dict[str, str]:
    """Describe each recorded value that is missing, wrong, or has nothing to match. Both sides are `flattened`."""
    faults = {}
    for key in {**facts, **recorded}:
        stated, fact = recorded.get(key), facts.get(key)
        if stated is None:
            faults[key] = "the record does not give it"
        elif fact is None:
            faults[key] = f"the record has {stated!r}, and the study has nothing to compare it with"
        elif not _agrees(key, stated, fact):
            faults[key] = f"the record has {stated!r}, and the study has {fact!r}"
    return faults


def _agrees(key: str, stated: Any, fact: Any) -> bool:
    """Return whether a recorded value matches the real one. A commit may be abbreviated."""
    if key == "commit" and isinstance(stated, str):
        # Either may be abbreviated, but a mark such as "-dirty" is a difference.
        short, long = sorted((stated, fact), key=len)
        return short == long or (len(short) >= 7 and long.isalnum() and long.startswith(short))
    return bool((stated.lower() if key.startswith("sha256.") and isinstance(stated, str) else stated) == fact)
