"""Compares a training run's record with what is really there."""

from collections.abc import Mapping
from typing import Any


def flattened(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record's values under the names of their defects: "label", "commit", "counts.train", "sha256.FILE"."""
    claims = {key: record.get(key) for key in ("label", "commit")}
    for table in ("counts", "sha256"):
        if isinstance(record.get(table), Mapping):
            claims |= {f"{table}.{key}": value for key, value in record[table].items()}
    return claims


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
    return {name: claim for name, claim in flattened({**record, **tables}).items() if name not in moved} | single


def defects(claims: Mapping[str, Any], facts: Mapping[str, Any]) -> dict[str, str]:
    """Describe each recorded value that is missing, wrong, or has nothing to match. Both sides are `flattened`."""
    faults = {}
    for key in {**facts, **claims}:
        claim, fact = claims.get(key), facts.get(key)
        if claim is None:
            faults[key] = "the record does not give it"
        elif fact is None:
            faults[key] = f"the record has {claim!r}, and the study has nothing to compare it with"
        elif not _agrees(key, claim, fact):
            faults[key] = f"the record has {claim!r}, and the study has {fact!r}"
    return faults


def _agrees(key: str, claim: Any, fact: Any) -> bool:
    if key == "commit" and isinstance(claim, str):
        # Either may be abbreviated, but a mark such as "-dirty" is a difference.
        short, long = sorted((claim, fact), key=len)
        return short == long or (len(short) >= 7 and long.isalnum() and long.startswith(short))
    return bool((claim.lower() if key.startswith("sha256.") and isinstance(claim, str) else claim) == fact)
