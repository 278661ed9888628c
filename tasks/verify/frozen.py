"""Checks the files and the ledger against the digests that were taken along the way.

Each digest is a SHA-256. JSON is compact and ASCII, with sorted keys.

- Design, in the lock: the study's settings with their defaults, without its name, pace and critic. A `level` that the
  file leaves out enters as 0.95.
- Rules, in the lock: `[stages, options, score]`, and then `measures` if there are any.
- Material, request and results: the bytes. These are in the lock, the unit and the `finished` event.
- Unit id: the first 20 hex digits for `[stage, item, arm, variant, stratum, draw]`.
- Stage, in the `planned` event: the sorted raw digests of "UNIT SEAT REQUEST-DIGEST DATA", one for each unit. The lock
  has the first stage's too. With looks, a later stage has one digest for each wave.
- Look, in the `look` event: the sorted list of `[unit, outcome, score]` for the waves so far.
- Attempt, in its reply: `[call, number, attempt, request, reserved, cause, counts, dead, http_status, charged, detail,
  digest of the body]`.
- The seal's `grid`: a line `[unit, condition, outcome, score, record]` for each unit, in the order of ids.
- The seal's `attempts`: a line `[digest]` for each attempt, by call and number.
"""

import json
import tomllib
from hashlib import sha256
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from equipoise.io.differences import ABSENT
from equipoise.spec.study_file import Spec
from equipoise.tasks.verify.queries import Queries
from equipoise.tasks.verify.stored import Row, Stored, compact, digest, quoted
from equipoise.tasks.verify.tally import Tally
from equipoise.tasks.verify.walk import Walk

ANALYSIS = ("seed", "score", "measures", "breakdown", "rules", "contrasts", "stopping", "ranking", "monitor")
IMPLY_A_RANKING = ("adapter", "arms", "factors")


def _file(tally: Tally, path: Path) -> Any:
    """Return a file's JSON. A file that is missing or unreadable is a mismatch, and gives ABSENT."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        tally.mismatch(
            path.name, "it is missing" if isinstance(error, FileNotFoundError) else f"it cannot be read ({error})"
        )
        return ABSENT


def check_lock(tally: Tally, queries: Queries, stored: Stored, folder: Path) -> None:
    lock, design, digests = stored.lock, stored.design, stored.lock["digests"]
    if (file := _file(tally, folder / "lock.json")) is not ABSENT:
        tally.same("lock.json", file, lock)
    for name, frozen in digests["materials"].items():
        found, stored.sizes[name] = queries.blob_facts(frozen)
        tally.expect(found == frozen, f"the ledger's copy of {name}", "it was altered" if found else "it is missing")
    written = tomllib.loads(stored.text("study.toml"))
    # A level that the file does not state enters the digest as 95%. The lock's own is compared with the file below.
    implied = {test["name"] for test in written.get("contrasts", []) if "level" not in test}
    contrasts = [test | {"level": 0.95} if test["name"] in implied else test for test in design["contrasts"]]
    rules = [lock["stages"], design["options"], *(design[key] for key in ("score", "measures") if key in design)]
    for name, part in {"design": {**design, "contrasts": contrasts}, "rules": rules}.items():
        holds = digest(compact(part).encode()) == dict(digests)[name]
        tally.expect(holds, f"the ledger's lock: digests.{name}", f"the {name} that it covers changed after the freeze")
    if stored.is_older:
        return
    locked, registered = (
        Spec(**{key: source[key] for key in (*ANALYSIS, *IMPLY_A_RANKING) if key in source}).model_dump(
            mode="json", include={*ANALYSIS}
        )
        for source in (design, written)
    )
    tally.same("the ledger's lock", {"design": locked}, {"design": registered}, "the frozen study.toml")


def read_results(tally: Tally, queries: Queries, folder: Path) -> Any:
    """Return the results to recompute: the ledger's copy, once the file has been compared with it."""
    file = _file(tally, folder / "results.json")
    finished = queries.events("finished")
    if tally.expect(len(finished) == 1, "the ledger", f"it records the run's end {len(finished)} times, and not once"):
        name = finished[0]["results"]
        found, _ = queries.blob_facts(name)
        if tally.expect(
            found == name, "the ledger's copy of results.json", "it was altered" if found else "it is missing"
        ):
            kept = json.loads(queries.ledger.blob(name))
            if file is not ABSENT:
                tally.same("results.json", file, kept)
            return kept
    return None if file is ABSENT else file


def check_seal(tally: Tally, queries: Queries, walk: Walk) -> None:
    seen = walk.calls.seen | {"outcomes": walk.outcomes_seen}
    for table, owner in (("calls", "unit"), ("attempts", "call"), ("replies", "attempt"), ("outcomes", "unit")):
        for name in queries.strays(table, seen[table]):
            tally.mismatch(name, f"a row of {table} was added, or its {owner} was removed")
    seals = queries.events("sealed")
    tally.expect(bool(seals), "the seal", "it is missing")
    for seal in seals:
        tally.expect(seal["grid"] == walk.grid.hexdigest(), "the seal", "the outcomes are not those that were sealed")
        holds = seal["attempts"] == queries.digest_of_attempts()
        tally.expect(holds, "the seal", "the attempts are not those that were sealed")


def check_plan(tally: Tally, queries: Queries, stored: Stored, walk: Walk) -> None:
    planned = {(event["stage"], event.get("wave")): event["digest"] for event in queries.events("planned")}
    first = [digest for (name, _), digest in planned.items() if name == next(iter(stored.rows))]
    for at, (name, rows) in enumerate(stored.rows.items()):
        digests = np.frombuffer(walk.unit_digests.pop(name, b""), "S32")
        waves = np.array(
            [stored.waves[row.cluster] for row in sorted(rows, key=attrgetter("unit"))] if stored.waves else []
        )
        for wave in set(stored.waves.values()) or [None]:
            # The first stage is frozen whole. A later one is planned wave by wave.
            found = sha256(np.sort(digests[waves == wave] if at and wave else digests).tobytes())
            frozen = {planned.get((name, wave))} | (set() if at else {stored.lock["digests"]["requests"]})
            if stored.is_older and not at and len({*first, stored.lock["digests"]["requests"]}) > 1:
                tally.unchecked(f'the requests of the stage "{name}", which two releases built')
                continue
            fault = "its units, requests or data are not those that were frozen"
            tally.expect(frozen == {found.hexdigest()}, f'the stage "{name}"', fault)
        if misplaced := _out_of_order(stored, rows):
            tally.mismatch(misplaced, "it is not at its place in the seeded order of dispatch")


def _out_of_order(stored: Stored, rows: list[Row]) -> Row | None:
    """Return the first row that is not where the seeded order puts it, or None."""
    seed, before = stored.seed, (0, "", "")
    for position, row in enumerate(rows):
        block = f"{quoted(row.stage)},{quoted(row.item)},{quoted(row.variant)},{quoted(row.stratum)},{row.draw}"
        ranks = (
            stored.waves.get(row.cluster, 0),
            sha256(f"[{seed},{block}]".encode()).hexdigest()[:15],
            sha256(f'[{seed},"{row.unit}"]'.encode()).hexdigest()[:15],
        )
        if row.position != position or ranks < before:
            return row
        before = ranks
    return None
